//! The file formats that models are read from and written to.

mod constants;
pub mod executable;
mod file;
pub mod onnx;
pub mod tvm;

pub use constants::Constants;
