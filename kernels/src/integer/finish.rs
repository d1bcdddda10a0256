//! Turns the raw sums of a strip of columns into results.

use super::PackedBytes;
use crate::exec::LINE;
use crate::isa::dispatch;
use crate::math::{clamp, splat};
use crate::raw::prefetch;
use crate::simd::*;
use crate::units::{STRIP, Strip, Terms};
use crate::values::Place;
use crate::vector::{for_spans, inlined, load, store};
use crate::{Disjoint, Epilogue, Isa, Values};

/// How many rows ahead the output is fetched.
const ROWS_AHEAD: usize = 8;

/// Some rows of a strip, and what they share, with an entry for each column.
pub(super) struct Finish<'a> {
    pub isa: Isa,
    /// The index in the output of the first sum.
    start: usize,
    /// The columns of the output.
    stride: usize,
    /// Those of the strip.
    len: usize,
    pub sums: &'a [[i32; STRIP]],
    /// What is still to be subtracted from them.
    offsets: [i32; STRIP],
    /// Whether the sums become floats.
    is_scaled: bool,
    scales: [f32; STRIP],
    bias: [f32; STRIP],
}

/// What is added to each column: before its sums are scaled, or after.
#[derive(Clone, Copy)]
pub(super) struct Bias<'a> {
    first: Option<&'a [f32]>,
    last: Option<&'a [f32]>,
}

impl<'a> Bias<'a> {
    pub fn new(values: Option<&'a [f32]>, is_first: bool) -> Self {
        Self { first: values.filter(|_| is_first), last: values.filter(|_| !is_first) }
    }
}

/// What a vector of columns does to its sums.
#[derive(Clone, Copy)]
pub(super) struct Columns<S: Simd> {
    at: usize,
    offsets: S::i32s,
    pub scales: S::f32s,
    pub bias: S::f32s,
}

impl<S: Simd> Columns<S> {
    /// Their exact sums in a row.
    #[inline(always)]
    pub fn exact(self, simd: S, sums: &[i32; STRIP]) -> S::i32s {
        words(simd, sums, self.at) - self.offsets
    }
}

#[inline(always)]
fn words<S: Simd>(simd: S, values: &[i32], at: usize) -> S::i32s {
    S::i32s::from_slice(simd, &values[at..][..S::i32s::LEN])
}

/// Subtracts what belongs to one row, whose zero point is `shift` above the first row's. The columns
/// have the sums of their weights, and perhaps zero points.
#[inline(always)]
fn correct<S: Simd>(
    simd: S,
    sums: &mut [i32],
    [shift, row_sum, surplus]: Terms,
    (totals, zero_points): (&[i32], Option<&[i32]>),
) {
    for at in (0..sums.len()).step_by(S::i32s::LEN) {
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
    /// The first row of the product has `zero_point`. The scales come with a factor for them and the bias.
    #[inline(never)]
    pub fn new(
        weights: &PackedBytes,
        Strip { row, columns, sums, terms, .. }: Strip<'a>,
        zero_point: i32,
        scaling: Option<(&[f32], f32)>,
        bias: Bias,
    ) -> Self {
        let (isa, first, len) = (weights.layout.isa, columns.start, columns.len());
        let (totals, surplus) = (&weights.sums[first..], &weights.surplus[first..]);
        let zero_points = weights.has_zero_points.then(|| &weights.zero_points[first..]);
        let mut own = Self {
            isa,
            start: row * weights.n() + first,
            stride: weights.n(),
            len,
            sums: &[],
            offsets: [0; STRIP],
            is_scaled: scaling.is_some(),
            scales: [0.0; STRIP],
            bias: [0.0; STRIP],
        };
        let (scales, factor) = scaling.unwrap_or((&[1.0], 1.0));
        dispatch!(isa, simd => {
            let lanes = crate::vector::lanes(simd);
            for (sums, &terms) in sums.iter_mut().zip(terms) {
                correct(simd, &mut sums[..len.next_multiple_of(lanes)], terms, (totals, zero_points));
            }
            for_spans!(simd, span in 0..len => {
                let mut offsets = words(simd, totals, span.at) * zero_point + words(simd, surplus, span.at);
                if let Some(bias) = bias.first {
                    offsets -= span.load(&bias[first..]).to_int();
                }
                offsets.store_slice(&mut own.offsets[span.at..][..lanes]);
                let spread = inlined!(|values: &[f32]| {
                    let all = if let &[only] = values { splat(simd, only) } else { span.load(&values[first..]) };
                    if factor == 1.0 { all } else { clamp(simd, all * factor, f32::MIN, f32::MAX) }
                });
                store(simd, spread(scales), &mut own.scales, span.at);
                // Adding -0 changes nothing, not even a zero.
                store(simd, spread(bias.last.unwrap_or(&[-0.0])), &mut own.bias, span.at);
            });
        });
        own.sums = sums;
        own
    }

    /// That of its results in the output.
    #[inline(always)]
    pub fn place(&self) -> Place {
        Place { start: self.start, stride: self.stride, rows: self.sums.len(), columns: self.len }
    }

    /// Those from `at` on in the strip.
    #[inline(always)]
    pub fn columns<S: Simd>(&self, simd: S, at: usize) -> Columns<S> {
        let offsets = words(simd, &self.offsets, at);
        Columns {
            at,
            offsets,
            scales: load(simd, &self.scales, at),
            bias: load(simd, &self.bias, at),
        }
    }

    /// Stores the results, after the residual and the activation of `epilogue`.
    ///
    /// # Safety
    /// Nothing else uses this part of the output.
    pub unsafe fn store(&self, epilogue: Epilogue, out: Disjoint<f32>) {
        let (ending, residual) = (epilogue.ending(), epilogue.residual.map(Values::floats));
        dispatch!(self.isa, simd => for (row, sums) in self.sums.iter().enumerate() {
            let start = self.start + row * self.stride;
            let part = start..start + self.len;
            let residual = residual.map(|residual| &residual[part.clone()]);
            // SAFETY: the caller's contract.
            let out = unsafe { out.slice(part) };
            for line in (0..STRIP).step_by(LINE) {
                prefetch(out.as_ptr().wrapping_add(ROWS_AHEAD * self.stride + line));
            }
            for_spans!(simd, span in 0..self.len => {
                let columns = self.columns(simd, span.at);
                let exact = columns.exact(simd, sums);
                let scaled = exact.to_float() * columns.scales + columns.bias;
                let result = match residual {
                    _ if !self.is_scaled => exact.reinterpret(),
                    Some(residual) => scaled + span.load(residual),
                    None => scaled,
                };
                span.store(ending.clamped(simd, result), out);
            });
        });
        let size = [self.sums.len(), self.len];
        // SAFETY: the caller's contract.
        unsafe { epilogue.activate(self.isa, out, self.start, size, self.stride) };
    }
}
