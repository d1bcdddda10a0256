//! What only ODLA needs: handles, the singleton, interpret mode, items and odla_popart's keys.
//!
//! Calls add to the graph of a `Computation`, which is `Compiled` on first use. An `Executable`
//! shares that. A `Context` holds a request, which an executor takes to the model.

mod builder;
mod compiled;
mod computation;
mod config;
mod context;
mod device;
mod directory;
mod engine_cache;
mod executable;
mod handle;
mod micro;
mod names;
pub mod shape_query;
pub mod singleton;
mod status;
mod stored;
mod tuning;
mod value;

pub use builder::{GraphBuilder, Scope};
pub use compiled::Compiled;
pub use computation::Computation;
pub use context::{Context, Held};
pub use device::Device;
pub use executable::Executable;
pub use handle::{Handle, Object};
pub use micro::MicroRuntime;
pub use tuning::TuningListener;
pub use value::Value;
