//! Some queries of one matrix, with the keys that they see and the rows that they write.

use std::ops::Range;

use super::{Attention, AttentionInputs};
use crate::Disjoint;
use crate::axes::{self, Axis};
use crate::matmul::matrix::Matrix;

/// Consecutive queries of one matrix. Every slice starts at the first row that they use.
pub(super) struct Group<'a> {
    pub shape: &'a Attention,
    pub queries: usize,
    pub query: Matrix<'a>,
    pub mask: &'a [f32],
    /// The keys of the cache, and the new ones.
    runs: [Run<'a>; 2],
    /// The position of the first query among the keys.
    position: i64,
    sink: Option<f32>,
    output: Disjoint<'a, f32>,
    output_start: usize,
}

/// Keys whose rows are evenly spaced. The matrices start at the first of them.
#[derive(Clone)]
pub(super) struct Run<'a> {
    pub keys: Range<usize>,
    pub key: Matrix<'a>,
    pub value: Matrix<'a>,
}

impl Run<'_> {
    /// Those of its keys that are among `keys`.
    #[inline]
    pub fn within(&self, keys: &Range<usize>) -> Self {
        let [start, end] =
            [keys.start, keys.end].map(|at| at.clamp(self.keys.start, self.keys.end));
        let skipped = start - self.keys.start;
        Self {
            keys: start..end,
            key: self.key.from(skipped, 0),
            value: self.value.from(skipped, 0),
        }
    }
}

/// The keys that a query at `position` sees, among so many.
#[inline]
pub(super) fn window(shape: &Attention, position: i64, total: usize) -> Range<usize> {
    let clip = |key: i64| key.clamp(0, total as i64) as usize;
    let start =
        shape.behind.map_or(0, |reach| clip(position.saturating_sub_unsigned(reach as u64)));
    let last = |reach: usize| position.saturating_add_unsigned(reach as u64);
    start..shape.ahead.map_or(total, |reach| clip(last(reach).saturating_add(1)))
}

impl<'a> Group<'a> {
    pub fn new(
        shape: &'a Attention,
        matrix: usize,
        queries: Range<usize>,
        inputs: AttentionInputs<'a>,
        output: Disjoint<'a, f32>,
    ) -> Self {
        let Attention { query, key, value, past, .. } = *shape;
        let mask = shape.mask.map(|mask| mask.rows).unwrap_or_default();
        let layouts = [query, key, value, past.key, past.value, mask, shape.output];
        let batch: [_; 4] = std::array::from_fn(|index| Axis {
            len: shape.batch[index],
            strides: layouts.map(|layout| layout.batch[index] as isize),
        });
        let offsets = axes::offsets(&batch, matrix).map(|offset| offset as usize);
        let rows = |values: &'a [f32], which: usize| {
            Matrix::by_rows(values.get(offsets[which]..).unwrap_or_default(), layouts[which].row)
        };
        let [held, total, position] = match inputs.spans {
            [] => [0, shape.keys as i64, 0],
            &[span] => span,
            spans => spans[matrix / (shape.matrices() / spans.len())],
        };
        let [held, total] = [held.min(total) as usize, total as usize];
        Self {
            shape,
            queries: queries.len(),
            query: rows(inputs.query, 0).from(queries.start, 0),
            mask: rows(inputs.mask, 5).from(queries.start, 0).values,
            runs: [
                Run {
                    keys: 0..held,
                    key: rows(inputs.past_key, 3),
                    value: rows(inputs.past_value, 4),
                },
                Run { keys: held..total, key: rows(inputs.key, 1), value: rows(inputs.value, 2) },
            ],
            position: position.saturating_add(queries.start as i64),
            sink: matrix.checked_rem(inputs.sinks.len()).map(|head| inputs.sinks[head]),
            output,
            output_start: offsets[6] + queries.start * shape.output.row,
        }
    }

    /// The keys that one of its queries sees.
    #[inline]
    pub fn seen_by(&self, query: usize) -> Range<usize> {
        window(self.shape, self.position.saturating_add(query as i64), self.runs[1].keys.end)
    }

    /// The keys that any of some queries sees.
    #[inline]
    pub fn seen_by_any(&self, queries: &Range<usize>) -> Range<usize> {
        self.seen_by(queries.start).start..self.seen_by(queries.end.max(1) - 1).end
    }

    /// The runs that make up some keys, either of which may be empty.
    #[inline]
    pub fn runs(&self, keys: &Range<usize>) -> [Run<'a>; 2] {
        [self.runs[0].within(keys), self.runs[1].within(keys)]
    }

    /// Has `fill` write the output row of one of the group's queries, whose weights are relative to
    /// `peak`. It is given the factor that turns a weighted sum of values into their weighted mean.
    #[inline(always)]
    pub fn write_row(
        &self,
        query: usize,
        [peak, total_weight]: [f32; 2],
        fill: impl FnOnce(f32, &mut [f32]),
    ) {
        assert!(query < self.queries);
        let (shape, start) = (self.shape, self.output_start + query * self.shape.output.row);
        // SAFETY: output rows do not overlap, and each is written by one task.
        let row = unsafe { self.output.slice(start..start + shape.value_depth) };
        let total_weight =
            self.sink.map_or(total_weight, |sink| total_weight + (sink - peak).exp());
        if total_weight.is_nan() && shape.zero_nan_rows {
            return self.weigh_by_zeros(query, row);
        }
        let has_no_keys = self.runs[1].keys.end == 0;
        let gives_zeros = total_weight == 0.0 && (shape.zero_masked_rows || has_no_keys);
        fill(if gives_zeros { 0.0 } else { total_weight.recip() }, row);
    }

    /// The sum of the values with weights of zero, which is zero only where they are all finite.
    #[cold]
    fn weigh_by_zeros(&self, query: usize, row: &mut [f32]) {
        row.fill(0.0);
        for Run { keys, value, .. } in self.runs(&self.seen_by(query)) {
            for values in (0..keys.len()).map(|key| value.from(key, 0).values) {
                row.iter_mut().zip(values).for_each(|(sum, value)| *sum += 0.0 * value);
            }
        }
    }
}
