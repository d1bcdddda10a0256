//! Turns the raw sums of a strip of columns into results.

use std::ops::Range;

use super::{PackedBytes, Terms};
use crate::exec::LINE;
use crate::isa::dispatch;
use crate::raw::prefetch;
use crate::simd::*;
use crate::units::STRIP;
use crate::vector::{for_spans, load};
use crate::{Disjoint, Epilogue, Isa};

/// How many rows ahead the output is fetched.
pub(super) const ROWS_AHEAD: usize = 8;

/// Some rows of a strip, and what they share, with an entry for each column.
pub(super) struct Finish<'a> {
    pub isa: Isa,
    /// The index in the output of the first sum.
    start: usize,
    /// The columns of the output.
    pub stride: usize,
    /// Those of the strip.
    pub len: usize,
    sums: &'a [[i32; STRIP]],
    /// What is still to be subtracted from them.
    offsets: [i32; STRIP],
    /// Whether the sums become floats.
    is_scaled: bool,
    scales: [f32; STRIP],
    bias: [f32; STRIP],
}

/// One row of a strip.
#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    /// The index in the output of its first sum.
    pub start: usize,
    sums: &'a [i32; STRIP],
}

/// `values`, then zeros.
fn padded<T: Copy + Default>(values: &[T]) -> [T; STRIP] {
    let mut all = [T::default(); STRIP];
    all[..values.len()].copy_from_slice(values);
    all
}

#[inline(always)]
fn words<S: Simd>(simd: S, values: &[i32; STRIP], at: usize) -> S::i32s {
    S::i32s::from_slice(simd, &values[at..][..S::i32s::LEN])
}

/// Subtracts what belongs to one row, whose zero point is `shift` above the first row's. The columns
/// have the sums of their weights, and perhaps zero points.
#[inline(always)]
fn correct<S: Simd>(
    simd: S,
    sums: &mut [i32; STRIP],
    [shift, row_sum, surplus]: Terms,
    (totals, zero_points): (&[i32; STRIP], Option<&[i32; STRIP]>),
) {
    for at in (0..STRIP).step_by(S::i32s::LEN) {
        let mut sum = words(simd, sums, at) - surplus;
        if shift != 0 {
            sum -= words(simd, totals, at) * shift;
        }
        if let Some(zero_points) = zero_points {
            sum -= words(simd, zero_points, at) * row_sum;
        }
        sum.store_slice(&mut sums[at..][..S::i32s::LEN]);
    }
}

impl<'a> Finish<'a> {
    pub fn new(
        weights: &PackedBytes,
        (row, columns): (usize, Range<usize>),
        (sums, terms): (&'a mut [[i32; STRIP]], &[Terms]),
        scales: Option<&[f32]>,
        bias: Option<&[f32]>,
    ) -> Self {
        let [totals, mut offsets, zero_points] =
            [&weights.sums, &weights.surplus, &weights.zero_points]
                .map(|terms| padded(&terms[columns.clone()]));
        for (offset, total) in offsets.iter_mut().zip(totals) {
            *offset = total.wrapping_mul(terms[0][0]).wrapping_add(*offset);
        }
        // As a rule, all rows have one zero point and nothing else of their own to subtract.
        let (terms, first) = (&terms[..sums.len()], terms[0][0]);
        if weights.has_zero_points || terms.iter().any(|own| (own[0], own[2]) != (first, 0)) {
            let columns = (&totals, weights.has_zero_points.then_some(&zero_points));
            dispatch!(weights.layout.isa, simd => for (sums, &[zero_point, sum, surplus]) in sums.iter_mut().zip(terms) {
                correct(simd, sums, [zero_point - first, sum, surplus], columns);
            });
        }
        let spread = |values: &[f32]| match values {
            &[only] => [only; STRIP],
            _ => padded(&values[columns.clone()]),
        };
        Self {
            isa: weights.layout.isa,
            start: row * weights.n() + columns.start,
            stride: weights.n(),
            len: columns.len(),
            sums,
            offsets,
            is_scaled: scales.is_some(),
            scales: spread(scales.unwrap_or(&[1.0])),
            // Adding -0 changes nothing, not even a zero.
            bias: spread(bias.unwrap_or(&[-0.0])),
        }
    }

    #[inline(always)]
    pub fn rows(&self) -> impl Iterator<Item = Row<'a>> {
        let rows = self.sums.iter().enumerate();
        rows.map(|(row, sums)| Row { start: self.start + row * self.stride, sums })
    }

    /// Has the scaled sums count steps of this size.
    pub fn in_steps(mut self, step: f32) -> Self {
        self.scales
            .iter_mut()
            .chain(&mut self.bias)
            .for_each(|number| *number = (*number / step).clamp(f32::MIN, f32::MAX));
        self
    }

    /// The exact sums of a row, from column `at` of the strip on.
    #[inline(always)]
    fn exact<S: Simd>(&self, simd: S, row: Row, at: usize) -> S::i32s {
        words(simd, row.sums, at) - words(simd, &self.offsets, at)
    }

    /// The same, scaled and with the bias.
    #[inline(always)]
    pub fn scaled<S: Simd>(&self, simd: S, row: Row, at: usize) -> S::f32s {
        self.exact(simd, row, at).to_float() * load(simd, &self.scales, at)
            + load(simd, &self.bias, at)
    }

    /// Stores the results, after the residual and the activation of `epilogue`.
    ///
    /// # Safety
    /// Nothing else uses this part of the output.
    pub unsafe fn store(&self, epilogue: Epilogue, out: Disjoint<f32>) {
        let ending = epilogue.ending();
        dispatch!(self.isa, simd => for row in self.rows() {
            let part = row.start..row.start + self.len;
            let residual = epilogue.residual.map(|residual| &residual[part.clone()]);
            // SAFETY: the caller's contract.
            let out = unsafe { out.slice(part) };
            for line in (0..STRIP).step_by(LINE) {
                prefetch(out.as_ptr().wrapping_add(ROWS_AHEAD * self.stride + line));
            }
            for_spans!(simd, span in 0..self.len => {
                let result = match residual {
                    _ if !self.is_scaled => self.exact(simd, row, span.at).reinterpret(),
                    Some(residual) => self.scaled(simd, row, span.at) + span.load(residual),
                    None => self.scaled(simd, row, span.at),
                };
                span.store(ending.clamped(simd, result), out);
            });
        });
        let size = [self.sums.len(), self.len];
        // SAFETY: the caller's contract.
        unsafe { epilogue.activate(self.isa, out, self.start, size, self.stride) };
    }
}
