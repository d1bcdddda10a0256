//! Operators that map each element, or each pair of elements.

use super::{Call, Operator, one};
use crate::error::{Result, error};
use crate::graph::Value;
use crate::graph::primitive::{Binary, Unary};
use crate::ops::Builder;

pub const OPERATORS: &[Operator] = &[
    one("Abs", |b, n| unary(b, n, Unary::Abs)),
    one("Acos", |b, n| unary(b, n, Unary::Acos)),
    one("Acosh", |b, n| unary(b, n, Unary::Acosh)),
    one("Add", |b, n| binary(b, n, Binary::Add)),
    one("And", |b, n| binary(b, n, Binary::And)),
    one("Asin", |b, n| unary(b, n, Unary::Asin)),
    one("Asinh", |b, n| unary(b, n, Unary::Asinh)),
    one("Atan", |b, n| unary(b, n, Unary::Atan)),
    one("Atanh", |b, n| unary(b, n, Unary::Atanh)),
    one("BitCast", |b, n| b.bit_cast(n.input(0)?, n.required("to")?)),
    one("BitShift", bit_shift),
    one("BitwiseAnd", |b, n| binary(b, n, Binary::And)),
    one("BitwiseNot", |b, n| b.with_scalar(Binary::Xor, n.input(0)?, -1)),
    one("BitwiseOr", |b, n| binary(b, n, Binary::Or)),
    one("BitwiseXor", |b, n| binary(b, n, Binary::Xor)),
    one("Cast", |b, n| b.cast(n.input(0)?, n.required("to")?)),
    one("CastLike", |b, n| b.cast(n.input(0)?, b[n.input(1)?].dtype)),
    one("Ceil", |b, n| unary(b, n, Unary::Ceil)),
    one("Celu", |b, n| b.celu(n.input(0)?, n.or("alpha", 1.0)?)),
    one("Clip", clip),
    one("Cos", |b, n| unary(b, n, Unary::Cos)),
    one("Cosh", |b, n| unary(b, n, Unary::Cosh)),
    one("Div", |b, n| binary(b, n, Binary::Div)),
    one("Elu", |b, n| unary(b, n, Unary::Elu { alpha: n.or("alpha", 1.0)? })),
    one("Equal", |b, n| binary(b, n, Binary::Equal)),
    one("Erf", |b, n| unary(b, n, Unary::Erf)),
    one("Exp", |b, n| unary(b, n, Unary::Exp)),
    one("Expm1", |b, n| b.widened(n.input(0)?, exp_m1)),
    one("Floor", |b, n| unary(b, n, Unary::Floor)),
    one("GeGLU", |b, n| gated(b, n, |b, x| b.apply(gelu(n)?, &[x]))),
    one("Gelu", |b, n| unary(b, n, gelu(n)?)),
    one("Greater", |b, n| swapped(b, n, Binary::Less)),
    one("GreaterOrEqual", |b, n| swapped(b, n, Binary::LessOrEqual)),
    one("HardSigmoid", hard_sigmoid),
    one("HardSwish", |b, n| unary(b, n, Unary::HardSwish)),
    one("IsInf", is_inf),
    one("IsNaN", |b, n| unary(b, n, Unary::IsNan)),
    one("LeakyRelu", |b, n| unary(b, n, Unary::LeakyRelu { alpha: n.or("alpha", 0.01)? })),
    one("Less", |b, n| binary(b, n, Binary::Less)),
    one("LessOrEqual", |b, n| binary(b, n, Binary::LessOrEqual)),
    one("Log", |b, n| unary(b, n, Unary::Log)),
    one("Log1p", |b, n| b.widened(n.input(0)?, ln_1p)),
    one("Max", |b, n| fold(b, n, Binary::Max)),
    one("Mean", |b, n| b.mean(&n.all()?)),
    one("Min", |b, n| fold(b, n, Binary::Min)),
    one("Mish", mish),
    one("Mod", |b, n| binary(b, n, if n.flag("fmod")? { Binary::Rem } else { Binary::Mod })),
    one("Mul", |b, n| binary(b, n, Binary::Mul)),
    one("Neg", |b, n| unary(b, n, Unary::Neg)),
    one("Not", |b, n| unary(b, n, Unary::Not)),
    one("Or", |b, n| binary(b, n, Binary::Or)),
    one("PRelu", prelu),
    one("Pow", |b, n| binary(b, n, Binary::Pow)),
    one("Reciprocal", |b, n| unary(b, n, Unary::Reciprocal)),
    one("Relu", |b, n| unary(b, n, Unary::RELU)),
    one("Round", |b, n| unary(b, n, Unary::Round)),
    one("Selu", |b, n| b.selu(n.input(0)?, n.or("alpha", 1.673_263_2)?, n.or("gamma", 1.050_701)?)),
    one("Shrink", |b, n| b.shrink(n.input(0)?, n.or("bias", 0.0)?, n.or("lambd", 0.5)?)),
    one("Sigmoid", |b, n| unary(b, n, Unary::Sigmoid)),
    one("Sign", |b, n| unary(b, n, Unary::Sign)),
    one("Sin", |b, n| unary(b, n, Unary::Sin)),
    one("Sinh", |b, n| unary(b, n, Unary::Sinh)),
    one("Softplus", |b, n| unary(b, n, Unary::Softplus)),
    one("Softsign", |b, n| unary(b, n, Unary::Softsign)),
    one("Sqrt", |b, n| unary(b, n, Unary::Sqrt)),
    one("Sub", |b, n| binary(b, n, Binary::Sub)),
    one("Sum", |b, n| fold(b, n, Binary::Add)),
    one("SwiGLU", |b, n| gated(b, n, |b, x| swish(b, x, n.or("alpha", 1.0)?))),
    one("Swish", |b, n| swish(b, n.input(0)?, n.or("alpha", 1.0)?)),
    one("Tan", |b, n| unary(b, n, Unary::Tan)),
    one("Tanh", |b, n| unary(b, n, Unary::Tanh)),
    one("ThresholdedRelu", |b, n| b.thresholded_relu(n.input(0)?, n.or("alpha", 1.0)?)),
    one("Where", |b, n| b.select(n.input(0)?, n.input(1)?, n.input(2)?)),
    one("Xor", |b, n| binary(b, n, Binary::Xor)),
];

fn unary(b: &mut Builder, n: &Call, op: Unary) -> Result<Value> {
    b.apply(op, &n.all()?)
}

fn binary(b: &mut Builder, n: &Call, op: Binary) -> Result<Value> {
    b.apply(op, &pair(n)?)
}

fn swapped(b: &mut Builder, n: &Call, op: Binary) -> Result<Value> {
    let [x, y] = pair(n)?;
    b.apply(op, &[y, x])
}

fn pair(n: &Call) -> Result<[Value; 2]> {
    if n.get::<i64>("axis")?.is_some() {
        return Err(error!(UnsupportedOp, "broadcasting along an axis ended with opset 6"));
    }
    crate::graph::operands(&n.all()?)
}

fn fold(b: &mut Builder, n: &Call, op: Binary) -> Result<Value> {
    let operands = n.all()?;
    operands[1..].iter().try_fold(operands[0], |total, &x| b.apply(op, &[total, x]))
}

fn bit_shift(b: &mut Builder, n: &Call) -> Result<Value> {
    n.required::<&str>("direction")?;
    let directions = [("LEFT", Binary::ShiftLeft), ("RIGHT", Binary::ShiftRight)];
    binary(b, n, n.choice("direction", &directions)?)
}

/// Before opset 11 the bounds are attributes, whose defaults are the last finite float32 numbers.
fn clip(b: &mut Builder, n: &Call) -> Result<Value> {
    let x = n.input(0)?;
    let has_defaults = n.opset < 11 && b[x].dtype.is_float();
    let mut bound = |position, name, default: f32| match n.scalar(b, position, name)? {
        None if has_defaults => b.scalar_like(x, default).map(Some),
        given => Ok(given),
    };
    let (low, high) = (bound(1, "min", f32::MIN)?, bound(2, "max", f32::MAX)?);
    b.clip(x, low, high)
}

fn is_inf(b: &mut Builder, n: &Call) -> Result<Value> {
    b.is_inf(n.input(0)?, n.or("detect_positive", true)?, n.or("detect_negative", true)?)
}

fn gelu(n: &Call) -> Result<Unary> {
    n.choice("approximate", &[("none", Unary::Gelu), ("tanh", Unary::GeluTanh)])
}

fn hard_sigmoid(b: &mut Builder, n: &Call) -> Result<Value> {
    unary(b, n, Unary::HardSigmoid { alpha: n.or("alpha", 0.2)?, beta: n.or("beta", 0.5)? })
}

fn mish(b: &mut Builder, n: &Call) -> Result<Value> {
    let softplus = unary(b, n, Unary::Softplus)?;
    let gate = b.apply(Unary::Tanh, &[softplus])?;
    b.mul(n.input(0)?, gate)
}

/// Before opset 7, a vector of slopes runs along the channels.
fn prelu(b: &mut Builder, n: &Call) -> Result<Value> {
    let [x, mut slope] = n.first()?;
    if n.opset < 7 && b.rank(slope)? == 1 {
        slope = b.per_channel(slope, x, crate::ops::Layout::ChannelsFirst, "the slope")?;
    }
    b.apply(Binary::PRelu, &[x, slope])
}

/// x · sigmoid(`alpha` · x).
pub fn swish(b: &mut Builder, x: Value, alpha: f32) -> Result<Value> {
    if alpha == 1.0 {
        return b.apply(Unary::Silu, &[x]);
    }
    let scaled = b.scale(x, alpha)?;
    let gate = b.apply(Unary::Sigmoid, &[scaled])?;
    b.mul(x, gate)
}

/// The first input, once `activation` has made a gate of it, times the second.
fn gated(
    b: &mut Builder,
    n: &Call,
    activation: impl FnOnce(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    let [gate, value] = pair(n)?;
    b.widened(gate, |b, gate| {
        let (gate, value) = (activation(b, gate)?, b.widen(value)?);
        b.mul(gate, value)
    })
}

/// tanh(x / 2) · (eˣ + 1), in which nothing cancels near 0.
fn exp_m1(b: &mut Builder, x: Value) -> Result<Value> {
    let (half, power) = (b.scale(x, 0.5)?, b.apply(Unary::Exp, &[x])?);
    let (tanh, sum) = (b.apply(Unary::Tanh, &[half])?, b.with_scalar(Binary::Add, power, 1)?);
    b.mul(tanh, sum)
}

/// The logarithm of the rounded 1 + x, scaled by how much the rounding changed x.
fn ln_1p(b: &mut Builder, x: Value) -> Result<Value> {
    let sum = b.with_scalar(Binary::Add, x, 1)?;
    let (log, kept) = (b.apply(Unary::Log, &[sum])?, b.with_scalar(Binary::Sub, sum, 1)?);
    // A quotient of 0 by 0 would make the gradient NaN, although it is not chosen.
    let (lost, one) = (b.with_scalar(Binary::Equal, kept, 0)?, b.scalar_like(x, 1)?);
    let divisor = b.select(lost, one, kept)?;
    let ratio = b.div(x, divisor)?;
    let (exact, corrected) = (b.apply(Binary::Equal, &[kept, x])?, b.mul(log, ratio)?);
    let result = b.select(exact, log, corrected)?;
    b.select(lost, x, result)
}
