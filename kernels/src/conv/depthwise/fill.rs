//! The ways in which the stage of a depthwise convolution gets its pixels.

use std::ops::Range;
use std::ptr;

use fearless_simd::prelude::*;

use super::{Band, Depthwise};
use crate::conv::direct::Patches;
use crate::conv::geometry::Geometry;
use crate::isa::dispatch;
use crate::matmul::matrix::Matrix;
use crate::matmul::tile::{Strip, panel_width, tile_vectors};
use crate::matmul::tiling::{Interleaved, TILE_ROWS};
use crate::raw::{prefetch, read};
use crate::vector::store;
use crate::{Activation, Convolution, Epilogue, PackedFilter};

/// A line of fewer pixels makes poor tiles, so such lines are expanded together and then copied.
const SHORT_LINE: usize = 4 * TILE_ROWS;

/// A convolution whose output only a depthwise one reads.
#[derive(Clone, Copy, Debug)]
pub struct Expansion<'a> {
    /// The weights, for which [`Filter::can_expand`](crate::Filter::can_expand) holds.
    pub filter: &'a PackedFilter,
    /// Its input.
    pub images: Convolution,
    /// A value for each of its output channels.
    pub bias: Option<&'a [f32]>,
    /// Applied to its output.
    pub activation: Activation,
}

impl Expansion<'_> {
    pub(in crate::conv) fn geometry(&self) -> Geometry {
        Geometry::new(&self.filter.filter, &self.images)
    }

    /// The floats in a patch.
    pub(super) fn depth(&self) -> usize {
        self.filter.filter.taps() * self.filter.filter.in_channels
    }
}

/// The left operand of an expansion: runs of pixels, each of which is multiplied at once.
#[derive(Clone, Copy)]
struct Runs {
    run: Interleaved,
    count: usize,
    /// From one patch to the next, if they are gathered. Single pixels are interleaved instead.
    patch_stride: Option<usize>,
}

impl Runs {
    /// From one run to the next.
    fn stride(&self) -> usize {
        self.patch_stride.map_or(self.run.len(), |stride| stride * self.run.rows)
    }
}

impl Depthwise<'_> {
    fn runs(&self, expansion: &Expansion, lines: usize) -> Runs {
        let (width, depth, lanes) =
            (self.geometry.input.size[1], expansion.depth(), self.isa.lanes());
        let (rows, count) = if width < SHORT_LINE { (lines * width, 1) } else { (width, lines) };
        let patch_stride = (!expansion.geometry().is_pointwise()).then_some(depth);
        Runs { run: Interleaved { rows, depth, lanes }, count, patch_stride }
    }

    /// Room for the left operand of the expansion, and for the output of one run.
    pub(super) fn expansion_scratch_len(&self, lines: usize) -> usize {
        self.expansion.map_or(0, |expansion| {
            let runs = self.runs(&expansion, lines);
            runs.count * runs.stride() + runs.run.rows * panel_width(self.isa)
        })
    }
}

impl Band<'_> {
    /// The lines of the input that the band reads.
    fn input_lines(&self) -> Range<usize> {
        self.of.geometry.lines_under(self.lines.clone())
    }

    /// The index in the stage of the first pixel that is not padding. There must be one.
    fn corner(&self) -> usize {
        let (input, stride) = (&self.of.geometry.input, self.of.geometry.filter.strides[0]);
        let above = input.pads_before[0].saturating_sub(self.lines.start * stride);
        above * self.of.line_len + input.pads_before[1] * panel_width(self.of.isa)
    }

    fn is_all_padding(&self) -> bool {
        self.input_lines().is_empty() || self.of.geometry.input.size[1] == 0
    }

    /// Does what all panels share: zeroes the padding, and readies the input of an expansion.
    pub(super) fn prepare(&self, stage: &mut [f32], scratch: &mut [f32]) {
        let Depthwise { isa, geometry, line_len, .. } = *self.of;
        if self.is_all_padding() {
            return stage.fill(0.0);
        }
        let (lines, width) = (self.input_lines(), geometry.input.size[1]);
        let mut end = 0;
        for line in 0..lines.len() {
            let start = self.corner() + line * line_len;
            stage[end..start].fill(0.0);
            end = start + width * panel_width(isa);
        }
        stage[end..].fill(0.0);
        let Some(expansion) = &self.of.expansion else { return };
        let Runs { run, count, patch_stride } = self.of.runs(expansion, lines.len());
        if let Some(stride) = patch_stride {
            let patches = Patches { geometry: &expansion.geometry(), input: self.input };
            // A line at a time, so that all the runs of its patches meet it in the nearest cache.
            for (line, to) in lines.zip(scratch.chunks_mut(width * stride)) {
                patches.gather(isa, line * width..(line + 1) * width, 0..run.depth, to, stride);
            }
            return;
        }
        let pixels = Matrix::by_rows(self.input, run.depth);
        for index in 0..count {
            let from = pixels.from((lines.start + index) * width, 0);
            run.fill(isa, from, &mut scratch[index * run.len()..]);
        }
    }

    /// Fills the stage with the inputs of the output channels in `panel`; those from `next` on
    /// are likely to follow.
    pub(super) fn fill(
        &self,
        panel: Range<usize>,
        next: usize,
        stage: &mut [f32],
        scratch: &mut [f32],
    ) {
        if self.is_all_padding() {
            return;
        }
        let (filter, stage) = (&self.of.geometry.filter, &mut stage[self.corner()..]);
        if let Some(expansion) = &self.of.expansion {
            return self.expand(expansion, panel, next, stage, scratch);
        }
        let input = &self.input[self.of.geometry.input_index(0, self.input_lines().start, 0)..];
        if filter.in_channels == filter.out_channels {
            self.copy(
                Matrix::by_rows(&input[panel.start..], filter.in_channels),
                panel.len(),
                stage,
            );
        } else {
            self.repeat(input, panel, stage);
        }
    }

    /// Copies `channels` columns of a matrix that has a row for each pixel.
    fn copy(&self, pixels: Matrix, channels: usize, stage: &mut [f32]) {
        dispatch!(self.of.isa, simd => self.copy_with(simd, pixels, channels, stage));
    }

    #[inline(always)]
    fn copy_with<S: Simd>(&self, simd: S, pixels: Matrix, channels: usize, stage: &mut [f32]) {
        let (lanes, width) = (S::f32s::LEN, self.of.geometry.input.size[1]);
        let stride = tile_vectors(lanes) * lanes;
        for line in 0..self.input_lines().len() {
            let (from, to) = (pixels.from(line * width, 0), &mut stage[line * self.of.line_len..]);
            if channels < stride {
                from.copy_rows(simd, [width, channels], to, stride);
                continue;
            }
            let mut from = from.values[..(width - 1) * from.row_stride + stride].as_ptr();
            for to in to[..width * stride].chunks_exact_mut(stride) {
                for at in (0..stride).step_by(lanes) {
                    // SAFETY: the source was sliced to `width` pixels above.
                    store(simd, unsafe { read(simd, from.add(at)) }, to, at);
                }
                prefetch(from.wrapping_add(stride));
                from = from.wrapping_add(pixels.row_stride);
            }
        }
    }

    /// Repeats each input for all the outputs that read it.
    fn repeat(&self, input: &[f32], panel: Range<usize>, stage: &mut [f32]) {
        let Depthwise { isa, geometry, line_len, .. } = *self.of;
        let (channels, width) = (geometry.filter.in_channels, geometry.input.size[1]);
        for line in 0..self.input_lines().len() {
            for output in panel.clone() {
                let first = line * width * channels + output / geometry.filter.group_outputs();
                let from = input[first..].iter().step_by(channels).take(width);
                let to = stage[line * line_len + output - panel.start..].iter_mut();
                to.step_by(panel_width(isa)).zip(from).for_each(|(to, &from)| *to = from);
            }
        }
    }

    /// Multiplies the left operand in `scratch` by one panel of the expansion.
    fn expand(
        &self,
        expansion: &Expansion,
        panel: Range<usize>,
        next: usize,
        stage: &mut [f32],
        scratch: &mut [f32],
    ) {
        let Depthwise { isa, geometry, line_len, .. } = *self.of;
        let runs = self.of.runs(expansion, self.input_lines().len());
        let Runs { run, count, patch_stride } = runs;
        let (left, together) = scratch.split_at_mut(count * runs.stride());
        let (stride, is_short) = (panel_width(isa), geometry.input.size[1] < SHORT_LINE);
        let out = if is_short { &mut *together } else { &mut *stage };
        let out = &mut out[..(count - 1) * line_len + run.rows * stride];
        let right = &expansion.filter.values.floats()[panel.start * run.depth..];
        let epilogue = Epilogue { activation: expansion.activation, ..Epilogue::default() };
        let strip = Strip {
            rows: run.rows,
            depth: run.depth,
            columns: panel.len(),
            left: left.as_ptr(),
            left_stride: patch_stride.unwrap_or(0),
            interleaved: patch_stride.is_none(),
            right: right.as_ptr(),
            out: out.as_mut_ptr(),
            out_stride: stride,
            bias: expansion.bias.map_or(ptr::null(), |bias| bias[panel.clone()].as_ptr()),
            clamp: epilogue.ending().clamp,
            upcoming: expansion.filter.values.floats().as_ptr().wrapping_add(next * run.depth),
            upcoming_len: stride * run.depth,
            repeats: count,
            repeat_strides: [runs.stride(), 0, line_len],
            ..Strip::EMPTY
        };
        // SAFETY: the left operand, the output and the bias were sliced to these sizes above, and
        // the weights were packed for them.
        unsafe { strip.run(isa) };
        for index in 0..count {
            epilogue
                .late_activation()
                .apply(isa, &mut out[index * line_len..][..run.rows * stride]);
        }
        if is_short {
            self.copy(Matrix::by_rows(together, stride), panel.len(), stage);
        }
    }
}
