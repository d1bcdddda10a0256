//! Computes a transposed convolution with changing weights as a plain one for each phase.
//!
//! With stride s, every s-th pixel of the result sees every s-th tap. Each phase reads its taps
//! through a view, where [`super::windows`] would rearrange the weights and fill them up with zeros
//! in every run.

use super::pattern::source;
use super::windows::{flatten, pad_with_zeros};
use crate::error::Result;
use crate::graph::primitive::{Conv, ConvTranspose, Padding, Window};
use crate::graph::{Dim, Op, Value};
use crate::ops::Builder;
use crate::tensor::{DType, Shape};

/// Beyond this, one convolution for all phases is quicker than a small one for each.
const MAX_PHASES: usize = 8;

/// One phase along one axis.
#[derive(Clone, Copy)]
struct Phase {
    /// Its last tap, which is the first of its convolution. None if it has no taps.
    last: Option<i64>,
    /// The zeros around the image. A negative amount cuts it.
    pads: [i64; 2],
}

pub fn split(builder: &mut Builder, value: Value) -> Result<Option<Value>> {
    let Some((Op::ConvTranspose(op), &[x, weights])) = source(builder, value) else {
        return Ok(None);
    };
    let count = op.strides.iter().try_fold(1_usize, |count, &stride| count.checked_mul(stride));
    let is_plain =
        op.strides.iter().zip(&op.dilations).all(|(&stride, &step)| stride.min(step) == 1);
    let is_empty = [x, weights, value].iter().any(|&x| builder[x].element_count() == Dim::int(0));
    let suits = builder[value].dtype == DType::F32 && !builder[weights].is_constant() && is_plain;
    if !suits || is_empty || count.is_none_or(|count| count > MAX_PHASES) {
        return Ok(None);
    }
    let (op, taps) = (op.clone(), builder.shape(weights)?);
    let rank = op.strides.len();
    let phases: Vec<Vec<Phase>> = (0..rank).map(|axis| phases(&op, axis, taps[axis + 2])).collect();
    // An image that a phase cuts might be left without pixels.
    let may_vanish = |(axis, phases): (usize, &Vec<Phase>)| {
        let least = builder[x].dims[axis + 1].as_int().unwrap_or(1);
        phases.iter().any(|Phase { pads, .. }| least + pads[0].min(0) + pads[1].min(0) <= 0)
    };
    if phases.iter().enumerate().any(may_vanish) {
        return Ok(None);
    }
    let weights = exchange_channels(builder, weights, op.groups)?;
    let whole = interleave(builder, &op, [x, weights], &phases, &mut Vec::new())?;
    let excess = |axis: usize| {
        let at = axis.checked_sub(1).filter(|&at| at < rank)?;
        Some((-tail(&op, at, taps[at + 2])).rem_euclid(op.strides[at] as i64))
    };
    match (0..rank + 2).all(|axis| excess(axis).unwrap_or(0) == 0) {
        true => Ok(Some(whole)),
        false => pad_with_zeros(builder, whole, |axis| [0, -excess(axis).unwrap_or(0)]).map(Some),
    }
}

/// The size of the result of one pixel.
fn tail(op: &ConvTranspose, axis: usize, taps: usize) -> i64 {
    let [front, back] = op.crops[axis].map(i64::from);
    ((taps - 1) * op.dilations[axis] + 1) as i64 - front - back
}

/// The phases along an axis, which are all as long as the first.
fn phases(op: &ConvTranspose, axis: usize, taps: usize) -> Vec<Phase> {
    let (stride, dilation) = (op.strides[axis] as i64, op.dilations[axis] as i64);
    let growth = (tail(op, axis, taps) - 1).div_euclid(stride);
    let phase = |phase: i64| {
        let landed = phase + i64::from(op.crops[axis][0]);
        let (first, shift) = (landed.rem_euclid(stride), landed.div_euclid(stride));
        let further = (taps as i64 - 1 - first).div_euclid(stride);
        let last = (further >= 0).then_some(first + further * stride);
        Phase { last, pads: [further.max(0) * dilation - shift, growth + shift] }
    };
    (0..stride).map(phase).collect()
}

/// Weights of [groups · out, in, taps..] from those of [groups · in, out, taps..].
fn exchange_channels(builder: &mut Builder, weights: Value, groups: usize) -> Result<Value> {
    let (dims, groups) = (builder.dims(weights)?, Dim::from(groups));
    let depth = dims[0].exact_div(groups).unwrap_or(Dim::UNKNOWN);
    let split = builder.reshape(weights, &[&[groups, depth], &dims[1..]].concat())?;
    let moved = builder.move_axis(split, 1, 2)?;
    builder.reshape(moved, &[&[groups * dims[1], depth], &dims[2..]].concat())
}

/// The result for the phases that are `chosen` along the first axes, and for all along the others.
fn interleave(
    builder: &mut Builder,
    op: &ConvTranspose,
    operands: [Value; 2],
    phases: &[Vec<Phase>],
    chosen: &mut Vec<Phase>,
) -> Result<Value> {
    let (axis, mut parts) = (chosen.len() + 1, Vec::new());
    let Some(own) = phases.get(axis - 1) else { return convolve(builder, op, operands, chosen) };
    for &phase in own {
        chosen.push(phase);
        parts.push(interleave(builder, op, operands, phases, chosen)?);
        chosen.pop();
    }
    if let [only] = parts[..] {
        return Ok(only);
    }
    let stacked = builder.stack(&parts, axis as i64 + 1)?;
    let mut dims = builder.dims(stacked)?;
    dims[axis] = dims.remove(axis + 1) * dims[axis];
    builder.reshape(stacked, &dims)
}

fn convolve(
    builder: &mut Builder,
    op: &ConvTranspose,
    [mut x, mut weights]: [Value; 2],
    chosen: &[Phase],
) -> Result<Value> {
    for (axis, (phase, &stride)) in (2..).zip(chosen.iter().zip(&op.strides)) {
        let bounds = [phase.last.unwrap_or(0), i64::MIN, -(stride as i64)];
        weights = builder.slice(weights, axis, bounds)?;
    }
    if chosen.iter().any(|phase| phase.pads.iter().any(|&amount| amount < 0)) {
        let pads = |axis: usize| Some(chosen.get(axis.checked_sub(1)?)?.pads.map(|n| n.min(0)));
        x = pad_with_zeros(builder, x, |axis| pads(axis).unwrap_or_default())?;
    }
    let [front, back] = [0, 1]
        .map(|end| chosen.iter().map(|phase| phase.pads[end].max(0) as usize).collect::<Shape>());
    let (padding, dilations) = (Padding::Explicit { front, back }, op.dilations.clone());
    let window = Window { padding, dilations, ..Window::dense(chosen.len()) };
    let result = builder.apply(Conv { window, groups: op.groups }, &[x, weights])?;
    // A phase without taps needs the convolution only for its shape.
    if chosen.iter().any(|phase| phase.last.is_none()) {
        return builder.or_zeros(None, result);
    }
    Ok(flatten(builder, result)?.unwrap_or(result))
}
