//! Turns the raw sums of a strip of columns into results.

use std::ops::Range;

use super::{PackedBytes, STRIP};
use crate::simd::*;
use crate::vector::{for_spans, inlined, load, store};
use crate::{Activation, Epilogue, Isa, math};

/// What the rows of a strip share, with an entry for each column.
pub(super) struct Finish {
    isa: Isa,
    /// The zero point of the first row, which is usually that of all.
    zero_point: i32,
    /// What to subtract from the sums of a row with that zero point.
    offsets: [i32; STRIP],
    /// The sums of the weights.
    totals: [i32; STRIP],
    /// The zero points of the weights, unless all are 0.
    zero_points: Option<[i32; STRIP]>,
    /// The scales and the bias, unless the sums stay integers.
    scaling: Option<[[f32; STRIP]; 2]>,
    activation: Activation,
}

/// `values`, then zeros.
fn padded<T: Copy + Default>(values: &[T]) -> [T; STRIP] {
    let mut all = [T::default(); STRIP];
    all[..values.len()].copy_from_slice(values);
    all
}

impl Finish {
    pub fn new(
        weights: &PackedBytes,
        columns: Range<usize>,
        zero_point: i32,
        scales: Option<&[f32]>,
        Epilogue { bias, activation, .. }: Epilogue,
    ) -> Self {
        let [totals, mut offsets, zero_points] =
            [&weights.sums, &weights.surplus, &weights.zero_points]
                .map(|terms| padded(&terms[columns.clone()]));
        for (offset, total) in offsets.iter_mut().zip(totals) {
            *offset = total.wrapping_mul(zero_point).wrapping_add(*offset);
        }
        let spread = |values: &[f32]| match values {
            &[only] => [only; STRIP],
            _ => padded(&values[columns.clone()]),
        };
        // Adding -0 changes nothing, not even a zero.
        let scaling = scales.map(|scales| [scales, bias.unwrap_or(&[-0.0])].map(spread));
        let zero_points = (zero_points != [0; STRIP]).then_some(zero_points);
        Self { isa: weights.isa, zero_point, offsets, totals, zero_points, scaling, activation }
    }

    /// Fills `out`, the strip's part of one row.
    #[inline(always)]
    pub fn row<S: Simd>(
        &self,
        simd: S,
        sums: &[i32; STRIP],
        terms: [i32; 3],
        residual: Option<&[f32]>,
        out: &mut [f32],
    ) {
        let may_activate = residual.is_none();
        let activation = match out.first_chunk_mut() {
            Some(whole) => self.scale(simd, sums, terms, may_activate, whole),
            None => {
                let mut whole = [0.0; STRIP];
                let activation = self.scale(simd, sums, terms, may_activate, &mut whole);
                out.copy_from_slice(&whole[..out.len()]);
                activation
            }
        };
        if let Some(residual) = residual {
            for_spans!(simd, span in 0..out.len() => span.store(span.load(out) + span.load(residual), out));
        }
        activation.apply(self.isa, out);
    }

    /// Corrects and scales the sums, and adds the bias. Gives the activation that is still to come.
    #[inline(always)]
    fn scale<S: Simd>(
        &self,
        simd: S,
        sums: &[i32; STRIP],
        terms: [i32; 3],
        may_activate: bool,
        out: &mut [f32; STRIP],
    ) -> Activation {
        let Some([scales, bias]) = &self.scaling else {
            self.correct(simd, sums, terms, out, inlined!(|sum: S::i32s, _| sum.reinterpret()));
            return Activation::None;
        };
        let scaled = inlined!(|sum: S::i32s, at| {
            sum.to_float() * load(simd, scales, at) + load(simd, bias, at)
        });
        match self.activation {
            // The scaling has rounded already, so a reciprocal is as good as a division.
            Activation::Snap { step, low, high } if may_activate && step.recip().is_normal() => {
                let per_step = step.recip();
                let snapped = inlined!(|sum, at| {
                    let real: S::f32s = scaled(sum, at);
                    math::snap(simd, real * per_step, [low, high], step)
                });
                self.correct(simd, sums, terms, out, snapped);
                Activation::None
            }
            later => {
                self.correct(simd, sums, terms, out, scaled);
                later
            }
        }
    }

    /// Stores `result(exact sums, their position)` for each vector of the strip.
    #[inline(always)]
    fn correct<S: Simd>(
        &self,
        simd: S,
        sums: &[i32; STRIP],
        [zero_point, row_sum, row_surplus]: [i32; 3],
        out: &mut [f32; STRIP],
        result: impl Fn(S::i32s, usize) -> S::f32s,
    ) {
        let words = inlined!(|values: &[i32; STRIP], at: usize| {
            S::i32s::from_slice(simd, &values[at..][..S::i32s::LEN])
        });
        let shift = zero_point - self.zero_point;
        for vector in 0..STRIP / S::i32s::LEN {
            let at = vector * S::i32s::LEN;
            let mut sum = words(sums, at) - words(&self.offsets, at) - row_surplus;
            if shift != 0 {
                sum -= words(&self.totals, at) * shift;
            }
            if let Some(zero_points) = &self.zero_points {
                sum -= words(zero_points, at) * row_sum;
            }
            store(simd, result(sum, at), out, at);
        }
    }
}
