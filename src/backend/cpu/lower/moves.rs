//! Lowers the primitives that only move elements, of any type.

use odla_kernels::Form;

use super::Lowering;
use crate::error::Result;
use crate::graph::primitive::{Pad, Slice};
use crate::graph::{Node, Op};
use crate::plan::View;
use crate::tensor::Shape;

impl Lowering<'_> {
    /// A reshape, transposition, broadcast or slice of `x`.
    pub(super) fn rearrange(&mut self, node: &Node, x: View) -> Result<View> {
        let shape = self.result_shape(node)?;
        Ok(match &node.op {
            Op::Transpose(transpose) => x.transpose(transpose),
            Op::Broadcast(_) => x.broadcast(&shape),
            Op::Slice(Slice { axis }) => {
                let [start, end, step] =
                    [1, 2, 3].map(|at| self.graph.planned_integers(node.inputs[at]));
                x.slice(*axis, [start?[0], end?[0], step?[0]])
            }
            _ => match x.reshape(&shape) {
                Some(view) => view,
                None => View::dense(self.builder.copied(&x).buffer, x.dtype, &shape),
            },
        })
    }

    /// Copies each part to its place, unless the step that computes it can write it there.
    pub(super) fn concat(&mut self, node: &Node, axis: usize) -> Result<View> {
        let shape = self.result_shape(node)?;
        let whole = self.builder.allocate(self.graph[node.outputs[0]].dtype, &shape);
        let sizes = node.inputs.iter().map(|&part| Ok(self.graph[part].shape()?[axis]));
        let (sizes, mut copies) = (sizes.collect::<Result<Vec<_>>>()?, Vec::new());
        for (&part, place) in node.inputs.iter().zip(whole.split(axis, sizes)) {
            let others = shape[axis] - place.shape[axis];
            if axis + 1 < shape.len() || !self.write_columns(part, (&place, Form::Floats), others) {
                copies.push((self.view(part)?, place));
            }
        }
        copies.iter().for_each(|(part, place)| self.builder.copy(part, place));
        Ok(whole)
    }

    /// Copies the operand and each border to their places, two axes at a time.
    pub(super) fn pad(&mut self, node: &Node, pad: Pad) -> Result<Option<View>> {
        let amounts = self.graph.planned_integers(node.inputs[1])?;
        let (mut x, fill) = (self.view(node.inputs[0])?, self.view(node.inputs[2])?);
        let fill = View { shape: Shape::new(), strides: Default::default(), ..fill };
        let mut borders = Vec::new();
        for axis in 0..x.shape.len() {
            let [front, back] = [amounts[axis], amounts[x.shape.len() + axis]];
            let kept = x.shape[axis] as i64 + front.min(0) + back.min(0);
            let repeats = matches!(pad, Pad::Reflect | Pad::Wrap) && front.max(back) >= kept;
            if kept <= 0 || repeats {
                return Ok(None);
            }
            let [kept, front, back, cut] = [kept, front, back, -front].map(|n| n.max(0) as usize);
            x = x.narrow(axis, cut, kept);
            borders.extend((front + back > 0).then_some((axis, [front, kept, back])));
        }
        for axes in borders.chunks(2) {
            let mut shape = x.shape.clone();
            axes.iter().for_each(|(axis, sizes)| shape[*axis] = sizes.iter().sum());
            let whole = self.builder.allocate(x.dtype, &shape);
            let mut copies = vec![(x, whole.clone())];
            for &(axis, sizes) in axes {
                let thirds = |(part, place): &(View, View)| {
                    let parts = with_borders(pad, part, &fill, axis, sizes);
                    Vec::from_iter(parts.into_iter().zip(place.split(axis, sizes)))
                };
                copies = copies.iter().flat_map(thirds).collect();
            }
            copies.iter().for_each(|(part, place)| self.builder.copy(part, place));
            x = whole;
        }
        Ok(Some(x))
    }
}

/// The border before `x` along an axis, `x` itself and the border after it, which have these sizes.
fn with_borders(pad: Pad, x: &View, fill: &View, axis: usize, sizes: [usize; 3]) -> [View; 3] {
    let [front, kept, back] = sizes;
    let border = |size: usize, edge: usize, mirrored: usize, wrapped: usize| {
        let mut shape = x.shape.clone();
        shape[axis] = size;
        match pad {
            Pad::Constant => fill.broadcast(&shape),
            Pad::Edge => x.narrow(axis, edge, 1).broadcast(&shape),
            Pad::Reflect => x.narrow(axis, mirrored, size).slice(axis, [-1, i64::MIN, -1]),
            Pad::Wrap => x.narrow(axis, wrapped, size),
        }
    };
    let before = border(front, 0, 1, kept.saturating_sub(front));
    [before, x.clone(), border(back, kept - 1, kept.saturating_sub(back + 1), 0)]
}
