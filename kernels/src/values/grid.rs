//! The numbers that a quantised value can be.

use super::Pair;
use crate::Activation;
use crate::math::{ROUNDER, saturate};
use crate::simd::*;
use crate::vector::inlined;

/// Within this range, neither a step's reciprocal nor the remainder of a division by it is denormal.
const STEPS: std::ops::Range<f32> = 1e-30..1e30;

/// Up to 256 numbers, a step apart. A byte counts steps from the least.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Grid {
    pub(crate) step: f32,
    /// The fewest steps from 0, and the most.
    bounds: [f32; 2],
    zero_point: u8,
}

impl Grid {
    /// The results of an activation, if it snaps to such a grid, with 0 on it.
    pub fn of(activation: Activation) -> Option<Self> {
        let Activation::Snap { step, low, high } = activation else { return None };
        let is_whole = low.fract() == 0.0 && high.fract() == 0.0;
        let fits = low <= 0.0 && high >= 0.0 && high - low <= 255.0;
        (is_whole && fits && STEPS.contains(&step)).then_some(Self {
            step,
            bounds: [low, high],
            zero_point: -low as u8,
        })
    }

    /// The activation that snaps to it.
    pub fn snap(self) -> Activation {
        Activation::Snap { step: self.step, low: self.bounds[0], high: self.bounds[1] }
    }

    /// The byte that stands for 0.
    #[inline]
    pub fn zero_point(self) -> u8 {
        self.zero_point
    }

    /// From one of its numbers to the next.
    pub fn step(self) -> f32 {
        self.step
    }

    /// The byte of the number that is nearest to `x`. That of NaN is the least.
    pub fn byte(self, x: f32) -> u8 {
        let [least, most] = self.bounds;
        ((x / self.step).round_ties_even().max(least).min(most) - least) as u8
    }

    /// Whether an activation snaps so that every number stays as it is.
    pub fn is_kept_by(self, activation: Activation) -> bool {
        let [least, most] = self.bounds;
        matches!(activation, Activation::Snap { step, low, high } if step == self.step && low <= least && most <= high)
    }

    /// Some steps, held within the grid.
    #[inline(always)]
    pub(crate) fn bound<S: Simd>(self, simd: S, steps: S::f32s) -> S::f32s {
        saturate(simd, steps, self.bounds[0], self.bounds[1])
    }

    /// The steps to `x`, held within the grid but not yet rounded. Two grids often add up to a tie
    /// on a third, so the quotient is the one that a model's own division gives.
    #[inline(always)]
    pub(crate) fn steps<S: Simd>(self, simd: S, x: S::f32s) -> S::f32s {
        let x = saturate(simd, x, self.bounds[0] * self.step, self.bounds[1] * self.step);
        if S::f32s::LEN < MAX_LANES {
            return x / self.step;
        }
        // Markstein's correction, since dividing so wide a vector takes three times as long.
        let guess = x * self.step.recip();
        guess.mul_add(-self.step, x).mul_add(self.step.recip(), guess)
    }

    /// Stores the bytes for the first `len` of some steps within the grid.
    ///
    /// # Safety
    /// So many bytes can be written at `to`.
    #[inline(always)]
    pub(crate) unsafe fn write_steps<S: Simd>(self, _: S, steps: Pair<S>, to: *mut u8, len: usize) {
        let byte = inlined!(|v: usize| (steps[v] + ROUNDER).to_bits() + i32::from(self.zero_point));
        let bytes = S::i32s::low_bytes([byte(0), byte(1), byte(0), byte(1)]);
        // SAFETY: the caller's contract.
        bytes.store_partial_bytes(unsafe { std::slice::from_raw_parts_mut(to, len) });
    }

    /// The numbers that the byte in each lane stands for.
    #[inline(always)]
    pub(crate) fn numbers<S: Simd>(self, _: S, bytes: S::i32s) -> S::f32s {
        (bytes - i32::from(self.zero_point)).to_float() * self.step
    }
}
