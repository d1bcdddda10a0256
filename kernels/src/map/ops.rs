//! The operators of a map, each as a loop over one chunk.

use super::series;
use crate::isa::dispatch;
use crate::math::splat;
use crate::raw::{prefetch, read_some, write_some};
use crate::simd::*;
use crate::vector::{Mapping, inlined, map};
use crate::{Activation, Isa, math};

/// A function of one value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unary {
    /// Any activation.
    Activation(Activation),
    /// `-x`.
    Neg,
    /// `|x|`.
    Abs,
    /// `e^x`.
    Exp,
    /// The natural logarithm.
    Log,
    /// The square root.
    Sqrt,
    /// `1 / sqrt(x)`.
    Rsqrt,
    /// `1 / x`.
    Reciprocal,
    /// The error function.
    Erf,
    /// Rounds down.
    Floor,
    /// Rounds up.
    Ceil,
    /// Rounds to the nearest integer, and ties to even.
    Round,
    /// -1, 0 or 1. NaN gives NaN.
    Sign,
    /// 1 for NaN, else 0.
    IsNan,
    /// The sine.
    Sin,
    /// The cosine.
    Cos,
    /// The arc tangent.
    Atan,
    /// The arc sine.
    Asin,
    /// The arc cosine.
    Acos,
    /// The tangent.
    Tan,
    /// The hyperbolic cosine.
    Cosh,
    /// The hyperbolic sine.
    Sinh,
    /// The inverse hyperbolic sine.
    Asinh,
    /// The inverse hyperbolic cosine.
    Acosh,
    /// The inverse hyperbolic tangent.
    Atanh,
    /// `ln(1 + e^x)`.
    Softplus,
    /// `x / (1 + |x|)`.
    Softsign,
    /// `alpha * (e^x - 1)` below zero, else `x`.
    Elu {
        /// How far below zero the results reach.
        alpha: f32,
    },
}

impl Unary {
    pub(crate) fn apply(self, isa: Isa, values: &mut [f32]) {
        self.map(isa, Mapping::in_place(values));
    }

    pub(super) fn map(self, isa: Isa, values: Mapping) {
        dispatch!(isa, simd => match self {
            Self::Activation(activation) => activation.map(isa, values),
            Self::Neg => map!(simd, values, x => -x),
            Self::Abs => map!(simd, values, x => x.abs()),
            Self::Exp => map!(simd, values, x => math::exp(simd, x)),
            Self::Log => map!(simd, values, x => math::log(simd, x)),
            Self::Sqrt => map!(simd, values, x => x.sqrt()),
            Self::Rsqrt => map!(simd, values, x => x.sqrt().recip()),
            Self::Reciprocal => map!(simd, values, x => x.recip()),
            Self::Erf => map!(simd, values, x => math::erf(simd, x)),
            Self::Floor => map!(simd, values, x => x.floor()),
            Self::Ceil => map!(simd, values, x => x.ceil()),
            Self::Round => map!(simd, values, x => x.round_ties_even()),
            Self::Sign => map!(simd, values, x => sign(simd, x)),
            Self::IsNan => map!(simd, values, x => truth(simd, x.is_nan())),
            Self::Sin => map!(simd, values, x => series::sin(simd, x)),
            Self::Cos => map!(simd, values, x => series::cos(simd, x)),
            Self::Atan => map!(simd, values, x => series::atan(simd, x)),
            Self::Asin => map!(simd, values, x => series::atan(simd, x / ((-x + 1.0) * (x + 1.0)).sqrt())),
            Self::Acos => map!(simd, values, x => series::atan(simd, ((-x + 1.0) / (x + 1.0)).sqrt()) * 2.0),
            Self::Tan => map!(simd, values, x => series::sin(simd, x) / series::cos(simd, x)),
            Self::Cosh => map!(simd, values, x => series::cosh(simd, x)),
            Self::Sinh => map!(simd, values, x => series::sinh(simd, x)),
            Self::Asinh => map!(simd, values, x => series::asinh(simd, x)),
            Self::Acosh => map!(simd, values, x => series::acosh(simd, x)),
            Self::Atanh => map!(simd, values, x => series::atanh(simd, x)),
            Self::Softplus => map!(simd, values, x => series::softplus(simd, x)),
            Self::Softsign => map!(simd, values, x => x / (x.abs() + 1.0)),
            Self::Elu { alpha } => map!(simd, values, x => series::elu(simd, x, alpha)),
        });
    }
}

/// A function of two values. In arithmetic, NaN gives NaN wherever the result depends on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binary {
    /// `a + b`.
    Add,
    /// `a - b`.
    Sub,
    /// `a * b`.
    Mul,
    /// `a / b`.
    Div,
    /// `a` to the power `b`, as C's `pow` has it.
    Pow,
    /// The greater.
    Max,
    /// The lesser.
    Min,
    /// `a * b` where `a` is negative, else `a`.
    Prelu,
    /// 1 where `a < b`, else 0.
    Less,
    /// 1 where `a <= b`, else 0.
    LessOrEqual,
    /// 1 where `a == b`, else 0.
    Equal,
    /// `a` where `b` is not 0, else 0.
    Where,
    /// `a` where `b` is 0, else 0.
    Unless,
    /// The bits of either, which joins a [`Binary::Where`] and a [`Binary::Unless`].
    Either,
}

/// An operand over one chunk.
#[derive(Clone, Copy)]
pub(super) enum Chunk {
    /// The same value throughout.
    Uniform(f32),
    /// The first of the chunk's values. It is a pointer because the result may replace them.
    Dense(*const f32),
}

impl Binary {
    /// Also fetches `len` values from `upcoming`, which need not be valid, into the cache.
    ///
    /// # Safety
    /// `target` is writable for `len` values. Each dense operand is readable for as many, and
    /// either is `target` or does not overlap it.
    pub(super) unsafe fn apply(
        self,
        isa: Isa,
        operands: [Chunk; 2],
        target: *mut f32,
        len: usize,
        upcoming: *const f32,
    ) {
        macro_rules! zip {
            ($simd:ident, $a:ident, $b:ident => $result:expr) => {
                // SAFETY: the caller's contract.
                unsafe {
                    zip_chunks(
                        $simd,
                        operands,
                        (target, len),
                        upcoming,
                        #[inline(always)]
                        |[$a, $b]| $result,
                    )
                }
            };
        }
        dispatch!(isa, simd => match self {
            Self::Add => zip!(simd, a, b => a + b),
            Self::Sub => zip!(simd, a, b => a - b),
            Self::Mul => zip!(simd, a, b => a * b),
            Self::Div => zip!(simd, a, b => a / b),
            Self::Pow => zip!(simd, a, b => series::pow(simd, a, b)),
            Self::Max => zip!(simd, a, b => math::maximum(simd, a, b)),
            Self::Min => zip!(simd, a, b => math::minimum(simd, a, b)),
            Self::Prelu => zip!(simd, a, b => a.simd_lt(0.0).select(a * b, a)),
            Self::Less => zip!(simd, a, b => truth(simd, a.simd_lt(b))),
            Self::LessOrEqual => zip!(simd, a, b => truth(simd, a.simd_le(b))),
            Self::Equal => zip!(simd, a, b => truth(simd, a.simd_eq(b))),
            Self::Where => zip!(simd, a, b => b.simd_eq(0.0).select(splat(simd, 0.0), a)),
            Self::Unless => zip!(simd, a, b => b.simd_eq(0.0).select(a, splat(simd, 0.0))),
            Self::Either => zip!(simd, a, b => a.or_bits(b)),
        });
    }
}

/// 1 where `holds`, else 0.
#[inline(always)]
fn truth<S: Simd>(simd: S, holds: Truths<S>) -> S::f32s {
    holds.select(splat(simd, 1.0), splat(simd, 0.0))
}

#[inline(always)]
fn sign<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    x.is_nan().select(x, truth(simd, x.simd_gt(0.0)) - truth(simd, x.simd_lt(0.0)))
}

/// Stores a function of the operands at each position of the target.
///
/// # Safety
/// As for [`Binary::apply`].
#[inline(always)]
pub(super) unsafe fn zip_chunks<S: Simd, const N: usize>(
    simd: S,
    operands: [Chunk; N],
    (target, len): (*mut f32, usize),
    upcoming: *const f32,
    f: impl Fn([S::f32s; N]) -> S::f32s,
) {
    #[repr(align(64))]
    struct Lines<const N: usize>([[f32; MAX_LANES]; N]);
    // Each source comes with a mask for its positions: all ones to advance, zero to stay.
    let (mut uniform, mut sources) = (Lines([[0.0; MAX_LANES]; N]), [(target.cast_const(), 0); N]);
    for ((source, line), operand) in sources.iter_mut().zip(&mut uniform.0).zip(operands) {
        *source = match operand {
            Chunk::Dense(start) => (start, usize::MAX),
            Chunk::Uniform(value) => {
                *line = [value; MAX_LANES];
                (line.as_ptr(), 0)
            }
        };
    }
    let (lanes, whole) = (S::f32s::LEN, len - len % MAX_LANES);
    let step = inlined!(|line: usize, at: usize, len: usize| {
        let mut vectors = [splat(simd, 0.0); N];
        // SAFETY: the caller's contract, and a source that stays has a line's worth.
        unsafe {
            for (vector, (start, mask)) in vectors.iter_mut().zip(sources) {
                *vector = read_some(simd, start.add((line & mask) + at), len);
            }
            write_some(simd, f(vectors), target.add(line + at), len);
        }
    });
    for line in (0..whole).step_by(MAX_LANES) {
        prefetch(upcoming.wrapping_add(line));
        for index in 0..MAX_LANES / lanes {
            step(line, index * lanes, lanes);
        }
    }
    for at in (0..len - whole).step_by(lanes) {
        step(whole, at, len - whole - at);
    }
}
