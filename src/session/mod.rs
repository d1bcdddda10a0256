//! The one way to run a model. A [`Model`] is shared, a [`Session`] holds all that is one caller's
//! own, and [`RunOptions`] what belongs to one call. Nothing here is global, or has a handle.

mod bindings;
mod defaults;
mod id;
mod memory;
mod model;
mod options;
mod rehearsal;
#[expect(clippy::module_inception)]
mod session;
mod shapes;
mod signature;
mod state;
mod statics;
mod target;
mod variables;

pub use bindings::Name;
pub use defaults::Variant;
pub use id::{Id, c_string};
pub use memory::CallerMemory;
pub use model::Model;
pub use options::{Limits, Part, RunOptions};
pub use session::Session;
pub use signature::{Port, PortKey, Room, Side, Signature};
pub use statics::Statics;
pub use target::{Cell, Partial, Target};
