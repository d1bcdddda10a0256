//! Operators of object detectors.

use std::mem::MaybeUninit;

use super::parameters::{expect_index_type, image_layout};
use crate::error::{Result, ensure, invalid};
use crate::ffi::abi::*;
use crate::ffi::convert;
use crate::ffi::operator::{Call, dtype, operator, operators};
use crate::graph::primitive::Pad;
use crate::graph::{Dim, Value};
use crate::ops::{Layout, RoiAlign};
use crate::session::Id;
use crate::tensor::DType;

/// For each image and class, up to `max_num_outputs` boxes that score above `score_threshold` and
/// overlap no better one by more than `iou_threshold`.
///
/// `boxes` is [batch, n, 4], each two opposite corners, and `scores` is [batch, classes, n]. The
/// result has rows of (image, class, box), best first within each class. A bound buffer needs room
/// for `output_value_type`, and the rows are packed at its start.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_NMS(
    boxes: odla_value,
    scores: odla_value,
    max_num_outputs: odla_uint32,
    iou_threshold: odla_float32,
    score_threshold: odla_float32,
    output_value_type: odla_value_type,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the enums and the id are the caller's.
    unsafe {
        operator("odla_NMS", value_id, |call| {
            let operands = call.operands([boxes, scores])?;
            let limits = [
                call.scalar(DType::I64, i64::from(max_num_outputs))?,
                call.scalar(DType::F32, iou_threshold)?,
                call.scalar(DType::F32, score_threshold)?,
            ];
            let rows = call.non_max_suppression(operands, limits.map(Some), false)?;
            let ty = call[rows].with_dtype(dtype(output_value_type.element_type)?);
            call[operands[1]].dims.iter().try_for_each(|&size| expect_index_type(&ty, size))?;
            let rows = call.cast(rows, ty.dtype)?;
            call.at_most(rows, &output_value_type.shape);
            Ok(rows)
        })
    }
}

/// Applies `pool` to a channels-first image and to regions of (image, x1, y1, x2, y2).
fn pool_regions(
    call: &mut Call,
    operands: [odla_value; 2],
    layout: Layout,
    pool: impl FnOnce(&mut Call, [Value; 2]) -> Result<Value>,
) -> Result<Value> {
    let [image, mut regions] = call.operands(operands)?;
    call[regions].expect_rank(2, "the regions")?;
    if call[regions].dims[1] == Dim::int(4) {
        let amounts = call.ints(&[0, 1, 0, 0])?;
        regions = call.pad(Pad::Constant, [regions, amounts], None, None)?;
    }
    call[regions].expect_dims(&[Dim::UNKNOWN, Dim::int(5)], "the regions with their images")?;
    let (axis, _) = call.channel_axis(image, layout)?;
    let image = call.move_axis(image, axis, 1)?;
    let pooled = pool(call, [image, regions])?;
    call.move_axis(pooled, 1, axis)
}

/// The mean of bilinear samples in each bin of each region of a 2-D image.
///
/// `rois` has rows of (x1, y1, x2, y2) in the first image, or of (image, x1, y1, x2, y2), and
/// `scale` turns them into pixels. `output_dims` gives the bins, in the layout of the input.
/// `sampling_ratio` is the samples along each side of a bin, or 0 for about one a pixel.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_ROIAlign(
    input: odla_value,
    input_layout: MaybeUninit<odla_memory_layout>,
    rois: odla_value,
    sampling_ratio: odla_int32,
    scale: odla_float32,
    output_dims: odla_value_shape,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the enums and the id are the caller's.
    unsafe {
        operator("odla_ROIAlign", value_id, |call| {
            let layout = image_layout(input_layout)?;
            let bins = match (layout, output_dims.entries()?) {
                (Layout::ChannelsFirst, &[_, _, down @ (1..), across @ (1..)])
                | (Layout::ChannelsLast, &[_, down @ (1..), across @ (1..), _]) => {
                    [down as usize, across as usize]
                }
                (_, found) => {
                    return Err(invalid!("expected 4 output_dims with the bins, found {found:?}"));
                }
            };
            let samples = sampling_ratio.max(0) as usize;
            let how = RoiAlign { bins, samples, scale, half_pixel: false, max: false };
            let pooled = pool_regions(call, [input, rois], layout, |call, [image, regions]| {
                let parts = call.split(regions, 1, &[1, 4])?;
                let indices = call.squeeze(parts[0], &[1])?;
                call.roi_align(how, [image, parts[1], indices])
            })?;
            call.declared(pooled, &output_dims)
        })
    }
}

/// The greatest pixel in each of `win_h` by `win_w` bins of each region. The regions are as in
/// `odla_ROIAlign`, rounded to whole pixels, and an empty bin is 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_ROIMaxPool(
    input: odla_value,
    input_layout: MaybeUninit<odla_memory_layout>,
    rois: odla_value,
    win_h: odla_int32,
    win_w: odla_int32,
    scale: odla_float32,
    output_dims: odla_value_shape,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the enums and the id are the caller's.
    unsafe {
        operator("odla_ROIMaxPool", value_id, |call| {
            ensure!(win_h > 0 && win_w > 0, "the bins must be positive, found {win_h} by {win_w}");
            let pooled = pool_regions(
                call,
                [input, rois],
                image_layout(input_layout)?,
                |call, operands| {
                    call.roi_max_pool(operands, [win_h as usize, win_w as usize], scale)
                },
            )?;
            call.declared(pooled, &output_dims)
        })
    }
}

/// Decodes the three heads of YOLOv3, and suppresses overlapping boxes in each class.
///
/// Each head is [1, 3 * (5 + classes), side, side], for an image of `orig_img_w` by `orig_img_h`
/// that was fitted into a square of 32 times the side of `bb13`. A box needs a score of 0.3, and
/// may overlap a better one by 0.45.
///
/// Returns [classes, 63, 5], with rows of (top, left, bottom, right, score) in pixels of the
/// original image, best first and then zeros, and the ODLA_UINT32 number of rows for each class.
/// Their ids are `value_id` followed by 0 and by 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_PostProcess(
    orig_img_w: odla_value,
    orig_img_h: odla_value,
    bb13: odla_value,
    bb26: odla_value,
    bb52: odla_value,
    value_id: odla_value_id,
) -> odla_values {
    // SAFETY: the id is the caller's, and those made from it outlive the call.
    unsafe {
        let ids = match convert::id(value_id) {
            Id::None => [Id::None, Id::None],
            stem => [0, 1].map(|suffix| Id::of(&format!("{}{suffix}", stem.name()))),
        };
        operators("odla_PostProcess", &odla_value_ids::of(&ids), |call| {
            let operands = call.operands([orig_img_w, orig_img_h, bb13, bb26, bb52])?;
            call.yolo_boxes(operands)
        })
    }
}
