//! Operators that search or scan along one axis.

use super::parameters::expect_index_type;
use crate::error::Result;
use crate::ffi::abi::*;
use crate::ffi::operator::{Call, dtype, operator, operators};
use crate::graph::Value;
use crate::graph::primitive::GatherElements;
use crate::ops::Late;
use crate::tensor::DType;

/// `positions` along an axis of some source, in the type that the caller declared for them.
unsafe fn as_indices(
    call: &mut Call,
    positions: Value,
    (source, axis): (Value, i64),
    declared: &odla_value_type,
) -> Result<Value> {
    // SAFETY: passed on to the caller.
    let dtype = unsafe { dtype(declared.element_type) }?;
    expect_index_type(
        &call[positions].with_dtype(dtype),
        call[source].dims[call.axis(source, axis)?],
    )?;
    let indices = call.cast(positions, dtype)?;
    call.declared(indices, &declared.shape)
}

/// The position of the greatest element along an axis, in the integer type of `output_value_type`.
/// Of equal elements the first wins, or with `return_last_index` the last.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_ArgMax(
    input: odla_value,
    axis: odla_int32,
    keep_dims: odla_bool,
    return_last_index: odla_bool,
    output_value_type: odla_value_type,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the enums and the id are the caller's.
    unsafe {
        operator("odla_ArgMax", value_id, |call| {
            let input = call.operand(input)?;
            let found =
                call.arg_reduce(input, axis.into(), true, return_last_index != 0, keep_dims != 0)?;
            as_indices(call, found, (input, axis.into()), &output_value_type)
        })
    }
}

/// The position of the least element along an axis, in the integer type of `output_value_type`. Of
/// equal elements the first wins, or with `return_last_index` the last.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_ArgMin(
    input: odla_value,
    axis: odla_int32,
    keep_dims: odla_bool,
    return_last_index: odla_bool,
    output_value_type: odla_value_type,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the enums and the id are the caller's.
    unsafe {
        operator("odla_ArgMin", value_id, |call| {
            let input = call.operand(input)?;
            let found =
                call.arg_reduce(input, axis.into(), false, return_last_index != 0, keep_dims != 0)?;
            as_indices(call, found, (input, axis.into()), &output_value_type)
        })
    }
}

/// The `k` largest or smallest elements along an axis, and then their positions. They come best
/// first if `sorted`, and else in the order of the input. Of equal elements the earlier wins.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_TopK(
    input: odla_value,
    k: odla_uint32,
    largest: odla_bool,
    sorted: odla_bool,
    axis: odla_uint32,
    output_value_type: odla_value_type,
    output_value_index_type: odla_value_type,
    value_ids: odla_value_ids,
) -> odla_values {
    // SAFETY: the enums and the ids are the caller's.
    unsafe {
        operators("odla_TopK", &value_ids, |call| {
            let (input, axis) = (call.operand(input)?, axis.cast_signed().into());
            let k = call.scalar(DType::I64, i64::from(k))?;
            let mut best = call.top_k(input, k, axis, largest != 0)?;
            if sorted == 0 {
                best[1] = call.top_k(best[1], k, axis, false)?[0];
                let gather = GatherElements { axis: call.axis(input, axis)? };
                best[0] = call.apply(gather, &[input, best[1]])?;
            }
            let values = call.cast(best[0], dtype(output_value_type.element_type)?)?;
            let values = call.declared(values, &output_value_type.shape)?;
            Ok([values, as_indices(call, best[1], (input, axis), &output_value_index_type)?])
        })
    }
}

/// The running sum along the axis that the single integer `axis` names. With `exclusion` each sum
/// leaves out its own element, and with `reverse` it runs from the end.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_CumSum(
    input: odla_value,
    axis: odla_value,
    exclusion: odla_bool,
    reverse: odla_bool,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe {
        operator("odla_CumSum", value_id, |call| {
            let operands @ [input, axis] = call.operands([input, axis])?;
            call[axis].integer("the axis")?;
            let sum = Late::CumulativeSum { exclusive: exclusion != 0, reverse: reverse != 0 };
            let sums =
                call.deferrable(&operands, |at| at == 1, |b| Ok(vec![b[input].ty.clone()]), sum)?;
            // A deferred result has lost its ties to the sizes of the arguments.
            let dims = call.dims(input)?;
            call.reshape(sums[0], &dims)
        })
    }
}
