//! Resizing.

use std::mem::MaybeUninit;

use super::parameters::open_type;
use crate::error::{Result, invalid};
use crate::ffi::abi::*;
use crate::ffi::operator::operator;
use crate::graph::{Dim, Value};
use crate::ops::{Builder, Coordinates, Interpolation, Late, Resize, Rounding};

unsafe fn method(
    interpolation: MaybeUninit<odla_interpolation_mode>,
    mode: MaybeUninit<odla_resize_coordinate_mode>,
) -> Result<Resize> {
    use {odla_interpolation_mode::*, odla_resize_coordinate_mode::*};
    // SAFETY: passed on to the caller.
    let (interpolation, mode) = unsafe { (CEnum::read(interpolation)?, CEnum::read(mode)?) };
    let interpolation = match interpolation {
        ODLA_NEAREST => Interpolation::Nearest(Rounding::HalfDown),
        ODLA_LINEAR => Interpolation::Linear,
        ODLA_CUBIC => Interpolation::Cubic { a: -0.75 },
    };
    let coordinates = match mode {
        ODLA_ASSYMMETRIC => Coordinates::Asymmetric,
        ODLA_HALF_PIXEL => Coordinates::HalfPixel,
        ODLA_HALF_PIXEL_TF => Coordinates::TfHalfPixel,
        ODLA_ALIGN_CORNERS => Coordinates::AlignCorners,
    };
    Ok(Resize { interpolation, coordinates, antialias: false, exclude_outside: false })
}

/// The input resampled to `output_dims`, in which -1 keeps a size. Bit 0 of `axes_mask` lets the
/// last dimension change, bit 1 the one before it, and so on, and a mask of 0 lets any change. The
/// nearest element of a tie is the lower, and cubic interpolation has a = -0.75.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_Resize(
    input: odla_value,
    interpolation: MaybeUninit<odla_interpolation_mode>,
    mode: MaybeUninit<odla_resize_coordinate_mode>,
    axes_mask: odla_uint32,
    output_dims: odla_value_shape,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the enums and the id are the caller's.
    unsafe {
        operator("odla_Resize", value_id, |call| {
            let input = call.operand(input)?;
            let (how, entries) = (method(interpolation, mode)?, output_dims.entries()?);
            call[input].expect_rank(entries.len(), "the input of these output_dims")?;
            let mut ty = call[input].ty.clone();
            let mut sizes = Vec::new();
            for (axis, &size) in entries.iter().enumerate().filter(|(_, size)| **size != -1) {
                let is_resized = match axes_mask {
                    0 => ty.dims[axis] != Dim::int(size),
                    mask => mask >> (entries.len() - 1 - axis) & 1 == 1,
                };
                if is_resized {
                    sizes.push((axis as i64, size));
                    ty.dims[axis] = Dim::int(size);
                }
            }
            let resize = Late::Resize { how, sizes };
            let resized = call.deferrable(&[input], |_| false, |_| Ok(vec![ty.clone()]), resize)?;
            let result = call.reshape(resized[0], &ty.dims)?;
            call.declared(result, &output_dims)
        })
    }
}

/// `odla_Resize` by a vector of `scales` or of `sizes`, with an element for each dimension. The
/// other must be NULL or empty. A scaled size is rounded down.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_ResizeDynamic(
    input: odla_value,
    scales: odla_value,
    sizes: odla_value,
    interpolation: MaybeUninit<odla_interpolation_mode>,
    mode: MaybeUninit<odla_resize_coordinate_mode>,
    output_dims: odla_value_shape,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the enums and the id are the caller's.
    unsafe {
        operator("odla_ResizeDynamic", value_id, |call| {
            let (how, input) = (method(interpolation, mode)?, call.operand(input)?);
            let vectors = [call.optional(scales)?, call.optional(sizes)?];
            let given = |vector: &Value| call[*vector].element_count() != Dim::int(0);
            let (vector, by_scale) = match vectors.map(|vector| vector.filter(given)) {
                [Some(scales), None] => (scales, true),
                [None, Some(sizes)] => (sizes, false),
                _ => {
                    return Err(invalid!("expected either scales or sizes, found both or neither"));
                }
            };
            let types = |b: &Builder| Ok(vec![open_type(b, input)?]);
            let resize = Late::ResizeBy { how, scales: by_scale };
            let resized = call.deferrable(&[input, vector], |at| at == 1, types, resize)?;
            call.declared(resized[0], &output_dims)
        })
    }
}
