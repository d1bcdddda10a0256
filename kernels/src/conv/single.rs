//! Convolution with one output channel, as of a filter on a signal or of a mask's last layer.
//!
//! A product would use one lane of each vector. Here the lanes run along the lines of a patch.

use super::direct;
use super::geometry::Geometry;
use super::patches::Patches;
use crate::exec::LINE;
use crate::isa::dispatch;
use crate::math::splat;
use crate::simd::*;
use crate::values::{Place, Shared};
use crate::vector::for_spans;
use crate::{Epilogue, Exec, Isa};

/// The floats of the input that a task copies, which stay in the first-level cache.
const COPIED: usize = 4096;
/// Pixels that share the loads of the weights.
const TOGETHER: usize = 4;

pub(super) struct Single<'a> {
    isa: Isa,
    geometry: &'a Geometry,
    /// The most pixels of a task, all in one line of the output.
    pixels: usize,
}

impl<'a> Single<'a> {
    /// If the convolution has one output channel, and patches whose lines fill half a vector.
    pub fn new(isa: Isa, geometry: &'a Geometry) -> Option<Self> {
        let Geometry { filter, input, output: [_, width] } = geometry;
        let is_dense = filter.dilations[1] == 1 && filter.strides[1] <= filter.kernel[1];
        let suits = filter.out_channels == 1 && input.gap == 0 && is_dense && *width >= TOGETHER;
        (suits && 2 * geometry.covered_len(1) >= isa.lanes()).then(|| {
            let each = filter.kernel[0] * filter.strides[1] * filter.in_channels;
            let pixels = (COPIED / each).max(4 * filter.kernel[1]).min(*width);
            Self { isa, geometry, pixels: pixels.next_multiple_of(TOGETHER) }
        })
    }

    /// The weights, the lines of the input, and the sums.
    fn parts(&self) -> [usize; 3] {
        let [patch, lines] = [1, self.pixels]
            .map(|pixels| self.geometry.filter.kernel[0] * self.geometry.covered_len(pixels));
        [patch, lines, self.pixels].map(|len| len.next_multiple_of(2 * LINE))
    }

    pub fn task_scratch_len(&self) -> usize {
        self.parts().iter().sum()
    }

    /// # Safety
    /// The weights are those of a direct convolution, and all has the lengths that the geometry implies.
    pub unsafe fn run(
        &self,
        exec: &mut Exec,
        [input, packed]: [&[f32]; 2],
        epilogue: Epilogue,
        out: Shared,
    ) {
        let (&Self { isa, geometry, pixels }, [height, width]) = (self, self.geometry.output);
        let (layout, pieces) = (direct::layout(isa, &geometry.filter), width.div_ceil(pixels));
        let bias = epilogue.bias.map_or(-0.0, |bias| bias[0]);
        exec.for_each(
            geometry.input.batch * height * pieces,
            self.task_scratch_len(),
            |task, mut rest| {
                let [weights, lines, sums] = self
                    .parts()
                    .map(|len| rest.split_off_mut(..len).expect("the scratch has all the parts"));
                let (line, first) = (task / pieces, task % pieces * pixels);
                let count = pixels.min(width - first);
                let (weights, padded) =
                    (&mut weights[..layout.depth], count.next_multiple_of(TOGETHER));
                weights
                    .iter_mut()
                    .enumerate()
                    .for_each(|(row, to)| *to = packed[layout.index(row, 0)]);
                Patches { geometry, input }.copy_lines(
                    [line / height, line % height],
                    first..first + padded,
                    lines,
                );
                dispatch!(isa, simd => self.sum(simd, [weights, lines], bias, &mut sums[..padded]));
                let place =
                    Place { start: line * width + first, stride: count, rows: 1, columns: count };
                let stride = sums.len();
                // SAFETY: the caller's contract, and each task has pixels of its own.
                unsafe {
                    Epilogue { bias: None, ..epilogue }.finish(isa, (sums, stride), place, out)
                };
            },
        );
    }

    #[inline(always)]
    fn sum<S: Simd>(&self, simd: S, [weights, lines]: [&[f32]; 2], bias: f32, sums: &mut [f32]) {
        let (len, line_len) = (self.geometry.covered_len(1), self.geometry.covered_len(sums.len()));
        let step = self.geometry.covered_len(2) - len;
        for (group, sums) in sums.as_chunks_mut::<TOGETHER>().0.iter_mut().enumerate() {
            let mut totals = [splat(simd, 0.0); TOGETHER];
            for (weights, line) in weights.chunks_exact(len).zip(lines.chunks(line_len)) {
                let line = &line[group * TOGETHER * step..];
                let patches = [
                    &line[..len],
                    &line[step..][..len],
                    &line[2 * step..][..len],
                    &line[3 * step..][..len],
                ];
                for_spans!(simd, span in 0..len => {
                    let weight = span.load(weights);
                    for at in 0..TOGETHER {
                        totals[at] = span.load(patches[at]).mul_add(weight, totals[at]);
                    }
                });
            }
            for at in 0..TOGETHER {
                sums[at] = totals[at].reduce_sum() + bias;
            }
        }
    }
}
