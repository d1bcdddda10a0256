//! Attention for many queries: vectors run along the queries.
//!
//! A panel of queries holds its Q, its scores and its output transposed. K and V are then only
//! broadcast, any depth works without tails, and the softmax needs no sums across lanes. Keys come
//! in blocks, with a running peak and a running total for each query.

use std::ops::Range;

use super::group::{Group, Run};
use super::products::{Arithmetic, Products, Rows, fetch};
use super::{Attention, MaskStrides};
use crate::copy::transpose;
use crate::exec::even_block;
use crate::isa::dispatch;
use crate::simd::*;
use crate::vector::{for_spans, lanes, load, map_in_place, store};
use crate::{Isa, math};

/// The most keys in a block: its scores and its part of V stay in L1.
const BLOCK: usize = 128;
/// Keys whose weights are computed side by side.
const KEYS_AT_ONCE: usize = 4;

fn block_len(shape: &Attention, arithmetic: Arithmetic) -> usize {
    // The capacity of a cache has no say in the bits of a result.
    let len = if shape.past.capacity > 0 { BLOCK } else { even_block(shape.keys, BLOCK) };
    len.next_multiple_of(if arithmetic.uses_unit() { 32 } else { 4 })
}

/// Floats for each query in a [`Panel`].
fn query_len(shape: &Attention) -> usize {
    shape.depth + shape.value_depth + 2
}

/// The lengths of the parts of the scratch: panels, scores with their mask, K, V, and the products.
fn parts(shape: &Attention, arithmetic: Arithmetic) -> [usize; 5] {
    let (block, [width, padding]) = (block_len(shape, arithmetic), arithmetic.widths());
    let queries = shape.group_len().next_multiple_of(padding.max(MAX_LANES));
    let [keys, values, products] = arithmetic.parts(shape, block);
    let scores = (2 * block).max(shape.value_depth) * queries.min(width.max(MAX_LANES));
    [queries * query_len(shape), scores, keys, values, products]
}

pub(super) fn scratch_len(shape: &Attention, arithmetic: Arithmetic) -> usize {
    parts(shape, arithmetic).iter().sum()
}

pub(super) fn attend(arithmetic: Arithmetic, group: &Group, mut scratch: &mut [f32]) {
    let (shape, isa) = (group.shape, arithmetic.isa);
    let [panels, scores, key_copy, value_copy, room] = parts(shape, arithmetic)
        .map(|len| scratch.split_off_mut(..len).expect("the scratch has all the parts"));
    let (block_len, [width, padding]) = (block_len(shape, arithmetic), arithmetic.widths());
    let padded_queries = group.queries.next_multiple_of(padding);
    let products = &mut arithmetic.products(block_len.max(shape.depth), room);
    let columns = (0..padded_queries).step_by(width).map(|at| at..padded_queries.min(at + width));
    for run in group.runs(&group.seen_by_any(&(0..group.queries))) {
        for first in run.keys.clone().step_by(block_len) {
            let Run { keys, key, value } = run.within(&(first..first + block_len));
            // Where some queries stop within the block, they take only the first of its rows.
            let is_cut = group.seen_by(0).end < keys.end;
            let key =
                arithmetic.keys(key, [keys.len(), shape.depth], group.queries, is_cut, key_copy);
            let value = arithmetic.values(value, [keys.len(), shape.value_depth], value_copy);
            for columns in columns.clone() {
                let mut panel = Panel::new(group, columns, panels);
                let seen = group.seen_by_any(&panel.queries);
                if seen.is_empty() || seen.end <= keys.start || keys.end <= seen.start {
                    continue;
                }
                let is_first = keys.start <= seen.start;
                if is_first {
                    panel.start(isa);
                }
                let end = if arithmetic.uses_unit() { keys.end } else { keys.end.min(seen.end) };
                panel.take_block(products, keys.start..end, [key, value], !is_first, scores);
                if keys.end >= seen.end {
                    panel.finish(isa, scores);
                }
            }
        }
    }
    for queries in columns.map(|columns| columns.start..columns.end.min(group.queries)) {
        for query in queries.clone().filter(|_| group.seen_by_any(&queries).is_empty()) {
            group.write_row(query, [f32::MIN, 0.0], |factor, output| output.fill(0.0 * factor));
        }
    }
}

/// The state of a few vectors of queries. Each matrix has a column for each query.
struct Panel<'a> {
    group: &'a Group<'a>,
    /// The group's queries that the panel holds; its other columns hold garbage.
    queries: Range<usize>,
    width: usize,
    query: &'a mut [f32],
    output: &'a mut [f32],
    peaks: &'a mut [f32],
    totals: &'a mut [f32],
}

impl<'a> Panel<'a> {
    fn new(group: &'a Group, columns: Range<usize>, panels: &'a mut [f32]) -> Self {
        let (shape, width) = (group.shape, columns.len());
        let state = &mut panels[columns.start * query_len(shape)..columns.end * query_len(shape)];
        let (query, state) = state.split_at_mut(shape.depth * width);
        let (output, state) = state.split_at_mut(shape.value_depth * width);
        let (peaks, totals) = state.split_at_mut(width);
        let queries = columns.start..columns.end.min(group.queries);
        Self { group, queries, width, query, output, peaks, totals }
    }

    fn start(&mut self, isa: Isa) {
        let (shape, rows) = (self.group.shape, self.group.query.from(self.queries.start, 0));
        let source = (rows.values, rows.row_stride);
        transpose(isa, (shape.depth, self.queries.len()), source, (self.query, self.width));
        fetch(rows.from(self.width, 0), self.width, shape.depth);
        let query = &mut *self.query;
        dispatch!(isa, simd => map_in_place!(simd, query, x => x * shape.scale));
        // A finite peak makes a block of minus infinities weigh nothing, rather than NaN.
        self.peaks.fill(f32::MIN);
    }

    /// Adds a block of keys to the output. `buffer` has room for its scores and its mask.
    fn take_block(
        &mut self,
        products: &mut Products,
        keys: Range<usize>,
        [k, v]: [Rows; 2],
        accumulate: bool,
        buffer: &mut [f32],
    ) {
        let (isa, cap) = (products.isa, self.group.shape.softcap);
        products.multiply(k, [keys.len(), self.width], self.query, buffer, false);
        let (scores, buffer) = buffer.split_at_mut(keys.len() * self.width);
        if cap > 0.0 {
            dispatch!(isa, simd => map_in_place!(simd, scores, x => math::tanh(simd, x / cap) * cap));
        }
        self.hide(&keys, scores);
        let mask = self.mask(isa, keys, buffer);
        dispatch!(isa, simd => for at in (0..self.width).step_by(lanes(simd)) {
            self.weigh(simd, at, scores, mask, accumulate);
        });
        products.multiply(
            v,
            [self.group.shape.value_depth, self.width],
            scores,
            self.output,
            accumulate,
        );
    }

    /// Gives the keys outside each query's window a score of minus infinity.
    fn hide(&self, keys: &Range<usize>, scores: &mut [f32]) {
        let [first, last] =
            [self.queries.start, self.queries.end - 1].map(|q| self.group.seen_by(q));
        if last.start <= keys.start && keys.end <= first.end {
            return;
        }
        for (column, query) in self.queries.clone().enumerate() {
            let Range { start, end } = self.group.seen_by(query);
            for key in (keys.start..start.min(keys.end)).chain(end.max(keys.start)..keys.end) {
                scores[(key - keys.start) * self.width + column] = f32::NEG_INFINITY;
            }
        }
    }

    fn mask<'b>(&self, isa: Isa, keys: Range<usize>, buffer: &'b mut [f32]) -> Mask<'b>
    where
        'a: 'b,
    {
        let Some(MaskStrides { rows, column }) = self.group.shape.mask else { return Mask::None };
        let mask = &self.group.mask[self.queries.start * rows.row + keys.start * column..];
        match (rows.row, column) {
            (0, 1) => return Mask::PerKey(&mask[..keys.len()]),
            (row, 1) => {
                transpose(isa, (keys.len(), self.queries.len()), (mask, row), (buffer, self.width));
            }
            (row, _) => {
                for line in buffer.chunks_exact_mut(self.width).take(keys.len()) {
                    (0..self.queries.len()).for_each(|query| line[query] = mask[query * row]);
                }
            }
        }
        Mask::PerScore(buffer)
    }

    /// Turns the scores of the vector of queries from `at` into weights relative to their new
    /// peaks, and rescales what earlier blocks gave.
    #[inline(always)]
    fn weigh<S: Simd>(
        &mut self,
        simd: S,
        at: usize,
        scores: &mut [f32],
        mask: Mask,
        rescale: bool,
    ) {
        let (width, old_peak) = (self.width, load(simd, self.peaks, at));
        let mut peak = old_peak;
        let lines = scores.chunks_exact_mut(width);
        match mask {
            Mask::None => {
                for line in lines {
                    peak = peak.max(load(simd, line, at));
                }
            }
            Mask::PerKey(mask) => {
                for (line, &mask) in lines.zip(mask) {
                    let score = load(simd, line, at) + mask;
                    store(simd, score, line, at);
                    peak = peak.max(score);
                }
            }
            Mask::PerScore(mask) => {
                for (line, mask) in lines.zip(mask.chunks_exact(width)) {
                    let score = load(simd, line, at) + load(simd, mask, at);
                    store(simd, score, line, at);
                    peak = peak.max(score);
                }
            }
        }
        let mut total = math::splat(simd, 0.0);
        let mut groups = scores.chunks_exact_mut(KEYS_AT_ONCE * width);
        for lines in &mut groups {
            total = exponentiate::<S, KEYS_AT_ONCE>(simd, lines, [at, width], peak, total);
        }
        for line in groups.into_remainder().chunks_exact_mut(width) {
            total = exponentiate::<S, 1>(simd, line, [at, width], peak, total);
        }
        if rescale {
            let shrink = math::exp_bounded(simd, old_peak - peak);
            total = load(simd, self.totals, at).mul_add(shrink, total);
            for line in self.output.chunks_exact_mut(width) {
                store(simd, load(simd, line, at) * shrink, line, at);
            }
        }
        store(simd, peak, self.peaks, at);
        store(simd, total, self.totals, at);
    }

    fn finish(&mut self, isa: Isa, buffer: &mut [f32]) {
        let len = self.group.shape.value_depth;
        transpose(isa, (self.queries.len(), len), (self.output, self.width), (buffer, len));
        let rows = self.queries.clone().zip(buffer.chunks_exact(len));
        dispatch!(isa, simd => for ((query, row), (&peak, &total)) in rows.zip(self.peaks.iter().zip(&*self.totals)) {
            self.group.write_row(query, [peak, total], #[inline(always)] |factor, output| {
                for_spans!(simd, span in 0..len => span.store(span.load(row) * factor, output));
            });
        });
    }
}

/// Replaces the vector from `at` in each of `N` lines by its weights, and adds those to `total`.
#[inline(always)]
fn exponentiate<S: Simd, const N: usize>(
    simd: S,
    lines: &mut [f32],
    [at, width]: [usize; 2],
    peak: S::f32s,
    mut total: S::f32s,
) -> S::f32s {
    let mut scores = [peak; N];
    for (line, score) in scores.iter_mut().enumerate() {
        *score = load(simd, lines, at + line * width) - peak;
    }
    for (line, weight) in math::exps_bounded(simd, scores).into_iter().enumerate() {
        store(simd, weight, lines, at + line * width);
        total += weight;
    }
    total
}

/// What is added to a panel's scores for a block of keys.
#[derive(Clone, Copy)]
enum Mask<'a> {
    None,
    PerKey(&'a [f32]),
    /// Laid out as the scores are.
    PerScore(&'a [f32]),
}
