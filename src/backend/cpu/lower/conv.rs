//! Lowers convolutions and pools. One spatial dimension becomes two, with a height of 1.

use std::iter::successors;

use odla_kernels::{
    Blocks, Convolution, Filter, Form, PlanarConvolution, Pooling, PoolingAxis, PoolingKind,
};

use super::pack::packed;
use super::product::Product;
use super::{Lowered, Lowering};
use crate::backend::cpu::kernels::{
    self as steps, Epilogue, ExpandedConv, OnIsa, PackedConv, Planar, Staged,
};
use crate::error::Result;
use crate::graph::primitive::{self, Conv, Pool, Sweep, Transpose, Window};
use crate::graph::{Node, Op, Packed, Value};
use crate::plan::View;
use crate::tensor::{DType, Shape};

/// The nodes of a bias, a residual and an activation in pieces.
const MAX_ELEMENTWISE: usize = 8;

/// The entries for the height and the width, if there are no more.
fn two<T: Copy>(entries: &[T], flat: T) -> Option<[T; 2]> {
    match *entries {
        [width] => Some([flat, width]),
        [height, width] => Some([height, width]),
        _ => None,
    }
}

fn sweeps(window: &Window, image: &[usize], taps: &[usize]) -> Result<Option<[Sweep; 2]>> {
    let flat = Sweep { input: 1, taps: 1, stride: 1, dilation: 1, front: 0, back: 0, output: 1 };
    Ok(two(&window.sweeps(image, taps)?, flat))
}

/// How a window moves down an image and across it, if it has no more axes.
pub fn axes(window: &Window, image: &[usize], taps: &[usize]) -> Result<Option<[PoolingAxis; 2]>> {
    let axis = |Sweep { input, taps, stride, dilation, front, back, output }| PoolingAxis {
        input,
        output,
        kernel: taps,
        stride,
        dilation,
        padding: [front, back],
    };
    Ok(sweeps(window, image, taps)?.map(|sweeps| sweeps.map(axis)))
}

/// The filter of a convolution with weights of this shape, if there is a kernel for it.
pub fn filter(conv: &Conv, weights: &[usize]) -> Option<Filter> {
    Some(Filter {
        in_channels: weights[1] * conv.groups,
        out_channels: weights[0],
        groups: conv.groups,
        kernel: two(&weights[2..], 1).filter(|_| !conv.window.ceil)?,
        strides: two(&conv.window.strides, 1)?,
        dilations: two(&conv.window.dilations, 1)?,
    })
}

/// The images of a convolution with operands of these shapes.
pub fn images(conv: &Conv, image: &[usize], weights: &[usize]) -> Result<Option<Convolution>> {
    Ok(sweeps(&conv.window, image, &weights[2..])?.map(|sweeps| Convolution {
        batch: image[0],
        size: sweeps.map(|sweep| sweep.input),
        pads_before: sweeps.map(|sweep| sweep.front),
        pads_after: sweeps.map(|sweep| sweep.back),
        gap: 0,
        blocks: Blocks::default(),
    }))
}

impl Lowering<'_> {
    pub(super) fn conv(&mut self, node: &Node, conv: &Conv) -> Result<Option<Lowered>> {
        let (x, taps) = (node.inputs[0], self.graph[node.inputs[1]].shape()?);
        let images = images(conv, &self.graph[x].shape()?, &taps)?;
        let Some((filter, images)) = filter(conv, &taps).zip(images) else { return Ok(None) };
        let shape = self.result_shape(node)?;
        let Some(weights) = packed::<PackedConv>(&self.graph[node.inputs[1]]) else {
            return self.loose_conv(node, filter, images).map(Some);
        };
        if let Some(result) = self.planar_conv(node, filter, images, &weights)? {
            return Ok(Some(Lowered::View(result)));
        }
        let is_staged = weights.takes(Form::Bfloats);
        if let Some(Lowered::Product(before)) = self.pending(x)
            && let Some(expansion) = before.as_expansion(&weights)
        {
            let images = self.chooser.expanded_conv(images, &expansion, &weights)?;
            let product = Product::with_gaps(shape, before.operands(), move |epilogue, gap| {
                ExpandedConv { expansion, images: Convolution { gap, ..images }, weights, epilogue }
            });
            self.credit(x);
            return Ok(Some(Lowered::Product(product.staged_if(is_staged))));
        }
        let images = self.chooser.conv(images, &weights)?;
        let (x, input) = self.stored(x, |form| weights.takes(form))?;
        let conv = steps::Conv { images, input, weights, epilogue: Epilogue::default() };
        let plain = conv.clone();
        let product = Product::with_gaps(shape, vec![x], move |epilogue, gap| steps::Conv {
            epilogue,
            images: Convolution { gap, ..images },
            ..conv
        });
        Ok(Some(Lowered::Product(product.of_conv(plain).staged_if(is_staged))))
    }

    /// Convolves an NCHW image as it lies, if the result is wanted like that, or if it has too few
    /// channels for vectors.
    fn planar_conv(
        &mut self,
        node: &Node,
        filter: Filter,
        images: Convolution,
        weights: &PackedConv,
    ) -> Result<Option<View>> {
        let (isa, shape) = (self.builder.isa, self.result_shape(node)?);
        let planar = Transpose::moving(shape.len(), shape.len() - 1, 1);
        let Some(planes) = self.planes(node.inputs[0], &planar) else { return Ok(None) };
        let pays = filter.groups < isa.lanes() || self.ends_in(node.outputs[0], &planar);
        let is_free = self.chooser.hinted().is_none();
        let Some(kernel) =
            (pays && is_free).then(|| PlanarConvolution::new(filter, images)).flatten()
        else {
            return Ok(None);
        };
        let (weights, shape): (_, Shape) =
            (self.builder.constant(&weights.unpack()?), planar.permute(&shape));
        let result =
            self.builder.compute(OnIsa(isa, kernel), [&planes, &weights], DType::F32, &shape);
        Ok(Some(result.transpose(&planar.inverse())))
    }

    /// An image that is in a buffer, with its channels first, if it is dense so.
    fn planes(&self, image: Value, planar: &Transpose) -> Option<View> {
        let Lowered::View(image) = self.pending(image)? else { return None };
        Some(image.transpose(planar)).filter(View::is_dense)
    }

    /// Whether only a few elementwise nodes lie between a value and this transposition.
    fn ends_in(&self, value: Value, transpose: &Transpose) -> bool {
        let reader = |value| self.all_readers(value)?.first_chunk().map(|&[node]| node);
        let mut readers =
            successors(reader(value), |node| reader(*node.outputs.first()?)).take(MAX_ELEMENTWISE);
        let end = readers.find(|node| !matches!(node.op, Op::Unary(_) | Op::Binary(_)));
        matches!(end, Some(Node { op: Op::Transpose(own), .. }) if own == transpose)
    }

    pub(super) fn pool(&mut self, node: &Node, pool: &Pool) -> Result<Option<Lowered>> {
        let (x, shape, isa) = (node.inputs[0], self.result_shape(node)?, self.builder.isa);
        let Some(kernel) = pooling(pool, &self.graph[x].shape()?)? else { return Ok(None) };
        let planar = Transpose::moving(shape.len(), shape.len() - 1, 1);
        if let Some(planes) = self.planes(x, &planar)
            && kernel.suits_planes()
        {
            let (kernel, shape): (_, Vec<_>) = (OnIsa(isa, Planar(kernel)), planar.permute(&shape));
            let pooled = self.builder.compute(kernel, [&planes], DType::F32, &shape);
            return Ok(Some(Lowered::View(pooled.transpose(&planar.inverse()))));
        }
        Ok(Some(match self.stored(x, |_| true)? {
            (x, Form::Floats) => {
                Lowered::View(self.builder.compute(OnIsa(isa, kernel), [&x], DType::F32, &shape))
            }
            (x, input) => {
                let staged = move |epilogue| Staged { isa, kernel, input, epilogue };
                Lowered::Product(Product::new(shape, vec![x], staged).staged_if(true))
            }
        }))
    }
}

/// The kernel for a pool of an image of this shape, if there is one.
pub fn pooling(pool: &Pool, image: &[usize]) -> Result<Option<Pooling>> {
    let Some([height, width]) = axes(&pool.window, image, &pool.taps)? else { return Ok(None) };
    let kind = match pool.kind {
        primitive::Pooling::Max => PoolingKind::Max,
        primitive::Pooling::Average { count_padding } => PoolingKind::Average { count_padding },
    };
    Ok(Some(Pooling { kind, batch: image[0], height, width, channels: image[image.len() - 1] }))
}
