//! Lowers products of bytes.

use odla_kernels::{Grid, IntegerMatmul};

use super::pack::packed;
use super::product::Product;
use super::{Lowered, Lowering};
use crate::backend::cpu::kernels::{Ending, IntegerMatMul, IntegerStacks};
use crate::error::Result;
use crate::graph::Node;
use crate::plan::View;
use crate::tensor::{DType, Tensor};

impl Lowering<'_> {
    pub(super) fn integer_matmul(&mut self, node: &Node) -> Result<Option<Lowered>> {
        let Some(weights) = packed(&self.graph[node.inputs[1]]) else {
            return Ok(self.integer_stacks(node)?.map(Lowered::View));
        };
        let is_kept = self.grid_of(node.inputs[0]).is_some_and(|grid| self.keeps(node, grid));
        let (left, mut zero_points) = match is_kept.then(|| self.bytes(node.inputs[0])).flatten() {
            Some((bytes, grid)) => {
                let zero_point = Tensor::from_slice(&[], &[grid.zero_point()])?;
                (self.builder.dense(bytes), self.builder.constant(&zero_point))
            }
            None => (self.dense(node.inputs[0])?, self.dense(node.inputs[2])?),
        };
        let row_shape = &left.shape[..left.shape.len() - 1];
        if zero_points.len() > 1 {
            zero_points = self.builder.copied(&zero_points.broadcast(&[row_shape, &[1]].concat()));
        }
        let (rows, signed) =
            (IntegerMatmul { m: row_shape.iter().product() }, zero_points.dtype == DType::I8);
        let quantizes = left.dtype == DType::F32;
        let kernel = IntegerMatMul { rows, signed, quantizes, weights, ending: Ending::Exact };
        let (shape, mut operands) = (self.result_shape(node)?, vec![left, zero_points]);
        if node.inputs.len() == 4 {
            let sums = self.builder.compute(kernel, &operands, DType::I32, &shape);
            return Ok(Some(Lowered::View(sums)));
        }
        for &operand in &node.inputs[4..] {
            operands.push(self.dense(operand)?);
        }
        let own = kernel.clone();
        let scaled = move |epilogue| IntegerMatMul { ending: Ending::Scaled(epilogue), ..own };
        Ok(Some(Lowered::Product(Product::new(shape, operands, scaled).of_integers(kernel))))
    }

    /// Whether a product quantises its operand so that every number of a grid stays as it is.
    fn keeps(&self, node: &Node, grid: Grid) -> bool {
        let constant = |at: usize| self.graph[*node.inputs.get(at)?].constant();
        let number =
            |at| constant(at).filter(|own| own.len() == 1).map(|own| own.get(0).float() as f32);
        let least = if self.graph[node.inputs[2]].dtype == DType::I8 { -128.0 } else { 0.0 };
        number(5)
            .zip(number(2))
            .is_some_and(|(step, zero)| grid.is_kept_by(step, [least - zero, least + 255.0 - zero]))
    }

    /// The exact sums, for weights that were not packed.
    fn integer_stacks(&mut self, node: &Node) -> Result<Option<View>> {
        let &[a, b, a_zero, b_zero] = &node.inputs[..] else { return Ok(None) };
        let (shape, left) = (self.result_shape(node)?, self.graph[a].shape()?);
        let (stack, k) = (&shape[..shape.len() - 2], left[left.len() - 1]);
        let (m, n) = (shape[stack.len()], shape[stack.len() + 1]);
        let spread = |(value, matrix): (_, [usize; 2])| {
            let view = self.view(value)?.broadcast(&[stack, &matrix].concat());
            Ok(self.builder.dense(view))
        };
        let operands = [(a, [m, k]), (b, [k, n]), (a_zero, [m, 1]), (b_zero, [1, n])];
        let operands = operands.into_iter().map(spread).collect::<Result<Vec<_>>>()?;
        let kernel = IntegerStacks {
            isa: self.builder.isa,
            sizes: [stack.iter().product(), m, k, n],
            signed: [a, b].map(|bytes| self.graph[bytes].dtype == DType::I8),
        };
        Ok(Some(self.builder.compute(kernel, &operands, DType::I32, &shape)))
    }
}
