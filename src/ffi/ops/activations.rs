//! Activation functions.

use super::parameters::unary;
use crate::ffi::abi::*;
use crate::ffi::operator::operator;
use crate::graph::primitive::Unary;

/// max(x, 0).
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_Relu(input: odla_value, value_id: odla_value_id) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe { unary("odla_Relu", Unary::RELU, input, value_id) }
}

/// alpha * x below zero, and x elsewhere.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_LeakyRelu(
    input: odla_value,
    alpha: odla_float32,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe { unary("odla_LeakyRelu", Unary::LeakyRelu { alpha }, input, value_id) }
}

/// alpha * (exp(x) - 1) below zero, and x elsewhere.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_Elu(
    input: odla_value,
    alpha: odla_float32,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe { unary("odla_Elu", Unary::Elu { alpha }, input, value_id) }
}

/// `gamma` times the ELU of x.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_Selu(
    input: odla_value,
    alpha: odla_float32,
    gamma: odla_float32,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe {
        operator("odla_Selu", value_id, |call| {
            let input = call.operand(input)?;
            call.selu(input, alpha, gamma)
        })
    }
}

/// alpha * (exp(x / alpha) - 1) below zero, and x elsewhere.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_Celu(
    input: odla_value,
    alpha: odla_float32,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe {
        operator("odla_Celu", value_id, |call| {
            let input = call.operand(input)?;
            call.celu(input, alpha)
        })
    }
}

/// x * (1 + erf(x / sqrt(2))) / 2, or with `use_approx` its approximation by tanh.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_Gelu(
    input: odla_value,
    use_approx: odla_bool,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe {
        unary(
            "odla_Gelu",
            if use_approx != 0 { Unary::GeluTanh } else { Unary::Gelu },
            input,
            value_id,
        )
    }
}

/// 1 / (1 + exp(-x)).
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_Sigmoid(input: odla_value, value_id: odla_value_id) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe { unary("odla_Sigmoid", Unary::Sigmoid, input, value_id) }
}

/// alpha * x + beta, held between 0 and 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_HardSigmoid(
    input: odla_value,
    alpha: odla_float32,
    beta: odla_float32,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe { unary("odla_HardSigmoid", Unary::HardSigmoid { alpha, beta }, input, value_id) }
}

/// x * sigmoid(x).
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_Swish(input: odla_value, value_id: odla_value_id) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe { unary("odla_Swish", Unary::Silu, input, value_id) }
}

/// x * min(max(x / 6 + 1 / 2, 0), 1).
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_HardSwish(input: odla_value, value_id: odla_value_id) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe { unary("odla_HardSwish", Unary::HardSwish, input, value_id) }
}

/// log(1 + exp(x)).
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_Softplus(input: odla_value, value_id: odla_value_id) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe { unary("odla_Softplus", Unary::Softplus, input, value_id) }
}

/// x / (1 + |x|).
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_Softsign(input: odla_value, value_id: odla_value_id) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe { unary("odla_Softsign", Unary::Softsign, input, value_id) }
}

/// x + bias below -lambd, x - bias above lambd, and 0 between them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_Shrink(
    input: odla_value,
    bias: odla_float32,
    lambd: odla_float32,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe {
        operator("odla_Shrink", value_id, |call| {
            let input = call.operand(input)?;
            call.shrink(input, bias, lambd)
        })
    }
}

/// x above `alpha`, and 0 elsewhere.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_ThresholdedRelu(
    input: odla_value,
    alpha: odla_float32,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe {
        operator("odla_ThresholdedRelu", value_id, |call| {
            let input = call.operand(input)?;
            call.thresholded_relu(input, alpha)
        })
    }
}

/// exp(x) over its sum along one axis.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_Softmax(
    input: odla_value,
    axis: odla_int32,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe {
        operator("odla_Softmax", value_id, |call| {
            let input = call.operand(input)?;
            call.softmax(input, axis.into(), false)
        })
    }
}

/// The logarithm of the softmax along one axis.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_LogSoftmax(
    input: odla_value,
    axis: odla_int32,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe {
        operator("odla_LogSoftmax", value_id, |call| {
            let input = call.operand(input)?;
            call.softmax(input, axis.into(), true)
        })
    }
}

/// 1 at the first greatest element along one axis, and 0 elsewhere.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_Hardmax(
    input: odla_value,
    axis: odla_int32,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe {
        operator("odla_Hardmax", value_id, |call| {
            let input = call.operand(input)?;
            call.hardmax(input, axis.into())
        })
    }
}

/// In a training step, zeroes each element by the chance `dropout_prob`, and scales the others to
/// make up for it. In inference the result is the input.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_Dropout(
    input: odla_value,
    dropout_prob: odla_float32,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe {
        operator("odla_Dropout", value_id, |call| {
            let input = call.operand(input)?;
            Ok(call.dropout(input, dropout_prob, None)?[0])
        })
    }
}
