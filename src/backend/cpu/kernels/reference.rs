//! The reference evaluator as a step, for what no kernel does. It is slow, and it allocates.

use odla_kernels::Exec;

use crate::backend::cpu::Kernel;
use crate::error::Result;
use crate::graph::{Fact, Op, ValueType};
use crate::tensor::Tensor;

/// Evaluates one primitive. The step's operands are those that are not constants, and dense.
#[derive(Clone, Debug)]
pub struct Reference {
    /// The primitive.
    pub op: Op,
    /// All its operands.
    pub operands: Vec<Fact>,
    /// The types of its results.
    pub results: Vec<ValueType>,
}

impl Kernel for Reference {
    fn name(&self) -> String {
        format!("reference {}", self.op.name())
    }

    fn is_pure(&self) -> bool {
        self.op.is_pure()
    }

    fn run(&self, _: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let mut inputs = inputs.iter().copied();
        let tensor = |operand: &Fact| match operand.to_tensor()? {
            Some(constant) => Ok(constant),
            None => {
                Tensor::from_bytes(operand.dtype, &operand.shape()?, inputs.next().unwrap_or(&[]))
            }
        };
        let tensors = self.operands.iter().map(tensor).collect::<Result<Vec<_>>>()?;
        let results = self.op.eval(&tensors.iter().collect::<Vec<_>>(), &self.results)?;
        for (output, result) in outputs.iter_mut().zip(results) {
            output.copy_from_slice(result.bytes());
        }
        Ok(())
    }
}
