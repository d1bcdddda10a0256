//! The ways in which the stage of a depthwise convolution gets its pixels.

use std::ops::Range;
use std::ptr;

use super::{Band, Depthwise};
use crate::conv::geometry::Geometry;
use crate::conv::patches::Patches;
use crate::isa::dispatch;
use crate::matmul::matrix::Matrix;
use crate::matmul::tile::{Strip, panel_width, tile_vectors};
use crate::matmul::tiling::{Interleaved, SHORT_LINE};
use crate::raw::{prefetch, read};
use crate::simd::*;
use crate::values::Place;
use crate::vector::store;
use crate::{Activation, Convolution, Epilogue, PackedFilter};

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

/// How the left operand of an expansion lies in the scratch.
#[derive(Clone, Copy)]
enum Form {
    /// Each row is one pixel.
    Interleaved,
    /// The patches overlap in copies of their lines.
    Overlapping,
    /// The patches are copied out.
    Gathered,
}

/// The left operand of an expansion: pieces of pixels, each of which is multiplied at once. A piece
/// is a line, but short lines are expanded together and then copied.
struct Pieces {
    form: Form,
    count: usize,
    /// From one piece to the next.
    stride: usize,
    /// Reads one piece.
    strip: Strip,
}

impl Depthwise<'_> {
    fn pieces(&self, expansion: &Expansion, lines: usize) -> Pieces {
        let (geometry, depth) = (expansion.geometry(), expansion.depth());
        let width = self.geometry.input.size[1];
        let (rows, count) = if width < SHORT_LINE { (lines * width, 1) } else { (width, lines) };
        let plain = Strip { rows, depth, ..Strip::EMPTY };
        let (form, stride, strip) = if geometry.is_pointwise() {
            let layout = Interleaved { rows, depth, lanes: self.isa.lanes() };
            (Form::Interleaved, layout.len(), Strip { interleaved: true, ..plain })
        } else if geometry.has_overlapping_patches() {
            let strip = geometry.overlapping_strip(rows);
            (Form::Overlapping, strip.runs * strip.run_stride, strip)
        } else {
            (Form::Gathered, rows * depth, Strip { left_stride: depth, ..plain })
        };
        Pieces { form, count, stride, strip }
    }

    /// Room for the left operand of the expansion, and for the output of one piece.
    pub(super) fn expansion_scratch_len(&self, lines: usize) -> usize {
        self.expansion.map_or(0, |expansion| {
            let Pieces { count, stride, strip, .. } = self.pieces(&expansion, lines);
            count * stride + strip.rows * panel_width(self.isa)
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
        let Pieces { form, count, stride, strip } = self.of.pieces(expansion, lines.len());
        let Strip { rows, depth, .. } = strip;
        let patches = Patches { geometry: &expansion.geometry(), input: self.input.floats() };
        for (index, line) in lines.take(count).enumerate() {
            let (first, to) = (line * width, &mut scratch[index * stride..]);
            match form {
                Form::Interleaved => {
                    let from = Matrix::by_rows(patches.input, depth).from(first, 0);
                    Interleaved { rows, depth, lanes: isa.lanes() }.fill(isa, from, to);
                }
                Form::Overlapping => patches.copy_lines([0, line], 0..width, to),
                Form::Gathered => patches.gather(isa, first..first + rows, 0..depth, to, depth),
            }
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
        let (geometry, lines) = (self.of.geometry, self.input_lines());
        if self.input.form != crate::Form::Floats {
            assert_eq!(filter.in_channels, filter.out_channels, "channels of a narrow input");
            for (line, stage) in lines.zip(stage.chunks_mut(self.of.line_len)) {
                let (start, stride) =
                    (geometry.input_index(0, line, 0) + panel.start, filter.in_channels);
                let place =
                    Place { start, stride, rows: geometry.input.size[1], columns: panel.len() };
                self.input.widen(self.of.isa, place, stage, panel_width(self.of.isa));
            }
            return;
        }
        let input = &self.input.floats()[geometry.input_index(0, lines.start, 0)..];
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
        let pieces = self.of.pieces(expansion, self.input_lines().len());
        let (count, rows, depth) = (pieces.count, pieces.strip.rows, expansion.depth());
        let (left, together) = scratch.split_at_mut(count * pieces.stride);
        let (stride, is_short) = (panel_width(isa), geometry.input.size[1] < SHORT_LINE);
        let out = if is_short { &mut *together } else { &mut *stage };
        let out = &mut out[..(count - 1) * line_len + rows * stride];
        let weights = expansion.filter.values.floats();
        let epilogue = Epilogue { activation: expansion.activation, ..Epilogue::default() };
        let strip = Strip {
            columns: panel.len(),
            left: left.as_ptr(),
            right: weights[panel.start * depth..].as_ptr(),
            out: out.as_mut_ptr(),
            out_stride: stride,
            bias: expansion.bias.map_or(ptr::null(), |bias| bias[panel.clone()].as_ptr()),
            clamp: epilogue.ending().clamp,
            upcoming: weights.as_ptr().wrapping_add(next * depth),
            upcoming_len: stride * depth,
            repeats: count,
            repeat_strides: [pieces.stride, 0, line_len],
            ..pieces.strip
        };
        // SAFETY: the left operand, the output and the bias were sliced to these sizes above, and
        // the weights were packed for them.
        unsafe { strip.run(isa) };
        for index in 0..count {
            epilogue.late_activation().apply(isa, &mut out[index * line_len..][..rows * stride]);
        }
        if is_short {
            self.copy(Matrix::by_rows(together, stride), panel.len(), stage);
        }
    }
}
