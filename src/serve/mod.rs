//! Executors: what takes a request to its model, on the caller's thread or on threads of its own.
//!
//! ```text
//! client --> Executor --> Queue + Handshake --> batching | pipeline --> client
//! ```
//!
//! docs/executors.md describes the modes.

mod batching;
mod counters;
mod executor;
mod handshake;
mod interrupt;
mod pipeline;
pub mod profiler;
mod request;
mod sync;
mod tasks;
mod workers;

pub use batching::run_all;
pub use counters::Counters;
pub use executor::Executor;
pub use request::{Client, Member, Mode, Policy, Request};
pub use tasks::Tasks;
pub use workers::{as_callback, in_callback};
