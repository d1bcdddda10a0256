//! Builds, compiles and runs neural networks on CPUs and NVIDIA GPUs.
//!
//! A [`Computation`] is a model as it was loaded. Compiling it gives an [`Executable`], which any
//! number of threads can run, each with a [`Context`] of its own.
//!
//! ```
//! use odla_rs::{Computation, Tensor};
//!
//! let mut context = Computation::load("examples/digits/digits.onnx")?.compile()?.context();
//! context.bind("image", &Tensor::new(&[1, 64], &[0.0_f32; 64])?)?;
//! context.run()?;
//! let probabilities: &[f32] = context.output("probabilities")?.as_slice()?;
//! assert!((probabilities.iter().sum::<f32>() - 1.0).abs() < 1e-5);
//! # Ok::<(), odla_rs::Error>(())
//! ```
//!
//! Bad input gives an [`Error`], never a panic. Warnings go to the `log` crate.
//!
//! # Stability
//!
//! What this documentation shows keeps working in every later release, as the ODLA C API of the
//! same library does. The hidden modules are the implementation. They are reachable only for the
//! project's own tests and fuzz targets, and change in any release.

#![deny(unsafe_code)]

// A model flows one way: calls or ONNX → primitives → portable passes → segments → a backend's plan
// → a stream. Each module uses only those listed after it.

#[cfg(feature = "command")]
#[doc(hidden)]
pub mod command;

mod api;
pub use api::*;

#[doc(hidden)]
pub mod ffi;

mod odla;

#[doc(hidden)]
pub mod serve;

#[doc(hidden)]
pub mod session;

#[doc(hidden)]
pub mod formats;

#[doc(hidden)]
pub mod engine;

#[doc(hidden)]
pub mod backend;

#[doc(hidden)]
pub mod plan;

#[doc(hidden)]
pub mod passes;

#[doc(hidden)]
pub mod ops;

#[doc(hidden)]
pub mod graph;

#[doc(hidden)]
pub mod tensor;

#[doc(hidden)]
pub mod error;

mod distinct;
mod sys;

/// Makes the manual's sample a test.
#[cfg(doctest)]
#[doc = include_str!("../docs/rust.md")]
struct Manual;
