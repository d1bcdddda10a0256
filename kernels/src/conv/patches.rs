//! The patches of an image as the rows of a left operand: copied out, or overlapping in their lines.

use std::ops::Range;

use super::geometry::Geometry;
use crate::Isa;
use crate::isa::dispatch;
use crate::matmul::matrix::Matrix;
use crate::matmul::tile::Strip;
use crate::matmul::tiling::SHORT_LINE;
use crate::simd::*;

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

impl Geometry {
    /// Whether patches that lie in their lines can be multiplied, and are faster than copies.
    pub fn has_overlapping_patches(&self) -> bool {
        let Self { filter, output: [_, width], .. } = *self;
        (filter.groups, filter.dilations[1]) == (1, 1)
            && filter.strides[1] < filter.kernel[1]
            && filter.in_channels > 0
            && width >= SHORT_LINE
    }

    /// The floats in one line of the padded input that `pixels` adjacent patches cover.
    pub fn covered_len(&self, pixels: usize) -> usize {
        ((pixels - 1) * self.filter.strides[1] + self.filter.kernel[1]) * self.filter.in_channels
    }

    /// A strip that reads the patches of `pixels` from what [`Patches::copy_lines`] wrote.
    pub fn overlapping_strip(&self, pixels: usize) -> Strip {
        Strip {
            rows: pixels,
            depth: self.covered_len(1),
            runs: self.filter.kernel[0],
            run_stride: self.covered_len(pixels),
            left_stride: self.filter.strides[1] * self.filter.in_channels,
            ..Strip::EMPTY
        }
    }
}

impl Patches<'_> {
    /// Copies what the pixels `xs` of one line of the output cover, padding included, for each line
    /// of the filter. The geometry must have overlapping patches.
    pub fn copy_lines(&self, [image, y]: [usize; 2], xs: Range<usize>, to: &mut [f32]) {
        let Geometry { filter, input, .. } = self.geometry;
        let padding = input.pads_before[1] * filter.in_channels;
        let start = xs.start * filter.strides[1] * filter.in_channels;
        let len = self.geometry.covered_len(xs.len());
        for (row, to) in to[..filter.kernel[0] * len].chunks_exact_mut(len).enumerate() {
            let line = self.line(image, y * filter.strides[0] + row * filter.dilations[0]);
            copy_clipped(line, padding, start, to);
        }
    }

    /// Line `y` of a padded image, without the padding.
    #[inline(always)]
    fn line(&self, image: usize, y: usize) -> &[f32] {
        let Geometry { filter, input, .. } = self.geometry;
        match self.geometry.unpadded(0, y) {
            Some(y) if input.size[1] > 0 => {
                let rest = &self.input[self.geometry.input_index(image, y, 0)..];
                &rest[..(input.size[1] - 1) * filter.in_channels + filter.group_inputs()]
            }
            _ => &[],
        }
    }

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
        let line = self.line(image, y * filter.strides[0] + run.offset[0]);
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
    let from = line.get(start.saturating_sub(padding)..).unwrap_or_default();
    let (before, to) = to.split_at_mut(padding.saturating_sub(start).min(to.len()));
    let (to, after) = to.split_at_mut(from.len().min(to.len()));
    before.fill(0.0);
    to.copy_from_slice(&from[..to.len()]);
    after.fill(0.0);
}
