//! Elementary functions of a vector. All of them propagate NaN, unless they say otherwise.
//!
//! The polynomials are minimax fits, listed from the constant term up.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LOG2_E, SQRT_2};

use crate::simd::*;

/// Adding this to a small float leaves the nearest integer in the low bits of the sum.
pub(crate) const ROUNDER: f32 = 12_582_912.0;
/// ln 2 in two parts, the first short enough that its product with an exponent is exact.
const LN_2_HIGH: f32 = 355.0 / 512.0;
const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;

#[inline(always)]
pub(crate) fn splat<S: Simd>(simd: S, value: f32) -> S::f32s {
    S::f32s::splat(simd, value)
}

/// `low` where `x` is below it, else `x`.
#[inline(always)]
pub(crate) fn at_least<S: Simd>(_: S, x: S::f32s, low: S::f32s) -> S::f32s {
    // Only x86 promises the second operand when either is NaN.
    if cfg!(target_arch = "x86_64") { low.max(x) } else { x.simd_lt(low).select(low, x) }
}

/// `high` where `x` is above it, else `x`.
#[inline(always)]
pub(crate) fn at_most<S: Simd>(_: S, x: S::f32s, high: S::f32s) -> S::f32s {
    if cfg!(target_arch = "x86_64") { high.min(x) } else { x.simd_gt(high).select(high, x) }
}

/// `x` held between the bounds; `high` wins where they cross.
#[inline(always)]
pub(crate) fn clamp<S: Simd>(simd: S, x: S::f32s, low: f32, high: f32) -> S::f32s {
    at_most(simd, at_least(simd, x, splat(simd, low)), splat(simd, high))
}

/// A whole number of `steps`, held between the bounds, times `step`. NaN gives the least, and zero
/// has no sign, as with integers.
#[inline(always)]
pub(crate) fn snap<S: Simd>(simd: S, steps: S::f32s, [low, high]: [f32; 2], step: f32) -> S::f32s {
    saturate(simd, steps.round_ties_even(), low, high).mul_add(step, 0.0)
}

/// Like [`clamp`], but NaN gives `low`.
#[inline(always)]
pub(crate) fn saturate<S: Simd>(simd: S, x: S::f32s, low: f32, high: f32) -> S::f32s {
    let low = splat(simd, low);
    let raised =
        if cfg!(target_arch = "x86_64") { x.max(low) } else { x.simd_gt(low).select(x, low) };
    raised.min(high)
}

/// The greater of two values, or NaN if either is.
#[inline(always)]
pub(crate) fn maximum<S: Simd>(simd: S, a: S::f32s, b: S::f32s) -> S::f32s {
    b.is_nan().select(b, at_least(simd, a, b))
}

/// The lesser of two values, or NaN if either is.
#[inline(always)]
pub(crate) fn minimum<S: Simd>(simd: S, a: S::f32s, b: S::f32s) -> S::f32s {
    b.is_nan().select(b, at_most(simd, a, b))
}

/// The sum of `terms[n] * x^n`.
#[inline(always)]
pub(crate) fn polynomial<S: Simd, V: Floats<S>, const N: usize>(
    simd: S,
    x: V,
    terms: [V::Element; N],
) -> V {
    let mut sum = V::splat(simd, terms[N - 1]);
    for index in 2..N + 1 {
        sum = sum.mul_add(x, V::splat(simd, terms[N - index]));
    }
    sum
}

/// e^x for x up to 70, within 3e-7 relative.
#[inline(always)]
pub(crate) fn exp_bounded<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    exps_bounded(simd, [x])[0]
}

/// [`exp_bounded`] of several vectors.
#[inline(always)]
pub(crate) fn exps_bounded<S: Simd, const N: usize>(simd: S, x: [S::f32s; N]) -> [S::f32s; N] {
    exps::<S, N, 25>(simd, x)
}

/// e^x for any x, but results below 2e-38 are zero.
#[inline(always)]
fn exp_normal<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    exps::<S, 1, -1>(simd, [at_most(simd, x, splat(simd, 89.0))])[0]
}

/// e^x as 2^-`SHIFT` e^r times 2^(n + `SHIFT`). The exponent of the second factor must fit a float,
/// and its least one gives zero. So the shift chooses between the greatest results and denormals.
///
/// It takes several vectors a stage at a time: one alone is a chain of operations that is too long
/// for the processor to overlap with the next.
#[inline(always)]
fn exps<S: Simd, const N: usize, const SHIFT: i32>(simd: S, mut x: [S::f32s; N]) -> [S::f32s; N] {
    const EXP: [f32; 6] = [1.0, 0.9999997, 0.49999148, 0.16667637, 0.04189813, 0.008290297];
    let (biased, least) = (ROUNDER + (127 + SHIFT) as f32, -(126.9 + SHIFT as f32) / LOG2_E);
    let scale = f32::from_bits((127 - SHIFT).cast_unsigned() << 23);
    let (mut rounded, mut sums) = (x, [splat(simd, EXP[5] * scale); N]);
    macro_rules! stage {
        ($target:ident[$at:ident] = $value:expr) => {
            for $at in 0..N {
                $target[$at] = $value;
            }
        };
    }
    stage!(x[i] = at_least(simd, x[i], splat(simd, least)));
    stage!(rounded[i] = x[i].mul_add(LOG2_E, biased));
    stage!(x[i] = (rounded[i] - biased).mul_add(-LN_2_HIGH, x[i]));
    stage!(x[i] = (rounded[i] - biased).mul_add(-LN_2_LOW, x[i]));
    for term in (0..5).rev() {
        stage!(sums[i] = sums[i].mul_add(x[i], EXP[term] * scale));
    }
    stage!(sums[i] = sums[i] * rounded[i].shift_bits(23));
    sums
}

/// e^x.
#[inline(always)]
pub(crate) fn exp<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    let (is_tiny, normal) = (x.simd_lt(-86.0), exp_normal(simd, x));
    if is_tiny.all_false() { normal } else { is_tiny.select(exp_bounded(simd, x), normal) }
}

/// The n and f for which a positive x is 2^n (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
#[inline(always)]
pub(crate) fn split_exponent<S: Simd>(simd: S, x: S::f32s) -> (S::f32s, S::f32s) {
    // The bits of a denormal count its multiples of 2^-149.
    let is_denormal = x.simd_lt(f32::MIN_POSITIVE);
    let bits = is_denormal.select(x.to_bits().to_float(), x).to_bits();
    let n = (bits - FRAC_1_SQRT_2.to_bits().cast_signed()) >> 23;
    let shift = is_denormal.select(splat(simd, 149.0), splat(simd, 0.0));
    (n.to_float() - shift, (bits - (n << 23)).reinterpret() - 1.0)
}

/// The natural logarithm.
#[inline(always)]
pub(crate) fn log<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    const SERIES: [f32; 8] = [
        -0.49999982,
        0.33333933,
        -0.2500258,
        0.19963442,
        -0.16551849,
        0.14884189,
        -0.1442651,
        0.089773506,
    ];
    let (n, f) = split_exponent(simd, x);
    let result =
        n.mul_add(LN_2_HIGH, (f * f).mul_add(polynomial(simd, f, SERIES), n.mul_add(LN_2_LOW, f)));
    let result = x.simd_lt(f32::INFINITY).select(result, x);
    let result = x.simd_eq(0.0).select(splat(simd, f32::NEG_INFINITY), result);
    x.simd_lt(0.0).select(splat(simd, f32::NAN), result)
}

/// The logarithm of `1 + x`. The factor makes up for the rounding of that sum.
#[inline(always)]
pub(crate) fn log_1p<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    let sum = x + 1.0;
    let is_itself = sum.simd_eq(1.0) | sum.simd_eq(f32::INFINITY);
    is_itself.select(x, log(simd, sum) * (x / (sum - 1.0)))
}

/// 1 / (1 + e^-x).
#[inline(always)]
pub(crate) fn sigmoid<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    gated(simd, splat(simd, 1.0), x)
}

/// `x * sigmoid(gate)`.
#[inline(always)]
pub(crate) fn gated<S: Simd>(simd: S, x: S::f32s, gate: S::f32s) -> S::f32s {
    x / (exp_normal(simd, -gate) + 1.0)
}

/// max(x, 0), but minus infinity gives NaN, as it does in a product with a gate that has closed.
#[inline(always)]
fn ramp<S: Simd>(_: S, x: S::f32s) -> S::f32s {
    x.mul_add(0.5, x.abs() * 0.5)
}

/// `x * sigmoid(x)`, within 7e-7 absolute.
#[inline(always)]
pub(crate) fn silu<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    // This is max(x, 0) - |x| / (1 + e^|x|), and the larger the power, the less its error counts.
    // So an eighth power stands in for it, with no range reduction.
    const EIGHTH_ROOT: [f32; 6] =
        [1.0, 0.12500161, 0.007808401, 0.00032873126, 9.145863e-6, 3.9003555e-7];
    let size = at_most(simd, x.abs(), splat(simd, 100.0));
    let root = polynomial(simd, size, EIGHTH_ROOT);
    let square = root * root;
    let fourth = square * square;
    ramp(simd, x) - size / fourth.mul_add(fourth, 1.0)
}

/// The hyperbolic tangent.
#[inline(always)]
pub(crate) fn tanh<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    // A minimax fit of tanh(x) / x, up to where it rounds to 1.
    const ABOVE: [f32; 5] = [1.0, 0.13377494, 0.0034912836, 2.0533984e-5, 1.3242714e-8];
    const BELOW: [f32; 5] = [1.0, 0.46710813, 0.025860889, 0.000327841, 7.732403e-7];
    let x = clamp(simd, x, -9.1, 9.1);
    let ratio = x * polynomial(simd, x * x, ABOVE) / polynomial(simd, x * x, BELOW);
    clamp(simd, ratio, -1.0, 1.0)
}

/// Here [`normal_tail`] reaches zero.
const TAIL_END: f32 = 5.75;

/// The chance that a standard normal variable exceeds `x`, for x from 0 to [`TAIL_END`], within
/// 4e-7 absolute. Its square root is close to a ratio of short polynomials.
#[inline(always)]
fn normal_tail<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    const ABOVE: [f32; 5] =
        [FRAC_1_SQRT_2 - 1.2e-7, -0.45367038, 0.10965083, -0.0117766755, 0.0004711466];
    const BELOW: [f32; 6] = [1.0, -0.2426551, 0.1379442, -0.016050894, 0.003641603, 0.00029358975];
    let root = polynomial(simd, x, ABOVE) / polynomial(simd, x, BELOW);
    root * root
}

/// The error function.
#[inline(always)]
pub(crate) fn erf<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    const NEAR_ZERO: [f32; 8] = [
        FRAC_2_SQRT_PI,
        -0.37612632,
        0.11283688,
        -0.02686074,
        0.005209903,
        -0.00083477906,
        0.00010431745,
        -7.641609e-06,
    ];
    let size = x.abs();
    let tail = normal_tail(simd, at_most(simd, size * SQRT_2, splat(simd, TAIL_END)));
    let far = tail.mul_add(-2.0, 1.0).copysign(x);
    size.simd_lt(1.25).select(x * polynomial(simd, x * x, NEAR_ZERO), far)
}

/// x times the standard normal distribution function of x.
#[inline(always)]
pub(crate) fn gelu<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    let size = at_most(simd, x.abs(), splat(simd, TAIL_END));
    (-size).mul_add(normal_tail(simd, size), ramp(simd, x))
}

/// The tanh approximation of [`gelu`].
#[inline(always)]
pub(crate) fn gelu_tanh<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    // (1 + tanh u) / 2 = sigmoid 2u.
    const SLOPE: f32 = SQRT_2 * FRAC_2_SQRT_PI;
    gated(simd, x, x * (x * x).mul_add(SLOPE * 0.044715, SLOPE))
}
