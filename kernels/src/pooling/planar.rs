//! Pooling of NCHW images as they lie, where two transpositions would cost more than the pool.
//!
//! The lines under a row are combined into one, and then its windows are, a vector of them at a time.

use super::{Pooling, PoolingKind, Window};
use crate::exec::pieces_per_task;
use crate::isa::dispatch;
use crate::simd::*;
use crate::vector::{for_spans, inlined, load, store};
use crate::{Epilogue, Exec, Isa, math};

impl Pooling {
    /// Whether [`Self::run_planar`] takes it: rows are long enough for vectors, and use most of their lanes.
    pub fn suits_planes(&self) -> bool {
        let width = self.width;
        width.stride <= 2
            && width.input >= MAX_LANES
            && width.padding.iter().all(|&own| own <= width.input)
            && width.extent() <= 3 * width.input
    }

    /// The scratch that [`Self::run_planar`] needs on `threads` threads.
    pub fn planar_scratch_len(&self, threads: usize) -> usize {
        Exec::slots_len(3 * self.padded_len(), threads)
    }

    /// The floats of a line with its padding, and with room for vectors that overhang it.
    fn padded_len(&self) -> usize {
        let width = self.width;
        let reach =
            (width.output * width.stride + width.extent()).max(width.padding[0] + width.input);
        (reach + 2 * MAX_LANES).next_multiple_of(MAX_LANES)
    }

    /// Like [`Self::run`], for `[batch, channels, height, width]` tensors.
    ///
    /// # Panics
    /// Unless it [suits](Self::suits_planes).
    pub fn run_planar(&self, isa: Isa, exec: &mut Exec, input: &[f32], output: &mut [f32]) {
        assert!(self.suits_planes(), "{self:?}");
        self.check(input.len(), Epilogue::default(), output.len());
        let rows = pieces_per_task(self.width.output);
        exec.for_each_chunk(output, rows * self.width.output, 3 * self.padded_len(), |task, out, scratch| {
            let rows = (input, task * rows, out);
            dispatch!(isa, simd => match self.kind {
                PoolingKind::Max => {
                    let greater = inlined!(|a, b| math::maximum(simd, a, b));
                    self.pool_rows(simd, rows, scratch, f32::NEG_INFINITY, greater);
                }
                PoolingKind::Average { .. } => self.pool_rows(simd, rows, scratch, 0.0, inlined!(|a, b| a + b)),
            });
        });
    }

    /// The taps of a window that count towards a mean.
    fn counted(&self, window: &Window) -> f32 {
        let with_padding = self.kind == PoolingKind::Average { count_padding: true };
        (if with_padding { window.padded_taps } else { window.taps }) as f32
    }

    /// Fills `out` with the rows from `first` on, counted through all planes.
    #[inline(always)]
    fn pool_rows<S: Simd>(
        &self,
        simd: S,
        (input, first, out): (&[f32], usize, &mut [f32]),
        scratch: &mut [f32],
        identity: f32,
        combine: impl Fn(S::f32s, S::f32s) -> S::f32s,
    ) {
        let (Self { height, width, .. }, lanes) = (*self, S::f32s::LEN);
        let (line, rest) = scratch.split_at_mut(self.padded_len());
        let (pooled, counts) = rest.split_at_mut(self.padded_len());
        line.fill(identity);
        for (column, count) in counts[..width.output].iter_mut().enumerate() {
            *count = self.counted(&width.window(column));
        }
        for (row, out) in (first..).zip(out.chunks_exact_mut(width.output)) {
            let ((down, top), inside) = (self.lines_under(row), &mut line[width.padding[0]..]);
            for_spans!(simd, span in 0..width.input => {
                let mut x = math::splat(simd, identity);
                for tap in 0..down.taps {
                    x = combine(x, span.load(&input[(top + tap * height.dilation) * width.input..]));
                }
                span.store(x, inside);
            });
            for at in (0..width.output * width.stride).step_by(lanes) {
                let mut x = load(simd, line, at);
                for tap in 1..width.kernel {
                    x = combine(x, load(simd, line, at + tap * width.dilation));
                }
                match width.stride {
                    1 => store(simd, x, pooled, at),
                    _ => store(simd, x.deinterleave()[0], pooled, at / 2),
                }
            }
            let lines = (self.kind != PoolingKind::Max).then(|| self.counted(&down));
            for_spans!(simd, span in 0..width.output => match lines {
                Some(lines) => span.store(span.load(pooled) / (span.load(counts) * lines), out),
                None => span.store(span.load(pooled), out),
            });
        }
    }
}
