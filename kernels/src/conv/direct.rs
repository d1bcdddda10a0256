//! Convolution as a product of image patches and weights, for any filter.
//!
//! A row of the left operand is the patch under one output pixel, tap by tap. Only the block that
//! is about to be multiplied is ever gathered, and a pointwise filter needs no gathering at all.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::geometry::{Filter, Geometry};
use crate::isa::dispatch;
use crate::matmul::matrix::Matrix;
use crate::matmul::packed::PanelLayout;
use crate::matmul::product::{Blocking, Left, Product, Right};
use crate::{Buffer, Disjoint, Epilogue, Exec, Isa, OutOfMemory, Team};

/// The weights of one group.
pub(super) fn layout(isa: Isa, filter: &Filter) -> PanelLayout {
    PanelLayout {
        isa,
        depth: filter.taps() * filter.group_inputs(),
        columns: filter.group_outputs(),
    }
}

pub(super) fn pack(
    isa: Isa,
    team: &Team,
    weights: &[f32],
    filter: &Filter,
) -> Result<Buffer<f32>, OutOfMemory> {
    let (layout, inputs, taps) = (layout(isa, filter), filter.group_inputs(), filter.taps());
    layout.build(team, filter.groups, |group, first, panel| {
        let weights = &weights[group * layout.columns * layout.depth..];
        for tap in 0..taps {
            let source =
                Matrix { values: &weights[tap..], row_stride: taps, column_stride: layout.depth };
            let to = &mut panel[tap * inputs * layout.stride(first)..];
            layout.pack_panel(source, 0..inputs, first, to);
        }
    })
}

/// Where [`pack`] puts a weight.
pub(super) fn index(isa: Isa, filter: &Filter, output: usize, input: usize, tap: usize) -> usize {
    let layout = layout(isa, filter);
    let (group, column) = (output / layout.columns, output % layout.columns);
    group * layout.len() + layout.index(tap * filter.group_inputs() + input, column)
}

pub(super) fn blocking(isa: Isa, geometry: &Geometry) -> Blocking {
    Blocking::new(geometry.filter.groups, geometry.pixels(), layout(isa, &geometry.filter))
        .in_place(geometry.is_pointwise(), false)
        .cut_into(geometry.input.blocks)
}

/// `weights` gives the matrix that starts at an index.
///
/// # Safety
/// The input, the weights, the epilogue and the output have the lengths that the geometry implies.
pub(super) unsafe fn run<'a>(
    exec: &mut Exec,
    isa: Isa,
    geometry: &Geometry,
    (input, weights): (&[f32], impl Fn(usize) -> Right<'a> + Sync),
    epilogue: Epilogue,
    out: Disjoint<f32>,
) {
    let filter = &geometry.filter;
    let (layout, blocking) = (layout(isa, filter), blocking(isa, geometry));
    blocking.for_each(exec, &|block, scratch| {
        let group = block.output;
        let input = input.get(group * filter.group_inputs()..).unwrap_or_default();
        let patches = Patches { geometry, input };
        let gather = |rows: Range<usize>, depths: Range<usize>, to: &mut [f32], stride: usize| {
            patches.gather(isa, rows, depths, to, stride);
        };
        let origin = group * layout.columns;
        let product = Product {
            blocking,
            left: if geometry.is_pointwise() {
                Left::Matrix(Matrix::by_rows(input, filter.in_channels))
            } else {
                Left::Gathered(&gather)
            },
            right: weights(group * layout.len()),
            epilogue: Epilogue { bias: epilogue.bias.map(|bias| &bias[origin..]), ..epilogue },
            out,
            origin,
            out_stride: filter.out_channels,
        };
        // SAFETY: the caller's contract, and each block goes to one task.
        unsafe { product.run(block, scratch) };
    });
}

/// The patches of one group.
pub(super) struct Patches<'a> {
    pub geometry: &'a Geometry,
    /// Starts at the group's first channel.
    pub input: &'a [f32],
}

/// A part of a patch that is contiguous in the input.
struct Run {
    /// Its first tap's offset from the patch's corner, in pixels.
    offset: [usize; 2],
    /// Its place among the floats of the adjacent taps that start there.
    floats: Range<usize>,
}

impl Patches<'_> {
    /// Copies part of the patches of some output pixels to `to`, a run at a time.
    pub fn gather(
        &self,
        isa: Isa,
        pixels: Range<usize>,
        depths: Range<usize>,
        to: &mut [f32],
        stride: usize,
    ) {
        dispatch!(isa, simd => self.gather_with(simd, pixels, depths, to, stride));
    }

    #[inline(always)]
    fn gather_with<S: Simd>(
        &self,
        simd: S,
        pixels: Range<usize>,
        depths: Range<usize>,
        to: &mut [f32],
        stride: usize,
    ) {
        let Geometry { filter, output: [height, width], .. } = *self.geometry;
        let adjacent = filter.groups == 1 && filter.dilations[1] == 1;
        let run_taps = if adjacent { filter.kernel[1] } else { 1 };
        let run_len = run_taps * filter.group_inputs();
        let mut depth = depths.start;
        while depth < depths.end {
            let (tap, skipped) = (depth / run_len * run_taps, depth % run_len);
            let [y, x] = [tap / filter.kernel[1], tap % filter.kernel[1]];
            let run = Run {
                offset: [y * filter.dilations[0], x * filter.dilations[1]],
                floats: skipped..run_len.min(skipped + depths.end - depth),
            };
            for line in pixels.start / width..pixels.end.div_ceil(width) {
                let part = pixels.start.max(line * width)..pixels.end.min((line + 1) * width);
                let to = &mut to[(part.start - pixels.start) * stride + depth - depths.start..];
                let xs = part.start - line * width..part.end - line * width;
                self.gather_line(simd, &run, [line / height, line % height], xs, to, stride);
            }
            depth += run.floats.len();
        }
    }

    /// Copies one run for the pixels `xs` of one line of the output.
    #[inline(always)]
    fn gather_line<S: Simd>(
        &self,
        simd: S,
        run: &Run,
        [image, y]: [usize; 2],
        xs: Range<usize>,
        to: &mut [f32],
        stride: usize,
    ) {
        let Geometry { filter, input, .. } = self.geometry;
        let (channels, len) = (filter.in_channels, run.floats.len());
        let line = match self.geometry.unpadded(0, y * filter.strides[0] + run.offset[0]) {
            Some(y) if input.size[1] > 0 => {
                let rest = &self.input[self.geometry.input_index(image, y, 0)..];
                &rest[..(input.size[1] - 1) * channels + filter.group_inputs()]
            }
            _ => &[],
        };
        // Counted in floats from the start of the padded line.
        let padding = input.pads_before[1] * channels;
        let start = (xs.start * filter.strides[1] + run.offset[1]) * channels + run.floats.start;
        let step = filter.strides[1] * channels;
        // The rows from `first` to `end` have no padding.
        let first = padding.saturating_sub(start).div_ceil(step).min(xs.len());
        let slack = (padding + line.len()).checked_sub(start + len);
        let end = slack.map_or(0, |slack| slack / step + 1).clamp(first, xs.len());
        for row in (0..first).chain(end..xs.len()) {
            copy_clipped(line, padding, start + row * step, &mut to[row * stride..][..len]);
        }
        if first < end {
            let runs = Matrix::by_rows(&line[start + first * step - padding..], step);
            runs.copy_rows(simd, [end - first, len], &mut to[first * stride..], stride);
        }
    }
}

/// Fills `to` from index `start` of `line`, as if that had `padding` zeros before it and any number
/// after it.
#[inline(never)]
pub(super) fn copy_clipped(line: &[f32], padding: usize, start: usize, to: &mut [f32]) {
    to.fill(0.0);
    let from = line.get(start.saturating_sub(padding)..).unwrap_or_default();
    let to = to.get_mut(padding.saturating_sub(start)..).unwrap_or_default();
    let len = from.len().min(to.len());
    to[..len].copy_from_slice(&from[..len]);
}
