//! Lowers products of bytes.

use odla_kernels::IntegerMatmul;

use super::pack::packed;
use super::product::Product;
use super::{Lowered, Lowering};
use crate::backend::cpu::kernels::{IntegerMatMul, IntegerStacks};
use crate::error::Result;
use crate::graph::Node;
use crate::plan::View;
use crate::tensor::DType;

impl Lowering<'_> {
    pub(super) fn integer_matmul(&mut self, node: &Node) -> Result<Option<Lowered>> {
        let Some(weights) = packed(&self.graph[node.inputs[1]]) else {
            return Ok(self.integer_stacks(node)?.map(Lowered::View));
        };
        let (left, mut zero_points) = (self.dense(node.inputs[0])?, self.dense(node.inputs[2])?);
        let row_shape = &left.shape[..left.shape.len() - 1];
        if zero_points.len() > 1 {
            zero_points = self.builder.copied(&zero_points.broadcast(&[row_shape, &[1]].concat()));
        }
        let (rows, signed) =
            (IntegerMatmul { m: row_shape.iter().product() }, zero_points.dtype == DType::I8);
        let quantizes = node.inputs.len() > 5;
        let kernel = move |epilogue| IntegerMatMul { rows, signed, quantizes, weights, epilogue };
        let (shape, mut operands) = (self.result_shape(node)?, vec![left, zero_points]);
        if node.inputs.len() == 4 {
            let sums = self.builder.compute(kernel(None), &operands, DType::I32, &shape);
            return Ok(Some(Lowered::View(sums)));
        }
        for &operand in &node.inputs[4..] {
            operands.push(self.dense(operand)?);
        }
        Ok(Some(Lowered::Product(Product::new(shape, operands, |epilogue| kernel(Some(epilogue))))))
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
