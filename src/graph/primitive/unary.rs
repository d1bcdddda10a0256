//! Functions of one element.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use super::tabulate;
use crate::error::Result;
use crate::graph::stored::float;
use crate::graph::{Fact, Primitive, ValueType, operands};
use crate::tensor::{DType, Scalar, Tensor};

/// Applies a function to each element.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, IntoStaticStr)]
#[expect(missing_docs, reason = "most are the functions of that name in C or ONNX")]
#[serde(deny_unknown_fields)]
pub enum Unary {
    Abs,
    Neg,
    Sign,
    Floor,
    Ceil,
    /// Ties go to the even integer.
    Round,
    Exp,
    Log,
    Sqrt,
    Rsqrt,
    Reciprocal,
    Erf,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Tanh,
    Asinh,
    Acosh,
    Atanh,
    Sigmoid,
    Softplus,
    Softsign,
    Gelu,
    /// GELU by its approximation with tanh.
    GeluTanh,
    /// x · sigmoid(x).
    Silu,
    HardSwish,
    /// `alpha` · x + `beta`, clamped to [0, 1].
    HardSigmoid {
        #[serde(with = "float")]
        alpha: f32,
        #[serde(with = "float")]
        beta: f32,
    },
    LeakyRelu {
        #[serde(with = "float")]
        alpha: f32,
    },
    Elu {
        #[serde(with = "float")]
        alpha: f32,
    },
    /// NaN stays NaN, and `high` wins if the bounds cross.
    Clamp {
        #[serde(with = "float")]
        low: f32,
        #[serde(with = "float")]
        high: f32,
    },
    /// The nearest multiple of `step`, from `low` to `high` times it. It divides in `f32`, and NaN
    /// gives the least, as in quantising.
    Snap {
        #[serde(with = "float")]
        step: f32,
        #[serde(with = "float")]
        low: f32,
        #[serde(with = "float")]
        high: f32,
    },
    /// Of bools.
    Not,
    /// Gives bools.
    IsNan,
}

impl Unary {
    /// max(x, 0).
    pub const RELU: Self = Self::Clamp { low: 0.0, high: f32::INFINITY };

    /// Gives the nearest number that an integer type of up to 16 bits holds.
    pub fn saturating(dtype: DType) -> Self {
        let (low, high) = dtype.limits();
        Self::Snap { step: 1.0, low: low.float() as f32, high: high.float() as f32 }
    }

    #[inline(always)]
    pub(super) fn result_dtype(self, operand: DType) -> DType {
        if matches!(self, Self::IsNan) { DType::Bool } else { operand }
    }

    /// The function, for one element.
    #[inline(always)]
    pub fn apply(self, x: Scalar) -> Scalar {
        match (self, x) {
            (Self::Not, _) => (!x.is_true()).into(),
            (Self::IsNan, _) => x.is_nan().into(),
            (Self::Abs, Scalar::Int(n)) => Scalar::Int(n.abs()),
            (Self::Neg, Scalar::Int(n)) => Scalar::Int(-n),
            (Self::Floor | Self::Ceil | Self::Round, Scalar::Int(_)) => x,
            (Self::Clamp { low, high }, Scalar::Int(n)) => Scalar::Int(clamp_int(n, low, high)),
            _ => self.of_float(x.float()).into(),
        }
    }

    /// The function, for a real number.
    #[inline(always)]
    pub fn of_float(self, x: f64) -> f64 {
        match self {
            Self::Abs => x.abs(),
            Self::Neg => -x,
            Self::Sign if x == 0.0 => 0.0,
            Self::Sign => x.signum(),
            Self::Floor => x.floor(),
            Self::Ceil => x.ceil(),
            Self::Round => x.round_ties_even(),
            Self::Exp => x.exp(),
            Self::Log => x.ln(),
            Self::Sqrt => x.sqrt(),
            Self::Rsqrt => x.sqrt().recip(),
            Self::Reciprocal => x.recip(),
            Self::Erf => libm::erf(x),
            Self::Sin => x.sin(),
            Self::Cos => x.cos(),
            Self::Tan => x.tan(),
            Self::Asin => x.asin(),
            Self::Acos => x.acos(),
            Self::Atan => x.atan(),
            Self::Sinh => x.sinh(),
            Self::Cosh => x.cosh(),
            Self::Tanh => x.tanh(),
            Self::Asinh => libm::asinh(x),
            // `libm` gives numbers for some of these.
            Self::Acosh if x < 1.0 => f64::NAN,
            Self::Acosh => libm::acosh(x),
            Self::Atanh => libm::atanh(x),
            Self::Sigmoid => sigmoid(x),
            Self::Softplus => x.max(0.0) + (-x.abs()).exp().ln_1p(),
            Self::Softsign => x / (1.0 + x.abs()),
            Self::Gelu => 0.5 * x * libm::erfc(-x * FRAC_1_SQRT_2),
            Self::GeluTanh => {
                0.5 * x * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044_715 * x * x * x)).tanh())
            }
            Self::Silu => x * sigmoid(x),
            Self::HardSwish => x * (x / 6.0 + 0.5).clamp(0.0, 1.0),
            Self::HardSigmoid { alpha, beta } => {
                (f64::from(alpha) * x + f64::from(beta)).clamp(0.0, 1.0)
            }
            Self::LeakyRelu { alpha } if x < 0.0 => f64::from(alpha) * x,
            Self::Elu { alpha } if x < 0.0 => f64::from(alpha) * x.exp_m1(),
            Self::LeakyRelu { .. } | Self::Elu { .. } => x,
            Self::Clamp { low, high } => clamp(x, low, high),
            Self::Snap { step, low, high } => {
                let steps = (x as f32 / step).round_ties_even();
                // Integers have no negative zero.
                f64::from(steps.max(low).min(high)) * f64::from(step) + 0.0
            }
            Self::Not => f64::from(x == 0.0),
            Self::IsNan => f64::from(x.is_nan()),
        }
    }
}

fn sigmoid(x: f64) -> f64 {
    (1.0 + (-x).exp()).recip()
}

#[inline]
fn clamp(x: f64, low: f32, high: f32) -> f64 {
    if x.is_nan() { x } else { x.max(low.into()).min(high.into()) }
}

#[inline(always)]
fn clamp_int(n: i128, low: f32, high: f32) -> i128 {
    // Narrow comparisons need no branches. A bound may saturate only on the side where it is idle.
    match i64::try_from(n) {
        Ok(n) if low < i64::MAX as f32 && high >= i64::MIN as f32 => {
            n.max(low as i64).min(high as i64).into()
        }
        _ => n.max(low as i128).min(high as i128),
    }
}

impl Primitive for Unary {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let [x] = operands(inputs)?;
        match self {
            Self::Not => x.expect(|dtype| dtype == DType::Bool, "bools")?,
            _ => x.expect_number()?,
        }
        Ok(vec![x.with_dtype(self.result_dtype(x.dtype))])
    }

    fn eval(&self, inputs: &[&Tensor], results: &[ValueType]) -> Result<Vec<Tensor>> {
        tabulate(results, |index| Ok(self.apply(inputs[0].at(index))))
    }
}
