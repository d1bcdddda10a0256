//! Writes the functions of one or two elements.

use super::Site;
use super::writer::Writer;
use crate::error::Result;
use crate::graph::primitive::{Binary, Unary};
use crate::tensor::{DType, Scalar};

pub fn unary(w: &mut Writer, op: Unary, x: &str, dtype: DType) -> Result<String> {
    Ok(match op {
        Unary::Floor | Unary::Ceil | Unary::Round if dtype.is_integer() => x.into(),
        Unary::Rsqrt => {
            let root = w.op("Sqrt", &[x]);
            w.op("Reciprocal", &[root])
        }
        Unary::Silu => {
            let gate = w.op("Sigmoid", &[x]);
            w.op("Mul", &[x, &gate])
        }
        Unary::GeluTanh => w.op_with("Gelu", &[x], [("approximate", "tanh".into())]),
        Unary::HardSigmoid { alpha, beta } => {
            w.op_with("HardSigmoid", &[x], [("alpha", alpha.into()), ("beta", beta.into())])
        }
        Unary::LeakyRelu { alpha } => w.op_with("LeakyRelu", &[x], [("alpha", alpha.into())]),
        Unary::Elu { alpha } => w.op_with("Elu", &[x], [("alpha", alpha.into())]),
        Unary::Clamp { .. } if op == Unary::RELU && dtype.is_float() => w.op("Relu", &[x]),
        Unary::Clamp { low, high } => {
            let (least, greatest) = dtype.limits();
            let held = |bound: f32| match dtype.is_float() {
                true => bound.into(),
                false => Scalar::Int((bound as i128).clamp(least.int(), greatest.int())),
            };
            let (low, high) = (w.scalar(dtype, held(low))?, w.scalar(dtype, held(high))?);
            w.op("Clip", &[x, &low, &high])
        }
        Unary::Snap { step, low, high } => {
            let (step, least) = (w.scalar(dtype, step)?, w.scalar(dtype, low)?);
            let steps = w.op("Div", &[x, &step]);
            let (is_nan, rounded) = (w.op("IsNaN", &[&steps]), w.op("Round", &[&steps]));
            let bounded = unary(w, Unary::Clamp { low, high }, &rounded, dtype)?;
            let bounded = w.op("Where", &[is_nan, least, bounded]);
            w.op("Mul", &[&bounded, &step])
        }
        Unary::IsNan => w.op("IsNaN", &[x]),
        // The others have the names that ONNX has for them.
        _ => w.op(&format!("{op:?}"), &[x]),
    })
}

pub fn binary(w: &mut Writer, op: Binary, s: &Site) -> Result<String> {
    let (a, b) = (&s.inputs[0], &s.inputs[1]);
    Ok(match op {
        Binary::And | Binary::Or | Binary::Xor if s.dtype != DType::Bool => {
            w.op(&format!("Bitwise{op:?}"), &[a, b])
        }
        Binary::Rem if s.dtype.is_integer() => {
            let quotient = w.op("Div", &[a, b]);
            let multiple = w.op("Mul", &[&quotient, b]);
            w.op("Sub", &[a, &multiple])
        }
        Binary::Rem => w.op_with("Mod", &[a, b], [("fmod", true.into())]),
        Binary::Mod if s.dtype.is_float() => {
            let rest = binary(w, Binary::Rem, s)?;
            let sign = w.op("Sign", &[b]);
            let (agreement, moved) = (w.op("Mul", &[&rest, &sign]), w.op("Add", &[&rest, b]));
            where_negative(w, s.dtype, [&agreement, &moved, &rest])?
        }
        Binary::PRelu => {
            let scaled = w.op("Mul", &[a, b]);
            where_negative(w, s.dtype, [a, &scaled, a])?
        }
        Binary::Pow if s.facts[1].dtype != s.facts[0].dtype => {
            let exponent =
                w.cast(b, if s.facts[1].dtype.is_float() { DType::F64 } else { DType::I64 });
            w.op("Pow", &[a, &exponent])
        }
        Binary::ShiftLeft => shift(w, "LEFT", [a, b], s.dtype),
        Binary::ShiftRight if s.dtype == DType::U64 => shift(w, "RIGHT", [a, b], s.dtype),
        Binary::ShiftRight => {
            // Inverting a negative number before and after keeps its sign.
            let inverted = w.op("BitwiseNot", &[a]);
            let shifted = shift(w, "RIGHT", [&inverted, b], s.dtype);
            let (negative, positive) =
                (w.op("BitwiseNot", &[shifted]), shift(w, "RIGHT", [a, b], s.dtype));
            where_negative(w, s.dtype, [a, &negative, &positive])?
        }
        _ => w.op(&format!("{op:?}"), &[a, b]),
    })
}

/// `a` where `x` is negative, and `b` elsewhere.
fn where_negative(w: &mut Writer, dtype: DType, [x, a, b]: [&str; 3]) -> Result<String> {
    let zero = w.scalar(dtype, 0)?;
    let negative = w.op("Less", &[x, &zero]);
    Ok(w.op("Where", &[&negative, a, b]))
}

/// ONNX shifts only unsigned integers.
fn shift(w: &mut Writer, direction: &str, operands: [&str; 2], dtype: DType) -> String {
    let operands = operands.map(|operand| w.cast(operand, DType::U64));
    let shifted = w.op_with("BitShift", &operands, [("direction", direction.into())]);
    w.cast(&shifted, dtype)
}
