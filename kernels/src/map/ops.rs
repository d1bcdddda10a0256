//! The operators of a map, each as a loop over one chunk.

use super::series;
use super::zip::{Chunk, Zip};
use crate::isa::dispatch;
use crate::math::splat;
use crate::simd::*;
use crate::vector::{Mapping, map};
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
}

impl Binary {
    /// # Safety
    /// As for [`Zip::apply`].
    pub(super) unsafe fn apply(self, isa: Isa, operands: [Chunk; 2], zip: Zip) {
        macro_rules! zip {
            ($simd:ident, $a:ident, $b:ident => $result:expr) => {
                // SAFETY: the caller's contract.
                unsafe {
                    zip.apply(
                        $simd,
                        operands,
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
