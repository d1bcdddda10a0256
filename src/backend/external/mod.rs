//! Kernels from outside the library: custom operators, and the functions of TVM modules.
//!
//! Each is a primitive that no pass knows and that lowers to one step, so executors, the profiler
//! and the dumps treat it like any other. Its code is trusted, as all code of the process is.

#![expect(unsafe_code, reason = "loads shared libraries and calls their code")]

mod attributes;
mod custom;
pub mod dlpack;
mod library;
pub mod registry;
pub mod tvm;

pub use attributes::{Attribute, AttributeKind};
pub use custom::Custom;
pub use library::Library;
use odla_kernels::{Exec, Team};

use super::cpu::Kernel;
use crate::error::Result;
use crate::graph::ValueType;
use crate::tensor::Tensor;

/// The operands that a kernel is handed without allocating.
const USUAL_OPERANDS: usize = 64;

/// Runs a step's kernel on tensors, as the reference evaluation of its primitive.
fn evaluate(kernel: &dyn Kernel, inputs: &[&Tensor], results: &[ValueType]) -> Result<Vec<Tensor>> {
    let tensors = results.iter().map(|ty| Tensor::zeros(ty.dtype, &ty.shape()?));
    let mut tensors = tensors.collect::<Result<Vec<_>>>()?;
    let outputs =
        tensors.iter_mut().zip(results).map(|(t, ty)| t.overwrite(ty.dtype, &ty.shape()?));
    let inputs: Vec<_> = inputs.iter().map(|input| input.bytes()).collect();
    let exec = &mut Exec { team: &Team::solo(), scratch: &mut [] };
    kernel.run(exec, &inputs, &mut outputs.collect::<Result<Vec<_>>>()?)?;
    Ok(tensors)
}
