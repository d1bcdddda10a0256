//! Depthwise convolution of NCHW images as they lie, where transposing them would cost more.
//!
//! A task copies the lines under a band of rows, with their padding, and then slides along each row.

use super::{Convolution, Filter};
use crate::axes::element_count;
use crate::exec::{even_block, pieces_per_task};
use crate::isa::dispatch;
use crate::raw::{keep_rolled, read, write_some};
use crate::simd::*;
use crate::vector::store;
use crate::{Disjoint, Exec, Isa, math};

/// The most floats in the lines of a band, which stay in L2.
const MAX_BAND: usize = 1 << 16;
/// Vectors of a row that are summed together.
const GROUP: usize = 4;

/// A convolution of `[batch, channels, height, width]` images with a filter for each channel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlanarConvolution {
    filter: Filter,
    images: Convolution,
    output: [usize; 2],
    /// Rows of the output in a task.
    band: usize,
    /// The floats of a line with its padding, and with room for vectors that overhang it.
    line_len: usize,
    /// How far each tap lies from the first, in such lines.
    offsets: Vec<usize>,
}

impl PlanarConvolution {
    /// The kernel, if the filter is depthwise and rows are long enough for vectors.
    pub fn new(filter: Filter, images: Convolution) -> Option<Self> {
        filter.check();
        let (output, stride) = (images.output_size(&filter), filter.strides[1]);
        let is_depthwise = [filter.in_channels, filter.out_channels] == [filter.groups; 2];
        (is_depthwise && stride <= 2 && output[1] * stride >= 2 * MAX_LANES).then_some(())?;
        let padded = images.pads_before[1] + images.size[1] + images.pads_after[1];
        let line_len = (padded + GROUP * MAX_LANES).next_multiple_of(MAX_LANES);
        let fitting = (MAX_BAND / line_len).checked_sub(filter.extent(0))? / filter.strides[0] + 1;
        // The lines that neighbouring bands share are copied twice.
        let wanted = pieces_per_task(2 * line_len).max(4 * filter.extent(0));
        let band = even_block(output[0], wanted.min(fitting));
        let (width, [down, along]) = (filter.kernel[1], filter.dilations);
        let offsets =
            (0..filter.taps()).map(|tap| tap / width * down * line_len + tap % width * along);
        Some(Self { filter, images, output, band, line_len, offsets: offsets.collect() })
    }

    /// What it was made of.
    pub fn sizes(&self) -> (&Filter, &Convolution) {
        (&self.filter, &self.images)
    }

    /// The scratch that a run on `threads` threads needs.
    pub fn scratch_len(&self, threads: usize) -> usize {
        Exec::slots_len(self.slot_len(), threads)
    }

    fn slot_len(&self) -> usize {
        self.lines_under(self.band) * self.line_len
    }

    fn lines_under(&self, rows: usize) -> usize {
        (rows - 1) * self.filter.strides[0] + self.filter.extent(0)
    }

    /// Convolves with `[channels, height, width]` weights.
    pub fn run(
        &self,
        isa: Isa,
        exec: &mut Exec,
        input: &[f32],
        weights: &[f32],
        output: &mut [f32],
    ) {
        let Self { filter, images, output: [rows, columns], band, line_len, .. } = *self;
        let planes = element_count([images.batch, filter.groups]);
        let lens = [images.size, self.output]
            .map(|[height, width]| element_count([planes, height, width]));
        assert_eq!(([input.len(), output.len()], weights.len()), (lens, filter.weights_len()));
        let (bands, plane_len) = (rows.div_ceil(band), images.size[0] * images.size[1]);
        let output = Disjoint::new(output);
        exec.for_each(planes * bands, self.slot_len(), |task, lines| {
            let (plane, first) = (task / bands, task % bands * band);
            let count = band.min(rows - first);
            let taps = &weights[plane % filter.groups * filter.taps()..][..filter.taps()];
            let start = (plane * rows + first) * columns;
            // SAFETY: each task has its own rows.
            let out = unsafe { output.slice(start..start + count * columns) };
            let (image, lines) =
                (&input[plane * plane_len..], &mut lines[..self.lines_under(count) * line_len]);
            dispatch!(isa, simd => {
                self.pad(simd, image, first * filter.strides[0], lines);
                for (row, out) in out.chunks_exact_mut(columns).enumerate() {
                    self.slide(simd, &lines[row * filter.strides[0] * line_len..], taps, out);
                }
            });
        });
    }

    /// Fills `lines` with those of the padded image from `top` on.
    #[inline(always)]
    fn pad<S: Simd>(&self, simd: S, image: &[f32], top: usize, lines: &mut [f32]) {
        let Convolution { size: [height, width], pads_before: [above, left], .. } = self.images;
        let (zero, end) = (math::splat(simd, 0.0), left + width + self.images.pads_after[1]);
        for (at, line) in (top..).zip(lines.chunks_exact_mut(self.line_len)) {
            if !(above..above + height).contains(&at) {
                line.fill(0.0);
                continue;
            }
            for at in
                (0..left).step_by(S::f32s::LEN).chain((left + width..end).step_by(S::f32s::LEN))
            {
                store(simd, zero, line, at);
            }
            line[left..][..width].copy_from_slice(&image[(at - above) * width..][..width]);
        }
    }

    /// Computes the row over the first of `lines`. With a stride, every window is summed and half are kept.
    #[inline(always)]
    fn slide<S: Simd>(&self, simd: S, lines: &[f32], weights: &[f32], out: &mut [f32]) {
        let (lines, stride) =
            (lines[..self.lines_under(1) * self.line_len].as_ptr(), self.filter.strides[1]);
        let (lanes, kept) =
            (S::f32s::LEN, if stride == 1 { S::f32s::LEN } else { S::f32s::LEN / 2 });
        let mut first = 0;
        while first < out.len() {
            let (mut sums, window) =
                ([math::splat(simd, 0.0); GROUP], lines.wrapping_add(first * stride));
            for (&offset, &weight) in self.offsets.iter().zip(weights) {
                for (at, sum) in sums.iter_mut().enumerate() {
                    // SAFETY: the first window lies on the padded lines, which have room for a group after it.
                    *sum = unsafe { read(simd, window.add(offset + at * lanes)) }
                        .mul_add(weight, *sum);
                }
                keep_rolled();
            }
            for sum in sums {
                let (sum, rest) =
                    (if stride == 1 { sum } else { sum.deinterleave()[0] }, &mut out[first..]);
                // SAFETY: no more is written than is left. What is not kept is written again.
                unsafe { write_some(simd, sum, rest.as_mut_ptr(), rest.len()) };
                first += kept.min(rest.len());
            }
        }
    }
}
