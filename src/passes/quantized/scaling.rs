//! Moves what surrounds a product of bytes into it: quantising before, and scaling after.

use std::ops::RangeInclusive;

use super::centred::{cast_from, is_byte};
use crate::error::Result;
use crate::graph::primitive::{Binary, Cast, IntegerMatMul, Unary};
use crate::graph::{Dim, Op, Value, Values};
use crate::ops::Builder;
use crate::passes::pattern::{binary, either_order, source, unary};
use crate::tensor::DType;

/// Moves the quantising of an operand and the scaling of sums into their product, and drops the
/// trip through bytes of a value that is quantised only to be dequantised.
pub fn fuse_scaling(builder: &mut Builder, value: Value) -> Result<Option<Value>> {
    match source(builder, value) {
        Some((Op::Cast(Cast { to: DType::F32 }), &[x])) => {
            Ok(sums_in_floats(builder, x)?.or_else(|| before_narrowing(builder, x)))
        }
        Some((Op::IntegerMatMul(_), _)) if let Some(operands) = product(builder, value, 5..=5) => {
            let fused = quantizing(builder, &operands)?;
            fused.map(|operands| builder.apply(IntegerMatMul, &operands)).transpose()
        }
        _ => scale_sums(builder, value),
    }
}

/// The operands of the integer product that computes `value`, if there are `count` of them
/// and its weights can be packed.
fn product(builder: &Builder, value: Value, count: RangeInclusive<usize>) -> Option<Values> {
    let (Op::IntegerMatMul(_), operands) = source(builder, value)? else { return None };
    let weights = &builder[operands[1]];
    let is_packable =
        weights.rank() == 2 && weights.is_constant() && builder[operands[3]].is_constant();
    (is_packable && count.contains(&operands.len())).then(|| operands.into())
}

/// The sums, with any bias that is added to them, in `f32`.
fn sums_in_floats(builder: &mut Builder, sums: Value) -> Result<Option<Value>> {
    let biased = either_order(builder, Binary::Add, sums, |x, bias| {
        Some((product(builder, x, 4..=4)?, Some(bias)))
    });
    let Some((mut operands, bias)) =
        biased.or_else(|| Some((product(builder, sums, 4..=4)?, None)))
    else {
        return Ok(None);
    };
    operands.push(builder.scalar(DType::F32, 1)?);
    let operands = quantizing(builder, &operands)?.unwrap_or(operands);
    let floats = builder.apply(IntegerMatMul, &operands)?;
    let Some(bias) = bias else { return Ok(Some(floats)) };
    let bias = builder.cast(bias, DType::F32)?;
    builder.add(floats, bias).map(Some)
}

fn scale_sums(builder: &mut Builder, value: Value) -> Result<Option<Value>> {
    let found = either_order(builder, Binary::Mul, value, |x, scales| {
        let operands = product(builder, x, 5..=6)?;
        let by_column = builder[scales].dims.iter().rev().skip(1).all(|&dim| dim == Dim::ONE);
        let is_unscaled = builder.single(operands[4])?.float() == 1.0;
        (by_column && is_unscaled && builder[x].dims == builder[value].dims)
            .then_some((operands, scales))
    });
    let Some((mut operands, scales)) = found else { return Ok(None) };
    operands[4] = builder.ravel(scales)?;
    builder.apply(IntegerMatMul, &operands).map(Some)
}

/// The operands with which a scaled product quantises the first itself, so that it is never stored.
fn quantizing(builder: &mut Builder, operands: &[Value]) -> Result<Option<Values>> {
    let (bytes, zero) = (operands[0], operands[2]);
    let (patches, bytes) = match source(builder, bytes) {
        Some((Op::Patches(patches), &[image, fill])) if builder.is_same(fill, zero) => {
            (Some(patches.clone()), image)
        }
        _ => (None, bytes),
    };
    let Some([mut x, step]) = before_quantizing(builder, bytes, zero) else { return Ok(None) };
    if let Some(patches) = patches {
        let fill = builder.scalar(DType::F32, 0)?;
        x = builder.apply(patches, &[x, fill])?;
    }
    Ok(Some([&[x], &operands[1..], &[step]].concat().into()))
}

/// x and one step, if `bytes` is round(x / step) + `zero`, saturated.
fn before_quantizing(builder: &Builder, bytes: Value, zero: Value) -> Option<[Value; 2]> {
    let shifted = before_saturating(builder, bytes)?;
    let number = |x| builder.single(x).map(|number| number.float());
    let is_zero = |wide| {
        cast_from(builder, wide) == Some(zero)
            || before_narrowing(builder, zero) == Some(wide)
            || number(wide).is_some_and(|wide| number(zero) == Some(wide))
    };
    let [rounded, _] = binary(builder, Binary::Add, shifted).filter(|&[_, wide]| is_zero(wide))?;
    let [x, step] = binary(builder, Binary::Div, unary(builder, Unary::Round, rounded)?)?;
    let is_plain = [step, zero].iter().all(|&one| builder[one].rank() == 0);
    (is_plain && builder[x].rank() == builder[bytes].rank()).then_some([x, step])
}

/// The floats that `bytes` was cast from, if they are whole numbers that it holds unchanged.
fn before_narrowing(builder: &Builder, bytes: Value) -> Option<Value> {
    before_saturating(builder, bytes).and_then(|_| cast_from(builder, bytes))
}

/// x, if `bytes` is x rounded, and clamped to the range of its type.
fn before_saturating(builder: &Builder, bytes: Value) -> Option<Value> {
    let dtype = Some(builder[bytes].dtype).filter(|&dtype| is_byte(dtype))?;
    let floats = cast_from(builder, bytes).filter(|&x| builder[x].dtype == DType::F32)?;
    unary(builder, Unary::saturating(dtype), floats)
}
