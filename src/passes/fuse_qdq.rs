//! Recognises a value that is quantised only to be dequantised, as every value of a QDQ graph is.
//! As one activation, the round trip joins the step of the layer before it.

use super::pattern::{binary, number, source, unary};
use crate::error::Result;
use crate::graph::primitive::{Binary, Unary};
use crate::graph::{Op, Value};
use crate::ops::Builder;
use crate::tensor::DType;

/// Whole numbers up to this size, and their sums, are exact in `f32`.
const EXACT: f64 = (1 << 16) as f64;

pub fn recognise(builder: &mut Builder, value: Value) -> Result<Option<Value>> {
    let found = round_trip(builder, value).filter(|_| builder[value].dtype == DType::F32);
    found.map(|(snap, x)| builder.apply(snap, &[x])).transpose()
}

/// x and the number, if `value` is `op` of the two.
fn with_number(builder: &Builder, op: Binary, value: Value) -> Option<(Value, f64)> {
    let [x, operand] = binary(builder, op, value)?;
    Some((x, number(builder, operand, x)?))
}

/// The activation and x, if `value` is (saturate(round(x / step) + zero) − zero) · step.
fn round_trip(builder: &Builder, value: Value) -> Option<(Unary, Value)> {
    let (centred, step) = with_number(builder, Binary::Mul, value)?;
    let (code, zero) = with_number(builder, Binary::Sub, centred).unwrap_or((centred, 0.0));
    let (&Op::Unary(Unary::Snap { step: 1.0, low, high }), &[shifted]) = source(builder, code)?
    else {
        return None;
    };
    let (steps, added) = match with_number(builder, Binary::Add, shifted) {
        Some((rounded, added)) => (unary(builder, Unary::Round, rounded)?, added),
        None => (shifted, 0.0),
    };
    let (x, divisor) = with_number(builder, Binary::Div, steps)?;
    let exact =
        [zero, low.into(), high.into()].iter().all(|n| n.fract() == 0.0 && n.abs() <= EXACT);
    let (low, high) = (low - zero as f32, high - zero as f32);
    (exact && added == zero && divisor == step && step.is_finite() && step > 0.0)
        .then_some((Unary::Snap { step: step as f32, low, high }, x))
}
