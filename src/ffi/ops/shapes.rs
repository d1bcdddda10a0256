//! Operators that give elements another shape.

use super::frameworks::narrow_sizes;
use super::parameters::{batch_size, caller_knows_size, open_type, shape_list, signed_list};
use crate::error::Result;
use crate::ffi::abi::*;
use crate::ffi::operator::{Call, operator};
use crate::graph::primitive::Pad;
use crate::graph::{Dim, Dims, Value};
use crate::ops::{Builder, Late};
use crate::tensor::Shape;

/// The sizes of the input, as a vector of ODLA_INT64. Where they, or what is computed from them,
/// meet an operand of ODLA_INT32, they take that type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_Shape(
    input: odla_value,
    output_dims: odla_value_shape,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe {
        operator("odla_Shape", value_id, |call| {
            let input = call.operand(input)?;
            let sizes = call.shape_of(input)?;
            call.declared(sizes, &output_dims)
        })
    }
}

/// The same elements in the shape `output_dims`. Its last -1 stands for the rest, and each earlier
/// one keeps the size that the input has there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_Reshape(
    input: odla_value,
    output_dims: odla_value_shape,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe {
        operator("odla_Reshape", value_id, |call| {
            let input = call.operand(input)?;
            let (entries, own) = (output_dims.entries()?, call.dims(input)?);
            let rest = entries.iter().rposition(|&size| size == -1);
            let dim = |(axis, &size): (usize, &i64)| match own.get(axis) {
                Some(&kept) if size == -1 && Some(axis) != rest => kept,
                _ => Dim::int(size),
            };
            call.reshape(input, &entries.iter().enumerate().map(dim).collect::<Dims>())
        })
    }
}

/// The same elements in the shape that an integer vector holds. There, 0 keeps the size that the
/// input has, and -1 stands for the rest.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_ReshapeDynamic(
    input: odla_value,
    output_shape: odla_value,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe {
        operator("odla_ReshapeDynamic", value_id, |call| {
            let operands = call.operands([input, output_shape])?;
            let result = call.reshape_copying(operands[0], operands[1])?;
            caller_knows_size(call, result, operands[0]);
            Ok(result)
        })
    }
}

/// The input without `axes`, whose sizes must be 1. With no axes, without every dimension that is
/// declared to be 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_Squeeze(
    input: odla_value,
    num_of_axes: odla_size_t,
    axes: *const odla_uint32,
    output_dims: odla_value_shape,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the arrays and the id are the caller's.
    unsafe {
        operator("odla_Squeeze", value_id, |call| {
            let input = call.operand(input)?;
            let mut axes = signed_list(axes.cast(), num_of_axes, "the axes")?;
            if axes.is_empty() {
                axes.extend(
                    (0..)
                        .zip(call.dims(input)?)
                        .filter(|(_, size)| *size == Dim::ONE)
                        .map(|(axis, _)| axis),
                );
            }
            let result = call.squeeze(input, &axes)?;
            call.declared(result, &output_dims)
        })
    }
}

/// The input with its axes in the order that `permutations` lists, or reversed if that is empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_Transpose(
    input: odla_value,
    permutations: odla_value_shape,
    output_dims: odla_value_shape,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe {
        operator("odla_Transpose", value_id, |call| {
            let input = call.operand(input)?;
            let mut order = permutations
                .entries()?
                .iter()
                .map(|&axis| call.axis(input, axis))
                .collect::<Result<Shape>>()?;
            if order.is_empty() {
                order.extend((0..call.rank(input)?).rev());
            }
            let result = call.transpose(input, &order)?;
            call.declared(result, &output_dims)
        })
    }
}

fn broadcast(call: &mut Call, input: odla_value, shape: &odla_value_shape) -> Result<Value> {
    let input = call.operand(input)?;
    let mut dims: Dims = shape.entries()?.iter().map(|&size| Dim::int(size)).collect();
    let own = call.dims(input)?;
    let (rank, batch) = (dims.len(), batch_size(call));
    for (axis, dim) in dims.iter_mut().enumerate().filter(|(_, dim)| **dim == Dim::int(-1)) {
        let kept = own.len().checked_sub(rank - axis).map_or(Dim::ONE, |axis| own[axis]);
        *dim = batch.filter(|_| axis == 0 && kept == Dim::ONE).unwrap_or(kept);
    }
    let result = call.broadcast(input, &dims)?;
    call.declared(result, shape)
}

/// The input broadcast to `output_shape`. There, -1 keeps the size of the input, or in the first
/// place stretches a size of 1 to the dynamic batch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_Broadcast(
    input: odla_value,
    output_shape: odla_value_shape,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe { operator("odla_Broadcast", value_id, |call| broadcast(call, input, &output_shape)) }
}

/// The same as `odla_Broadcast`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_ExpandDims(
    input: odla_value,
    output_dims: odla_value_shape,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe { operator("odla_ExpandDims", value_id, |call| broadcast(call, input, &output_dims)) }
}

/// The inputs joined along an axis. A scalar counts as a vector of one element.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_Concat(
    inputs: odla_values,
    axis: odla_int32,
    output_shape: odla_value_shape,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe {
        operator("odla_Concat", value_id, |call| {
            let mut inputs = call.list(&inputs)?;
            narrow_sizes(call, &mut inputs)?;
            for input in &mut inputs {
                if call.rank(*input)? == 0 {
                    *input = call.ravel(*input)?;
                }
            }
            let result = call.concat(&inputs, axis.into())?;
            call.declared(result, &output_shape)
        })
    }
}

/// The inputs, all of one shape, joined along a new axis.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_Stack(
    inputs: odla_values,
    axis: odla_int32,
    output_shape: odla_value_shape,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe {
        operator("odla_Stack", value_id, |call| {
            let mut inputs = call.list(&inputs)?;
            narrow_sizes(call, &mut inputs)?;
            let result = call.stack(&inputs, axis.into())?;
            call.declared(result, &output_shape)
        })
    }
}

/// The input with zeros around it. Each array has an entry for each dimension, or is NULL for none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_Pad(
    input: odla_value,
    padding_front: *const odla_uint32,
    padding_back: *const odla_uint32,
    output_dims: odla_value_shape,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the arrays and the id are the caller's.
    unsafe {
        operator("odla_Pad", value_id, |call| {
            let input = call.operand(input)?;
            let rank = call.rank(input)?;
            let front = shape_list(padding_front, rank, 0, "the front paddings")?;
            let back = shape_list(padding_back, rank, 0, "the back paddings")?;
            let amounts =
                call.sizes(&front.into_iter().chain(back).map(Dim::from).collect::<Dims>())?;
            let result = call.pad(Pad::Constant, [input, amounts], None, None)?;
            call.declared(result, &output_dims)
        })
    }
}

/// The input repeated along each dimension, as often as `repeat` says.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_Tile(
    input: odla_value,
    repeat: *const odla_uint32,
    output_dims: odla_value_shape,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the arrays and the id are the caller's.
    unsafe {
        operator("odla_Tile", value_id, |call| {
            let input = call.operand(input)?;
            let counts = signed_list(repeat.cast(), call.rank(input)?, "the repeat counts")?;
            let result = call.tile(input, &counts.into_iter().map(Dim::int).collect::<Dims>())?;
            call.declared(result, &output_dims)
        })
    }
}

/// `odla_Tile`, with the counts in an integer vector.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_TileDynamic(
    input: odla_value,
    repeat: odla_value,
    output_dims: odla_value_shape,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe {
        operator("odla_TileDynamic", value_id, |call| {
            let operands @ [input, _] = call.operands([input, repeat])?;
            let types = |b: &Builder| Ok(vec![open_type(b, input)?]);
            let tiled = call.deferrable(&operands, |at| at == 1, types, Late::Tile)?;
            call.declared(tiled[0], &output_dims)
        })
    }
}
