//! Writes convolutions and max pools of integers, which ONNX has only for floats and bytes, as
//! gathers of each window's taps (im2col) and then a product or a reduction.

use super::writer::Writer;
use super::{Site, unsupported, write_graph};
use crate::error::Result;
use crate::graph::primitive::{
    Binary, Conv, ConvTranspose, MatMul, Pad, Padding, Pool, Range, Reduction, Window,
};
use crate::graph::{Dim, Dims, Value};
use crate::ops::Builder;
use crate::tensor::{DType, Scalar, Shape};

pub fn conv(w: &mut Writer, Conv { window, groups }: &Conv, s: &Site) -> Result<String> {
    let shape = weight_shape(s)?;
    composed(w, s, |b, inputs| {
        let windows = windows(b, inputs[0], window, &shape[2..], 0.into())?;
        let rows = [*groups, shape[0] / groups, shape[1..].iter().product()];
        let weights = b.reshape(inputs[1], &rows.map(Dim::from))?;
        product(b, windows, weights)
    })
}

pub fn conv_transpose(w: &mut Writer, conv: &ConvTranspose, s: &Site) -> Result<String> {
    let shape = weight_shape(s)?;
    composed(w, s, |b, inputs| {
        let windows = gathered(b, inputs[0], 0.into(), |b, axis, size| {
            landing_pixels(b, conv, axis, shape[axis + 2], size)
        })?;
        let [groups, depth, width, taps] =
            [conv.groups, shape[0] / conv.groups, shape[1], shape[2..].iter().product()]
                .map(Dim::from);
        let weights = b.reshape(inputs[1], &[groups, depth, width, taps])?;
        let weights = b.move_axis(weights, 2, 1)?;
        let weights = b.reshape(weights, &[groups, width, depth * taps])?;
        product(b, windows, weights)
    })
}

pub fn max_pool(w: &mut Writer, Pool { window, taps, .. }: &Pool, s: &Site) -> Result<String> {
    composed(w, s, |b, inputs| {
        let windows = windows(b, inputs[0], window, taps, s.facts[0].dtype.limits().0)?;
        b.reduce(Reduction::Max, windows, &(-(taps.len() as i64)..0).collect::<Vec<_>>(), false)
    })
}

fn weight_shape(s: &Site) -> Result<Shape> {
    s.facts[1].known_shape().ok_or_else(|| unsupported("integer weights of an open size"))
}

/// Writes what `compose` makes of the operands.
fn composed(
    w: &mut Writer,
    s: &Site,
    compose: impl FnOnce(&mut Builder, &[Value]) -> Result<Value>,
) -> Result<String> {
    let mut b = Builder::default();
    b.set_source(w.source());
    let inputs = s.facts.iter().map(|fact| b.input("", &fact.with_dtype(s.dtype)));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    let result = compose(&mut b, &inputs)?;
    b.output("", result);
    Ok(write_graph(w, &b, &s.inputs)?.remove(0))
}

/// `windows` of [batch, spatial.., channels, taps..] times weights of [groups, out, in · taps].
fn product(b: &mut Builder, windows: Value, weights: Value) -> Result<Value> {
    let ([groups, width, depth], dims) =
        (b.dims_of_rank(weights, "the weights")?, b.dims(windows)?);
    let pixels = Dims::from(&dims[..dims.len() / 2]);
    let count = pixels.iter().fold(Dim::ONE, |count, &size| count * size);
    let rows = b.reshape(windows, &[count, groups, depth])?;
    let rows = b.move_axis(rows, 1, 0)?;
    let sums = b.apply(MatMul { transposed: true }, &[rows, weights])?;
    let sums = b.move_axis(sums, 0, 1)?;
    b.reshape(sums, &[&pixels[..], &[groups * width]].concat())
}

/// The taps of each window, as [batch, spatial.., channels, taps..].
fn windows(
    b: &mut Builder,
    image: Value,
    window: &Window,
    taps: &[usize],
    fill: Scalar,
) -> Result<Value> {
    gathered(b, image, fill, |b, axis, size| {
        let (taps, dilation) = (taps[axis], window.dilations[axis]);
        let starts = window_starts(b, window, axis, (taps - 1) * dilation + 1, size)?;
        offset(b, starts, taps, dilation as i64)
    })
}

/// Gathers the pixels that `pixels(axis, size)` gives as [windows, taps], and `fill` where those
/// lie outside the image.
fn gathered(
    b: &mut Builder,
    mut x: Value,
    fill: Scalar,
    pixels: impl Fn(&mut Builder, usize, Value) -> Result<Value>,
) -> Result<Value> {
    let (dims, fill) = (b.dims(x)?, b.scalar_like(x, fill)?);
    let rank = dims.len() - 2;
    let amounts = [vec![0; rank + 3], vec![1; rank], vec![0]].concat();
    let amounts = b.ints(&amounts)?;
    x = b.apply(Pad::Constant, &[x, amounts, fill])?;
    for axis in 0..rank {
        let size = b.size_value(dims[axis + 1])?;
        let pixels = pixels(b, axis, size)?;
        let (before, within) =
            (b.with_scalar(Binary::Less, pixels, 0)?, b.apply(Binary::Min, &[pixels, size])?);
        let places = b.select(before, size, within)?;
        x = b.gather(x, places, axis as i64 + 1)?;
        x = b.move_axis(x, axis as i64 + 2, -1)?;
    }
    Ok(x)
}

/// The first pixel of each window along an axis of `size`, which only a run may tell.
fn window_starts(
    b: &mut Builder,
    window: &Window,
    axis: usize,
    extent: usize,
    size: Value,
) -> Result<Value> {
    let (stride, extent) = (window.strides[axis] as i64, extent as i64);
    match &window.padding {
        Padding::Explicit { front, back } => {
            let mut end = b.with_scalar(Binary::Add, size, back[axis] as i64 - extent + 1)?;
            if window.ceil {
                // One more window may overhang, and the last has to start inside the image.
                let limit = b.with_scalar(Binary::Add, end, stride - 1)?;
                let inside = b.apply(Binary::Min, &[limit, size])?;
                let all_but_last = b.with_scalar(Binary::Sub, limit, stride)?;
                end = b.apply(Binary::Max, &[inside, all_but_last])?;
            }
            range(b, -(front[axis] as i64), end, stride)
        }
        Padding::Same { extra_in_front } => {
            let last = b.with_scalar(Binary::Sub, size, 1)?;
            let left_over = b.with_scalar(Binary::Mod, last, stride)?;
            let reach = b.scalar(DType::I64, extent - 1 + i64::from(*extra_in_front))?;
            let total = b.sub(reach, left_over)?;
            let total = b.with_scalar(Binary::Max, total, 0)?;
            let (starts, front) =
                (range(b, 0, size, stride)?, b.with_scalar(Binary::Div, total, 2)?);
            b.sub(starts, front)
        }
    }
}

/// For each place of the result and each tap, the pixel whose tap lands there, or else -1.
fn landing_pixels(
    b: &mut Builder,
    conv: &ConvTranspose,
    axis: usize,
    taps: usize,
    size: Value,
) -> Result<Value> {
    let [stride, dilation] = [conv.strides[axis], conv.dilations[axis]].map(|step| step as i64);
    let [front, back] = conv.crops[axis].map(i64::from);
    let span = b.with_scalar(Binary::Mul, size, stride)?;
    let end = b.with_scalar(Binary::Add, span, (taps as i64 - 1) * dilation + 1 - stride - back)?;
    let places = range(b, front, end, 1)?;
    let origins = offset(b, places, taps, -dilation)?;
    let (pixels, rest) = (
        b.with_scalar(Binary::Div, origins, stride)?,
        b.with_scalar(Binary::Mod, origins, stride)?,
    );
    let (lands, none) = (b.with_scalar(Binary::Equal, rest, 0)?, b.scalar(DType::I64, -1)?);
    b.select(lands, pixels, none)
}

fn range(b: &mut Builder, start: i64, end: Value, step: i64) -> Result<Value> {
    let (start, step) = (b.scalar(DType::I64, start)?, b.scalar(DType::I64, step)?);
    b.apply(Range, &[start, end, step])
}

/// A row for each of `starts`, with `count` positions that are `step` apart.
fn offset(b: &mut Builder, starts: Value, count: usize, step: i64) -> Result<Value> {
    let offsets = b.tabulate(DType::I64, &[count], |at| at[0] as i64 * step)?;
    let starts = b.along_axis(starts, 1)?;
    b.add(starts, offsets)
}
