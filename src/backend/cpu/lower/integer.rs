//! Lowers products of bytes.

use odla_kernels::{Activation, Form, Grid, IntegerMatmul, Windows};

use super::narrow::recoded;
use super::pack::packed;
use super::product::Product;
use super::{Lowered, Lowering, conv};
use crate::backend::cpu::kernels::{Ending, IntegerMatMul, IntegerStacks, PackedIntegers};
use crate::error::Result;
use crate::graph::{Graph, Node, Op};
use crate::plan::View;
use crate::tensor::{DType, Tensor};

/// The lines of the filter that the weights of an integer product are: 1, unless it reads patches.
pub fn filter_lines(graph: &Graph, product: &Node) -> usize {
    match graph.producer(product.inputs[0]).map(|node| &node.op) {
        Some(Op::Patches(patches)) if patches.taps.len() == 2 => patches.taps[0],
        _ => 1,
    }
}

impl Lowering<'_> {
    /// The windows of some patches, if all that read them can take those from the image itself.
    pub(super) fn windows_of(&self, node: &Node) -> Result<Option<Windows>> {
        let (Op::Patches(patches), &[image, fill]) = (&node.op, &node.inputs[..]) else {
            return Ok(None);
        };
        let (graph, shape) = (self.graph, self.graph[image].shape()?);
        let Some(axes) = conv::axes(&patches.window, &shape, &patches.taps)? else {
            return Ok(None);
        };
        let channels = shape[shape.len() - 1];
        let windows = Windows { images: shape[0], axes, channels, pixel_stride: channels };
        let takes = |product: &&Node| {
            let (Op::IntegerMatMul(_), &[rows, weights, zero, ..]) =
                (&product.op, &product.inputs[..])
            else {
                return false;
            };
            let pads_with_zero = match graph[image].dtype {
                DType::F32 => graph.single(fill).is_some_and(|fill| fill.float() == 0.0),
                _ => graph.is_same(fill, zero),
            };
            let weights = packed::<PackedIntegers>(&graph[weights]);
            rows == node.outputs[0]
                && pads_with_zero
                && graph[zero].rank() == 0
                && weights.is_some_and(|own| own.lines() == windows.lines())
        };
        let are_taken =
            self.all_readers(node.outputs[0]).is_some_and(|nodes| nodes.iter().all(takes));
        Ok((are_taken && !shape.contains(&0)).then_some(windows))
    }

    pub(super) fn integer_matmul(&mut self, node: &Node) -> Result<Option<Lowered>> {
        let Some(weights) = packed::<PackedIntegers>(&self.graph[node.inputs[1]]) else {
            return Ok(self.integer_stacks(node)?.map(Lowered::View));
        };
        let (shape, [lines, line_len]) = (self.result_shape(node)?, weights.lines());
        let row_shape = &shape[..shape.len() - 1];
        let (x, windows) = match self.graph.producer(node.inputs[0]) {
            Some(patches) if let Some(windows) = self.windows_of(patches)? => {
                (patches.inputs[0], windows)
            }
            _ => (node.inputs[0], Windows::of_patches(row_shape.iter().product(), lines, line_len)),
        };
        let (own, overlaps) =
            (self.operand_grid(node), windows.axes.iter().any(|axis| axis.stride < axis.kernel));
        let is_kept = |form| matches!((form, own), (Form::Bytes(grid), Some(own)) if grid.is_kept_by(own.snap()));
        let looked_up =
            own.and_then(|grid| Some((self.tabulated_bytes(x, grid)?, Form::Bytes(grid))));
        let (left, form) =
            match (looked_up.map_or_else(|| self.stored(x, is_kept), Ok)?, own.map(Form::Bytes)) {
                // Each window would quantise them again.
                (floats @ (_, Form::Floats), Some(form)) if overlaps => {
                    (recoded(&mut self.builder, floats, form), form)
                }
                (stored, _) => stored,
            };
        let mut zero_points = match form {
            Form::Bytes(grid) => {
                self.builder.constant(&Tensor::from_slice(&[], &[grid.zero_point()])?)
            }
            _ => self.dense(node.inputs[2])?,
        };
        if zero_points.len() > 1 {
            if lines > 1 {
                return Ok(None);
            }
            zero_points = self.builder.copied(&zero_points.broadcast(&[row_shape, &[1]].concat()));
        }
        let (rows, signed) = (IntegerMatmul { windows }, zero_points.dtype == DType::I8);
        let quantizes = left.dtype == DType::F32;
        let kernel = IntegerMatMul { rows, signed, quantizes, weights, ending: Ending::Exact };
        let mut operands = vec![left, zero_points];
        if node.inputs.len() == 4 {
            let sums = self.builder.compute(kernel, &operands, DType::I32, &shape);
            return Ok(Some(Lowered::View(sums)));
        }
        for &operand in &node.inputs[4..] {
            operands.push(self.dense(operand)?);
        }
        let own = kernel.clone();
        let scaled = move |epilogue| IntegerMatMul { ending: Ending::Scaled(epilogue), ..own };
        Ok(Some(Lowered::Product(Product::new(shape, operands, scaled).of_integers(kernel))))
    }

    /// The grid that a product quantises its operand to, if that is constant.
    fn operand_grid(&self, node: &Node) -> Option<Grid> {
        let number = |at: usize| Some(self.graph.single(*node.inputs.get(at)?)?.float() as f32);
        let least = if self.graph[node.inputs[2]].dtype == DType::I8 { -128.0 } else { 0.0 };
        let low = least - number(2)?;
        Grid::of(Activation::Snap { step: number(5)?, low, high: low + 255.0 })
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
