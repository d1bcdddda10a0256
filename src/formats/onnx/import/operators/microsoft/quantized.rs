//! The fused operators on quantised integers.

use super::super::quantized::{dequantize, integer_matmul, parameter, quantization, quantize};
use super::super::{Call, Operator, one};
use super::refuse;
use crate::error::{Result, ensure};
use crate::graph::Value;
use crate::graph::primitive::{Binary, MatMul, Reduction, Unary};
use crate::ops::Builder;
use crate::tensor::shape::element_count;
use crate::tensor::{DType, Tensor};

pub const OPERATORS: &[Operator] = &[
    one("DequantizeLinear", dequantize),
    one("DynamicQuantizeMatMul", dynamic_matmul),
    one("MatMulIntegerToFloat", integer_to_float),
    one("MatMulNBits", matmul_bits),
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

/// A product with weights of a few bits each, which are expanded once, here.
fn matmul_bits(b: &mut Builder, n: &Call) -> Result<Value> {
    refuse(n, &["weight_prepacked"], &[(4, "g_idx")])?;
    let [x, codes, scales] = n.first()?;
    let zeros = n.optional(3).map(|zeros| b.known(zeros)).transpose()?;
    let weights = expanded(n, &b.known(codes)?, &b.known(scales)?, zeros.as_ref())?;
    let weights = b.constant(weights);
    let weights = b.cast(weights, b[x].dtype)?;
    let product = b.apply(MatMul { transposed: true }, &[x, weights])?;
    b.affine(product, None, n.optional(5))
}

/// The weights as float32 [N, K]. Each row is cut into blocks, with a scale and a zero point each.
fn expanded(n: &Call, codes: &Tensor, scales: &Tensor, zeros: Option<&Tensor>) -> Result<Tensor> {
    let [rows, depth, block] = ["N", "K", "block_size"].map(|name| n.required::<usize>(name));
    let (rows, depth, block, bits): (_, _, _, usize) = (rows?, depth?, block?, n.or("bits", 4)?);
    ensure!(matches!(bits, 2 | 4 | 8), "expected 2, 4 or 8 bits, found {bits}");
    ensure!(block > 0 && block % 8 == 0, "the block size must be a multiple of 8, found {block}");
    let blocks = depth.div_ceil(block);
    let (zero_bytes, count) =
        ((blocks.saturating_mul(bits)).div_ceil(8), element_count(&[rows, blocks])?);
    let expect = |tensor: &Tensor, float: bool, len: usize, what: &str| {
        let typed = if float { tensor.dtype().is_float() } else { tensor.dtype() == DType::U8 };
        ensure!(typed && tensor.len() == len, "expected {len} {what}, found {tensor:?}");
        Ok(())
    };
    expect(codes, false, element_count(&[count, block])? * bits / 8, "bytes of weights")?;
    expect(scales, true, count, "floating-point scales")?;
    match zeros {
        Some(zeros) if zeros.dtype().is_float() => expect(zeros, true, count, "zero points")?,
        Some(zeros) => expect(zeros, false, rows * zero_bytes, "bytes of zero points")?,
        None => {}
    }
    let code = |bytes: &[u8], at: usize| {
        f32::from(bytes[at * bits / 8] >> (at * bits % 8) & (0xff >> (8 - bits)))
    };
    Tensor::build(DType::F32, &[rows, depth], |bytes| {
        let weights: &mut [f32] = bytemuck::try_cast_slice_mut(bytes).unwrap_or_default();
        let cut = weights.chunks_mut(depth.max(1)).flat_map(|row| row.chunks_mut(block));
        for (at, weights) in cut.enumerate() {
            let zero = match zeros {
                Some(zeros) if zeros.dtype().is_float() => zeros.get(at).float() as f32,
                Some(zeros) => code(&zeros.bytes()[at / blocks * zero_bytes..], at % blocks),
                None => f32::from(1_u8 << (bits - 1)),
            };
            let (scale, codes) =
                (scales.get(at).float() as f32, &codes.bytes()[at * block * bits / 8..]);
            weights.iter_mut().enumerate().for_each(|(k, w)| *w = (code(codes, k) - zero) * scale);
        }
        Ok(())
    })
}
