//! Attention one query at a time, as in decoding: vectors run along the depth.
//!
//! It waits for memory, so the keys are cut into *pieces*. Each is read once for all the heads that
//! share it, and leaves a partial result for each of their queries. Those are merged at the end.

use std::ops::Range;

use super::group::{Group, Run, window};
use super::products::fetch;
use super::{Attention, AttentionInputs};
use crate::isa::dispatch;
use crate::matmul::matrix::Matrix;
use crate::simd::*;
use crate::vector::{for_spans, lanes, load, map_in_place, store};
use crate::{Disjoint, Exec, FloatMode, Isa, math, softmax};

/// The keys of a piece, which stay in L1 with their values.
const PIECE: usize = 64;
/// Keys that are scored side by side.
const KEYS_AT_ONCE: usize = 4;

/// A partial result is the peak of the scores, the total of the weights, and the sum of the values.
fn partial_len(shape: &Attention) -> usize {
    2 + shape.value_depth
}

pub(super) fn scratch_len(shape: &Attention) -> usize {
    let pieces = shape.most_keys().div_ceil(PIECE).max(1);
    (shape.matrices() * shape.queries).saturating_mul(pieces).saturating_mul(partial_len(shape))
}

/// The pieces that any query sees, and one at least.
fn pieces(shape: &Attention, spans: &[[i64; 3]]) -> Range<usize> {
    let whole = [[0, shape.keys as i64, 0]];
    let seen = if spans.is_empty() { &whole } else { spans }.iter().map(|&[_, total, first]| {
        let last = first.saturating_add(shape.queries as i64 - 1);
        window(shape, first, total as usize).start..window(shape, last, total as usize).end
    });
    let start = seen.clone().map(|keys| keys.start).min().unwrap_or(0) / PIECE;
    start..seen.map(|keys| keys.end.div_ceil(PIECE)).fold(start + 1, usize::max)
}

pub(super) fn attend(
    isa: Isa,
    exec: &mut Exec,
    shape: &Attention,
    inputs: AttentionInputs,
    output: Disjoint<f32>,
) {
    let layouts = [shape.key, shape.value, shape.past.key, shape.past.value];
    let sharing = if layouts.iter().all(|own| own.batch[3] == 0) { shape.batch[3] } else { 1 };
    let (pieces, len) = (pieces(shape, inputs.spans), partial_len(shape));
    let (partials, team) = (Disjoint::new(exec.scratch), exec.team);
    let start = |matrix: usize, query: usize| (matrix * shape.queries + query) * pieces.len() * len;
    let group = |matrix| Group::new(shape, matrix, 0..shape.queries, inputs, output);
    let finish = |group: &Group, matrix: usize| {
        for query in 0..shape.queries {
            // SAFETY: the pieces of this matrix are done, and one task merges them.
            let own = unsafe { partials.slice(start(matrix, query)..start(matrix, query + 1)) };
            dispatch!(isa, simd => merge(simd, group, query, own));
        }
    };
    let share_out = |count: usize, scores: usize, body: &(dyn Fn(usize) + Sync)| {
        let per_task = shape.per_task(scores * shape.queries);
        team.for_each(count.div_ceil(per_task), |task, _| {
            let _mode = FloatMode::FLUSHING.enter();
            (task * per_task..count.min((task + 1) * per_task)).for_each(body);
        });
    };
    let count = shape.matrices() / sharing * pieces.len();
    share_out(count, sharing * PIECE.min(shape.most_keys()), &|index| {
        let (first, piece) = (index / pieces.len() * sharing, index % pieces.len());
        let keys = (pieces.start + piece) * PIECE..(pieces.start + piece + 1) * PIECE;
        for matrix in first..first + sharing {
            let group = &group(matrix);
            for query in 0..shape.queries {
                let at = start(matrix, query) + piece * len;
                // SAFETY: each piece of each matrix belongs to one task.
                let partial = unsafe { partials.slice(at..at + len) };
                let passes = sharing * shape.queries;
                let pace = Pace::new((matrix - first) * shape.queries + query, passes);
                dispatch!(isa, simd => take_piece(simd, group, query, keys.clone(), pace, partial));
            }
            if pieces.len() == 1 {
                finish(group, matrix);
            }
        }
    });
    if pieces.len() > 1 {
        share_out(shape.matrices(), pieces.len(), &|matrix| finish(&group(matrix), matrix));
    }
}

/// Each pass over a piece fetches its share of the next one, so that memory is never idle. The rows
/// go in order, which the hardware's own prefetcher needs.
#[derive(Clone, Copy)]
struct Pace {
    next: usize,
    /// Rows that were read, less `passes` for each that was fetched.
    credit: usize,
    passes: usize,
}

impl Pace {
    fn new(pass: usize, passes: usize) -> Self {
        Self { next: PIECE + pass * PIECE / passes, credit: passes - 1, passes }
    }

    /// Fetches `len` floats of the rows that are due, once so many more have been read.
    #[inline(always)]
    fn fetch(&mut self, matrix: Matrix, rows: usize, len: usize) {
        self.credit += rows;
        while self.credit >= self.passes {
            let ahead = matrix.from(self.next, 0);
            fetch(ahead, usize::from(!ahead.values.is_empty()), len);
            (self.next, self.credit) = (self.next + 1, self.credit - self.passes);
        }
    }
}

/// Writes the partial result of one query for the keys of a piece.
#[inline(always)]
fn take_piece<S: Simd>(
    simd: S,
    group: &Group,
    query: usize,
    piece: Range<usize>,
    pace: Pace,
    partial: &mut [f32],
) {
    let (shape, seen) = (group.shape, group.seen_by(query));
    let start = seen.start.clamp(piece.start, piece.end);
    let keys = start..seen.end.clamp(start, piece.end);
    let (runs, mut scores) = (group.runs(&keys), [0.0; PIECE]);
    let scores = &mut scores[..keys.len()];
    let own = |run: &Run| run.keys.start - keys.start..run.keys.end - keys.start;
    let q = &group.query.from(query, 0).values[..shape.depth];
    for run in runs.iter().filter(|run| !run.keys.is_empty()) {
        score(simd, q, run.key, pace, &mut scores[own(run)]);
    }
    let (scale, cap) = (shape.scale, shape.softcap);
    if cap > 0.0 {
        map_in_place!(simd, scores, x => math::tanh(simd, x * (scale / cap)) * cap);
    } else {
        map_in_place!(simd, scores, x => x * scale);
    }
    if let Some(mask) = shape.mask {
        for (score, key) in scores.iter_mut().zip(keys.clone()) {
            *score += group.mask[query * mask.rows.row + key * mask.column];
        }
    }
    let (terms, sums) = partial.split_at_mut(2);
    let peak = softmax::peak(simd, scores).max(f32::MIN);
    terms.copy_from_slice(&[peak, softmax::exponentiate(simd, None, scores, peak)]);
    sums.fill(0.0);
    for run in runs.iter().filter(|run| !run.keys.is_empty()) {
        mix(simd, run.value, &scores[own(run)], pace, sums);
    }
}

/// The products of `q` with the first rows of `key`.
#[inline(always)]
fn score<S: Simd>(simd: S, q: &[f32], key: Matrix, mut pace: Pace, scores: &mut [f32]) {
    let last = scores.len() - 1;
    for (first, scores) in (0..).step_by(KEYS_AT_ONCE).zip(scores.chunks_mut(KEYS_AT_ONCE)) {
        pace.fetch(key, KEYS_AT_ONCE, q.len());
        let mut rows = [q; KEYS_AT_ONCE];
        for (at, row) in rows.iter_mut().enumerate() {
            *row = &key.from(last.min(first + at), 0).values[..q.len()];
        }
        let mut sums = [math::splat(simd, 0.0); KEYS_AT_ONCE];
        for_spans!(simd, span in 0..q.len() => {
            let q = span.load(q);
            for (sum, row) in sums.iter_mut().zip(rows) {
                *sum = q.mul_add(span.load(row), *sum);
            }
        });
        for (score, sum) in scores.iter_mut().zip(sums) {
            *score = sum.reduce_sum();
        }
    }
}

/// Adds the weighted sum of the first rows of `value` to `output`.
#[inline(always)]
fn mix<S: Simd>(simd: S, value: Matrix, weights: &[f32], pace: Pace, output: &mut [f32]) {
    let (lanes, mut start) = (lanes(simd), 0);
    macro_rules! vectors {
        ($($count:literal)+) => {$(
            while output.len() - start >= $count * lanes {
                let (value, mut pace) = (value.from(0, start), pace);
                let mut sums = [math::splat(simd, 0.0); $count];
                for (key, &weight) in weights.iter().enumerate() {
                    pace.fetch(value, 1, $count * lanes);
                    let row = &value.values[key * value.row_stride..][..$count * lanes];
                    for (index, sum) in sums.iter_mut().enumerate() {
                        *sum = load(simd, row, index * lanes).mul_add(weight, *sum);
                    }
                }
                for sum in sums {
                    store(simd, load(simd, output, start) + sum, output, start);
                    start += lanes;
                }
            }
        )+};
    }
    vectors!(8 4);
    for_spans!(simd, span in start..output.len() => {
        let mut sum = span.load(output);
        for (key, &weight) in weights.iter().enumerate() {
            sum = span.load(&value.values[key * value.row_stride..]).mul_add(weight, sum);
        }
        span.store(sum, output);
    });
}

/// Writes the output of a query from the partial results of all its pieces.
#[inline(always)]
fn merge<S: Simd>(simd: S, group: &Group, query: usize, partials: &mut [f32]) {
    let len = partial_len(group.shape);
    let peak = partials.iter().step_by(len).fold(f32::MIN, |peak, &own| peak.max(own));
    let mut total = 0.0;
    for partial in partials.chunks_exact_mut(len) {
        partial[0] = (partial[0] - peak).exp();
        total += partial[0] * partial[1];
    }
    group.write_row(
        query,
        [peak, total],
        #[inline(always)]
        |factor, output| {
            for_spans!(simd, span in 0..output.len() => {
                let mut sum = math::splat(simd, 0.0);
                for partial in partials.chunks_exact(len) {
                    sum = span.load(&partial[2..]).mul_add(partial[0], sum);
                }
                span.store(sum * factor, output);
            });
        },
    );
}
