//! Lowers recurrent layers of the usual kind, with constant weights.

use odla_kernels as kernels;

use super::Lowering;
use super::pack::packed;
use crate::backend::cpu::kernels as steps;
use crate::error::Result;
use crate::graph::primitive::{Cell, Recurrent};
use crate::graph::{Graph, Node};

/// The kernel's name for the cell of a layer, unless the layer has options that the kernel lacks.
pub fn cell(graph: &Graph, node: &Node, layer: &Recurrent) -> Option<kernels::Cell> {
    let usual = layer.activations == layer.cell.activations()
        && layer.clip == f32::INFINITY
        && node.inputs.len() == layer.fixed_operands();
    usual.then_some(match layer.cell {
        Cell::Plain => kernels::Cell::Plain,
        Cell::Gru { linear_before_reset } => kernels::Cell::Gru { linear_before_reset },
        Cell::Lstm { coupled } => {
            let peepholes = graph[node.inputs[6]].constant()?;
            (!coupled && !peepholes.scalars().any(|weight| weight.is_true()))
                .then_some(kernels::Cell::Lstm)?
        }
    })
}

impl Lowering<'_> {
    pub(super) fn recurrent(&mut self, node: &Node, layer: &Recurrent) -> Result<bool> {
        let Some(weights) = packed(&self.graph[node.inputs[1]]) else { return Ok(false) };
        let operands = node.inputs[..1].iter().chain(&node.inputs[4..3 + node.outputs.len()]);
        let inputs = operands.map(|&value| self.dense(value)).collect::<Result<Vec<_>>>()?;
        let (shape, outputs) = (self.result_shape(node)?, self.allocate_results(node)?);
        let layer = kernels::Recurrent { steps: shape[0], batch: shape[1], reverse: layer.reverse };
        let outputs: Vec<_> = outputs.iter().collect();
        self.builder.step(steps::Recurrent { layer, weights }, &inputs, &outputs);
        Ok(true)
    }
}
