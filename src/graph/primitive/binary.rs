//! Functions of two or three elements. Their operands broadcast as in numpy.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use super::{rearrange, tabulate};
use crate::error::{Result, ensure};
use crate::graph::{Fact, Primitive, ValueType, broadcast, operands};
use crate::tensor::shape::offset;
use crate::tensor::{DType, Scalar, Tensor};

/// Applies a function to each pair of elements. Integers wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
pub enum Binary {
    /// a + b.
    Add,
    /// a − b.
    Sub,
    /// a · b.
    Mul,
    /// a / b. Integers round towards zero.
    Div,
    /// The remainder with the sign of a.
    Rem,
    /// The remainder with the sign of b.
    Mod,
    /// a to the power b, in the type of a. Only this function mixes element types.
    Pow,
    /// The greater, or NaN if either is.
    Max,
    /// The lesser, or NaN if either is.
    Min,
    /// a · b where a is negative, and a elsewhere.
    PRelu,
    /// Of bools, or bit by bit.
    And,
    /// Of bools, or bit by bit.
    Or,
    /// Of bools, or bit by bit.
    Xor,
    /// Bits that leave are lost.
    ShiftLeft,
    /// Keeps the sign.
    ShiftRight,
    /// a = b, for strings too.
    Equal,
    /// a < b.
    Less,
    /// a ≤ b.
    LessOrEqual,
}

impl Binary {
    /// The function, for one pair. It fails on an integer division by zero.
    #[inline(always)]
    pub fn apply(self, a: Scalar, b: Scalar) -> Result<Scalar> {
        Ok(match (self, a, b) {
            (Self::Equal, ..) => (a.compare(b) == Some(Ordering::Equal)).into(),
            (Self::Less, ..) => a.compare(b).is_some_and(Ordering::is_lt).into(),
            (Self::LessOrEqual, ..) => a.compare(b).is_some_and(Ordering::is_le).into(),
            (_, Scalar::Int(a), Scalar::Int(b)) => Scalar::Int(self.of_ints(a, b)?),
            _ => self.of_floats(a.float(), b.float()).into(),
        })
    }

    #[inline(always)]
    pub(super) fn result_dtype(self, first: DType) -> DType {
        if matches!(self, Self::Equal | Self::Less | Self::LessOrEqual) {
            DType::Bool
        } else {
            first
        }
    }

    #[inline(always)]
    fn of_ints(self, a: i128, b: i128) -> Result<i128> {
        let divides = matches!(self, Self::Div | Self::Rem | Self::Mod);
        ensure!(b != 0 || !divides, "integer division of {a} by zero");
        let bits = || u32::try_from(b).map_or(64, |bits| bits.min(64));
        Ok(match self {
            Self::Add => a.wrapping_add(b),
            Self::Sub => a.wrapping_sub(b),
            Self::Mul => a.wrapping_mul(b),
            Self::Div => divide(a, b).0,
            Self::Rem => divide(a, b).1,
            Self::Mod => match divide(a, b).1 {
                rest if rest != 0 && (rest < 0) != (b < 0) => rest + b,
                rest => rest,
            },
            Self::Pow => power(a, b)?,
            Self::Max => a.max(b),
            Self::Min => a.min(b),
            Self::PRelu if a < 0 => a.wrapping_mul(b),
            Self::PRelu => a,
            Self::And => a & b,
            Self::Or => a | b,
            Self::Xor => a ^ b,
            // Results wrap to 64 bits or fewer, and only narrow shifts become vectors.
            Self::ShiftLeft => (a as u64).unbounded_shl(bits()).into(),
            Self::ShiftRight if let Ok(a) = u64::try_from(a) => a.unbounded_shr(bits()).into(),
            Self::ShiftRight => a >> bits(),
            Self::Equal | Self::Less | Self::LessOrEqual => unreachable!("`apply` compares"),
        })
    }

    #[inline(always)]
    fn of_floats(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Mul => a * b,
            Self::Div => a / b,
            Self::Rem => remainder(a, b),
            Self::Mod => match remainder(a, b) {
                0.0 => 0.0_f64.copysign(b),
                rest if (rest < 0.0) != (b < 0.0) => rest + b,
                rest => rest,
            },
            Self::Pow => a.powf(b),
            Self::Max | Self::Min if a.is_nan() || b.is_nan() => f64::NAN,
            Self::Max => a.max(b),
            Self::Min => a.min(b),
            Self::PRelu if a < 0.0 => a * b,
            Self::PRelu => a,
            _ => unreachable!("the shape rule keeps floats from {self:?}"),
        }
    }
}

/// The quotient and the remainder.
#[inline(always)]
fn divide(a: i128, b: i128) -> (i128, i128) {
    // The narrow division is one instruction; the wide one is a call.
    match (i64::try_from(a), i64::try_from(b)) {
        (Ok(a), Ok(b)) if b != -1 => ((a / b).into(), (a % b).into()),
        _ => (a / b, a % b),
    }
}

/// `a % b`, without its long division where that can be.
#[inline(always)]
fn remainder(a: f64, b: f64) -> f64 {
    // Of two `f32`, such a quotient cannot round to the next integer, and its product is exact.
    let (quotient, is_short) = (a / b, |x: f64| f64::from(x as f32) == x);
    match is_short(a) && is_short(b) && b.is_finite() && quotient.abs() < f64::from(1 << 28) {
        true => (a - f64::from(quotient as i32) * b).copysign(a),
        false => long_remainder(a, b),
    }
}

/// It is kept apart, since the compiler takes `%` for cheap and would compute both.
#[inline(never)]
fn long_remainder(a: f64, b: f64) -> f64 {
    std::hint::black_box(a) % b
}

fn power(base: i128, exponent: i128) -> Result<i128> {
    ensure!(base != 0 || exponent >= 0, "integer division by zero in 0 to the power {exponent}");
    if exponent < 0 && base.abs() != 1 {
        return Ok(0);
    }
    let step = |power: i128, bit: u32| {
        let factor = if exponent.unsigned_abs() >> bit & 1 == 1 { base } else { 1 };
        power.wrapping_mul(power).wrapping_mul(factor)
    };
    Ok((0..i128::BITS - exponent.unsigned_abs().leading_zeros()).rev().fold(1, step))
}

impl Primitive for Binary {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let [a, b] = operands(inputs)?;
        match self {
            Self::Pow => b.expect_number()?,
            _ => b.expect_like(a)?,
        }
        match self {
            Self::Equal => {}
            Self::And | Self::Or | Self::Xor if a.dtype == DType::Bool => {}
            Self::And | Self::Or | Self::Xor | Self::ShiftLeft | Self::ShiftRight => {
                a.expect_integer()?;
            }
            Self::Max | Self::Min | Self::Less | Self::LessOrEqual if a.dtype == DType::Bool => {}
            _ => a.expect_number()?,
        }
        Ok(vec![ValueType::new(self.result_dtype(a.dtype), broadcast(&a.dims, &b.dims)?)])
    }

    fn eval(&self, inputs: &[&Tensor], results: &[ValueType]) -> Result<Vec<Tensor>> {
        let [a, b] = operands(inputs)?;
        if a.dtype() == DType::Str {
            return tabulate(results, |index| {
                let [a, b] = [a, b].map(|x| &x.strings()[offset(x.shape(), index)]);
                Ok((a == b).into())
            });
        }
        tabulate(results, |index| self.apply(a.at(index), b.at(index)))
    }
}

/// `(condition, a, b)`: a where the condition holds, and b elsewhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Select;

impl Primitive for Select {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let [condition, a, b] = operands(inputs)?;
        condition.expect(|dtype| dtype == DType::Bool, "a condition of bools")?;
        b.expect_like(a)?;
        Ok(vec![ValueType::new(
            a.dtype,
            broadcast(&condition.dims, &broadcast(&a.dims, &b.dims)?)?,
        )])
    }

    fn eval(&self, inputs: &[&Tensor], results: &[ValueType]) -> Result<Vec<Tensor>> {
        let [condition, a, b] = operands(inputs)?;
        rearrange(results, |index| {
            let chosen = if condition.at(index).is_true() { a } else { b };
            Ok((chosen, offset(chosen.shape(), index)))
        })
    }
}
