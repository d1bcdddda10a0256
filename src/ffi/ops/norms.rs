//! Normalisations.

use std::mem::MaybeUninit;

use super::parameters::{image_layout, signed_list};
use crate::error::{Result, ensure};
use crate::ffi::abi::*;
use crate::ffi::operator::{Call, operator};
use crate::graph::Value;

/// A scale and an offset for `x`, each given as a value or, if that is NULL, as a number.
fn affine(
    call: &mut Call,
    x: Value,
    [scale, offset]: [(odla_value, f32); 2],
) -> Result<[Option<Value>; 2]> {
    let mut either =
        |(value, number): (odla_value, f32), neutral: f32| match call.optional(value)? {
            None if number != neutral => call.scalar_like(x, number).map(Some),
            given => Ok(given),
        };
    Ok([either(scale, 1.0)?, either(offset, 0.0)?])
}

/// (input - mean) / sqrt(var + epsilon) * scale + offset, with an element of each for each channel.
/// Where `scale` or `offset` is NULL, `scalar_scale` or `scalar_offset` takes its place.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_BatchNormalization(
    input: odla_value,
    input_layout: MaybeUninit<odla_memory_layout>,
    mean: odla_value,
    var: odla_value,
    epsilon: odla_float32,
    scale: odla_value,
    offset: odla_value,
    scalar_scale: odla_float32,
    scalar_offset: odla_float32,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the enums and the id are the caller's.
    unsafe {
        operator("odla_BatchNormalization", value_id, |call| {
            let [input, mean, var] = call.operands([input, mean, var])?;
            call[input].expect_float()?;
            let mut either = |value, number: f32| {
                call.optional(value)?.map_or_else(|| call.scalar_like(input, number), Ok)
            };
            let vectors = [mean, var, either(scale, scalar_scale)?, either(offset, scalar_offset)?];
            call.batch_norm(input, image_layout(input_layout)?, vectors, epsilon)
        })
    }
}

/// Gives each channel of each image a mean of 0 and a variance of 1, then scales and offsets it as
/// `odla_BatchNormalization` does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_InstanceNormalization(
    input: odla_value,
    input_layout: MaybeUninit<odla_memory_layout>,
    epsilon: odla_float32,
    scale: odla_value,
    offset: odla_value,
    scalar_scale: odla_float32,
    scalar_offset: odla_float32,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the enums and the id are the caller's.
    unsafe {
        operator("odla_InstanceNormalization", value_id, |call| {
            let input = call.operand(input)?;
            let affine = affine(call, input, [(scale, scalar_scale), (offset, scalar_offset)])?;
            call.group_norm(input, image_layout(input_layout)?, None, affine, epsilon)
        })
    }
}

/// Gives each of `groups` runs of channels in each image a mean of 0 and a variance of 1, then
/// scales and offsets each channel as `odla_BatchNormalization` does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_GroupNormalization(
    input: odla_value,
    input_layout: MaybeUninit<odla_memory_layout>,
    groups: odla_int32,
    epsilon: odla_float32,
    scale: odla_value,
    offset: odla_value,
    scalar_scale: odla_float32,
    scalar_offset: odla_float32,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the enums and the id are the caller's.
    unsafe {
        operator("odla_GroupNormalization", value_id, |call| {
            let input = call.operand(input)?;
            ensure!(groups > 0, "the number of groups must be positive, found {groups}");
            let affine = affine(call, input, [(scale, scalar_scale), (offset, scalar_offset)])?;
            call.group_norm(
                input,
                image_layout(input_layout)?,
                Some(groups as usize),
                affine,
                epsilon,
            )
        })
    }
}

/// Gives the elements over `axes`, or with none over the last axis, a mean of 0 and a variance
/// of 1. The optional `scale` and `offset` have an element for each of them, or broadcast.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_LayerNorm(
    input: odla_value,
    num_of_axes: odla_size_t,
    axes: *const odla_int32,
    epsilon: odla_float32,
    scale: odla_value,
    offset: odla_value,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the arrays and the id are the caller's.
    unsafe {
        operator("odla_LayerNorm", value_id, |call| {
            let input = call.operand(input)?;
            let affine = [call.optional(scale)?, call.optional(offset)?];
            let axes = signed_list(axes, num_of_axes, "the axes")?;
            call.layer_norm(input, if axes.is_empty() { &[-1] } else { &axes }, affine, epsilon)
        })
    }
}

/// input / (sum(|input|^p) + epsilon)^(1 / p) over `axes`, or with none over the channels. The
/// optional `scale` has an element for each channel, or one for all.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_LpNormalize(
    input: odla_value,
    p: odla_int32,
    input_layout: MaybeUninit<odla_memory_layout>,
    axes_size: odla_size_t,
    axes: *const odla_int32,
    epsilon: odla_float32,
    scale: odla_value,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the arrays, the enums and the id are the caller's.
    unsafe {
        operator("odla_LpNormalize", value_id, |call| {
            let input = call.operand(input)?;
            let layout = image_layout(input_layout)?;
            let mut axes = signed_list(axes, axes_size, "the axes")?;
            if axes.is_empty() {
                axes.push(call.channel_axis(input, layout)?.0);
            }
            let normal = call.lp_normalize(input, p.into(), &axes, epsilon)?;
            let Some(scale) = call.optional(scale)? else { return Ok(normal) };
            let scale = call.per_channel(scale, input, layout, "the scale")?;
            call.mul(normal, scale)
        })
    }
}

/// input / (bias + alpha * m)^beta, where m is the mean square of the `window_size` channels around
/// each element.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_LRN(
    input: odla_value,
    input_layout: MaybeUninit<odla_memory_layout>,
    window_size: odla_int32,
    alpha: odla_float32,
    beta: odla_float32,
    bias: odla_float32,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the enums and the id are the caller's.
    unsafe {
        operator("odla_LRN", value_id, |call| {
            let input = call.operand(input)?;
            call.local_response_norm(
                input,
                image_layout(input_layout)?,
                window_size.into(),
                [alpha, beta, bias],
            )
        })
    }
}

/// Batch normalisation whose `mean` and `var` are variables.
///
/// Inference uses them. Training uses the statistics of the batch, and moves the variables towards
/// those, keeping the share `momentum`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odlax_RunningBatchNormalization(
    input: odla_value,
    input_layout: MaybeUninit<odla_memory_layout>,
    mean: odla_value,
    var: odla_value,
    epsilon: odla_float32,
    scale: odla_value,
    offset: odla_value,
    momentum: odla_float32,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the enum and the id are the caller's.
    unsafe {
        operator("odlax_RunningBatchNormalization", value_id, |call| {
            ensure!(call.scopes().is_empty(), "an update cannot be added inside an If or a loop");
            let [input, vectors @ ..] = call.operands([input, mean, var, scale, offset])?;
            call.running_batch_norm(
                input,
                image_layout(input_layout)?,
                vectors,
                [epsilon, momentum],
            )
        })
    }
}
