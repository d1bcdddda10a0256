//! Computes a transposed convolution as plain ones.
//!
//! With stride s, every s-th pixel of the result sees every s-th tap: it has s interleaved phases,
//! each of which is a plain convolution. Phases that read the same pixels are computed at once, as
//! more output channels. No phase is filled up with taps of zero, since those would carry an
//! infinity or a NaN to outputs that it does not reach.

use super::pattern::source;
use super::windows::{MAX_EXTENT, flatten, pad_with_zeros};
use crate::error::Result;
use crate::graph::primitive::{Conv, ConvTranspose, Padding, Window};
use crate::graph::{Dim, Dims, Op, Value};
use crate::ops::Builder;
use crate::tensor::{DType, Shape};

/// Up to this many phases, weights that change are better read through a view for each phase than
/// rearranged in every run.
const MAX_VIEWS: usize = 8;
/// Only strides with dilations come near this, and are then left to the reference evaluator.
const MAX_CONVOLUTIONS: usize = 512;

/// The phases along one axis.
struct Axis {
    runs: Vec<Run>,
    /// From one tap of a phase to the next.
    tap_step: i64,
    /// From the pixel that one of them reads to the next one's.
    dilation: usize,
    /// What is still to be cut from the front and the back, once the phases are interleaved.
    crops: [i64; 2],
}

/// Neighbouring phases that read the same pixels.
struct Run {
    /// The last tap of each, which is the first of its convolution.
    last_taps: Vec<i64>,
    /// The taps of each, which may be none.
    taps: i64,
    /// The zeros around the image. A negative amount cuts it.
    pads: [i64; 2],
}

pub fn split(builder: &mut Builder, value: Value) -> Result<Option<Value>> {
    let Some((Op::ConvTranspose(op), &[x, weights])) = source(builder, value) else {
        return Ok(None);
    };
    let is_empty = [x, weights, value].iter().any(|&x| builder[x].element_count() == Dim::int(0));
    let (op, taps) = (op.clone(), builder.shape(weights)?);
    let is_wide =
        [&op.strides[..], &op.dilations, &taps[2..]].concat().iter().any(|&n| n > MAX_EXTENT);
    if builder[value].dtype != DType::F32 || is_empty || is_wide {
        return Ok(None);
    }
    let axes =
        |joins| (0..op.strides.len()).map(|at| Axis::new(&op, at, taps[at + 2], joins)).collect();
    let count =
        |axes: &[Axis]| axes.iter().map(|axis| axis.runs.len()).fold(1, usize::saturating_mul);
    let apart: Vec<Axis> = axes(false);
    let has_views = !builder[weights].is_constant()
        && count(&apart) <= MAX_VIEWS
        && apart.iter().zip(&builder[x].dims[1..]).all(|(axis, size)| axis.leaves_pixels_of(*size));
    let axes = if has_views { apart } else { axes(true) };
    if count(&axes) > MAX_CONVOLUTIONS {
        return Ok(None);
    }
    let phases = interleave(builder, op.groups, [x, weights], &axes, &mut Vec::new())?;
    let dims = builder.dims(phases)?;
    let merged = dims[1..].chunks(2).map(|pair| pair[0] * pair[1]);
    let whole = builder.reshape(phases, &[dims[0]].into_iter().chain(merged).collect::<Dims>())?;
    cut(builder, whole, |axis| axes.get(axis).map_or([0, 0], |axis| axis.crops)).map(Some)
}

impl Axis {
    /// Phases that stay apart are counted from the first pixel that is not cropped, so that none is
    /// computed in vain. Those that are to be joined are not, or fewer would read the same pixels.
    fn new(op: &ConvTranspose, axis: usize, taps: usize, joins: bool) -> Self {
        let [stride, dilation, taps] =
            [op.strides[axis], op.dilations[axis], taps].map(|n| n as i64);
        let crops = op.crops[axis].map(i64::from);
        let [front, back] = if joins { [0, 0] } else { crops };
        // The size of the result of one pixel.
        let tail = (taps - 1) * dilation + 1 - front - back;
        let growth = (tail - 1).div_euclid(stride);
        let tap_step = (1..stride).find(|step| step * dilation % stride == 0).unwrap_or(stride);
        let pixel_step = tap_step * dilation / stride;
        let mut last_taps = vec![None; stride as usize];
        for tap in 0..taps {
            last_taps[(tap * dilation - front).rem_euclid(stride) as usize] = Some(tap);
        }
        let mut runs = Vec::<Run>::new();
        for (phase, last) in (0..).zip(last_taps) {
            let taps = last.map_or(0, |last| last / tap_step + 1);
            let before = last.map_or(0, |last| (last * dilation - front - phase) / stride);
            let pads = [before, growth + (taps - 1).max(0) * pixel_step - before];
            let last = last.unwrap_or(0);
            match runs.last_mut() {
                Some(run) if joins && (run.taps, run.pads) == (taps, pads) => {
                    run.last_taps.push(last)
                }
                _ => runs.push(Run { last_taps: vec![last], taps, pads }),
            }
        }
        let crops = [crops[0] - front, crops[1] - back + (-tail).rem_euclid(stride)];
        Self { runs, tap_step, dilation: pixel_step as usize, crops }
    }

    /// Whether each phase is sure to leave some pixels of an image of this size, if it cuts it.
    fn leaves_pixels_of(&self, size: Dim) -> bool {
        let least = size.as_int().unwrap_or(1);
        self.runs.iter().all(|Run { pads, .. }| least + pads[0].min(0) + pads[1].min(0) > 0)
    }
}

/// `image` without some pixels at the front and the back of each spatial axis.
fn cut(builder: &mut Builder, image: Value, crops: impl Fn(usize) -> [i64; 2]) -> Result<Value> {
    let pads = |axis: usize| axis.checked_sub(1).map_or([0, 0], |axis| crops(axis).map(|n| -n));
    match (0..builder[image].rank()).all(|axis| pads(axis) == [0, 0]) {
        true => Ok(image),
        false => pad_with_zeros(builder, image, pads),
    }
}

/// The phases of the runs that are `chosen` along the first axes, and all along the others, as
/// [batch, (pixels, phases).., groups, outputs].
fn interleave<'a>(
    builder: &mut Builder,
    groups: usize,
    operands: [Value; 2],
    axes: &'a [Axis],
    chosen: &mut Vec<&'a Run>,
) -> Result<Value> {
    let Some(axis) = axes.get(chosen.len()) else {
        return convolve(builder, groups, operands, axes, chosen);
    };
    let mut parts = Vec::new();
    for run in &axis.runs {
        chosen.push(run);
        parts.push(interleave(builder, groups, operands, axes, chosen)?);
        chosen.pop();
    }
    builder.concat(&parts, 2 + 2 * chosen.len() as i64)
}

/// What [`interleave`] gives for one run along each axis.
fn convolve(
    builder: &mut Builder,
    groups: usize,
    [x, weights]: [Value; 2],
    axes: &[Axis],
    runs: &[&Run],
) -> Result<Value> {
    let (rank, outputs) = (runs.len(), builder[weights].dims[1]);
    let x =
        cut(builder, x, |axis| runs.get(axis).map_or([0, 0], |run| run.pads.map(|n| -n.min(0))))?;
    let weights = phase_weights(builder, groups, weights, axes, runs)?;
    let [front, back] =
        [0, 1].map(|end| runs.iter().map(|run| run.pads[end].max(0) as usize).collect());
    let (padding, dilations) =
        (Padding::Explicit { front, back }, axes.iter().map(|axis| axis.dilation).collect());
    let window = Window { padding, dilations, ..Window::dense(rank) };
    let result = builder.apply(Conv { window, groups }, &[x, weights])?;
    let result = match runs.iter().any(|run| run.taps == 0) {
        // Phases without taps need the convolution only for its shape.
        true => builder.or_zeros(None, result)?,
        false => flatten(builder, result)?.unwrap_or(result),
    };
    let mut dims = builder.dims(result)?;
    dims[rank + 1] = groups.into();
    dims.extend(runs.iter().map(|run| run.last_taps.len().into()).chain([outputs]));
    let pairs = (1..=rank).flat_map(|axis| [axis, rank + 1 + axis]);
    let order: Shape = [0].into_iter().chain(pairs).chain([rank + 1, 2 * rank + 2]).collect();
    let split = builder.reshape(result, &dims)?;
    builder.transpose(split, &order)
}

/// Weights of [groups · phases · out, in, taps..] from those of [groups · in, out, all taps..].
fn phase_weights(
    builder: &mut Builder,
    groups: usize,
    weights: Value,
    axes: &[Axis],
    runs: &[&Run],
) -> Result<Value> {
    let (shape, rank) = (builder.shape(weights)?, runs.len());
    let dims = [groups, shape[0] / groups].into_iter().chain(shape[1..].iter().copied());
    let mut picked = builder.reshape(weights, &dims.map(Dim::from).collect::<Dims>())?;
    for (at, (&Axis { tap_step, .. }, run)) in axes.iter().zip(runs).enumerate() {
        let (axis, taps) = (3 + 2 * at as i64, run.taps.max(1) as usize);
        picked = if let [last] = run.last_taps[..] {
            let taps = builder.slice(picked, axis, [last, i64::MIN, -tap_step])?;
            builder.unsqueeze(taps, &[axis])?
        } else {
            let tap = |at: &[usize]| run.last_taps[at[0]] - at[1] as i64 * tap_step;
            let table = builder.tabulate(DType::I64, &[run.last_taps.len(), taps], tap)?;
            builder.gather(picked, table, axis)?
        };
    }
    let phases = (0..rank).map(|axis| 3 + 2 * axis);
    let order = [0].into_iter().chain(phases.clone()).chain([2, 1]).chain(phases.map(|at| at + 1));
    let moved = builder.transpose(picked, &order.collect::<Shape>())?;
    let dims = builder.dims(moved)?;
    let (outputs, rest) = dims.split_at(rank + 2);
    builder.reshape(moved, &[&[outputs.iter().copied().product()], rest].concat())
}
