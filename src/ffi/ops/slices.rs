//! Operators that take ranges of elements.

use super::parameters::{batch_size, caller_knows_size, open_type, signed_list};
use crate::error::{Result, ensure};
use crate::ffi::abi::*;
use crate::ffi::operator::{operator, operators};
use crate::graph::Value;
use crate::graph::primitive::{Binary, ScatterElements, Slice};
use crate::ops::{Builder, Late};
use crate::tensor::DType;

/// Beyond the end of any dimension, and small enough to add a start to in int32.
const FAR_BOUND: i32 = i32::MAX / 2;

/// The elements from `start` up to `end` in steps of `stride`, each with an entry for each
/// dimension. A NULL stride is all ones.
///
/// Bounds are clamped, and negative ones count from the end. An end of -1 is special: with a
/// negative stride it lies before the first element, and along a dynamic batch it is the batch
/// size.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_Slice(
    input: odla_value,
    start: *const odla_int32,
    end: *const odla_int32,
    stride: *const odla_int32,
    output_dims: odla_value_shape,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the arrays and the id are the caller's.
    unsafe {
        operator("odla_Slice", value_id, |call| {
            let input = call.operand(input)?;
            let dims = call.dims(input)?;
            let list = |start, what| signed_list(start, dims.len(), what);
            let (start, end) = (list(start, "the starts")?, list(end, "the ends")?);
            let stride =
                if stride.is_null() { vec![1; dims.len()] } else { list(stride, "the strides")? };
            let (batch, mut result) = (batch_size(call), input);
            for (axis, &size) in dims.iter().enumerate() {
                let end = match end[axis] {
                    -1 if stride[axis] < 0 => i64::MIN,
                    -1 if Some(size) == batch => i64::MAX,
                    end if size.as_int().is_some_and(|size| end >= size) => i64::MAX,
                    end => end,
                };
                let bounds = [start[axis], end, stride[axis]];
                if bounds != [0, i64::MAX, 1] {
                    result = call.slice(result, axis as i64, bounds)?;
                }
            }
            call.declared(result, &output_dims)
        })
    }
}

/// The elements from `start` up to start + size in steps of `stride`, by the rules of ONNX. Each is
/// an integer vector with an element for each dimension, and a NULL stride is all ones. If
/// `output_dims` has a -1, a bound buffer must have room for the real size.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_SliceDynamic(
    input: odla_value,
    start: odla_value,
    size: odla_value,
    stride: odla_value,
    output_dims: odla_value_shape,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe {
        operator("odla_SliceDynamic", value_id, |call| {
            let ([input, start, size], stride) =
                (call.operands([input, start, size])?, call.optional(stride)?);
            let rank = call.rank(input)?;
            let stride = stride.map_or_else(|| call.ints(&vec![1; rank]), Ok)?;
            for (vector, what) in
                [(start, "the starts"), (size, "the sizes"), (stride, "the strides")]
            {
                call[vector].expect_integer()?;
                call[vector].expect_dims(&[rank.into()], what)?;
            }
            // The size is end - start, which may have wrapped. Adding in its type undoes that.
            let dtype = call[size].dtype;
            let offset = call.cast(start, dtype)?;
            let (end, mut result) = (call.add(offset, size)?, input);
            for axis in 0..rank {
                let index = call.scalar(DType::I64, axis)?;
                let [start, end, stride] =
                    [start, end, stride].map(|vector| call.gather(vector, index, 0));
                result = call.apply(Slice { axis }, &[result, start?, end?, stride?])?;
            }
            if output_dims.known().is_err() {
                call.sized_by_caller(result);
            }
            call.declared(result, &output_dims)
        })
    }
}

/// A copy of the integer vector `input`, with element `axes[i]` replaced by `original[i]`. An int64
/// that goes into an int32 is first held within 2^30 - 1 either way, so that it stays a far bound
/// of a slice. If an argument has an open size, a -1 in a constant `input` stands for that size,
/// and becomes such a bound too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_DimsExpand(
    input: odla_value,
    original: odla_value,
    axes: odla_value,
    output_dims: odla_value_shape,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe {
        operator("odla_DimsExpand", value_id, |call| {
            let [input, original, axes] = call.operands([input, original, axes])?;
            call[input].expect_integer()?;
            call[original].expect_integer()?;
            call[input].expect_rank(1, "the input")?;
            let (mut original, axes) = (call.ravel(original)?, call.ravel(axes)?);
            let dtype = call[input].dtype;
            if (call[original].dtype, dtype) == (DType::I64, DType::I32) {
                let [low, high] = [-1, 1].map(|sign| call.scalar(DType::I64, sign * FAR_BOUND));
                original = call.clip(original, Some(low?), Some(high?))?;
            }
            let (input, original) =
                (open_sizes_as_bounds(call, input)?, call.cast(original, dtype)?);
            let result =
                call.apply(ScatterElements { axis: 0, combine: None }, &[input, axes, original])?;
            call.declared(result, &output_dims)
        })
    }
}

/// For the axes that a slice leaves whole, HALO passes the sizes that it knows, and -1 for the
/// others. As the size of a slice, that would drop the last element.
fn open_sizes_as_bounds(call: &mut Builder, sizes: Value) -> Result<Value> {
    let is_dynamic = call.inputs().iter().any(|port| call[port.value].known_shape().is_none());
    let holds_bounds = matches!(call[sizes].dtype, DType::I32 | DType::I64);
    if !(is_dynamic && holds_bounds && call[sizes].is_constant()) {
        return Ok(sizes);
    }
    let is_open = call.with_scalar(Binary::Equal, sizes, -1)?;
    let far = call.scalar_like(sizes, FAR_BOUND)?;
    call.select(is_open, far, sizes)
}

/// The input cut into `num_split` parts along the axis that the single integer `split_dim` names.
/// The parts are of one size, except that the last may be shorter.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_Split(
    input: odla_value,
    split_dim: odla_value,
    num_split: odla_int32,
    value_ids: odla_value_ids,
) -> odla_values {
    // SAFETY: the ids are the caller's.
    unsafe {
        operators("odla_Split", &value_ids, |call| {
            let operands @ [input, split_dim] = call.operands([input, split_dim])?;
            call[split_dim].integer("the axis")?;
            let (count, most) = (num_split as usize, ODLA_MAX_OUTPUTS);
            ensure!((1..=most).contains(&count), "expected 1 to {most} parts, found {num_split}");
            let types = |b: &Builder| Ok(vec![open_type(b, input)?; count]);
            let parts = call.deferrable(
                &operands,
                |at| at == 1,
                types,
                Late::Split { count: count as u16 },
            )?;
            parts.iter().for_each(|&part| caller_knows_size(call, part, input));
            Ok(parts)
        })
    }
}
