//! The fused operators on quantised integers.

use super::super::layers::along_axis_of;
use super::super::quantized::{dequantize, integer_matmul, parameter, quantization, quantize};
use super::super::windows::{average_pool, pool};
use super::super::{Call, Operator, many, one, recurrent};
use super::attention::self_attention;
use super::embed;
use crate::error::Result;
use crate::graph::primitive::{Binary, Pooling, Reduction, Unary};
use crate::graph::{Value, Values};
use crate::ops::{Builder, Layout, Quantization};
use crate::tensor::DType;

pub const OPERATORS: &[Operator] = &[
    one("DequantizeLinear", dequantize),
    one("DynamicQuantizeMatMul", dynamic_matmul),
    one("MatMulIntegerToFloat", integer_to_float),
    many("DynamicQuantizeLSTM", lstm),
    one("MatMulInteger16", |b, n| integer_matmul(b, n.first()?, [None; 2])),
    one("NhwcMaxPool", |b, n| b.pool(pool(n, Pooling::Max)?, Layout::ChannelsLast, n.input(0)?)),
    many("QAttention", |b, n| {
        let [x, weights, bias, x_scale, weight_scale] = n.first()?;
        let sums = integer_matmul(b, [x, weights], [n.optional(6), n.optional(7)])?;
        let projected = rescaled(b, sums, [x_scale, weight_scale], Some(bias))?;
        self_attention(b, n, projected, [5, 8, usize::MAX])
    }),
    many("QEmbedLayerNormalization", |b, n| {
        embed(b, n, None, |b, at, x| {
            let how = Quantization { zero_point: n.optional(at + 11), ..quantization(n, at + 6)? };
            b.dequantize(&how, x, DType::F32)
        })
    }),
    one("QGemm", gemm),
    one("QLinearAdd", |b, n| binary(b, n, Binary::Add)),
    one("QLinearAveragePool", |b, n| {
        let layout =
            if n.flag("channels_last")? { Layout::ChannelsLast } else { Layout::ChannelsFirst };
        unary(b, n, |b, x| average_pool(b, n, x, layout))
    }),
    one("QLinearConcat", |b, n| {
        let parts =
            (2..n.inputs.len()).step_by(3).map(|at| real(b, n, at)).collect::<Result<Vec<_>>>()?;
        let joined = b.concat(&parts, n.required("axis")?)?;
        b.quantize(&quantization(n, 0)?, joined, b[n.input(2)?].dtype)
    }),
    one("QLinearLeakyRelu", |b, n| {
        unary(b, n, |b, x| b.apply(Unary::LeakyRelu { alpha: n.or("alpha", 0.01)? }, &[x]))
    }),
    one("QLinearSoftmax", |b, n| {
        unary(b, n, |b, x| {
            along_axis_of(b, n, (x, n.required("opset")?), |b, x, axis| b.softmax(x, axis, false))
        })
    }),
    one("QLinearWhere", |b, n| {
        let (yes, no) = (real(b, n, 1)?, real(b, n, 4)?);
        let chosen = b.select(n.input(0)?, yes, no)?;
        b.quantize(&quantization(n, 7)?, chosen, b[n.input(1)?].dtype)
    }),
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

/// Without a scale for the result, that is float32.
fn gemm(b: &mut Builder, n: &Call) -> Result<Value> {
    let [x, x_scale, x_zero, weights, weight_scale] = n.first()?;
    let mut turned = |own, name| if n.flag(name)? { b.move_axis(own, 0, 1) } else { Ok(own) };
    let operands = [turned(x, "transA")?, turned(weights, "transB")?];
    let sums = integer_matmul(b, operands, [Some(x_zero), n.optional(5)])?;
    let (sums, scale) =
        (b.affine(sums, None, n.optional(6))?, b.scale(x_scale, n.or("alpha", 1.0)?)?);
    let product = rescaled(b, sums, [scale, weight_scale], None)?;
    match n.optional(7) {
        Some(_) => b.quantize(&quantization(n, 7)?, product, b[n.optional(8).unwrap_or(x)].dtype),
        None => Ok(product),
    }
}

/// Its weights are transposed, and are multiplied as floats: the states are not rounded to bytes.
fn lstm(b: &mut Builder, n: &Call) -> Result<Values> {
    let mut weights = |at: usize, scale: usize| {
        let mut by_row = |own: Value| {
            b.along_axis(own, 3_usize.saturating_sub(b.rank(own)?))
                .and_then(|own| b.cast(own, DType::F32))
        };
        let (scale, zero) = (by_row(n.input(scale)?)?, by_row(n.input(scale + 1)?)?);
        let codes = b.move_axis(n.input(at)?, 1, 2).and_then(|own| b.cast(own, DType::F32))?;
        b.sub(codes, zero).and_then(|steps| b.mul(steps, scale))
    };
    let weights = [weights(1, 8)?, weights(2, 10)?];
    recurrent::lstm(b, n, weights)
}
