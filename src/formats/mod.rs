//! The file formats that models are read from and written to.

mod arena;
mod constants;
mod dumps;
pub mod executable;
pub(crate) mod file;
mod info;
pub mod onnx;
mod tuning;
pub mod tvm;

pub use arena::arena_report;
pub use constants::Constants;
pub use dumps::Dumps;
pub use info::info;
pub use tuning::TuningCache;
