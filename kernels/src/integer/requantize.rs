//! The epilogue that takes sums to the grid of the next layer, with a residual on the way.

use super::ROUNDER;
use super::finish::{Finish, ROWS_AHEAD, Row};
use crate::isa::dispatch;
use crate::math::saturate;
use crate::raw::{prefetch, read_some, write_some};
use crate::simd::*;
use crate::units::STRIP;
use crate::vector::{inlined, lanes};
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
    #[inline]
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

    /// Some steps, held within the grid.
    #[inline(always)]
    fn bound<S: Simd>(self, simd: S, steps: S::f32s) -> S::f32s {
        saturate(simd, steps, self.bounds[0], self.bounds[1])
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
    pub(super) unsafe fn finish(self, strip: Finish, out: Shared) {
        let strip = &strip.in_steps(self.grid.step);
        dispatch!(strip.isa, simd => {
            // A vector of bytes at a time, so that what its columns share can stay in registers.
            let width = 4 * lanes(simd);
            let whole = strip.len / width * width;
            // SAFETY: the caller's contract.
            unsafe {
                for first in (0..whole).step_by(width) {
                    self.finish_columns(simd, strip, [first, width], out);
                }
                if whole < strip.len {
                    self.finish_columns(simd, strip, [whole, strip.len - whole], out);
                }
            }
        });
    }

    /// Finishes `len` columns of the strip from `first` on, which are four vectors at most.
    #[inline(always)]
    unsafe fn finish_columns<S: Simd>(
        self,
        simd: S,
        strip: &Finish,
        [first, len]: [usize; 2],
        out: Shared,
    ) {
        let last = self.residual.map_or(self.grid, |(_, grid)| grid);
        let (lanes, ahead) = (S::f32s::LEN, ROWS_AHEAD * strip.stride);
        assert!(first <= STRIP - 4 * lanes);
        for row in strip.rows() {
            let (steps, at) = (self.steps(simd, strip, row, [first, len]), row.start + first);
            match out {
                Shared::Bytes(out) => {
                    prefetch(out.as_ptr().wrapping_add(at + ahead));
                    let byte =
                        inlined!(|v: usize| (steps[v] + ROUNDER).to_bits()
                            + i32::from(last.zero_point()));
                    let bytes = S::i32s::low_bytes([byte(0), byte(1), byte(2), byte(3)]);
                    // SAFETY: the caller's contract.
                    store_bytes(simd, bytes, unsafe { out.slice(at..at + len) });
                }
                Shared::Floats(out) => {
                    // SAFETY: the caller's contract.
                    let out = unsafe { out.slice(at..at + len) }.as_mut_ptr();
                    for v in (0..4).filter(|v| v * lanes < len) {
                        prefetch(out.wrapping_add(v * lanes + ahead));
                        // The addition takes the sign off a zero.
                        let numbers = steps[v].round_ties_even().mul_add(last.step, 0.0);
                        // SAFETY: the slice has that many floats.
                        unsafe { write_some(simd, numbers, out.add(v * lanes), len - v * lanes) };
                    }
                }
            }
        }
    }

    /// The steps on the last grid for those columns of a row, before they are rounded.
    #[inline(always)]
    fn steps<S: Simd>(
        self,
        simd: S,
        strip: &Finish,
        row: Row,
        [first, len]: [usize; 2],
    ) -> [S::f32s; 4] {
        let (lanes, at, ahead) = (S::f32s::LEN, row.start + first, ROWS_AHEAD * strip.stride);
        let own = each(
            simd,
            inlined!(|v| self.grid.bound(simd, strip.scaled(simd, row, first + v * lanes))),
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
                let (mut padded, mut bytes) = ([0; 4 * MAX_LANES], &values[at..at + len]);
                if len < 4 * lanes {
                    padded[..len].copy_from_slice(bytes);
                    bytes = &padded;
                }
                let zero_point = i32::from(grid.zero_point());
                each(
                    simd,
                    inlined!(|v: usize| (widen(simd, &bytes[v * lanes..]) - zero_point).to_float()
                        * grid.step),
                )
            }
        };
        // Two grids often add up to a tie on a third, so this divides as the model does.
        each(
            simd,
            inlined!(|v: usize| {
                last.bound(simd, (own[v].round_ties_even() * self.grid.step + terms[v]) / last.step)
            }),
        )
    }
}

#[inline(always)]
fn each<S: Simd>(_: S, vector: impl Fn(usize) -> S::f32s) -> [S::f32s; 4] {
    [vector(0), vector(1), vector(2), vector(3)]
}

/// A lane for each of the first bytes.
#[inline(always)]
fn widen<S: Simd>(simd: S, bytes: &[u8]) -> S::i32s {
    let mut lanes = [0; MAX_LANES];
    lanes.iter_mut().zip(&bytes[..S::i32s::LEN]).for_each(|(lane, &byte)| *lane = byte.into());
    S::i32s::from_slice(simd, &lanes[..S::i32s::LEN])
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
