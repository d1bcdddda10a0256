//! The epilogue that takes sums to the grid of the next layer, with a residual on the way.

use super::finish::{Finish, ROWS_AHEAD, Row};
use super::flipped;
use crate::isa::dispatch;
use crate::math::saturate;
use crate::raw::{prefetch, read_some};
use crate::simd::*;
use crate::vector::{inlined, to_bytes};
use crate::{Activation, Disjoint};

/// The up to 256 numbers that a quantised value can be. A byte counts steps from the least.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Grid {
    step: f32,
    /// The fewest steps from 0, and the most.
    bounds: [f32; 2],
}

impl Grid {
    /// The results of an activation, if it snaps to such a grid, with 0 on it.
    pub fn of(activation: Activation) -> Option<Self> {
        let Activation::Snap { step, low, high } = activation else { return None };
        let is_whole = low.fract() == 0.0 && high.fract() == 0.0;
        let fits = low <= 0.0 && high >= 0.0 && high - low <= 255.0;
        let is_modest = step.is_normal() && step.recip().is_normal() && (step * 255.0).is_finite();
        (is_whole && fits && is_modest && step > 0.0).then_some(Self { step, bounds: [low, high] })
    }

    /// The byte that stands for 0.
    pub fn zero_point(self) -> u8 {
        -self.bounds[0] as u8
    }

    /// The number that a byte stands for.
    #[inline]
    pub fn number(self, byte: u8) -> f32 {
        (f32::from(byte) + self.bounds[0]) * self.step
    }

    /// Whether quantising with this step, to between `low` and `high` steps, keeps every number.
    pub fn is_kept_by(self, step: f32, [low, high]: [f32; 2]) -> bool {
        step == self.step && low <= self.bounds[0] && self.bounds[1] <= high
    }

    /// The nearest whole number of steps on the grid.
    #[inline(always)]
    fn snap<S: Simd>(self, simd: S, steps: S::f32s) -> S::f32s {
        saturate(simd, steps.round_ties_even(), self.bounds[0], self.bounds[1])
    }
}

/// What is added to a value that has been quantised.
#[derive(Clone, Copy, Debug)]
pub enum Residual<'a> {
    /// As they are.
    Floats(&'a [f32]),
    /// On a grid of their own.
    Bytes(&'a [u8], Grid),
}

/// An output of numbers that are on a grid.
#[derive(Debug)]
pub enum Target<'a> {
    /// As they are.
    Floats(&'a mut [f32]),
    /// As the grid's bytes.
    Bytes(&'a mut [u8]),
}

/// The same, for tasks to share.
#[derive(Clone, Copy)]
pub(super) enum Shared<'a> {
    Floats(Disjoint<'a, f32>),
    Bytes(Disjoint<'a, u8>),
}

/// `sum * scale + bias` on a grid. With a residual, that is added, and the total goes to another.
#[derive(Clone, Copy, Debug)]
pub struct Requantizing<'a> {
    /// One scale, or one for each column.
    pub scales: &'a [f32],
    /// A value for each column.
    pub bias: Option<&'a [f32]>,
    /// That of the product.
    pub grid: Grid,
    /// A value for each element of the output, and the grid of the total.
    pub residual: Option<(Residual<'a>, Grid)>,
}

impl Requantizing<'_> {
    /// Panics unless everything fits `rows` dense rows of `columns` values.
    pub(super) fn share<'a>(&self, out: Target<'a>, rows: usize, columns: usize) -> Shared<'a> {
        let (len, out) = match out {
            Target::Floats(out) => (out.len(), Shared::Floats(Disjoint::new(out))),
            Target::Bytes(out) => (out.len(), Shared::Bytes(Disjoint::new(out))),
        };
        let residual_len = match self.residual {
            Some((Residual::Floats(values), _)) => values.len(),
            Some((Residual::Bytes(values, _), _)) => values.len(),
            None => len,
        };
        assert_eq!(Some(len), rows.checked_mul(columns), "length of the output");
        assert_eq!(self.bias.map_or(columns, <[f32]>::len), columns, "length of the bias");
        assert_eq!(residual_len, len, "length of the residual");
        out
    }

    /// # Safety
    /// Nothing else uses the strip's part of the output.
    pub(super) unsafe fn finish(self, strip: &Finish, out: Shared) {
        // SAFETY: the caller's contract.
        dispatch!(strip.isa, simd => unsafe { self.finish_with(simd, strip, out) });
    }

    #[inline(always)]
    unsafe fn finish_with<S: Simd>(self, simd: S, strip: &Finish, out: Shared) {
        let last = self.residual.map_or(self.grid, |(_, grid)| grid);
        let (lanes, ahead) = (S::f32s::LEN, ROWS_AHEAD * strip.stride);
        // A vector of bytes at a time, so that what its columns share can stay in registers.
        for first in (0..strip.len).step_by(4 * lanes) {
            let len = (strip.len - first).min(4 * lanes);
            for row in strip.rows() {
                let (steps, at) = (self.steps(simd, strip, row, [first, len]), row.start + first);
                match out {
                    Shared::Bytes(out) => {
                        prefetch(out.as_ptr().wrapping_add(at + ahead));
                        let bytes = to_bytes(
                            simd,
                            each(simd, inlined!(|v: usize| steps[v] - last.bounds[0])),
                        );
                        // SAFETY: the caller's contract.
                        store_bytes(simd, bytes, unsafe { out.slice(at..at + len) });
                    }
                    Shared::Floats(out) => {
                        // SAFETY: the caller's contract.
                        let out = unsafe { out.slice(at..at + len) };
                        for (out, steps) in out.chunks_mut(lanes).zip(steps) {
                            prefetch(out.as_ptr().wrapping_add(ahead));
                            // The addition takes the sign off a zero.
                            let numbers = steps.mul_add(last.step, 0.0);
                            if out.len() == lanes {
                                numbers.store_slice(out)
                            } else {
                                numbers.store_partial(out)
                            }
                        }
                    }
                }
            }
        }
    }

    /// The steps on the last grid, for `len` columns of a row from `first` on.
    #[inline(always)]
    fn steps<S: Simd>(
        self,
        simd: S,
        strip: &Finish,
        row: Row,
        [first, len]: [usize; 2],
    ) -> [S::f32s; 4] {
        let (lanes, at, ahead) = (S::f32s::LEN, row.start + first, ROWS_AHEAD * strip.stride);
        // The scaling has rounded already, so a reciprocal is as good as a division.
        let (grid, per_step) = (self.grid, self.grid.step.recip());
        let own = each(
            simd,
            inlined!(|v| grid.snap(simd, strip.scaled(simd, row, first + v * lanes) * per_step)),
        );
        let Some((residual, last)) = self.residual else { return own };
        let terms = match residual {
            Residual::Floats(values) => each(
                simd,
                inlined!(|v| {
                    let rest = values[at..at + len].get(v * lanes..).unwrap_or_default();
                    prefetch(rest.as_ptr().wrapping_add(ahead));
                    // SAFETY: the slice has that many floats.
                    unsafe { read_some(simd, rest.as_ptr(), rest.len()) }
                }),
            ),
            Residual::Bytes(values, grid) => {
                prefetch(values.as_ptr().wrapping_add(at + ahead));
                let words = widen(simd, flipped(simd, &values[at..at + len], 0));
                each(simd, inlined!(|v: usize| (words[v].to_float() + grid.bounds[0]) * grid.step))
            }
        };
        // Two grids often add up to a tie on a third, so this does divide.
        each(
            simd,
            inlined!(|v: usize| last.snap(simd, (own[v] * grid.step + terms[v]) / last.step)),
        )
    }
}

#[inline(always)]
fn each<S: Simd>(_: S, vector: impl Fn(usize) -> S::f32s) -> [S::f32s; 4] {
    [vector(0), vector(1), vector(2), vector(3)]
}

/// A lane for each unsigned byte.
#[inline(always)]
fn widen<S: Simd>(simd: S, bytes: S::i32s) -> [S::i32s; 4] {
    let zero = S::i32s::splat(simd, 0);
    let [low, high] = bytes.interleave_bytes(zero);
    let ([a, b], [c, d]) = (low.interleave_halves(zero), high.interleave_halves(zero));
    [a, b, c, d]
}

/// Fills `out`, which is no longer than a vector.
#[inline(always)]
fn store_bytes<S: Simd>(_: S, bytes: S::i32s, out: &mut [u8]) {
    if out.len() == S::i32s::BYTES {
        return bytes.store_bytes(out);
    }
    let mut whole = [0; 4 * MAX_LANES];
    bytes.store_bytes(&mut whole[..S::i32s::BYTES]);
    out.copy_from_slice(&whole[..out.len()]);
}
