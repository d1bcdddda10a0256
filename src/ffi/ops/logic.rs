//! Logic, in which any number but 0 is true. A result is 0 or 1 in the type of the operands.

use super::frameworks::{align_vector, narrow_sizes};
use crate::error::Result;
use crate::ffi::abi::*;
use crate::ffi::operator::{Call, operator};
use crate::graph::primitive::{Binary, Unary};
use crate::graph::{Value, broadcast};
use crate::tensor::DType;

fn truth(call: &mut Call, x: Value) -> Result<Value> {
    call[x].expect(|dtype| dtype != DType::Str, "bools or numbers")?;
    call.cast(x, DType::Bool)
}

fn connect(call: &mut Call, connective: Binary, operands: [odla_value; 2]) -> Result<Value> {
    let [lhs, rhs] = call.operands(operands)?;
    call[rhs].expect_like(&call[lhs])?;
    let (dtype, truths) = (call[lhs].dtype, [truth(call, lhs)?, truth(call, rhs)?]);
    let result = call.apply(connective, &truths)?;
    call.cast(result, dtype)
}

/// Whether both are true. Any number but 0 is true.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_And(
    lhs: odla_value,
    rhs: odla_value,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe { operator("odla_And", value_id, |call| connect(call, Binary::And, [lhs, rhs])) }
}

/// Whether either is true. Any number but 0 is true.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_Or(
    lhs: odla_value,
    rhs: odla_value,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe { operator("odla_Or", value_id, |call| connect(call, Binary::Or, [lhs, rhs])) }
}

/// Whether just one is true. Any number but 0 is true.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_Xor(
    lhs: odla_value,
    rhs: odla_value,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe { operator("odla_Xor", value_id, |call| connect(call, Binary::Xor, [lhs, rhs])) }
}

/// Whether each element is false. Any number but 0 is true.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_Not(input: odla_value, value_id: odla_value_id) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe {
        operator("odla_Not", value_id, |call| {
            let input = call.operand(input)?;
            let (dtype, holds) = (call[input].dtype, truth(call, input)?);
            let result = call.apply(Unary::Not, &[holds])?;
            call.cast(result, dtype)
        })
    }
}

/// `a` where the condition is true, and `b` elsewhere. All three broadcast. A vector of
/// conditions that is as long as the first dimension, and not as the last, picks whole rows, as in
/// TensorFlow.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_Select(
    condition: odla_value,
    a: odla_value,
    b: odla_value,
    output_dims: odla_value_shape,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe {
        operator("odla_Select", value_id, |call| {
            let [condition, mut choices @ ..] = call.operands([condition, a, b])?;
            narrow_sizes(call, &mut choices)?;
            let (mut condition, [a, b]) = (truth(call, condition)?, choices);
            let dims = broadcast(&call[a].dims, &call[b].dims)?;
            // The condition stretches a last size of 1, unless the caller declares that it stays.
            let stays_one = matches!(output_dims.entries(), Ok([.., 1]));
            if dims.last().and_then(|last| last.known()).is_some_and(|last| last != 1 || stays_one)
            {
                condition = align_vector(call, condition, &dims, 0)?;
            }
            let result = call.select(condition, a, b)?;
            call.declared(result, &output_dims)
        })
    }
}
