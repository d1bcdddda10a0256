//! The one-dimensional transforms of F(`TILE`, 3), for tiles of 4 and of 2 outputs.
//!
//! F(4, 3) evaluates at 0, ±1/√2, ±√2 and infinity, which loses fewer bits than the usual ±1 and
//! ±2. F(2, 3) evaluates at 0, ±1 and infinity. The divisors of the interpolation are folded into
//! the output transform, because the filter transform runs far more often.

use std::f32::consts::{FRAC_1_SQRT_2, SQRT_2};

use crate::simd::*;

/// Points of the larger form. The smaller one uses the front of each array.
pub(super) const MAX_SPAN: usize = 6;
pub(super) const MAX_TILE: usize = 4;

const NEAR: f32 = FRAC_1_SQRT_2;
const FAR: f32 = SQRT_2;

/// The point of row `index`, which is neither the first (0) nor the last (infinity).
pub(super) fn point<const TILE: usize>(index: usize) -> f32 {
    if TILE == 2 { [1.0, -1.0][index - 1] } else { [NEAR, -NEAR, FAR, -FAR][index - 1] }
}

/// `[even + factor * odd, even - factor * odd]`.
#[inline(always)]
fn both_signs<S: Simd>(even: S::f32s, factor: f32, odd: S::f32s) -> [S::f32s; 2] {
    [odd.mul_add(factor, even), odd.mul_add(-factor, even)]
}

/// The polynomial with the coefficients `g`, at one [`point`].
#[inline(always)]
pub(super) fn filter_at<S: Simd>(g: [S::f32s; 3], point: f32) -> S::f32s {
    g[2].mul_add(point, g[1]).mul_add(point, g[0])
}

/// The polynomial with the coefficients `g`, at each point.
#[inline(always)]
pub(super) fn filter<S: Simd, const TILE: usize>(g: [S::f32s; 3]) -> [S::f32s; MAX_SPAN] {
    if TILE == 2 {
        let even = g[0] + g[2];
        return [g[0], even + g[1], even - g[1], g[2], g[2], g[2]];
    }
    let near = both_signs::<S>(g[2].mul_add(0.5, g[0]), NEAR, g[1]);
    let far = both_signs::<S>(g[2].mul_add(2.0, g[0]), FAR, g[1]);
    [g[0], near[0], near[1], far[0], far[1], g[2]]
}

#[inline(always)]
pub(super) fn input<S: Simd, const TILE: usize>(d: [S::f32s; MAX_SPAN]) -> [S::f32s; MAX_SPAN] {
    if TILE == 2 {
        return [d[0] - d[2], d[2] + d[1], d[2] - d[1], d[3] - d[1], d[4], d[5]];
    }
    let near = both_signs::<S>(d[2].mul_add(-2.0, d[4]), NEAR, d[1].mul_add(-2.0, d[3]));
    let far = both_signs::<S>(d[2].mul_add(-0.5, d[4]), FAR, d[1].mul_add(-0.5, d[3]));
    let (zero, infinity) = (d[2].mul_add(-2.5, d[0] + d[4]), d[3].mul_add(-2.5, d[1] + d[5]));
    [zero, near[0], near[1], far[0], far[1], infinity]
}

#[inline(always)]
pub(super) fn output<S: Simd, const TILE: usize>(m: [S::f32s; MAX_SPAN]) -> [S::f32s; MAX_TILE] {
    const BY_NEAR: f32 = -2.0 / 3.0;
    const BY_FAR: f32 = 1.0 / 6.0;
    let (near_sum, near_difference) = (m[1] + m[2], m[1] - m[2]);
    if TILE == 2 {
        return [near_sum.mul_add(0.5, m[0]), near_difference.mul_add(0.5, m[3]), m[4], m[5]];
    }
    let (far_sum, far_difference) = (m[3] + m[4], m[3] - m[4]);
    [
        near_sum.mul_add(BY_NEAR, far_sum.mul_add(BY_FAR, m[0])),
        near_difference.mul_add(BY_NEAR * NEAR, far_difference * (BY_FAR * FAR)),
        near_sum.mul_add(BY_NEAR * 0.5, far_sum * (BY_FAR * 2.0)),
        near_difference
            .mul_add(BY_NEAR * NEAR * 0.5, far_difference.mul_add(BY_FAR * FAR * 2.0, m[5])),
    ]
}
