//! Lowers recurrent layers.

use odla_kernels as kernels;

use super::Lowering;
use super::elementwise::vector_unary;
use super::pack::packed;
use crate::backend::cpu::kernels::{self as steps, RecurrentSource};
use crate::error::Result;
use crate::graph::Node;
use crate::graph::primitive::{Cast, Cell, Recurrent};
use crate::tensor::DType;

/// The kernel's name for the cell of a layer.
pub fn cell(layer: &Recurrent) -> kernels::Cell {
    match layer.cell {
        Cell::Plain => kernels::Cell::Plain,
        Cell::Gru { linear_before_reset } => kernels::Cell::Gru { linear_before_reset },
        Cell::Lstm { .. } => kernels::Cell::Lstm,
    }
}

fn variant(layer: &Recurrent) -> Option<kernels::Variant> {
    let mut activations = [kernels::Unary::Neg; 3];
    for (own, &given) in activations.iter_mut().zip(&layer.activations) {
        *own = vector_unary(given)?;
    }
    let coupled = layer.cell == Cell::Lstm { coupled: true };
    Some(kernels::Variant { activations, clip: layer.clip, coupled })
}

impl Lowering<'_> {
    pub(super) fn recurrent(&mut self, node: &Node, layer: &Recurrent) -> Result<bool> {
        let Some(variant) = variant(layer) else { return Ok(false) };
        let (graph, fixed) = (self.graph, layer.fixed_operands());
        let has_peepholes = fixed == 7
            && graph[node.inputs[6]]
                .constant()
                .is_none_or(|own| own.scalars().any(|weight| weight.is_true()));
        let is_usual = layer.activations == layer.cell.activations()
            && layer.clip == f32::INFINITY
            && !(variant.coupled || has_peepholes);
        let mut operands = [&node.inputs[..1], &node.inputs[4..fixed]].concat();
        let weights = match packed(&graph[node.inputs[1]]) {
            Some(weights) => RecurrentSource::Packed(weights),
            None => {
                operands.extend(&node.inputs[1..4]);
                let sizes = (graph[node.inputs[1]].shape()?[1], graph[node.inputs[2]].shape()?[1]);
                RecurrentSource::Operands(self.builder.isa, cell(layer), sizes)
            }
        };
        let mut inputs =
            operands.iter().map(|&value| self.dense(value)).collect::<Result<Vec<_>>>()?;
        if let Some(&lengths) = node.inputs.get(fixed) {
            let given = self.dense(lengths)?;
            let wide = steps::Convert { from: given.dtype, cast: Cast { to: DType::I64 } };
            inputs.push(self.builder.compute(wide, [&given], DType::I64, &given.shape));
        }
        let (shape, outputs) = (self.result_shape(node)?, self.allocate_results(node)?);
        let (reverse, variant) = (layer.reverse, (!is_usual).then_some(variant));
        let layer = kernels::Recurrent { steps: shape[0], batch: shape[1], reverse, variant };
        let step = steps::Recurrent { layer, weights, has_lengths: node.inputs.len() > fixed };
        self.builder.step(step, &inputs, &outputs.iter().collect::<Vec<_>>());
        Ok(true)
    }
}
