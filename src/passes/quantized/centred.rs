//! Recognises bytes that were widened, and had a zero point subtracted.

use crate::error::Result;
use crate::graph::primitive::Binary;
use crate::graph::{Op, Value};
use crate::ops::Builder;
use crate::passes::pattern::{binary, source, transposed};
use crate::tensor::{DType, Tensor};

/// Bytes less a zero point of the same type.
#[derive(Clone, Copy)]
pub struct Centred {
    pub bytes: Value,
    pub zero: Value,
}

/// x, if `value` is a cast of x.
pub fn cast_from(builder: &Builder, value: Value) -> Option<Value> {
    match source(builder, value)? {
        (Op::Cast(_), &[x]) => Some(x),
        _ => None,
    }
}

pub fn is_byte(dtype: DType) -> bool {
    matches!(dtype, DType::U8 | DType::I8)
}

/// The bytes and the zero point that `value` is the difference of.
pub fn centred(builder: &mut Builder, value: Value) -> Result<Option<Centred>> {
    if let Some(numbers) = builder[value].constant().filter(|own| own.dtype() == DType::I32) {
        return narrowed(builder, &numbers.clone());
    }
    let (layout, value) = transposed(builder, value).map_or((None, value), |(by, x)| (Some(by), x));
    let (wide, zero) =
        binary(builder, Binary::Sub, value).map_or((value, None), |[x, zero]| (x, Some(zero)));
    let Some(bytes) = cast_from(builder, wide).filter(|&x| is_byte(builder[x].dtype)) else {
        return Ok(None);
    };
    let dtype = builder[bytes].dtype;
    let zero = zero.map_or_else(|| builder.scalar(dtype, 0), Ok)?;
    let keeps_shape = builder[value].dims == builder[bytes].dims;
    if !fits(builder, zero, dtype) || !keeps_shape || layout.is_some() && builder[zero].rank() > 0 {
        return Ok(None);
    }
    let bytes = layout.map_or(Ok(bytes), |by| builder.transpose(bytes, &by.order))?;
    let unwidened = cast_from(builder, zero).filter(|&x| builder[x].dtype == dtype);
    let zero = unwidened.map_or_else(|| builder.cast(zero, dtype), Ok)?;
    Ok(Some(Centred { bytes, zero }))
}

/// A constant as bytes, if its range and 0 fit them. A few weights are widened as they are loaded.
fn narrowed(builder: &mut Builder, numbers: &Tensor) -> Result<Option<Centred>> {
    let all = || numbers.scalars().map(|number| number.to_i64());
    let (least, most) = all().fold((0, 0), |(least, most), own| (own.min(least), own.max(most)));
    let (dtype, zero) = match (least, most) {
        (-128.., ..128) => (DType::I8, 0),
        _ if most - least < 256 => (DType::U8, -least),
        _ => return Ok(None),
    };
    let bytes = Tensor::from_scalars(dtype, numbers.shape(), all().map(|own| own + zero))?;
    Ok(Some(Centred { bytes: builder.constant(bytes), zero: builder.scalar(dtype, zero)? }))
}

/// Whether every element of `value` is sure to be a number of type `dtype`.
fn fits(builder: &Builder, value: Value, dtype: DType) -> bool {
    match (builder[value].constant(), source(builder, value)) {
        (Some(tensor), _) => {
            tensor.scalars().all(|number| dtype.round(number).float() == number.float())
        }
        (_, Some((Op::Cast(_), &[x]))) => builder[x].dtype == dtype,
        (_, Some((Op::Reshape(_), &[x, _]))) => {
            cast_from(builder, x).is_some_and(|x| builder[x].dtype == dtype)
        }
        _ => false,
    }
}
