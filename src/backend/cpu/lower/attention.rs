//! Lowers attention, whose kernel reads strided operands in place, and its KV cache.

use std::cmp::Reverse;

use odla_kernels::{self as kernels, MaskStrides, Past, RowStrides};

use super::Lowering;
use crate::backend::cpu::kernels::{Appending, OnIsa, OverCache};
use crate::error::Result;
use crate::graph::primitive::{Attention, CachedAttention, Transpose};
use crate::graph::{Node, Value};
use crate::plan::View;
use crate::tensor::shape::split_at_axis;
use crate::tensor::{DType, Shape};

const BATCH_RANK: usize = 4;

impl Lowering<'_> {
    fn in_rows(&mut self, operand: Value) -> Result<View> {
        self.view_that(operand, |view| {
            view.len() == 0
                || view.runs_forward() && (view.shape.is_empty() || view.has_dense_rows())
        })
    }

    pub(super) fn attention(&mut self, node: &Node, attention: Attention) -> Result<Option<View>> {
        let shape = self.result_shape(node)?;
        let rank = shape.len() - 2;
        let Some(spare) = BATCH_RANK.checked_sub(rank) else { return Ok(None) };
        let mut views = node.inputs.iter().map(|&x| self.in_rows(x)).collect::<Result<Vec<_>>>()?;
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
            ..kernels::Attention::default()
        };
        self.builder.step(OnIsa(self.builder.isa, kernel), &views, &[&result]);
        Ok(Some(result))
    }

    pub(super) fn cached_attention(&mut self, node: &Node, op: CachedAttention) -> Result<View> {
        let view =
            |&x: &Value| if self.graph[x].rank() == 4 { self.in_rows(x) } else { self.dense(x) };
        let views = node.inputs.iter().map(view).collect::<Result<Vec<_>>>()?;
        let (all, shape) = (op.operands(&Vec::from_iter(&views))?, self.result_shape(node)?);
        let (result, groups) = (self.allocate_like(all.q, &shape), all.new[0].shape[1]);
        let (sharing, depth) = (shape[1] / groups, all.q.shape[3]);
        // The steps from one group of heads to the next, and within a group.
        let strides = |view: &View, [outer, inner]: [usize; 2]| {
            let steps = view.steps();
            RowStrides { batch: [steps[0], 0, outer * steps[1], inner * steps[1]], row: steps[2] }
        };
        let (own, shared) = (|view| strides(view, [sharing, 1]), |view| strides(view, [1, 0]));
        let past = |[k, v]: [_; 2]| Past { key: shared(k), value: shared(v), capacity: k.shape[2] };
        let kernel = kernels::Attention {
            batch: [shape[0], 1, groups, sharing],
            queries: shape[2],
            keys: all.new[0].shape[2],
            depth,
            value_depth: shape[3],
            scale: op.scale_for(depth),
            softcap: op.softcap,
            behind: op.behind.map(|keys| keys as usize),
            ahead: op.ahead.map(|keys| keys as usize),
            past: all.past.map(past).unwrap_or_default(),
            query: own(all.q),
            key: shared(all.new[0]),
            value: shared(all.new[1]),
            output: own(&result),
            mask: all.mask.map(|mask| MaskStrides { rows: own(mask), column: 1 }),
            zero_masked_rows: op.zero_masked_rows,
            zero_nan_rows: op.zero_nan_rows,
            precision: self.chooser.precision(),
        };
        let columns = all.mask.map_or(CachedAttention::ALL, |mask| mask.shape[3] as i64);
        self.builder.step(
            OverCache { isa: self.builder.isa, op, kernel, columns },
            &views,
            &[&result],
        );
        Ok(result)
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

    pub(super) fn append(&mut self, node: &Node, axis: usize) -> Result<View> {
        let views = node.inputs[..3].iter().map(|&x| self.dense(x)).collect::<Result<Vec<_>>>()?;
        let (shape, dtype) = (self.result_shape(node)?, views[0].dtype);
        let [_, length, inner] = split_at_axis(&shape, axis);
        let rows = [views[0].shape[axis], views[1].shape[axis], length];
        Ok(self.builder.compute(
            Appending { rows, row_len: inner * dtype.size() },
            &views,
            dtype,
            &shape,
        ))
    }
}
