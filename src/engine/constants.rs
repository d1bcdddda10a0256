//! A program for inputs whose elements are known.

use super::Program;
use crate::error::Result;
use crate::graph::{Graph, Node, Value};
use crate::tensor::Tensor;

impl Program {
    /// The program in which each input that `tensors` has an entry for is that constant, and is
    /// folded and packed as one. It still takes those inputs, and does not read them. The weights
    /// that are packed already are shared.
    pub fn with_constants(&self, tensors: &[Option<Tensor>]) -> Result<Self> {
        let own = self.graph()?;
        let (mut graph, mut inputs) = (Graph::default(), Vec::new());
        for (index, port) in own.inputs().iter().enumerate() {
            let input = graph.input(port.name.clone(), &own[port.value])?;
            let known = tensors.get(index).cloned().flatten();
            inputs.push(known.map_or(input, |tensor| graph.constant(tensor)));
        }
        let add = |graph: &mut &mut Graph, node: &Node, operands: &[Value]| {
            graph.apply_many(node.op.clone(), operands)
        };
        own.replay(&mut graph, &inputs, add)?;
        Self::compile(graph, &self.options)
    }
}
