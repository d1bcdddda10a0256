//! Lowers pools and convolutions.

use super::lazy::Producer;
use super::product::{Factor, Shapes};
use super::steps::widest;
use super::{Lazy, Lowering, Size};
use crate::backend::cuda::code::{Code, Expr, Kind, Template};
use crate::backend::cuda::weights::Layout;
use crate::error::Result;
use crate::graph::Node;
use crate::graph::primitive::{Conv, Pool, Pooling, Sweep, Transpose, Window};
use crate::plan::View;
use crate::tensor::{DType, Scalar};

/// Groups with fewer inputs would leave the tensor cores mostly idle.
const TENSOR_CORE_DEPTH: usize = 8;

/// A window of one tap over so many pixels.
pub fn pointwise(pixels: usize) -> Sweep {
    Sweep { input: pixels, taps: 1, stride: 1, dilation: 1, front: 0, back: 0, output: pixels }
}

/// The sweeps down and across. An image with fewer axes is one line.
fn sweeps(window: &Window, image: &[usize], taps: &[usize]) -> Result<[Sweep; 2]> {
    let mut sweeps = window.sweeps(image, taps)?.into_iter().rev();
    let across = sweeps.next().unwrap_or(pointwise(1));
    Ok([sweeps.next().unwrap_or(pointwise(1)), across])
}

/// Defines the geometry of a window. The image's sizes, and so its padding, may be open.
pub fn define_sweeps(code: &mut Code, [down, across]: [Sweep; 2], is_open: bool) {
    for (sweep, side) in [(down, "H"), (across, "W")] {
        for (prefix, size) in [("K", sweep.taps), ("S", sweep.stride), ("D", sweep.dilation)] {
            code.define(&format!("{prefix}{side}"), size);
        }
        for (prefix, size) in
            [("", sweep.input), ("O", sweep.output), ("P", sweep.front), ("BACK_", sweep.back)]
        {
            code.size(&format!("{prefix}{side}"), size, is_open);
        }
    }
}

impl Lowering<'_> {
    pub(super) fn pool(&mut self, node: &Node, op: &Pool) -> Result<Lazy> {
        let x = self.take(node.inputs[0]).and_then(|x| self.stored(x))?;
        let (dtype, sweeps) = (x.expr.dtype, sweeps(&op.window, &x.shape, &op.taps)?);
        let mut code = self.code(
            Template::Window,
            if op.kind == Pooling::Max { "max pool" } else { "average pool" },
        );
        match op.kind {
            Pooling::Max => code.define("MAX_POOL", "").number("IDENTITY", dtype.limits().0, dtype),
            Pooling::Average { count_padding } => code
                .define("AVERAGE_POOL", "")
                .define("COUNT_PADDING", count_padding)
                .define("IDENTITY", 0),
        };
        let is_open = x.size(1..x.rank() - 1).is_open();
        self.slide(node, code, (x, is_open), sweeps, 1)
    }

    /// Finishes a kernel of window.cu, whose image has `depth` rows for each pixel.
    fn slide(
        &mut self,
        node: &Node,
        mut code: Code,
        (image, is_open): (Lazy, bool),
        sweeps: [Sweep; 2],
        depth: usize,
    ) -> Result<Lazy> {
        let (shape, dtype) = (self.result_shape(node)?, image.expr.dtype);
        let (channels, width) = self.channels(node, &image.expr)?;
        let pixels = shape.iter().product::<usize>() / channels.count;
        let expr =
            if image.len() == 0 { Expr::number(Scalar::ZERO, dtype) } else { self.absorb(image)? };
        define_sweeps(&mut code, sweeps, is_open);
        code.define("DEPTH", depth)
            .size("CHANNELS", channels.count, channels.is_open())
            .sizes(&[("PIXELS", pixels)]);
        code.stage("Image", &expr, [channels.count, width], None)
            .launch_threads(pixels * channels.count / width);
        Ok(self.produced(
            Producer { code, columns: [channels.count, width] },
            (dtype, expr.is_narrow()),
            &shape,
        ))
    }

    /// The channels of a node's result, and how many of them a thread takes.
    fn channels(&self, node: &Node, image: &Expr) -> Result<(Size, usize)> {
        let channels = self.result_size(node, |rank| rank - 1..rank)?;
        Ok((channels, channels.width(widest(image))))
    }

    pub(super) fn conv(&mut self, node: &Node, op: &Conv) -> Result<Lazy> {
        let (x, weights) = (self.take(node.inputs[0])?, self.take(node.inputs[1])?);
        let shape = self.result_shape(node)?;
        if x.len() == 0 || weights.len() == 0 {
            return Ok(self.lazy(Expr::number(Scalar::ZERO, DType::F32), &shape));
        }
        let sweeps = sweeps(&op.window, &x.shape, &weights.shape[2..])?;
        let (groups, depth, taps) =
            (Size::fixed(op.groups), weights.size(1..2), weights.size(2..weights.rank()));
        let columns = Size { count: weights.shape[0] / op.groups, ..weights.size(0..1) };
        let (is_open, pixels) = (x.size(1..x.rank() - 1).is_open(), x.size(0..x.rank() - 1));
        let (x, weights) = (
            x.reshaped(&[pixels, groups, depth]),
            weights.reshaped(&[groups.times(columns), depth, taps]),
        );
        if op.groups > 1 && depth.count < TENSOR_CORE_DEPTH {
            return self.depthwise(node, [x, weights], (sweeps, is_open));
        }
        let weights = match self.graph[node.inputs[1]].constant() {
            Some(tensor) => {
                let shape = [weights.shape[0], depth.count, taps.count];
                Factor::Constant(tensor, Layout { shape, order: [0, 2, 1], channels: 0 })
            }
            None => Factor::Variable(self.transposed(weights, &Transpose::moving(3, 1, 2))?),
        };
        let rows = self.result_size(node, |rank| 0..rank - 1)?;
        let shapes = Shapes { groups, rows, columns, depth, window: Some((sweeps, is_open)) };
        let product = self.product(x, weights, shapes)?;
        self.multiply(product, &shape, false)
    }

    /// A convolution of an image of [pixels, groups, depth] with weights of [channels, depth, taps].
    fn depthwise(
        &mut self,
        node: &Node,
        [x, weights]: [Lazy; 2],
        (sweeps, is_open): ([Sweep; 2], bool),
    ) -> Result<Lazy> {
        let (&[pixels, groups, depth], &[channels, _, taps]) = (&x.shape[..], &weights.shape[..])
        else {
            unreachable!("both have three axes")
        };
        let x = self.stored(x).and_then(|x| self.transposed(x, &Transpose::moving(3, 1, 2)))?;
        let x = Lazy { shape: [pixels, depth, groups, 1][..].into(), ..x };
        let x = self.broadcast(x, &[pixels, depth, groups, channels / groups])?;
        let by = Transpose { order: [2, 1, 0][..].into() };
        let filter = match self.graph[node.inputs[1]].constant() {
            Some(tensor) => {
                let memory =
                    self.cuda.weights.transposed(tensor, [channels, depth * taps], self.options)?;
                let view = View::dense(0, DType::F32, &[depth, taps, channels])
                    .transpose(&Transpose::moving(3, 0, 1));
                Expr::new(Kind::LoadFrom(view, memory), DType::F32, [])
            }
            None => self.stored(weights).and_then(|own| self.transposed(own, &by))?.expr,
        };
        let mut code = self.code(Template::Window, "conv depthwise");
        let width = self.channels(node, &x.expr)?.1;
        code.define("CONVOLUTION", "").define("IDENTITY", 0).stage(
            "Filter",
            &filter,
            [channels, width],
            None,
        );
        code.summary.flops = 2 * self.result_shape(node)?.iter().product::<usize>() * depth * taps;
        self.slide(node, code, (x, is_open), sweeps, depth)
    }
}
