//! Attention for many queries: vectors run along the queries.
//!
//! A panel of queries holds its Q, its scores and its output transposed. K and V are then only
//! broadcast, any depth works without tails, and the softmax needs no sums across lanes. Keys come
//! in blocks, with a running peak and a running total for each query.

use std::ops::Range;
use std::ptr;

use super::{Attention, Group, MaskStrides, tail};
use crate::copy::transpose;
use crate::exec::{LINE, even_block};
use crate::isa::dispatch;
use crate::matmul::matrix::Matrix;
use crate::matmul::tile::{Strip, panel_width};
use crate::matmul::tiling::Interleaved;
use crate::raw::prefetch;
use crate::simd::*;
use crate::vector::{for_spans, lanes, load, map_in_place, store};
use crate::{Isa, math};

/// The most keys in a block: its scores and its part of V stay in L1.
const BLOCK: usize = 128;
/// The most vectors across a panel.
const PANEL: usize = 4;
/// Keys whose weights are computed side by side.
const KEYS_AT_ONCE: usize = 4;
/// Rows of V that are transposed together. They fit one set of the cache, into which all may fall.
const BAND: usize = 8;

fn block_len(shape: &Attention) -> usize {
    even_block(shape.keys, BLOCK).next_multiple_of(4)
}

/// An odd number of cache lines, so that a walk down a column uses every set of the cache.
fn padded_row(len: usize) -> usize {
    (len.div_ceil(LINE) | 1) * LINE
}

/// Floats for each query in a [`Panel`].
fn query_len(shape: &Attention) -> usize {
    shape.depth + shape.value_depth + 2
}

/// The lengths of the parts of the scratch: panels, scores with their mask, K, and V transposed.
fn parts(shape: &Attention) -> [usize; 4] {
    let (block, queries) = (block_len(shape), shape.group_len().next_multiple_of(MAX_LANES));
    [
        queries * query_len(shape),
        (2 * block).max(shape.value_depth) * queries.min(PANEL * MAX_LANES),
        Interleaved { rows: block, depth: shape.depth, lanes: MAX_LANES }.len(),
        shape.value_depth * padded_row(block),
    ]
}

pub(super) fn scratch_len(shape: &Attention) -> usize {
    parts(shape).iter().sum()
}

pub(super) fn attend(isa: Isa, group: &Group, scratch: &mut [f32]) {
    let Group { shape, inputs, .. } = group;
    let [panels_len, scores_len, keys_len, _] = parts(shape);
    let (panels, scratch) = scratch.split_at_mut(panels_len);
    let (scores, scratch) = scratch.split_at_mut(scores_len);
    let (key_copy, value_copy) = scratch.split_at_mut(keys_len);
    let (lanes, width) = (isa.lanes(), panel_width(isa));
    let padded_queries = group.queries.next_multiple_of(lanes);

    let block_len = block_len(shape);
    for first in (0..shape.keys.max(1)).step_by(block_len) {
        let keys = first..shape.keys.min(first + block_len);
        let key = Matrix::by_rows(inputs.key, shape.key.row).from(first, 0);
        let key = match group.queries > width {
            true => Rows::interleaved(isa, key, [keys.len(), shape.depth], key_copy),
            false => Rows::of(key),
        };
        let value = Matrix::by_rows(inputs.value, shape.value.row).from(first, 0);
        let value = Rows::transposed(isa, value, [keys.len(), shape.value_depth], value_copy);
        for start in (0..padded_queries).step_by(width) {
            let columns = start..padded_queries.min(start + width);
            let mut panel = Panel::new(group, columns, panels);
            if first == 0 {
                panel.start(isa);
            }
            panel.take_block(isa, keys.clone(), key, value, scores);
            if keys.end == shape.keys {
                panel.finish(isa, scores);
            }
        }
    }
}

/// Asks for the first `len` floats of some rows, which lie too far apart for the cache to foresee.
fn fetch(matrix: Matrix, rows: usize, len: usize) {
    for row in 0..rows {
        for at in (0..len).step_by(LINE) {
            prefetch(matrix.values.as_ptr().wrapping_add(row * matrix.row_stride + at));
        }
    }
}

/// Rows of K or V.
#[derive(Clone, Copy)]
struct Rows<'a> {
    values: &'a [f32],
    /// From one row to the next, unless they are [`Interleaved`].
    stride: Option<usize>,
}

impl<'a> Rows<'a> {
    fn of(matrix: Matrix<'a>) -> Self {
        Self { values: matrix.values, stride: Some(matrix.row_stride) }
    }

    /// The rows close together, since heads that lie side by side fight over cache sets.
    fn interleaved(
        isa: Isa,
        matrix: Matrix,
        [rows, depth]: [usize; 2],
        copy: &'a mut [f32],
    ) -> Self {
        Interleaved { rows, depth, lanes: isa.lanes() }.fill(isa, matrix, copy);
        Self { values: copy, stride: None }
    }

    fn transposed(isa: Isa, matrix: Matrix, [count, len]: [usize; 2], copy: &'a mut [f32]) -> Self {
        let stride = padded_row(count);
        for first in (0..count).step_by(BAND).filter(|_| len > 0) {
            let band = matrix.from(first, 0);
            fetch(band.from(BAND, 0), BAND, len);
            let (source, target) = ((band.values, band.row_stride), (&mut copy[first..], stride));
            transpose(isa, (len, BAND.min(count - first)), source, target);
        }
        Self { values: copy, stride: Some(stride) }
    }

    /// Multiplies these rows by `right`, into `out` or onto it. Both are `width` wide.
    fn multiply(self, isa: Isa, width: usize, right: &[f32], out: &mut [f32], accumulate: bool) {
        let (rows, depth) = (out.len() / width, right.len() / width);
        match self.stride {
            Some(stride) => Matrix::by_rows(self.values, stride).check(rows, depth),
            None => {
                assert!(Interleaved { rows, depth, lanes: isa.lanes() }.len() <= self.values.len())
            }
        }
        let out = out.as_mut_ptr();
        let strip = Strip {
            rows,
            depth,
            columns: width,
            left: self.values.as_ptr(),
            left_stride: self.stride.unwrap_or(0),
            interleaved: self.stride.is_none(),
            right: right.as_ptr(),
            out,
            out_stride: width,
            addend: if accumulate { out } else { ptr::null() },
            upcoming: right.as_ptr(),
            ..Strip::EMPTY
        };
        // SAFETY: the sizes come from the slices, and the width is whole vectors of one panel.
        unsafe { strip.run(isa) };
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
    fn take_block(&mut self, isa: Isa, keys: Range<usize>, k: Rows, v: Rows, buffer: &mut [f32]) {
        let accumulate = keys.start > 0;
        let (scores, buffer) = buffer.split_at_mut(keys.len() * self.width);
        k.multiply(isa, self.width, self.query, scores, false);
        let mask = self.mask(isa, keys, buffer);
        dispatch!(isa, simd => for at in (0..self.width).step_by(lanes(simd)) {
            self.weigh(simd, at, scores, mask, accumulate);
        });
        v.multiply(isa, self.width, scores, self.output, accumulate);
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
