//! Lowers the nodes whose kernels come from outside the library.

use std::any::Any;

use super::Lowering;
use crate::backend::cpu::Kernel;
use crate::backend::external::Custom;
use crate::backend::external::tvm::TvmCall;
use crate::error::Result;
use crate::graph::Node;

impl Lowering<'_> {
    /// Adds the step of a custom operator or of a TVM function, if the node is one.
    pub(super) fn external(&mut self, node: &Node) -> Result<bool> {
        let (graph, primitive): (_, &dyn Any) = (self.graph, &*node.op);
        if let Some(call) = primitive.downcast_ref::<TvmCall>() {
            self.dense_step(call.clone(), node)?;
        } else if let Some(custom) = primitive.downcast_ref::<Custom>() {
            let operands = node.inputs.iter().chain(&node.outputs);
            self.dense_step(custom.step(operands.map(|&value| &graph[value].ty))?, node)?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn dense_step(&mut self, kernel: impl Kernel + 'static, node: &Node) -> Result<()> {
        let inputs = node.inputs.iter().map(|&value| self.dense(value));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let outputs = self.allocate_results(node)?;
        self.builder.step(kernel, &inputs, &outputs.iter().collect::<Vec<_>>());
        Ok(())
    }
}
