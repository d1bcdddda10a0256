//! The check that a fast algorithm makes of its operands.
//!
//! Such an algorithm mixes values that the model keeps apart, and cancels them again. What is left
//! is a rounding error of the size of all that was mixed. That shows in a result whose own operands
//! are far smaller, and an infinity or a NaN does not cancel at all. So each piece of work measures
//! the [`Energy`] of what it mixes and of what its results depend on, and if the first
//! [swamps](Energy::swamps) the second, the plain algorithm computes the piece again.
//!
//! The pieces must not depend on how the work is cut, or else the bits would.

use crate::math::splat;
use crate::raw::{read, read_some};
use crate::simd::*;

/// Errors may be the root of this, 128, times those of the plain algorithm. The patches of trained
/// networks seldom come near it.
const GREATEST_RATIO: f32 = 16_384.0;

/// The sum of the squares of some values.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Energy(f32);

impl Energy {
    /// That of some `rows` of `len` floats, which come `N` at a time to hide the latency of a sum.
    ///
    /// # Safety
    /// Each row has that many floats.
    #[inline(always)]
    pub unsafe fn of<'a, S: Simd, const N: usize>(
        simd: S,
        rows: impl IntoIterator<Item = &'a [*const f32; N]>,
        len: usize,
    ) -> Self {
        let mut sums = [splat(simd, 0.0); N];
        for rows in rows {
            // SAFETY: the caller's contract.
            unsafe { add_squares(simd, &mut sums, rows, len) };
        }
        for row in 1..N {
            let sum = sums[row];
            sums[0] += sum;
        }
        Self(sums[0].reduce_sum())
    }

    /// That of each of some `rows` of `len` floats.
    ///
    /// # Safety
    /// Each row has that many floats.
    #[inline(always)]
    pub unsafe fn of_each<S: Simd, const N: usize>(
        simd: S,
        rows: &[*const f32; N],
        len: usize,
    ) -> [Self; N] {
        let (mut sums, mut energies) = ([splat(simd, 0.0); N], [Self(0.0); N]);
        // SAFETY: the caller's contract.
        unsafe { add_squares(simd, &mut sums, rows, len) };
        for row in 0..N {
            energies[row] = Self(sums[row].reduce_sum());
        }
        energies
    }

    /// Whether mixing in these values could show in a result that depends on the `own` ones.
    #[inline(always)]
    pub fn swamps(self, own: Self) -> bool {
        !self.0.is_finite() || self.0 > GREATEST_RATIO * own.0
    }
}

#[inline(always)]
unsafe fn add_squares<S: Simd, const N: usize>(
    simd: S,
    sums: &mut [S::f32s; N],
    rows: &[*const f32; N],
    len: usize,
) {
    let whole = len - len % S::f32s::LEN;
    for at in (0..whole).step_by(S::f32s::LEN) {
        for row in 0..N {
            // SAFETY: the caller's contract.
            let x = unsafe { read(simd, rows[row].add(at)) };
            sums[row] = x.mul_add(x, sums[row]);
        }
    }
    if whole < len {
        for row in 0..N {
            // SAFETY: the caller's contract.
            let x = unsafe { read_some(simd, rows[row].add(whole), len - whole) };
            sums[row] = x.mul_add(x, sums[row]);
        }
    }
}
