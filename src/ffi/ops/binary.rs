//! Functions of two or more elements. Their operands broadcast as in numpy.

use super::frameworks::{align_vector, narrow_sizes};
use crate::error::Result;
use crate::ffi::abi::*;
use crate::ffi::operator::{Call, operator};
use crate::graph::Value;
use crate::graph::primitive::{Binary, Unary};

/// Two operands that must have one element type.
fn alike(call: &mut Call, operands: [odla_value; 2]) -> Result<[Value; 2]> {
    let mut operands = call.operands(operands)?;
    narrow_sizes(call, &mut operands).map(|()| operands)
}

unsafe fn binary(
    name: &'static str,
    function: Binary,
    operands: [odla_value; 2],
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: passed on to the caller.
    unsafe {
        operator(name, value_id, |call| {
            let operands = alike(call, operands)?;
            call.apply(function, &operands)
        })
    }
}

/// lhs + rhs. Like all operators of two operands it broadcasts as numpy does, and integers wrap.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_Add(
    lhs: odla_value,
    rhs: odla_value,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe { binary("odla_Add", Binary::Add, [lhs, rhs], value_id) }
}

/// lhs - rhs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_Sub(
    lhs: odla_value,
    rhs: odla_value,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe { binary("odla_Sub", Binary::Sub, [lhs, rhs], value_id) }
}

/// lhs * rhs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_Mul(
    lhs: odla_value,
    rhs: odla_value,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe { binary("odla_Mul", Binary::Mul, [lhs, rhs], value_id) }
}

/// lhs / rhs. Integers round towards zero, and dividing one by zero is an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_Div(
    lhs: odla_value,
    rhs: odla_value,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe { binary("odla_Div", Binary::Div, [lhs, rhs], value_id) }
}

/// The remainder of lhs / rhs. It has the sign of `rhs` if `fmod` is 0, and else that of `lhs`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_Mod(
    lhs: odla_value,
    rhs: odla_value,
    fmod: odla_int64,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe {
        binary("odla_Mod", if fmod == 0 { Binary::Mod } else { Binary::Rem }, [lhs, rhs], value_id)
    }
}

/// `base` to the power `exponent`, in the type of `base`. The two may differ in type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_Pow(
    base: odla_value,
    exponent: odla_value,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe {
        operator("odla_Pow", value_id, |call| {
            let operands = call.operands([base, exponent])?;
            call.apply(Binary::Pow, &operands)
        })
    }
}

/// The greater of each pair, or NaN if either is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_Max(
    lhs: odla_value,
    rhs: odla_value,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe { binary("odla_Max", Binary::Max, [lhs, rhs], value_id) }
}

/// The lesser of each pair, or NaN if either is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_Min(
    lhs: odla_value,
    rhs: odla_value,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe { binary("odla_Min", Binary::Min, [lhs, rhs], value_id) }
}

/// input * slope where `input` is negative, and `input` elsewhere. A vector of slopes that is as
/// long as dimension 1, and not as the last, has one for each channel, as in Caffe.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_PRelu(
    input: odla_value,
    slope: odla_value,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe {
        operator("odla_PRelu", value_id, |call| {
            let [input, slope] = call.operands([input, slope])?;
            let dims = call.dims(input)?;
            let slope = align_vector(call, slope, &dims, 1)?;
            call.apply(Binary::PRelu, &[input, slope])
        })
    }
}

/// The bits of each integer shifted. Those that leave are lost, and a right shift keeps the sign.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_Shift(
    input: odla_value,
    shift_amount: odla_value,
    is_left_shift: odla_bool,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe {
        let function = if is_left_shift != 0 { Binary::ShiftLeft } else { Binary::ShiftRight };
        binary("odla_Shift", function, [input, shift_amount], value_id)
    }
}

/// The square of lhs - rhs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_SquaredDifference(
    lhs: odla_value,
    rhs: odla_value,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe {
        operator("odla_SquaredDifference", value_id, |call| {
            let [lhs, rhs] = alike(call, [lhs, rhs])?;
            let difference = call.sub(lhs, rhs)?;
            call.mul(difference, difference)
        })
    }
}

/// The mean of the inputs, element by element.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_Mean(inputs: odla_values, value_id: odla_value_id) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe {
        operator("odla_Mean", value_id, |call| {
            let mut inputs = call.list(&inputs)?;
            narrow_sizes(call, &mut inputs)?;
            call.mean(&inputs)
        })
    }
}

/// Whether lhs == rhs, as ODLA_BOOL. Strings are compared by content.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_Equal(
    lhs: odla_value,
    rhs: odla_value,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe { binary("odla_Equal", Binary::Equal, [lhs, rhs], value_id) }
}

/// Whether lhs != rhs, as ODLA_BOOL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_NotEqual(
    lhs: odla_value,
    rhs: odla_value,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe {
        operator("odla_NotEqual", value_id, |call| {
            let operands = alike(call, [lhs, rhs])?;
            let equal = call.apply(Binary::Equal, &operands)?;
            call.apply(Unary::Not, &[equal])
        })
    }
}

/// Whether lhs < rhs, as ODLA_BOOL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_Less(
    lhs: odla_value,
    rhs: odla_value,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe { binary("odla_Less", Binary::Less, [lhs, rhs], value_id) }
}

/// Whether lhs <= rhs, as ODLA_BOOL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_LessOrEqual(
    lhs: odla_value,
    rhs: odla_value,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe { binary("odla_LessOrEqual", Binary::LessOrEqual, [lhs, rhs], value_id) }
}

/// Whether lhs > rhs, as ODLA_BOOL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_Greater(
    lhs: odla_value,
    rhs: odla_value,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe { binary("odla_Greater", Binary::Less, [rhs, lhs], value_id) }
}

/// Whether lhs >= rhs, as ODLA_BOOL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_GreaterOrEqual(
    lhs: odla_value,
    rhs: odla_value,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe { binary("odla_GreaterOrEqual", Binary::LessOrEqual, [rhs, lhs], value_id) }
}
