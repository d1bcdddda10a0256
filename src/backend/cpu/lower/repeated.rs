//! Gathers that take each element several times in turn, as an enlargement by a whole factor does.
//! Those along all the axes of a value are one copy.

use super::builder::CpuBuilder;
use super::{Lowered, Lowering};
use crate::error::Result;
use crate::graph::Node;
use crate::plan::View;
use crate::tensor::{Shape, Tensor};

/// A view, and how often each of its elements is repeated along each axis.
pub struct Repeated(View, Shape);

impl Repeated {
    pub fn emit(self, builder: &mut CpuBuilder) -> View {
        let Self(x, times) = self;
        let sizes = || x.shape.iter().zip(&times);
        let spread = View {
            shape: sizes().flat_map(|(&size, &times)| [size, times]).collect(),
            strides: x.strides.iter().flat_map(|&stride| [stride, 0]).collect(),
            ..x
        };
        let shape: Shape = sizes().map(|(size, times)| size * times).collect();
        View::dense(builder.copied(&spread).buffer, x.dtype, &shape)
    }
}

/// How often `indices` has each position below `size`, if it has them in turn and equally often.
fn repeats(indices: &Tensor, size: usize) -> Option<usize> {
    let times = Some(indices.len() / size).filter(|&times| indices.shape() == [times * size])?;
    indices.scalars().enumerate().all(|(at, index)| index == (at / times).into()).then_some(times)
}

impl Lowering<'_> {
    pub(super) fn repeat(&mut self, node: &Node, axis: usize) -> Result<Option<Repeated>> {
        let (x, indices) = (node.inputs[0], self.graph[node.inputs[1]].constant());
        let shape = self.graph[x].shape()?;
        let Some(times) = indices.and_then(|own| repeats(own, shape[axis])) else {
            return Ok(None);
        };
        let mut repeated = if matches!(self.pending(x), Some(Lowered::Repeated(_)))
            && let Some(Lowered::Repeated(earlier)) = self.take(x)
        {
            earlier
        } else {
            Repeated(self.dense(x)?, Shape::from_elem(1, shape.len()))
        };
        repeated.1[axis] *= times;
        Ok(Some(repeated))
    }
}
