//! The gradient of a convolution's weights: the product of the transposed gradient of its output
//! and the patches of its input, summed over every pixel of the batch.

use std::ops::Range;
use std::ptr;

use super::geometry::{Convolution, Filter};
use super::patches::copy_clipped;
use crate::axes::element_count;
use crate::exec::{LINE, even_block};
use crate::isa::dispatch;
use crate::matmul::grid::share;
use crate::matmul::matrix::Matrix;
use crate::matmul::tile::{Strip, panel_width, tile_vectors};
use crate::simd::*;
use crate::{Disjoint, Exec, FloatMode, Isa, Reduce, Reduction};

/// Pixels that are multiplied at a time. It is an odd number of cache lines, so that the rows of a
/// tile fall in different cache sets.
const DEPTH: usize = 13 * LINE;
/// The most output channels, and weights of each, whose sums stay in the second-level cache.
const BLOCK: [usize; 2] = [96, 576];
/// Few weights are summed in parts, until there are this many tasks.
const TASKS: usize = 16;
const MAX_WIDTH: usize = 4 * MAX_LANES;

/// The gradient of the weights of a convolution with one group. No size is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FilterGradient {
    /// The instruction set to run on.
    pub isa: Isa,
    /// The sizes of the weights.
    pub filter: Filter,
    /// The input. Whatever lies behind an image counts as padding.
    pub images: Convolution,
    /// The size of an output image.
    pub output: [usize; 2],
}

/// What one task sums.
struct Block {
    outputs: Range<usize>,
    inputs: Range<usize>,
    pixels: Range<usize>,
}

/// Columns of a panel that are neighbours in the input too.
#[derive(Clone, Copy, Default)]
struct Run {
    column: usize,
    len: usize,
    /// From the corner of a patch: lines down, and floats across.
    offset: [usize; 2],
}

impl FilterGradient {
    fn pixels(&self) -> usize {
        element_count([self.images.batch, self.output[0], self.output[1]])
    }

    /// The output and the input channels of a block.
    fn block_size(&self) -> [usize; 2] {
        let Filter { in_channels, out_channels, .. } = self.filter;
        let width = panel_width(self.isa);
        let inputs = (BLOCK[1] / self.filter.taps() / width).max(1) * width;
        [even_block(out_channels, BLOCK[0]), inputs.min(in_channels)]
    }

    /// The blocks along the output channels, the input channels and the pixels.
    fn grid(&self) -> [usize; 3] {
        let [outputs, inputs] = self.block_size();
        let [down, across] =
            [self.filter.out_channels.div_ceil(outputs), self.filter.in_channels.div_ceil(inputs)];
        [down, across, (TASKS / (down * across)).min(self.pixels() / DEPTH).max(1)]
    }

    /// A panel, the transposed gradient, and the sums.
    fn task_lens(&self) -> [usize; 3] {
        let ([outputs, inputs], width) = (self.block_size(), panel_width(self.isa));
        [(DEPTH + 1) * width, outputs * DEPTH, outputs * self.sums_stride(inputs)]
    }

    fn sums_stride(&self, inputs: usize) -> usize {
        ((inputs * self.filter.taps()).div_ceil(LINE) | 1) * LINE
    }

    fn partial_len(&self) -> usize {
        let [.., parts] = self.grid();
        if parts > 1 { parts * self.filter.weights_len() } else { 0 }
    }

    /// The scratch that a run on `threads` threads needs.
    pub fn scratch_len(&self, threads: usize) -> usize {
        self.partial_len() + Exec::slots_len(self.task_lens().iter().sum(), threads)
    }

    /// Writes the gradient to `out`, as `[out_channels, in_channels, height, width]`.
    pub fn run(&self, exec: &mut Exec, [input, gradient]: [&[f32]; 2], out: &mut [f32]) {
        let Self { filter, images: Convolution { batch, size, .. }, .. } = *self;
        assert_eq!(filter.groups, 1, "the number of groups");
        assert_eq!(input.len(), element_count([batch, size[0], size[1], filter.in_channels]));
        assert_eq!(gradient.len(), element_count([self.pixels(), filter.out_channels]));
        assert_eq!(out.len(), filter.weights_len(), "length of the output");
        let ([down, across, parts], [outputs, inputs]) = (self.grid(), self.block_size());
        let (partial, scratch) = exec.scratch.split_at_mut(self.partial_len());
        let exec = &mut Exec { team: exec.team, scratch };
        let target = Disjoint::new(if parts > 1 { &mut *partial } else { &mut *out });
        let cut = |index: usize, size: usize, len: usize| index * size..len.min((index + 1) * size);
        exec.for_each(parts * across * down, self.task_lens().iter().sum(), |task, scratch| {
            let _mode = FloatMode::FLUSHING.enter();
            let part = task / down / across;
            let block = Block {
                outputs: cut(task % down, outputs, filter.out_channels),
                inputs: cut(task / down % across, inputs, filter.in_channels),
                pixels: share(self.pixels(), parts, part),
            };
            let (count, taps) = (block.inputs.len(), filter.taps());
            let rows = self.sum(&block, [input, gradient], scratch).chunks(self.sums_stride(count));
            for (output, values) in block.outputs.zip(rows) {
                let row = part * filter.out_channels + output;
                let start = (row * filter.in_channels + block.inputs.start) * taps;
                // SAFETY: each task has its own channels of its own part.
                let to = unsafe { target.slice(start..start + count * taps) };
                let by_input = Matrix { values, row_stride: 1, column_stride: count };
                by_input.copy_block(self.isa, 0..count, 0..taps, to, taps);
            }
        });
        if parts > 1 {
            let sum = Reduce { op: Reduction::Sum, outer: 1, axis: parts, inner: out.len() };
            sum.run(self.isa, exec, partial, out);
        }
    }

    /// The sums of a block, by output channel, tap and input channel.
    fn sum<'a>(
        &self,
        block: &Block,
        [input, gradient]: [&[f32]; 2],
        scratch: &'a mut [f32],
    ) -> &'a [f32] {
        let (panel, rest) = scratch.split_at_mut(self.task_lens()[0]);
        let (left, sums) = rest.split_at_mut(self.task_lens()[1]);
        let (isa, columns) = (self.isa, block.inputs.len() * self.filter.taps());
        let channels = self.filter.out_channels;
        let transposed = Matrix { values: gradient, row_stride: 1, column_stride: channels };
        let (mut corners, depth) = ([[0; 3]; DEPTH], even_block(block.pixels.len(), DEPTH));
        for start in block.pixels.clone().step_by(depth) {
            let pixels = start..block.pixels.end.min(start + depth);
            transposed.copy_block(isa, block.outputs.clone(), pixels.clone(), left, DEPTH);
            let corners = &mut corners[..pixels.len()];
            self.find_corners(start, corners);
            for first in (0..columns).step_by(panel_width(isa)) {
                let columns = first..columns.min(first + panel_width(isa));
                let (mut runs, stride) =
                    ([Run::default(); MAX_WIDTH], columns.len().next_multiple_of(isa.lanes()));
                let runs = self.find_runs(&block.inputs, columns.clone(), &mut runs);
                dispatch!(isa, simd => self.gather(simd, input, corners, runs, panel, stride));
                let out = sums[first..].as_mut_ptr();
                let strip = Strip {
                    rows: block.outputs.len(),
                    depth: pixels.len(),
                    columns: columns.len(),
                    left: left.as_ptr(),
                    left_stride: DEPTH,
                    right: panel.as_ptr(),
                    out,
                    out_stride: self.sums_stride(block.inputs.len()),
                    addend: if start == block.pixels.start { ptr::null() } else { out },
                    upcoming: gradient.as_ptr().wrapping_add(pixels.end * channels),
                    ..Strip::EMPTY
                };
                // SAFETY: `task_lens` gave each of the three room for these sizes.
                unsafe { strip.run(isa) };
            }
        }
        sums
    }

    /// For each pixel from `first` on: the first line of its image, and the line and the float of
    /// the padded image at which its patch starts.
    fn find_corners(&self, first: usize, corners: &mut [[usize; 3]]) {
        let ([height, width], Filter { strides, in_channels, .. }) = (self.output, self.filter);
        let [mut image, mut y, mut x] =
            [first / width / height, first / width % height, first % width];
        for corner in corners {
            *corner = [image * self.images.size[0], y * strides[0], x * strides[1] * in_channels];
            [image, y, x] = match (x + 1 < width, y + 1 < height) {
                (true, _) => [image, y, x + 1],
                (false, true) => [image, y + 1, 0],
                (false, false) => [image + 1, 0, 0],
            };
        }
    }

    fn find_runs<'a>(
        &self,
        inputs: &Range<usize>,
        columns: Range<usize>,
        runs: &'a mut [Run],
    ) -> &'a [Run] {
        let Filter { in_channels, kernel: [_, width], dilations, .. } = self.filter;
        let taps_adjoin = inputs.len() == in_channels && dilations[1] == 1;
        let longest = inputs.len() * if taps_adjoin { width } else { 1 };
        let (mut column, mut count) = (columns.start, 0);
        while column < columns.end {
            let (tap, input) = (column / inputs.len(), inputs.start + column % inputs.len());
            let offset =
                [tap / width * dilations[0], tap % width * dilations[1] * in_channels + input];
            let len = (longest - column % longest).min(columns.end - column);
            runs[count] = Run { column: column - columns.start, len, offset };
            (column, count) = (column + len, count + 1);
        }
        &runs[..count]
    }

    /// Fills a row of the panel for each corner. A run is written as a whole row where it can be,
    /// since the runs and rows that follow overwrite the excess.
    #[inline(always)]
    fn gather<S: Simd>(
        &self,
        _: S,
        input: &[f32],
        corners: &[[usize; 3]],
        runs: &[Run],
        panel: &mut [f32],
        stride: usize,
    ) {
        let (width, channels) =
            (tile_vectors(S::f32s::LEN) * S::f32s::LEN, self.filter.in_channels);
        let Convolution { size: [height, line_len], pads_before: [above, padding], .. } =
            self.images;
        let (line_len, padding) = (line_len * channels, padding * channels);
        for (row, &[first_line, top, left]) in corners.iter().enumerate() {
            for &Run { column, len, offset } in runs {
                let to = &mut panel[row * stride + column..][..width];
                let (y, x) = ((top + offset[0]).wrapping_sub(above), left + offset[1]);
                if y >= height || x + len <= padding || x >= padding + line_len {
                    to.fill(0.0);
                    continue;
                }
                let line = &input[(first_line + y) * line_len..];
                if x >= padding
                    && x + len <= padding + line_len
                    && x + width <= padding + line.len()
                {
                    to.copy_from_slice(&line[x - padding..][..width]);
                } else {
                    copy_clipped(&line[..line_len], padding, x, &mut to[..len]);
                }
            }
        }
    }
}
