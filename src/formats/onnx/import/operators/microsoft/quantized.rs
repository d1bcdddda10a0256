//! The fused operators on quantised integers.

use super::super::quantized::{dequantize, integer_matmul, parameter, quantization, quantize};
use super::super::{Call, Operator, one};
use crate::error::Result;
use crate::graph::Value;
use crate::graph::primitive::{Binary, Reduction, Unary};
use crate::ops::Builder;
use crate::tensor::DType;

pub const OPERATORS: &[Operator] = &[
    one("DequantizeLinear", dequantize),
    one("DynamicQuantizeMatMul", dynamic_matmul),
    one("MatMulIntegerToFloat", integer_to_float),
    one("QLinearAdd", |b, n| binary(b, n, Binary::Add)),
    one("QLinearGlobalAveragePool", global_average),
    one("QLinearMul", |b, n| binary(b, n, Binary::Mul)),
    one("QLinearSigmoid", |b, n| unary(b, n, |b, x| b.apply(Unary::Sigmoid, &[x]))),
    one("QuantizeLinear", quantize),
];

/// The real numbers of the input at `position`, which its scale and zero point follow.
fn real(b: &mut Builder, n: &Call, position: usize) -> Result<Value> {
    b.dequantize(&quantization(n, position + 1)?, n.input(position)?, DType::F32)
}

fn unary(
    b: &mut Builder,
    n: &Call,
    op: impl FnOnce(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    let result = real(b, n, 0).and_then(|x| op(b, x))?;
    b.quantize(&quantization(n, 3)?, result, b[n.input(0)?].dtype)
}

fn binary(b: &mut Builder, n: &Call, op: Binary) -> Result<Value> {
    let operands = [real(b, n, 0)?, real(b, n, 3)?];
    let result = b.apply(op, &operands)?;
    b.quantize(&quantization(n, 6)?, result, b[n.input(0)?].dtype)
}

fn global_average(b: &mut Builder, n: &Call) -> Result<Value> {
    let shift = i64::from(n.flag("channels_last")?);
    unary(b, n, |b, x| {
        let axes: Vec<i64> = (2 - shift..b.rank(x)? as i64 - shift).collect();
        b.reduce(Reduction::Mean, x, &axes, true)
    })
}

/// The real numbers that int32 sums of products stand for, plus a bias.
fn rescaled(
    b: &mut Builder,
    sums: Value,
    [x, y]: [Value; 2],
    bias: Option<Value>,
) -> Result<Value> {
    let dtype = b[x].dtype;
    // A vector of scales runs along the columns of the product, whichever operand it is for.
    let (x, y) = (parameter(b, x, DType::F32, 0)?, parameter(b, y, DType::F32, 0)?);
    let (sums, scale) = (b.cast(sums, DType::F32)?, b.mul(x, y)?);
    let product = b.mul(sums, scale)?;
    let product = b.cast(product, dtype)?;
    b.affine(product, None, bias)
}

fn dynamic_matmul(b: &mut Builder, n: &Call) -> Result<Value> {
    let [x, weights, weight_scale] = n.first()?;
    let [x, scale, zero] = b.dynamic_quantize(x)?;
    let sums = integer_matmul(b, [x, weights], [Some(zero), n.optional(3)])?;
    rescaled(b, sums, [scale, weight_scale], n.optional(4))
}

fn integer_to_float(b: &mut Builder, n: &Call) -> Result<Value> {
    let [x, y, x_scale, y_scale] = n.first()?;
    let sums = integer_matmul(b, [x, y], [n.optional(4), n.optional(5)])?;
    rescaled(b, sums, [x_scale, y_scale], n.optional(6))
}
