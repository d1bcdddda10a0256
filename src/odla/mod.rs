//! The objects behind the C API's handles: computations, values, contexts and executables.
//!
//! Calls build a `GraphBuilder`, which its `Computation` compiles into a `Model` on first use. A `Context`
//! holds a `Request`: bindings and a workspace, which an `Executor` takes to a model and runs.

mod bindings;
mod bounds;
mod computation;
mod config;
mod context;
mod device;
mod directory;
mod draft;
mod engine_cache;
mod executable;
mod executor;
mod handle;
mod id;
mod info;
mod interpreter;
mod memory;
mod micro;
mod model;
mod partial;
pub(crate) mod process;
pub(crate) mod profiler;
mod request;
mod scope;
mod session;
mod shape_query;
mod shapes;
mod signature;
pub(crate) mod singleton;
mod statics;
mod stored;
mod trainer;
mod tuning;
mod value;
mod variables;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};

pub(crate) use bindings::{Name, Target};
pub(crate) use computation::Computation;
pub(crate) use context::{Context, Held};
pub(crate) use device::Device;
pub(crate) use draft::GraphBuilder;
pub(crate) use executable::Executable;
pub(crate) use executor::{Executor, Tasks, Terms, as_callback};
pub(crate) use handle::{Handle, Object};
pub(crate) use id::{Id, c_string};
pub(crate) use memory::CallerMemory;
pub(crate) use micro::MicroRuntime;
pub(crate) use model::Model;
pub(crate) use partial::Partial;
pub(crate) use request::Part;
pub use scope::Scope;
pub(crate) use session::Session;
pub(crate) use signature::Side;
pub(crate) use tuning::Listener;
pub(crate) use value::Value;

use crate::error::{Result, error};

/// The way in from the host's code: runs `body` in the library's floating-point mode, and turns a
/// panic into an error.
pub(crate) fn catching<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    let _mode = crate::sys::FloatMode::leave_host();
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|payload| {
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        let message = formatted.or_else(|| payload.downcast_ref::<&str>().copied());
        Err(error!(Internal, "a fault in odla-rs: {}", message.unwrap_or("unknown")))
    })
}

/// A number above 0 that no other call returns.
fn serial() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}
