//! Operators on quantised and packed integers.

use super::windows::conv;
use super::{Call, Operator, many, one, same_rank};
use crate::error::{Result, ensure};
use crate::formats::onnx::model::size;
use crate::graph::primitive::Unary;
use crate::graph::{Dim, Value};
use crate::ops::{Builder, Layout, Packing, Quantization};
use crate::tensor::DType;

pub const OPERATORS: &[Operator] = &[
    one("ConvInteger", |b, n| integer_conv(b, n, [0, 2, 1, 3], None)),
    one("DequantizeLinear", dequantize),
    many("DynamicQuantizeLinear", |b, n| Ok(b.dynamic_quantize(n.input(0)?)?[..].into())),
    one("MatMulInteger", |b, n| integer_matmul(b, n.first()?, [n.optional(2), n.optional(3)])),
    one("Pack", pack),
    one("QLinearConv", linear_conv),
    one("QLinearMatMul", linear_matmul),
    one("QuantizeLinear", quantize),
    one("Unpack", unpack).foreseen(|b, n| Ok(vec![same_rank(b, n)?[0].with_dtype(DType::U8)])),
];

/// The quantisation whose scale is input `position`, and whose zero point follows it.
pub fn quantization(n: &Call, position: usize) -> Result<Quantization> {
    Ok(Quantization {
        scale: n.input(position)?,
        zero_point: n.optional(position + 1),
        axis: n.or("axis", 1)?,
        block: n.or("block_size", 0)?,
    })
}

/// An element type that 0 leaves open.
fn given_type(n: &Call, name: &str) -> Result<Option<DType>> {
    if n.flag(name)? { n.get(name) } else { Ok(None) }
}

pub fn quantize(b: &mut Builder, n: &Call) -> Result<Value> {
    let mut how = quantization(n, 1)?;
    let own = Some(b[how.scale].dtype).filter(|own| own.is_float()).unwrap_or(DType::F64);
    how.scale = b.cast(how.scale, given_type(n, "precision")?.unwrap_or(own))?;
    let to = how.zero_point.map(|zero| b[zero].dtype).or(given_type(n, "output_dtype")?);
    b.quantize(&how, n.input(0)?, to.unwrap_or(DType::U8))
}

pub fn dequantize(b: &mut Builder, n: &Call) -> Result<Value> {
    let how = quantization(n, 1)?;
    b.dequantize(&how, n.input(0)?, given_type(n, "output_dtype")?.unwrap_or(b[how.scale].dtype))
}

/// A scale or a zero point as `dtype`. A vector runs along the axis that `trailing` axes follow.
pub fn parameter(b: &mut Builder, x: Value, dtype: DType, trailing: usize) -> Result<Value> {
    let x = b.cast(x, dtype)?;
    match b.dims(x)?[..] {
        [Dim::ONE] => b.reshape(x, &[]),
        [_] => b.along_axis(x, trailing),
        _ => Ok(x),
    }
}

/// `x` as int32, less its zero point.
fn centred(b: &mut Builder, x: Value, zero: Option<Value>, trailing: usize) -> Result<Value> {
    b[x].expect_integer()?;
    let wide = b.cast(x, DType::I32)?;
    let Some(zero) = zero else { return Ok(wide) };
    let zero = parameter(b, zero, DType::I32, trailing)?;
    b.sub(wide, zero)
}

/// The exact int32 product of two quantised matrices.
pub fn integer_matmul(
    b: &mut Builder,
    [x, y]: [Value; 2],
    zeros: [Option<Value>; 2],
) -> Result<Value> {
    let (x, y) = (centred(b, x, zeros[0], 1)?, centred(b, y, zeros[1], 0)?);
    b.matmul(x, y)
}

/// `positions` are those of the image, its zero point, the weights and theirs.
fn integer_conv(
    b: &mut Builder,
    n: &Call,
    positions: [usize; 4],
    bias: Option<Value>,
) -> Result<Value> {
    let image = centred(b, n.input(positions[0])?, n.optional(positions[1]), 0)?;
    let weights = n.input(positions[2])?;
    let trailing = b.rank(weights)?.saturating_sub(1);
    let weights = centred(b, weights, n.optional(positions[3]), trailing)?;
    conv(b, n, [image, weights], bias)
}

/// Takes int32 sums, whose scale is the product of `scales`, to the scale and the zero point that
/// are inputs 6 and 7.
fn requantize(b: &mut Builder, n: &Call, sums: Value, scales: [Value; 2]) -> Result<Value> {
    let [.., scale, zero] = n.first::<8>()?;
    let (product, scale) = (b.mul(scales[0], scales[1])?, parameter(b, scale, DType::F32, 0)?);
    let (sums, factor) = (b.cast(sums, DType::F32)?, b.div(product, scale)?);
    let steps = b.mul(sums, factor)?;
    let (steps, shift) = (b.apply(Unary::Round, &[steps])?, parameter(b, zero, DType::F32, 0)?);
    let shifted = b.add(steps, shift)?;
    b.saturate(shifted, b[zero].dtype)
}

fn linear_matmul(b: &mut Builder, n: &Call) -> Result<Value> {
    let [x, x_scale, x_zero, y, y_scale, y_zero] = n.first()?;
    let sums = integer_matmul(b, [x, y], [Some(x_zero), Some(y_zero)])?;
    let scales = [parameter(b, x_scale, DType::F32, 1)?, parameter(b, y_scale, DType::F32, 0)?];
    requantize(b, n, sums, scales)
}

fn linear_conv(b: &mut Builder, n: &Call) -> Result<Value> {
    let sums = integer_conv(b, n, [0, 2, 3, 5], n.optional(8))?;
    let per_channel =
        b.per_channel(n.input(4)?, sums, Layout::ChannelsFirst, "the weights' scale")?;
    let scales = [parameter(b, n.input(1)?, DType::F32, 0)?, b.cast(per_channel, DType::F32)?];
    requantize(b, n, sums, scales)
}

/// Applies `operator`, which works along the last axis, to words of type `word`.
fn packed(
    b: &mut Builder,
    n: &Call,
    word: DType,
    operator: impl FnOnce(&mut Builder, Packing, Value) -> Result<Value>,
) -> Result<Value> {
    ensure!(matches!(word, DType::U8 | DType::U32), "words must be uint8 or uint32, found {word}");
    let packing = match n.get::<usize>("bits")? {
        Some(bits) => Packing::new(1 << bits.min(9), 1)?,
        None => Packing::new(n.required("radix")?, n.required("group_size")?)?,
    };
    let axis = n.or("axis", -1)?;
    let rows = b.move_axis(n.input(0)?, axis, -1)?;
    let result = operator(b, packing, rows)?;
    b.move_axis(result, -1, axis)
}

fn pack(b: &mut Builder, n: &Call) -> Result<Value> {
    let word = n.or("output_type", DType::U8)?;
    packed(b, n, word, |b, packing, codes| b.pack(packing, codes, word))
}

fn unpack(b: &mut Builder, n: &Call) -> Result<Value> {
    let (word, count) = (b[n.input(0)?].dtype, size(b.known_int(n.input(1)?)?)?);
    packed(b, n, word, |b, packing, words| b.unpack(packing, words, count))
}
