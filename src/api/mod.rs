//! The Rust API, which the crate's root exports. Every later release keeps what is public here, so
//! no signature names a type of the modules below.

mod batcher;
mod computation;
mod context;
pub mod cpu;
mod executable;
pub mod files;
pub mod gpu;
mod header;
mod request;
mod step;
mod tensor;
mod types;

pub use batcher::Batcher;
pub use computation::Computation;
pub use context::Context;
pub use executable::Executable;
pub use header::Header;
pub use request::Request;
pub use step::Step;
pub use tensor::{Element, Scalar, Tensor};
pub use types::{ElementType, Port, Size, TensorType};

pub use crate::error::{Error, ErrorKind, Result};
