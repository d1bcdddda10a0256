//! Lowers matrix products and attention, whose kernels read strided operands in place.

use std::cmp::Reverse;

use odla_kernels::{
    self as kernels, BatchedMatmul, Blocks, Form, MaskStrides, MatrixStrides, RowStrides,
};

use super::Lowering;
use super::pack::packed;
use super::product::Product;
use crate::backend::cpu::kernels::{self as steps, Batched, OnIsa, PackedMatMul, PlainMatMul};
use crate::error::Result;
use crate::graph::Node;
use crate::graph::primitive::{Attention, MatMul, Transpose};
use crate::plan::View;
use crate::tensor::{DType, Shape};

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
        Ok(Some(self.builder.compute(kernel, &operands, dtype, &shape)))
    }

    pub(super) fn attention(&mut self, node: &Node, attention: Attention) -> Result<Option<View>> {
        const BATCH_RANK: usize = 4;
        let shape = self.result_shape(node)?;
        let rank = shape.len() - 2;
        let Some(spare) = BATCH_RANK.checked_sub(rank) else { return Ok(None) };
        let mut views = Vec::new();
        for &operand in &node.inputs {
            views.push(self.view_that(operand, |view| {
                view.runs_forward() && (view.shape.is_empty() || view.has_dense_rows())
            })?);
        }
        let (queries, value_depth) = (shape[rank], shape[rank + 1]);
        let from_end = |view: &View, axis: usize| view.shape[view.shape.len() - axis];
        let (depth, keys) = (from_end(&views[0], 1), from_end(&views[2], 2));
        let sizes = [[queries, depth], [keys, depth], [keys, value_depth], [queries, keys]];
        for (view, sizes) in views.iter_mut().zip(sizes) {
            *view = view.broadcast(&[&shape[..rank], &sizes].concat());
        }
        let result = self.allocate_like(&views[0], &shape);
        let rows = |view: &View| {
            let (steps, mut batch) = (view.steps(), [0; BATCH_RANK]);
            batch[spare..].copy_from_slice(&steps[..rank]);
            RowStrides { batch, row: steps[rank] }
        };
        let mut batch = [1; BATCH_RANK];
        batch[spare..].copy_from_slice(&shape[..rank]);
        let kernel = kernels::Attention {
            batch,
            queries,
            keys,
            depth,
            value_depth,
            scale: attention.scale,
            query: rows(&views[0]),
            key: rows(&views[1]),
            value: rows(&views[2]),
            output: rows(&result),
            mask: views
                .get(3)
                .map(|mask| MaskStrides { rows: rows(mask), column: mask.steps()[rank + 1] }),
            zero_masked_rows: attention.zero_masked_rows,
            zero_nan_rows: attention.zero_nan_rows,
            precision: self.chooser.precision(),
        };
        self.builder.step(OnIsa(self.builder.isa, kernel), &views, &[&result]);
        Ok(Some(result))
    }

    /// A buffer whose rows lie in the same order as those of `model`. Heads that were split from
    /// one row are then merged again without a copy.
    fn allocate_like(&mut self, model: &View, shape: &[usize]) -> View {
        let mut order: Shape = (0..shape.len()).collect();
        order[..shape.len() - 1].sort_by_key(|&axis| Reverse(model.strides[axis]));
        let stored = Transpose { order };
        let buffer = self.builder.allocate(DType::F32, &stored.permute::<_, Shape>(shape));
        buffer.transpose(&stored.inverse())
    }
}
