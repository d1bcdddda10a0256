//! Lowers matrix products, whose kernels read strided operands in place.

use odla_kernels::{BatchedMatmul, Blocks, DoubleMatmul, Form, MatrixStrides};

use super::Lowering;
use super::pack::packed;
use super::product::Product;
use crate::backend::cpu::kernels::{self as steps, Batched, OnIsa, PackedMatMul, PlainMatMul};
use crate::error::Result;
use crate::graph::Node;
use crate::graph::primitive::{MatMul, Transpose};
use crate::plan::View;
use crate::tensor::DType;

/// With fewer rows, packing the right operand of a float64 product costs more than it saves.
const TILED_ROWS: usize = 3;

/// A stack of matrices, repeated to fill the `batch` axes.
fn stacked(view: &View, batch: &[usize]) -> View {
    view.broadcast(&[batch, &view.shape[view.shape.len() - 2..]].concat())
}

/// The distance between the rows of all the matrices of a stack, if it is always the same.
pub(super) fn row_stride(view: &View) -> Option<usize> {
    let width = *view.shape.last()?;
    let rows = view.reshape(&[view.len() / width, width])?;
    let stride = if rows.shape[0] == 1 { width } else { rows.steps()[0] };
    (rows.runs_forward() && rows.has_dense_rows()).then_some(stride)
}

impl Lowering<'_> {
    pub(super) fn matmul(&mut self, node: &Node, MatMul { transposed }: MatMul) -> Result<Product> {
        let shape = self.result_shape(node)?;
        let (batch, m, n) =
            (&shape[..shape.len() - 2], shape[shape.len() - 2], shape[shape.len() - 1]);
        if let Some(weights) = packed::<PackedMatMul>(&self.graph[node.inputs[1]]) {
            let suits = |view: &View| row_stride(view).is_some();
            let (left, input) =
                self.stored_that(node.inputs[0], |form| weights.matrix().takes(form), suits)?;
            let m = m * batch.iter().product::<usize>();
            let rows = self.chooser.matmul(m, row_stride(&left).unwrap_or_default(), &weights)?;
            let is_staged = weights.matrix().takes(Form::Bfloats);
            let kernel = move |epilogue| steps::MatMul { rows, input, weights, epilogue };
            return Ok(Product::new(shape, vec![left], kernel).staged_if(is_staged));
        }
        let left = stacked(&self.view_that(node.inputs[0], View::runs_forward)?, batch);
        let right = stacked(&self.view_that(node.inputs[1], View::runs_forward)?, batch);
        let strides = |view: &View, transposed: bool| {
            let (steps, first) = (view.steps(), batch.len());
            let [row, column] = [transposed, !transposed].map(|at| steps[first + usize::from(at)]);
            MatrixStrides { batch: steps[..first].to_vec(), row, column }
        };
        let product = BatchedMatmul {
            isa: self.builder.isa,
            batch: batch.to_vec(),
            m,
            k: left.shape[batch.len() + 1],
            n,
            left: strides(&left, false),
            right: strides(&right, transposed),
            blocks: Blocks::default(),
        };
        let product =
            self.chooser.batched(product, [&left, &right].map(|view| view.extent().len()))?;
        Ok(Product::new(shape, vec![left, right], |epilogue| Batched { product, epilogue }))
    }

    /// A product of another type than `f32`, if there is a kernel for that.
    pub(super) fn plain_matmul(&mut self, node: &Node, op: MatMul) -> Result<Option<View>> {
        let (shape, taken) = (self.result_shape(node)?, self.graph[node.inputs[0]].shape()?);
        let (rank, dtype) = (shape.len(), self.graph[node.outputs[0]].dtype);
        let (batch, right_shape) = (&shape[..rank - 2], self.graph[node.inputs[1]].shape()?);
        let (stacks, depth) = (batch.iter().product::<usize>(), taken[taken.len() - 1]);
        // One right operand for the whole stack is not repeated.
        let is_shared = right_shape.iter().rev().skip(2).all(|&size| size == 1);
        let [stacks, rows] = match is_shared {
            true => [1, stacks * shape[rank - 2]],
            false => [stacks, shape[rank - 2]],
        };
        let Some(kernel) = PlainMatMul::new(dtype, [stacks, rows, depth, shape[rank - 1]]) else {
            return Ok(None);
        };
        let (left, mut right) = (self.view(node.inputs[0])?, self.view(node.inputs[1])?);
        if op.transposed {
            let last = right.shape.len() - 1;
            right = right.transpose(&Transpose::moving(last + 1, last, last - 1));
        }
        let right = if is_shared { right } else { stacked(&right, batch) };
        let operands = [stacked(&left, batch), right].map(|view| self.builder.dense(view));
        let isa = self.builder.isa;
        let tiled = DoubleMatmul { batch: stacks, m: rows, k: depth, n: shape[rank - 1] };
        Ok(Some(match dtype == DType::F64 && rows >= TILED_ROWS {
            true => self.builder.compute(OnIsa(isa, tiled), &operands, dtype, &shape),
            false => self.builder.compute(kernel, &operands, dtype, &shape),
        }))
    }
}
