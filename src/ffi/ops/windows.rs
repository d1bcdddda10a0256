//! Convolution and pooling.

use std::mem::MaybeUninit;
use std::ptr;

use super::parameters::{image_layout, shape_list};
use crate::error::{Result, ensure, invalid};
use crate::ffi::abi::*;
use crate::ffi::operator::{Call, array, operator};
use crate::graph::primitive::{Conv, ConvTranspose, Padding, Pool, Pooling, Window};
use crate::graph::{Dim, Dims, Value, ValueType};
use crate::ops::{KernelLayout, Layout};
use crate::tensor::DType;

/// The window that slides over `image`. Each list has an entry for each spatial dimension.
unsafe fn window(
    call: &Call,
    image: Value,
    [strides, dilations, front, back]: [*const odla_uint32; 4],
) -> Result<Window> {
    let rank = call.rank(image)?.saturating_sub(2);
    ensure!(rank > 0, "an image needs a batch, channels and pixels, found {}", call[image].ty);
    // SAFETY: passed on to the caller.
    let list = |start, default, what| unsafe { shape_list(start, rank, default, what) };
    let (front, back) =
        (list(front, 0, "the front paddings")?, list(back, 0, "the back paddings")?);
    Ok(Window {
        strides: list(strides, 1, "the strides")?,
        dilations: list(dilations, 1, "the dilations")?,
        padding: Padding::Explicit { front, back },
        ceil: false,
    })
}

/// Carries out a pool, whose lists are the window's sizes, the strides and both paddings.
unsafe fn pool(
    call: &mut Call,
    kind: Pooling,
    (input, input_layout): (odla_value, MaybeUninit<odla_memory_layout>),
    [window_dims, strides, front, back]: [*const odla_uint32; 4],
    output_dims: &odla_value_shape,
) -> Result<Value> {
    let input = call.operand(input)?;
    // SAFETY: passed on to the caller.
    let (window, taps, layout) = unsafe {
        let window = window(call, input, [strides, ptr::null(), front, back])?;
        let taps = array(window_dims, window.strides.len(), "the window")?;
        (window, taps, image_layout(input_layout)?)
    };
    let mut pool = Pool { kind, taps: taps.iter().map(|&size| size as usize).collect(), window };
    let declared = output_dims.entries().unwrap_or_default();
    pool.window.ceil = declares_ceil_mode(&pool, layout, &call[input].dims, declared);
    let result = call.pool(pool, layout, input)?;
    declared_images(call, result, output_dims)
}

/// Whether the `declared` result of pooling `image` has the pixels of ceil mode, and not those of
/// floor mode. Nothing else in a call tells the two apart.
fn declares_ceil_mode(pool: &Pool, layout: Layout, image: &[Dim], declared: &[i64]) -> bool {
    let first = 1 + usize::from(layout == Layout::ChannelsFirst);
    let pixels = first..first + pool.taps.len();
    let taps: Dims = pool.taps.iter().map(|&taps| taps.into()).collect();
    let one_channel = [&[Dim::ONE], &image[pixels.clone()], &[Dim::ONE]].concat();
    let one_channel = ValueType::new(DType::F32, one_channel);
    let agrees = |ceil| {
        let result = Window { ceil, ..pool.window.clone() }.result(&one_channel, &taps, Dim::ONE);
        let is_declared = |(dim, &size): (&Dim, &i64)| size < 0 || dim.may_equal(Dim::int(size));
        result.is_ok_and(|ty| ty.dims[1..].iter().zip(&declared[pixels.clone()]).all(is_declared))
    };
    declared.len() == image.len() && !agrees(false) && agrees(true)
}

/// [`Call::declared`], which an open batch does not keep from checking the size of each image.
fn declared_images(
    call: &mut Call,
    result: Value,
    output_dims: &odla_value_shape,
) -> Result<Value> {
    let ty = &call[result].ty;
    if let Ok(entries @ [-1, image @ ..]) = output_dims.entries()
        && entries.len() == ty.rank()
        && image.iter().all(|&size| size >= 0)
    {
        let declared: Dim = image.iter().map(|&size| Dim::int(size)).product();
        let agrees = declared.may_equal(ty.dims[1..].iter().copied().product());
        ensure!(agrees, "output_dims is {entries:?}, but the operands give {ty}");
    }
    call.declared(result, output_dims)
}

unsafe fn kernel_order(raw: MaybeUninit<odla_memory_layout>) -> Result<KernelLayout> {
    use odla_memory_layout::*;
    // SAFETY: passed on to the caller.
    match unsafe { CEnum::read(raw) }? {
        named @ (ODLA_CHANNELS_FIRST | ODLA_CHANNELS_LAST) => {
            Err(invalid!("expected a kernel layout such as ODLA_OIS, found {named:?}"))
        }
        named => Ok(KernelLayout {
            spatial_first: matches!(named, ODLA_SIO | ODLA_SOI),
            inputs_first: matches!(named, ODLA_SIO | ODLA_IOS),
        }),
    }
}

/// A convolution in `group` groups, and then an optional bias.
///
/// The arrays have an entry for each spatial dimension, and NULL stands for strides and dilations
/// of 1 and no padding. In `kernel_layout`, O is the output channels and I the input channels of
/// one group. The kernel may instead have all input channels as I and the outputs of one group as
/// O, as a depthwise [..., in, multiplier] kernel does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_Conv(
    input: odla_value,
    input_layout: MaybeUninit<odla_memory_layout>,
    group: odla_uint32,
    kernel: odla_value,
    kernel_layout: MaybeUninit<odla_memory_layout>,
    strides: *const odla_uint32,
    dilations: *const odla_uint32,
    paddings_front: *const odla_uint32,
    paddings_back: *const odla_uint32,
    bias: odla_value,
    output_dims: odla_value_shape,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the arrays, the enums and the id are the caller's.
    unsafe {
        operator("odla_Conv", value_id, |call| {
            let ([input, kernel], bias) = (call.operands([input, kernel])?, call.optional(bias)?);
            let (layout, groups) = (image_layout(input_layout)?, group as usize);
            let window = window(call, input, [strides, dilations, paddings_front, paddings_back])?;
            let order = kernel_order(kernel_layout)?;
            let (_, channels) = call.channel_axis(input, layout)?;
            let weights = call.conv_weights(kernel, order, channels, groups)?;
            let result = call.conv(Conv { window, groups }, layout, [input, weights], bias)?;
            declared_images(call, result, &output_dims)
        })
    }
}

/// A transposed convolution in `group` groups, and then an optional bias.
///
/// The arrays are as in `odla_Conv`, and the paddings are cut from the result. In `kernel_layout`,
/// I is the input channels and O the output channels of one group. The kernel may instead have the
/// inputs of one group as I and all output channels as O.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_DeConv(
    input: odla_value,
    input_layout: MaybeUninit<odla_memory_layout>,
    group: odla_uint32,
    kernel: odla_value,
    kernel_layout: MaybeUninit<odla_memory_layout>,
    strides: *const odla_uint32,
    dilations: *const odla_uint32,
    paddings_front: *const odla_uint32,
    paddings_back: *const odla_uint32,
    bias: odla_value,
    output_dims: odla_value_shape,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the arrays, the enums and the id are the caller's.
    unsafe {
        operator("odla_DeConv", value_id, |call| {
            let ([input, kernel], bias) = (call.operands([input, kernel])?, call.optional(bias)?);
            let (layout, groups) = (image_layout(input_layout)?, group as usize);
            let window = window(call, input, [strides, dilations, paddings_front, paddings_back])?;
            let order = kernel_order(kernel_layout)?;
            let (_, channels) = call.channel_axis(input, layout)?;
            let weights = call.conv_transpose_weights(kernel, order, channels, groups)?;
            let result = call.conv(transposed(window, groups)?, layout, [input, weights], bias)?;
            declared_images(call, result, &output_dims)
        })
    }
}

fn transposed(window: Window, groups: usize) -> Result<ConvTranspose> {
    let mut crops = smallvec::SmallVec::new();
    if let Padding::Explicit { front, back } = &window.padding {
        let crop = |amount: usize| {
            amount.try_into().map_err(|_| invalid!("a padding of {amount} is too large"))
        };
        for (&front, &back) in front.iter().zip(back) {
            crops.push([crop(front)?, crop(back)?]);
        }
    }
    Ok(ConvTranspose { strides: window.strides, dilations: window.dilations, crops, groups })
}

/// The greatest element of each window. The padding takes no part. The arrays are as in
/// `odla_Conv`. If `output_dims` has the sizes of ceil mode, a last window may overhang the padding.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_MaxPool(
    input: odla_value,
    input_layout: MaybeUninit<odla_memory_layout>,
    window_dims: *const odla_uint32,
    strides: *const odla_uint32,
    paddings_front: *const odla_uint32,
    paddings_back: *const odla_uint32,
    output_dims: odla_value_shape,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the arrays, the enums and the id are the caller's.
    unsafe {
        operator("odla_MaxPool", value_id, |call| {
            let lists = [window_dims, strides, paddings_front, paddings_back];
            pool(call, Pooling::Max, (input, input_layout), lists, &output_dims)
        })
    }
}

/// The mean of each window. With `padding_included` the padding counts as zeros, and else it takes
/// no part. An overhang never does. The rest is as in `odla_MaxPool`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_AveragePool(
    input: odla_value,
    input_layout: MaybeUninit<odla_memory_layout>,
    window_dims: *const odla_uint32,
    strides: *const odla_uint32,
    paddings_front: *const odla_uint32,
    paddings_back: *const odla_uint32,
    padding_included: odla_bool,
    output_dims: odla_value_shape,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the arrays, the enums and the id are the caller's.
    unsafe {
        operator("odla_AveragePool", value_id, |call| {
            let kind = Pooling::Average { count_padding: padding_included != 0 };
            let lists = [window_dims, strides, paddings_front, paddings_back];
            pool(call, kind, (input, input_layout), lists, &output_dims)
        })
    }
}
