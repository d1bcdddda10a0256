//! Softmax and its logarithm along one axis.

use crate::axes::element_count;
use crate::exec::{LINE, ROW_GROUP, pieces_per_task, rows_per_group};
use crate::isa::dispatch;
use crate::raw::prefetch;
use crate::simd::*;
use crate::vector::{self, for_spans, inlined, map_in_place};
use crate::{Disjoint, Exec, Isa, math};

/// The most columns in one piece of work, when the axis is not the last.
const COLUMNS: usize = 128;
/// Summing so many at a time keeps the error small over a whole vocabulary.
const BLOCK: usize = 2048;

/// Softmax over the middle axis of a dense `[outer, axis, inner]` tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Softmax {
    /// The product of the dimensions before the axis.
    pub outer: usize,
    /// The length of the axis.
    pub axis: usize,
    /// The product of the dimensions after the axis.
    pub inner: usize,
    /// Whether to give the logarithm of the softmax.
    pub log: bool,
}

impl Softmax {
    /// Fills `output`, which has the shape of `input`.
    pub fn run(&self, isa: Isa, exec: &mut Exec, input: &[f32], output: &mut [f32]) {
        let len = element_count([self.outer, self.axis, self.inner]);
        assert_eq!((input.len(), output.len()), (len, len));
        if self.inner == 1 {
            let chunk_len = pieces_per_task(self.axis) * self.axis;
            exec.for_each_chunk(output, chunk_len, 0, |task, output, _| {
                let group_len = rows_per_group(self.axis) * self.axis;
                let groups =
                    input[task * chunk_len..].chunks(group_len).zip(output.chunks_mut(group_len));
                dispatch!(isa, simd => for (input, rows) in groups {
                    self.group(simd, &input[..rows.len()], rows);
                });
            });
        } else if len > 0 {
            let strips = self.inner.div_ceil(COLUMNS);
            let pieces = self.outer * strips;
            let per_task = pieces_per_task(self.axis * self.inner.min(COLUMNS));
            let output = Disjoint::new(output);
            exec.team.for_each(pieces.div_ceil(per_task), |task, _| {
                for piece in task * per_task..pieces.min((task + 1) * per_task) {
                    let column = piece % strips * COLUMNS;
                    let start = piece / strips * self.axis * self.inner + column;
                    let width = COLUMNS.min(self.inner - column);
                    // SAFETY: each piece has its own columns of its own matrix.
                    dispatch!(isa, simd => unsafe { self.strip(simd, input, start, width, output) });
                }
            });
        }
    }

    /// Normalises a few rows. Meanwhile it fetches the next ones, and their input.
    #[inline(always)]
    fn group<S: Simd>(&self, simd: S, input: &[f32], rows: &mut [f32]) {
        let (mut peaks, sums) = ([0.0; ROW_GROUP], &mut [1.0; ROW_GROUP][..]);
        for (row, highest) in input.chunks_exact(self.axis).zip(&mut peaks) {
            *highest = peak(simd, row);
        }
        let mut streams = [input.as_ptr_range().end, rows.as_ptr_range().end];
        for (at, row) in rows.chunks_exact_mut(self.axis).enumerate() {
            let (source, peak) = (&input[at * self.axis..][..self.axis], peaks[at]);
            for at in (0..self.axis.min(BLOCK)).step_by(LINE) {
                streams.iter().for_each(|stream| prefetch(stream.wrapping_add(at)));
            }
            streams = streams.map(|stream| stream.wrapping_add(self.axis));
            sums[at] = if self.log {
                let (mut rest, mut ties) = (math::splat(simd, 0.0), math::splat(simd, 0.0));
                for block in source.chunks(BLOCK) {
                    let mut part = math::splat(simd, 0.0);
                    for_spans!(simd, span in 0..block.len() => {
                        let [power, tie] = apart(simd, span.load_or(block, f32::NEG_INFINITY) - peak);
                        (part, ties) = (part + power, ties + tie);
                    });
                    rest += part;
                }
                rest.reduce_sum() + (ties.reduce_sum() - 1.0)
            } else {
                exponentiate(simd, Some(source), row, peak)
            };
        }
        map_in_place!(simd, sums, sum => if self.log { math::log_1p(simd, sum) } else { sum.recip() });
        for (at, row) in rows.chunks_exact_mut(self.axis).enumerate() {
            let (source, peak, by) = (&input[at * self.axis..][..self.axis], peaks[at], sums[at]);
            if self.log {
                for_spans!(simd, span in 0..self.axis => span.store(span.load(source) - peak - by, row));
            } else {
                map_in_place!(simd, row, x => x * by);
            }
        }
    }

    /// Normalises `width` columns, the first of which starts at `start`.
    ///
    /// # Safety
    /// No other task uses those columns of `output`.
    #[inline(always)]
    unsafe fn strip<S: Simd>(
        &self,
        simd: S,
        input: &[f32],
        start: usize,
        width: usize,
        output: Disjoint<f32>,
    ) {
        let rows = (0..self.axis).map(|row| start + row * self.inner).map(|at| at..at + width);
        let (mut peaks, mut sums) = ([f32::NEG_INFINITY; COLUMNS], [0.0; COLUMNS]);
        let (peaks, sums) = (&mut peaks[..width], &mut sums[..width]);
        let ties = &mut [-1.0; COLUMNS][..width];
        for row in rows.clone() {
            let row = &input[row];
            for_spans!(simd, span in 0..width => span.store(span.load(peaks).max(span.load(row)), peaks));
        }
        for row in rows.clone() {
            // SAFETY: the caller's contract.
            let (row, results) = (&input[row.clone()], unsafe { output.slice(row) });
            for_spans!(simd, span in 0..width => {
                let shifted = span.load(row) - span.load(peaks);
                if self.log {
                    let [power, tie] = apart(simd, shifted);
                    span.store(span.load(sums) + power, sums);
                    span.store(span.load(ties) + tie, ties);
                    span.store(shifted, results);
                } else {
                    let power = math::exp_bounded(simd, shifted);
                    span.store(span.load(sums) + power, sums);
                    span.store(power, results);
                }
            });
        }
        for_spans!(simd, span in 0..width => {
            let sum = span.load(sums);
            span.store(if self.log { math::log_1p(simd, sum + span.load(ties)) } else { sum.recip() }, sums);
        });
        for row in rows {
            // SAFETY: the caller's contract.
            let results = unsafe { output.slice(row) };
            for_spans!(simd, span in 0..width => {
                let (x, by) = (span.load(results), span.load(sums));
                span.store(if self.log { x - by } else { x * by }, results);
            });
        }
    }
}

/// `exp(shifted)` as two terms, of which the second is 1 at a peak and else 0. Summed apart, the others
/// are not lost beside a peak, so the logarithm of a probability near 1 keeps its digits.
#[inline(always)]
fn apart<S: Simd>(simd: S, shifted: S::f32s) -> [S::f32s; 2] {
    let (is_peak, zero) = (shifted.simd_eq(0.0), math::splat(simd, 0.0));
    [
        is_peak.select(zero, math::exp_bounded(simd, shifted)),
        is_peak.select(math::splat(simd, 1.0), zero),
    ]
}

/// The greatest value. A NaN may be missed, but it reaches every result through the sum.
#[inline(always)]
pub(crate) fn peak<S: Simd>(simd: S, row: &[f32]) -> f32 {
    let step = inlined!(|peak: S::f32s, x| peak.max(x));
    let [a, b, c, d] = vector::fold(simd, row, (f32::NEG_INFINITY, f32::NEG_INFINITY), step);
    a.max(b).max(c.max(d)).reduce_max()
}

/// Stores `exp(x - peak)` in `row` for each `x` of `source`, or else of the row, and returns their sum.
#[inline(always)]
pub(crate) fn exponentiate<S: Simd>(
    simd: S,
    source: Option<&[f32]>,
    row: &mut [f32],
    peak: f32,
) -> f32 {
    let mut total = 0.0;
    for (at, block) in row.chunks_mut(BLOCK).enumerate() {
        let source = source.map(|all| &all[at * BLOCK..][..block.len()]);
        let mut sum = math::splat(simd, 0.0);
        for_spans!(simd, span in 0..block.len() => {
            let power = math::exp_bounded(simd, span.load_or(source.unwrap_or(block), f32::NEG_INFINITY) - peak);
            span.store(power, block);
            sum += power;
        });
        total += sum.reduce_sum();
    }
    total
}
