//! The C API. Each entry point checks its parameters, translates them and delegates to `runtime`.
//!
//! The doc comments of the entry points become the header; `scripts/header` writes it.
//!
//! # Safety
//! Handles and enums are checked, so any bits will do for them. Every other pointer must be NULL,
//! or valid for the elements that the call implies. An id must be below 65536 or a C string.

#![expect(unsafe_code, reason = "C passes raw pointers")]
#![allow(non_camel_case_types, reason = "the types have the names that C knows")]
#![allow(clippy::missing_safety_doc, reason = "all entry points share the contract above")]

pub mod abi;
mod arena;
mod boundary;
mod computation;
mod context;
mod convert;
mod device;
mod executable;
mod extensions;
mod info;
mod inputs;
mod items;
mod logging;
mod memory;
mod metadata;
pub mod operator;
mod ops;
mod parts;
mod profiler;
mod quant_table;
mod runnable;
mod serving;
mod state;
mod storage;
mod tasks;
mod training;
/// cbindgen:ignore
mod tvm;
mod value;
mod variadic;

pub use abi::*;
pub use arena::*;
pub use boundary::odlax_GetLastError;
pub use computation::*;
pub use context::*;
pub use device::*;
pub use executable::*;
pub use extensions::*;
pub use info::*;
pub use inputs::*;
pub use items::*;
pub use logging::*;
pub use memory::*;
pub use ops::*;
pub use parts::*;
pub use profiler::*;
pub use serving::*;
pub use storage::*;
pub use tasks::*;
pub use training::*;
pub use value::*;
