//! Attention for many queries: vectors run along the queries.
//!
//! A panel of queries holds its Q, its scores and its output transposed. K and V are then only
//! broadcast, any depth works without tails, and the softmax needs no sums across lanes. Keys come
//! in blocks, with a running peak and a running total for each query.

use std::ops::Range;

use super::products::{Arithmetic, Products, Rows, fetch};
use super::{Attention, Group, MaskStrides, tail};
use crate::copy::transpose;
use crate::exec::even_block;
use crate::isa::dispatch;
use crate::matmul::matrix::Matrix;
use crate::simd::*;
use crate::vector::{for_spans, lanes, load, map_in_place, store};
use crate::{Isa, math};

/// The most keys in a block: its scores and its part of V stay in L1.
const BLOCK: usize = 128;
/// Keys whose weights are computed side by side.
const KEYS_AT_ONCE: usize = 4;

fn block_len(shape: &Attention, arithmetic: Arithmetic) -> usize {
    even_block(shape.keys, BLOCK).next_multiple_of(if arithmetic.uses_unit() { 32 } else { 4 })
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
    let (Group { shape, inputs, .. }, isa) = (group, arithmetic.isa);
    let [panels, scores, key_copy, value_copy, room] = parts(shape, arithmetic)
        .map(|len| scratch.split_off_mut(..len).expect("the scratch has all the parts"));
    let (block_len, [width, padding]) = (block_len(shape, arithmetic), arithmetic.widths());
    let padded_queries = group.queries.next_multiple_of(padding);
    let products = &mut arithmetic.products(block_len.max(shape.depth), room);
    for first in (0..shape.keys.max(1)).step_by(block_len) {
        let keys = first..shape.keys.min(first + block_len);
        let key = Matrix::by_rows(inputs.key, shape.key.row).from(first, 0);
        let key = arithmetic.keys(key, [keys.len(), shape.depth], group.queries, key_copy);
        let value = Matrix::by_rows(inputs.value, shape.value.row).from(first, 0);
        let value = arithmetic.values(value, [keys.len(), shape.value_depth], value_copy);
        for start in (0..padded_queries).step_by(width) {
            let columns = start..padded_queries.min(start + width);
            let mut panel = Panel::new(group, columns, panels);
            if first == 0 {
                panel.start(isa);
            }
            panel.take_block(products, keys.clone(), [key, value], scores);
            if keys.end == shape.keys {
                panel.finish(isa, scores);
            }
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
        let Group { shape, inputs, .. } = self.group;
        let rows = Matrix::by_rows(inputs.query, shape.query.row).from(self.queries.start, 0);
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
        buffer: &mut [f32],
    ) {
        let (isa, accumulate) = (products.isa, keys.start > 0);
        products.multiply(k, [keys.len(), self.width], self.query, buffer, false);
        let (scores, buffer) = buffer.split_at_mut(keys.len() * self.width);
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

    fn mask<'b>(&self, isa: Isa, keys: Range<usize>, buffer: &'b mut [f32]) -> Mask<'b>
    where
        'a: 'b,
    {
        let Some(MaskStrides { rows, column }) = self.group.shape.mask else { return Mask::None };
        let mask =
            tail(self.group.inputs.mask, self.queries.start * rows.row + keys.start * column);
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
        let rows = self.queries.clone().zip(buffer.chunks_exact(len)).zip(&*self.totals);
        dispatch!(isa, simd => for ((query, row), &total) in rows {
            self.group.write_row(query, total, #[inline(always)] |factor, output| {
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
