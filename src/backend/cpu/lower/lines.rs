//! Lowers the primitives that work along axes: reductions, running totals, softmax and norms.

use odla_kernels::{self as kernels, Norm};

use super::builder::CpuBuilder;
use super::product::spans_last_axes;
use super::{Lowered, Lowering};
use crate::backend::cpu::kernels::{self as steps, Fold, OnIsa, Totals};
use crate::error::Result;
use crate::graph::primitive::{
    Binary, Cumulative, Normalize, Reduce, Reduction, Softmax, Transpose,
};
use crate::graph::{Node, Op};
use crate::plan::View;
use crate::tensor::DType;
use crate::tensor::shape::split_at_axis;

const SHORT_LINE: usize = 8;
const MANY_LINES: usize = 64;

/// A norm whose step has not been added.
#[derive(Clone)]
pub struct Normalized {
    op: Normalize,
    x: View,
    scale: Option<View>,
    offset: Option<View>,
}

impl Normalized {
    pub fn emit(self, builder: &mut CpuBuilder) -> View {
        let Self { op: Normalize { first_axis, centred, epsilon }, x, scale, offset } = self;
        let len = x.shape[first_axis..].iter().product();
        let norm = Norm { rows: x.len() / len, len, epsilon, centered: centred };
        let kernel = OnIsa(builder.isa, steps::Normalize { norm, scaled: scale.is_some() });
        builder.compute(kernel, [&x].into_iter().chain(&scale).chain(&offset), DType::F32, &x.shape)
    }
}

impl Lowering<'_> {
    /// One step for each run of neighbouring axes.
    pub(super) fn reduce(&mut self, node: &Node, reduce: &Reduce) -> Result<Option<View>> {
        if let extreme @ Some(_) = self.extreme(node)? {
            return Ok(extreme);
        }
        let dtype = self.graph[node.inputs[0]].dtype;
        let fold = |sizes| Fold::new(dtype, reduce.kind, Totals::Last, sizes);
        let vector = match reduce.kind {
            _ if dtype != DType::F32 => None,
            Reduction::Sum => Some(kernels::Reduction::Sum),
            Reduction::Mean => Some(kernels::Reduction::Mean),
            Reduction::Max => Some(kernels::Reduction::Max),
            Reduction::Min => Some(kernels::Reduction::Min),
            Reduction::Product => None,
        };
        let mut x = self.dense(node.inputs[0])?;
        for run in reduce.axes.chunk_by(|a, b| a + 1 == *b) {
            let (axes, mut shape) = (run[0]..run[0] + run.len(), x.shape.clone());
            let [outer, axis, inner] = [0..axes.start, axes.clone(), axes.end..shape.len()]
                .map(|axes| shape[axes].iter().product());
            shape[axes].fill(1);
            x = if let Some(op) = vector {
                let kernel = OnIsa(self.builder.isa, kernels::Reduce { op, outer, axis, inner });
                self.builder.compute(kernel, [&x], dtype, &shape)
            } else {
                let Some(kernel) = fold([axis, inner]) else { return Ok(None) };
                self.builder.compute(kernel, [&x], dtype, &shape)
            };
        }
        Ok(Some(x))
    }

    pub(super) fn cumulative(&mut self, node: &Node, op: Cumulative) -> Result<Option<View>> {
        let (x, Cumulative { kind, axis, exclusive, reverse }) = (self.dense(node.inputs[0])?, op);
        let [_, size, inner] = split_at_axis(&x.shape, axis);
        let kernel =
            Fold::new(x.dtype, kind, Totals::Running { exclusive, reverse }, [size, inner]);
        Ok(kernel.map(|kernel| self.builder.compute(kernel, [&x], x.dtype, &x.shape)))
    }

    pub(super) fn softmax(&mut self, node: &Node, Softmax { axis, log }: Softmax) -> Result<View> {
        let x = self.dense(node.inputs[0])?;
        let (lines, axis, back) = self.side_by_side(x, axis);
        let [outer, axis, inner] = split_at_axis(&lines.shape, axis);
        let kernel = OnIsa(self.builder.isa, kernels::Softmax { outer, axis, inner, log });
        Ok(self.builder.compute(kernel, [&lines], DType::F32, &lines.shape).transpose(&back))
    }

    /// A dense view, or a copy with the axis first if it has many lines that are too short for vectors.
    /// With it come where the axis is, and the way back.
    pub(super) fn side_by_side(&mut self, x: View, axis: usize) -> (View, usize, Transpose) {
        let [outer, size, inner] = split_at_axis(&x.shape, axis);
        let place = if inner == 1 && (2..=SHORT_LINE).contains(&size) && outer >= MANY_LINES {
            0
        } else {
            axis
        };
        let moving = Transpose::moving(x.shape.len(), axis, place);
        (self.builder.dense(x.transpose(&moving)), place, moving.inverse())
    }

    pub(super) fn normalize(&mut self, node: &Node, op: Normalize) -> Result<Normalized> {
        Ok(Normalized { op, x: self.dense(node.inputs[0])?, scale: None, offset: None })
    }

    /// The norm that computes an operand of `node`, made to compute `node` as well.
    pub(super) fn extend_normalized(&mut self, node: &Node) -> Result<Option<Normalized>> {
        let (&Op::Binary(op), &[a, b]) = (&node.op, &node.inputs[..]) else { return Ok(None) };
        for (value, vector) in [(a, b), (b, a)] {
            let Some(Lowered::Normalized(norm)) = self.pending(value) else { continue };
            let scales = op == Binary::Mul && norm.scale.is_none();
            let axes = norm.x.shape.len() - norm.op.first_axis;
            if (scales || op == Binary::Add)
                && norm.offset.is_none()
                && spans_last_axes(&self.graph[vector].shape()?, &norm.x.shape, axes)
            {
                let mut norm = norm.clone();
                *if scales { &mut norm.scale } else { &mut norm.offset } =
                    Some(self.dense(vector)?);
                self.take(value);
                return Ok(Some(norm));
            }
        }
        Ok(None)
    }
}
