//! A convolution of bytes, as the product of the image's patches and a matrix of weights.

use super::centred::Centred;
use crate::error::{Result, invalid};
use crate::graph::primitive::{Conv, IntegerMatMul, Pad, Padding, Patches, Window};
use crate::graph::{Dim, Op, Value};
use crate::ops::Builder;
use crate::passes::pattern::source;
use crate::passes::windows::expect_fit;
use crate::tensor::Shape;

/// The exact sums, unless a zero point varies along an axis that the product sums over.
pub fn convolve(
    builder: &mut Builder,
    conv: &Conv,
    image: Centred,
    weights: Centred,
) -> Result<Option<Value>> {
    let shape = builder.shape(weights.bytes)?;
    let matrix = matrix(builder, &conv.window, weights)?;
    let Some(matrix) = matrix.filter(|_| builder[image.zero].rank() == 0) else { return Ok(None) };
    let outputs = shape[0] / conv.groups;
    let group = |group: usize| {
        // What has no entry for each channel is shared by all groups.
        let mut part = |x: Value, len: usize| match conv.groups == 1
            || builder.dim(x, -1)? == Dim::ONE
        {
            true => Ok(x),
            false => builder.slice(x, -1, [group * len, (group + 1) * len, 1].map(|at| at as i64)),
        };
        let channels = part(image.bytes, shape[1])?;
        let (columns, zero) = (part(matrix.bytes, outputs)?, part(matrix.zero, outputs)?);
        let rows = patches(builder, &conv.window, [channels, image.zero], &shape[2..], columns)?;
        builder.apply(IntegerMatMul, &[rows, columns, image.zero, zero])
    };
    let sums = (0..conv.groups).map(group).collect::<Result<Vec<_>>>()?;
    builder.concat(&sums, -1).map(Some)
}

/// The weights with a column for each output channel, in the order of [`patches`].
pub fn matrix(builder: &mut Builder, window: &Window, weights: Centred) -> Result<Option<Centred>> {
    let shape = builder.shape(weights.bytes)?;
    let taps: usize = shape[2..].iter().product();
    if window.ceil
        || taps > Patches::MAX_TAPS
        || !varies_only_along(builder, weights.zero, 0, shape.len())
    {
        return Ok(None);
    }
    let [outputs, inputs, taps] = [shape[0], shape[1], taps].map(Dim::from);
    // In two steps, since one would move single bytes where these move blocks and rows.
    let mut bytes = builder.reshape(weights.bytes, &[outputs, inputs * taps])?;
    bytes = builder.transpose(bytes, &[1, 0])?;
    if taps != Dim::ONE {
        bytes = builder.reshape(bytes, &[inputs, taps, outputs])?;
        bytes = builder.transpose(bytes, &[1, 0, 2])?;
        bytes = builder.reshape(bytes, &[taps * inputs, outputs])?;
    }
    Ok(Some(Centred { bytes, zero: builder.ravel(weights.zero)? }))
}

/// Whether `x`, broadcast to `rank` axes, is the same along all but `axis`.
pub fn varies_only_along(builder: &Builder, x: Value, axis: usize, rank: usize) -> bool {
    let mut dims = builder[x].dims.iter().rev().enumerate();
    builder[x].rank() <= rank && dims.all(|(back, &dim)| dim == Dim::ONE || back + axis + 1 == rank)
}

/// The [`Patches`] of `image`. They stay one node if a kernel can take them with these `weights`.
pub fn patches(
    builder: &mut Builder,
    window: &Window,
    [image, fill]: [Value; 2],
    taps: &[usize],
    weights: Value,
) -> Result<Value> {
    let (front, back) = match &window.padding {
        Padding::Explicit { front, back } => (front.clone(), back.clone()),
        Padding::Same { .. } => {
            let sweeps = window.sweeps(&builder[image].with_dim(0, Dim::ONE).shape()?, taps)?;
            sweeps.iter().map(|sweep| (sweep.front, sweep.back)).unzip()
        }
    };
    let window = Window { padding: Padding::Explicit { front, back }, ..window.clone() };
    let is_pointwise = taps.iter().all(|&count| count == 1) && window == Window::dense(taps.len());
    let patches = Patches { window, taps: taps.into() };
    if !is_pointwise && taps.len() <= 2 && will_be_folded(builder, weights) {
        return builder.apply(patches, &[image, fill]);
    }
    copies(builder, &patches, [image, fill])
}

/// Makes [`Patches`] of slices, for a backend that has no kernel for them.
pub fn unfold_patches(builder: &mut Builder, value: Value) -> Result<Option<Value>> {
    let Some((Op::Patches(patches), &[image, fill])) = source(builder, value) else {
        return Ok(None);
    };
    copies(builder, &patches.clone(), [image, fill]).map(Some)
}

fn copies(
    builder: &mut Builder,
    Patches { window, taps }: &Patches,
    [image, fill]: [Value; 2],
) -> Result<Value> {
    let Padding::Explicit { front, back } = &window.padding else {
        return Err(invalid!("patches need explicit padding"));
    };
    let around = |side: &Shape| [&[0], &side[..], &[0]].concat();
    let amounts: Vec<i64> =
        [around(front), around(back)].concat().iter().map(|&n| n as i64).collect();
    let mut padded = image;
    if amounts.iter().any(|&amount| amount > 0) {
        let amounts = builder.ints(&amounts)?;
        padded = builder.apply(Pad::Constant, &[image, amounts, fill])?;
    }
    let mut views = vec![padded];
    for (axis, &count) in taps.iter().enumerate() {
        let (stride, dilation) = (window.strides[axis] as i64, window.dilations[axis] as i64);
        if (count, stride) == (1, 1) {
            continue;
        }
        let shifted = |(view, tap): (Value, i64)| {
            let later = (count as i64 - 1 - tap) * dilation;
            let end = if later == 0 { i64::MAX } else { -later };
            builder.slice(view, axis as i64 + 1, [tap * dilation, end, stride])
        };
        let pairs = views.iter().flat_map(|&view| (0..count as i64).map(move |tap| (view, tap)));
        views = pairs.map(shifted).collect::<Result<_>>()?;
    }
    let rows = builder.concat(&views, -1)?;
    if views.len() > 1 { expect_fit(builder, [rows, padded], window, taps) } else { Ok(rows) }
}

/// Whether a few nodes compute `value` from constants, as when the model quantises its own weights.
pub fn will_be_folded(builder: &Builder, value: Value) -> bool {
    const FEW: usize = 32;
    let mut open = vec![value];
    for _ in 0..FEW {
        open.retain(|&value| !builder[value].is_constant());
        let Some(value) = open.pop() else { return true };
        match source(builder, value) {
            Some((op, operands)) if op.is_pure() => open.extend(operands),
            _ => return false,
        }
    }
    false
}
