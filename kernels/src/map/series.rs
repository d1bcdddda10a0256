//! The functions that only maps use, as Taylor series of a reduced argument.
//!
//! Sines and powers magnify the errors of that reduction, so they work in `f64`.

use std::f32::consts::{FRAC_PI_2, FRAC_PI_4, SQRT_2};
use std::f64::consts::{FRAC_1_PI, LN_2, LOG2_E, PI};

use crate::math::{exp, exp_bounded, log_1p, polynomial, splat, split_exponent};
use crate::simd::*;
use crate::vector::{load, store};

/// Adding this to a small `f64` leaves the nearest integer in the low bits of the sum.
const ROUNDER: f64 = (3_u64 << 51) as f64;
/// Up to this size, the two parts of π leave enough bits of an angle.
const GREATEST_ANGLE: f32 = (1 << 23) as f32;
/// π in two parts, the first short enough that its product with a count of turns is exact.
const PI_HIGH: f64 = f64::from_bits(PI.to_bits() >> 27 << 27);
const PI_LOW: f64 = (PI - PI_HIGH) + 1.224_646_799_147_353_2e-16;

/// 1 / n! for n = `first`, `first + step` and so on.
const fn inverse_factorials<const N: usize>(first: usize, step: usize) -> [f64; N] {
    let (mut terms, mut factorial, mut n) = ([1.0; N], 1.0, 1);
    while n < first + N * step {
        factorial *= n as f64;
        if (n - first).is_multiple_of(step) {
            terms[(n - first) / step] = 1.0 / factorial;
        }
        n += 1;
    }
    terms
}

/// atanh(x) / x as a series in x², which is atan(x) / x as one in -x².
const fn inverse_odds<const N: usize>() -> [f64; N] {
    let (mut terms, mut at) = ([1.0; N], 0);
    while at < N {
        terms[at] /= (2 * at + 1) as f64;
        at += 1;
    }
    terms
}

const fn narrowed<const N: usize>(wide: [f64; N]) -> [f32; N] {
    let (mut terms, mut at) = ([0.0; N], 0);
    while at < N {
        terms[at] = wide[at] as f32;
        at += 1;
    }
    terms
}

/// `alpha * (e^x - 1)` below zero, else `x`.
#[inline(always)]
pub(super) fn elu<S: Simd>(simd: S, x: S::f32s, alpha: f32) -> S::f32s {
    let near = x * polynomial(simd, x, const { narrowed(inverse_factorials::<10>(1, 1)) });
    let below = x.simd_gt(-1.0).select(near, exp_bounded(simd, x) - 1.0);
    x.simd_lt(0.0).select(below * alpha, x)
}

/// ln(1 + e^x).
#[inline(always)]
pub(super) fn softplus<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    // ln(1 + e) = 2 atanh(e / (2 + e)), which keeps the digits of a small e.
    let e = exp_bounded(simd, -x.abs());
    let twice = e / e.mul_add(0.5, 1.0);
    let series = polynomial(simd, twice * twice * 0.25, const { narrowed(inverse_odds::<7>()) });
    twice.mul_add(series, x.max(0.0))
}

/// The arc tangent.
#[inline(always)]
pub(super) fn atan<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    // Turning back by the nearest multiple of π/4 leaves a tangent of at most tan(π/8).
    let (size, one) = (x.abs(), splat(simd, 1.0));
    let (flat, steep) = (size.simd_lt(SQRT_2 - 1.0), size.simd_gt(SQRT_2 + 1.0));
    let turn = steep.select(splat(simd, FRAC_PI_2), splat(simd, FRAC_PI_4));
    let rest = flat.select(size, steep.select(-one, size - one) / steep.select(size, size + one));
    let series = polynomial(simd, -rest * rest, const { narrowed(inverse_odds::<9>()) });
    rest.mul_add(series, flat.select(splat(simd, 0.0), turn)).copysign(x)
}

/// sin(x + `phase` π), for x up to [`GREATEST_ANGLE`].
#[inline(always)]
fn wide_sine<S: Simd>(simd: S, x: S::f64s, phase: f64) -> S::f64s {
    let rounded = x.mul_add(FRAC_1_PI, phase) + ROUNDER;
    let turns = rounded - ROUNDER - phase;
    let rest = turns.mul_add(-PI_LOW, turns.mul_add(-PI_HIGH, x));
    let sine = rest * polynomial(simd, -rest * rest, const { inverse_factorials::<7>(1, 2) });
    // Each half turn changes the sign.
    sine.xor_bits(rounded.shift_bits(63))
}

/// The sine.
#[inline(always)]
pub(super) fn sin<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    shifted_sine(simd, x, 0.0, f64::sin)
}

/// The cosine.
#[inline(always)]
pub(super) fn cos<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    shifted_sine(simd, x, 0.5, f64::cos)
}

/// sin(x + `phase` π). Angles that are too large to reduce are left to `exact`.
#[inline(always)]
fn shifted_sine<S: Simd>(simd: S, x: S::f32s, phase: f64, exact: fn(f64) -> f64) -> S::f32s {
    let [low, high] = x.widen();
    let sines = S::f32s::narrow([wide_sine(simd, low, phase), wide_sine(simd, high, phase)]);
    if x.abs().simd_gt(GREATEST_ANGLE).all_false() {
        return sines;
    }
    let (mut angles, mut mended) = ([0.0; MAX_LANES], [0.0; MAX_LANES]);
    store(simd, x, &mut angles, 0);
    store(simd, sines, &mut mended, 0);
    mend_large_angles(&angles, &mut mended, exact);
    load(simd, &mended, 0)
}

#[cold]
#[inline(never)]
fn mend_large_angles(angles: &[f32], results: &mut [f32], exact: fn(f64) -> f64) {
    for (&angle, result) in angles.iter().zip(results) {
        if angle.abs() > GREATEST_ANGLE {
            *result = exact(angle.into()) as f32;
        }
    }
}

/// (2^n (1 + f))^b, for the parts that [`split_exponent`] gives.
#[inline(always)]
fn wide_power<S: Simd>(simd: S, n: S::f64s, f: S::f64s, b: S::f64s) -> S::f64s {
    const BIASED: f64 = ROUNDER + 1023.0;
    let ratio = f / (f + 2.0);
    let series = polynomial(simd, ratio * ratio, const { inverse_odds::<6>() });
    let exponent = b * (ratio * (2.0 * LOG2_E)).mul_add(series, n);
    // This is beyond the range of `f32`, and within that of `f64`.
    let limit = S::f64s::splat(simd, 200.0);
    let exponent = exponent.abs().simd_gt(limit).select(limit.copysign(exponent), exponent);
    let rounded = exponent + BIASED;
    let rest = (exponent - (rounded - BIASED)) * LN_2;
    let power = polynomial(simd, rest, const { inverse_factorials::<9>(0, 1) });
    power * rounded.shift_bits(52)
}

/// `a` to the power `b`, with the special cases of C's `pow`.
#[inline(always)]
pub(super) fn pow<S: Simd>(simd: S, a: S::f32s, b: S::f32s) -> S::f32s {
    let size = a.abs();
    let (n, f) = split_exponent(simd, size);
    let n = size.simd_lt(f32::INFINITY).select(n, size);
    let n = size.simd_eq(0.0).select(splat(simd, f32::NEG_INFINITY), n);
    let (ns, fs, bs) = (n.widen(), f.widen(), b.widen());
    let power = S::f32s::narrow([
        wide_power(simd, ns[0], fs[0], bs[0]),
        wide_power(simd, ns[1], fs[1], bs[1]),
    ]);

    let (is_whole, half) = (b.floor().simd_eq(b), b * 0.5);
    let power = (is_whole & half.floor().simd_lt(half)).select(power.copysign(a), power);
    let is_complex = a.simd_lt(0.0) & size.simd_lt(f32::INFINITY) & !is_whole;
    let is_one =
        b.simd_eq(0.0) | a.simd_eq(1.0) | (size.simd_eq(1.0) & b.abs().simd_eq(f32::INFINITY));
    is_one.select(splat(simd, 1.0), is_complex.select(splat(simd, f32::NAN), power))
}

/// (e^|x| + `sign` e^-|x|) / 2. Its last finite results are beyond those of e^x, so they take one e less.
#[inline(always)]
fn hyperbolic<S: Simd>(simd: S, x: S::f32s, sign: f32) -> S::f32s {
    let is_large = x.abs().simd_gt(80.0);
    let power = exp(simd, is_large.select(x.abs() - 1.0, x.abs()));
    is_large.select(power * (std::f32::consts::E / 2.0), power.recip().mul_add(sign, power) * 0.5)
}

/// The hyperbolic cosine.
#[inline(always)]
pub(super) fn cosh<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    hyperbolic(simd, x, 1.0)
}

/// The hyperbolic sine.
#[inline(always)]
pub(super) fn sinh<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    let near = x * polynomial(simd, x * x, const { narrowed(inverse_factorials::<6>(1, 2)) });
    x.abs().simd_lt(1.0).select(near, hyperbolic(simd, x, -1.0).copysign(x))
}

/// ln(1 + `rest`), or ln(2x) where x is so large that this is as good, and `rest` may have overflowed.
#[inline(always)]
fn area<S: Simd>(simd: S, x: S::f32s, rest: S::f32s) -> S::f32s {
    let is_large = x.simd_gt(4096.0);
    let log = log_1p(simd, is_large.select(x - 1.0, rest));
    is_large.select(log + LN_2 as f32, log)
}

/// The inverse of [`sinh`].
#[inline(always)]
pub(super) fn asinh<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    area(simd, x.abs(), x.abs() + x * x / (x.mul_add(x, 1.0).sqrt() + 1.0)).copysign(x)
}

/// The inverse of [`cosh`].
#[inline(always)]
pub(super) fn acosh<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    area(simd, x, (x - 1.0).sqrt().mul_add((x + 1.0).sqrt(), x - 1.0))
}

/// The inverse of the hyperbolic tangent.
#[inline(always)]
pub(super) fn atanh<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    (log_1p(simd, x.abs() * 2.0 / (-x.abs() + 1.0)) * 0.5).copysign(x)
}
