//! Makes one step of a weighted sum of pixels whose indices are data, as in `GridSample`.

use odla_kernels::Sampling;

use super::{Lowered, Lowering};
use crate::backend::cpu::kernels::OnIsa;
use crate::error::Result;
use crate::graph::primitive::{Binary, GatherNd, Reduce, Reduction};
use crate::graph::{Node, Op, Value};
use crate::tensor::DType;

/// `sum(gather(images, indices) * weights)`, over all the axes between the batch and the points.
pub struct Samples<'a> {
    kernel: Sampling,
    operands: [Value; 3],
    /// The gather and the product.
    pub members: [&'a Node; 2],
}

impl<'a> Lowering<'a> {
    pub(super) fn find_samples(&self, node: &Node) -> Option<Samples<'a>> {
        let Op::Reduce(Reduce { kind: Reduction::Sum, axes }) = &node.op else { return None };
        let (graph, product) = (self.graph, self.member(node.inputs[0])?);
        let (Op::Binary(Binary::Mul), &[picked, weights]) = (&product.op, &product.inputs[..])
        else {
            return None;
        };
        let gather = self.member(picked)?;
        let (Op::GatherNd(GatherNd { batch_rank: 1 }), &[images, indices]) =
            (&gather.op, &gather.inputs[..])
        else {
            return None;
        };
        let (&[batch, pixels, channels], [_, taps @ .., points, 1]) =
            (&graph[images].known_shape()?[..], &graph[indices].known_shape()?[..])
        else {
            return None;
        };
        let suits = (graph[images].dtype, graph[indices].dtype) == (DType::F32, DType::I64)
            && graph[weights].dims == graph[indices].dims
            && axes.iter().copied().eq(1..=taps.len())
            && ![batch, pixels, channels, *points].iter().chain(taps).any(|&size| size == 0);
        let kernel =
            Sampling { batch, pixels, channels, taps: taps.iter().product(), points: *points };
        suits.then_some(Samples {
            kernel,
            operands: [images, indices, weights],
            members: [gather, product],
        })
    }

    /// Adds the step, whose sum is `node`.
    pub(super) fn sample(&mut self, node: &Node, samples: Samples) -> Result<()> {
        let Samples { kernel, operands, members } = samples;
        let views = operands.into_iter().map(|x| self.dense(x)).collect::<Result<Vec<_>>>()?;
        let (kernel, shape) = (OnIsa(self.builder.isa, kernel), self.result_shape(node)?);
        self.builder.sources.extend(members.map(|member| member.source.clone()));
        let result = self.builder.compute(kernel, &views, DType::F32, &shape);
        self.set(node.outputs[0], Lowered::View(result));
        Ok(())
    }
}
