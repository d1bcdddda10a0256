//! Lowers the nodes that bring a kernel of their own.

use super::Lowering;
use crate::backend::cpu::Kernel;
use crate::backend::cpu::kernels::ByRows;
use crate::error::Result;
use crate::graph::{Node, Op};

impl Lowering<'_> {
    /// Adds the step of an opaque primitive, if the node is one that has a kernel for the CPU.
    pub(super) fn opaque(&mut self, node: &Node) -> Result<bool> {
        let Op::Other(primitive) = &node.op else { return Ok(false) };
        let types: Vec<_> =
            node.inputs.iter().chain(&node.outputs).map(|&value| &self.graph[value].ty).collect();
        let kernel = match primitive.kernel(&types)?.map(|any| any.downcast::<Box<dyn Kernel>>()) {
            Some(Ok(own)) => *own,
            Some(Err(other)) => match other.downcast() {
                Ok(rows) => Box::new(ByRows(primitive.name(), *rows)),
                Err(_) => return Ok(false),
            },
            None => return Ok(false),
        };
        let inputs = node.inputs.iter().map(|&value| self.dense(value));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let outputs = self.allocate_results(node)?;
        self.builder.boxed_step(kernel, &inputs, &outputs.iter().collect::<Vec<_>>());
        Ok(true)
    }
}
