//! Gradients of convolutions and average pools, all of which are convolutions again.

use super::Site;
use crate::error::Result;
use crate::graph::primitive::{
    Binary, Conv, ConvTranspose, Pad, Padding, Pool, Pooling, Slice, Window,
};
use crate::graph::{Dim, Dims, Value};
use crate::ops::Builder;
use crate::ops::term::binary;
use crate::tensor::{DType, Shape};

/// One spatial axis of a convolution whose padding is known.
#[derive(Clone, Copy)]
struct Axis {
    front: usize,
    /// With the overhang of a last window.
    back: usize,
    /// From the first padding to the last tap, if the size of the result is known.
    reach: Option<usize>,
    size: Option<usize>,
}

fn extent(window: &Window, taps: &[usize], axis: usize) -> usize {
    (taps[axis] - 1) * window.dilations[axis] + 1
}

/// The spatial axes of a convolution of `x` into `y`, unless only a run tells the padding.
fn axes(b: &Builder, window: &Window, taps: &[usize], [x, y]: [Value; 2]) -> Option<Vec<Axis>> {
    let pads: Vec<(usize, usize)> = match &window.padding {
        Padding::Explicit { front, back } => front.iter().copied().zip(back.clone()).collect(),
        Padding::Same { .. } => {
            // Without a stride, every size has the same padding.
            let size = |axis: usize| {
                b[x].dims[axis + 1].known().or((window.strides[axis] == 1).then_some(1))
            };
            let image: Option<Shape> =
                [Some(1)].into_iter().chain((0..taps.len()).map(size)).collect();
            let sweeps = window.sweeps(&image?, taps).ok()?;
            sweeps.iter().map(|sweep| (sweep.front, sweep.back)).collect()
        }
    };
    let axis = |(axis, (front, back)): (usize, (usize, usize))| {
        let (stride, windows) = (window.strides[axis], b[y].dims[axis + 1].known());
        let reach = windows.map(|n| n.saturating_sub(1) * stride + extent(window, taps, axis));
        let back = back + if window.ceil { stride - 1 } else { 0 };
        Axis { front, back, reach, size: b[x].dims[axis + 1].known() }
    };
    Some(pads.into_iter().enumerate().map(axis).collect())
}

/// The convolution as one of a padded image, if the padding depends on a size that is open.
pub fn padded_first(
    b: &mut Builder,
    conv: &Conv,
    inputs: &[Value],
    y: Value,
) -> Result<Option<Value>> {
    let (window, x, taps) = (&conv.window, inputs[0], b.shape(inputs[1])?);
    let (Padding::Same { extra_in_front }, None) =
        (&window.padding, axes(b, window, &taps[2..], [x, y]))
    else {
        return Ok(None);
    };
    let (rank, none) = (taps.len() - 2, b.ints(&[0])?);
    let [size, windows] = [b.dims(x)?, b.dims(y)?].map(|dims| b.sizes(&dims[1..=rank]));
    let stride = b.tabulate(DType::I64, &[rank], |at| window.strides[at[0]])?;
    let extent = b.tabulate(DType::I64, &[rank], |at| extent(window, &taps[2..], at[0]))?;
    let total = binary(Binary::Max, (windows? - 1.0) * stride + extent - size?, 0.0);
    let total = b.compute(total, none)?;
    let front = b.compute((total + f64::from(*extra_in_front)) / 2.0, none)?;
    let back = b.sub(total, front)?;
    let amounts = b.concat(&[none, front, none, none, back, none], 0)?;
    let padded = b.pad(Pad::Constant, [x, amounts], None, None)?;
    let window = Window { padding: Window::dense(rank).padding, ceil: false, ..window.clone() };
    b.apply(Conv { window, groups: conv.groups }, &[padded, inputs[1]]).map(Some)
}

/// An average pool as a convolution with ones, times the weight of each window.
pub fn average_as_conv(b: &mut Builder, pool: &Pool, x: Value) -> Result<Option<Value>> {
    if pool.kind == Pooling::Max {
        return Ok(None);
    }
    let (one, last) = (b.scalar_like(x, 1)?, b.rank(x)? - 1);
    let Some(channels) = b[x].dims[last].known() else {
        return channel_by_channel(b, pool, x).map(Some);
    };
    let plane = b[x].with_dim(0, Dim::ONE).with_dim(last, Dim::ONE).dims;
    let plane = b.broadcast(one, &plane)?;
    let [sums, counts] = [(x, channels), (plane, 1)].map(|(image, groups)| {
        let ones = b.tabulate(b[x].dtype, &[&[groups, 1], &pool.taps[..]].concat(), |_| 1)?;
        b.apply(Conv { window: pool.window.clone(), groups }, &[image, ones])
    });
    let covered = b.apply(pool.clone(), &[plane])?;
    b.compute(sums? * (covered / binary(Binary::Max, counts?, 1.0)), x).map(Some)
}

/// The pool as one of images with a single channel, since a convolution must know their number.
fn channel_by_channel(b: &mut Builder, pool: &Pool, x: Value) -> Result<Value> {
    let moved = b.move_axis(x, -1, 1)?;
    let dims = b.dims(moved)?;
    let planes = b.reshape(moved, &[&[dims[0] * dims[1]], &dims[2..], &[Dim::ONE]].concat())?;
    let pooled = b.apply(pool.clone(), &[planes])?;
    let pooled = b.reshape(pooled, &[&dims[..2], &b.dims(pooled)?[1..dims.len() - 1]].concat())?;
    b.move_axis(pooled, 1, -1)
}

/// The first `size` positions along an axis.
fn first(b: &mut Builder, x: Value, axis: usize, size: Dim) -> Result<Value> {
    if b[x].dims[axis] == size {
        return Ok(x);
    }
    let bounds = [b.scalar(DType::I64, 0)?, b.size_value(size)?, b.scalar(DType::I64, 1)?];
    b.apply(Slice { axis }, &[x, bounds[0], bounds[1], bounds[2]])
}

pub fn conv(b: &mut Builder, conv: &Conv, s: Site) -> Result<Value> {
    let (Conv { window, groups }, weights) = (conv, b.shape(s.inputs[1])?);
    let axes = axes(b, window, &weights[2..], [s.inputs[0], s.y]).unwrap_or_default();
    if s.operand == 1 {
        return of_weights(b, conv, &axes, [s.inputs[0], s.x, s.g]);
    }
    let crop = |(axis, &stride): (&Axis, &usize)| {
        // An open size is cut afterwards, from the longest image that gives as many windows.
        let back = match axis.reach.zip(axis.size) {
            Some((reach, size)) => reach as i64 - (axis.front + size) as i64,
            None if window.ceil => -(stride as i64),
            None => axis.back as i64 + 1 - stride as i64,
        };
        [axis.front as i32, back.clamp(i32::MIN.into(), i32::MAX.into()) as i32]
    };
    let (strides, dilations) = (window.strides.clone(), window.dilations.clone());
    let crops = axes.iter().zip(&strides).map(crop).collect();
    let back = ConvTranspose { strides, dilations, crops, groups: *groups };
    let spread = b.apply(back, &[s.g, s.inputs[1]])?;
    (1..=axes.len()).try_fold(spread, |spread, axis| first(b, spread, axis, b[s.x].dims[axis]))
}

/// The gradient of the weights is the convolution of the image with the gradient of the result, in
/// which the batch and the channels change places, and so do the strides and the dilations.
fn of_weights(
    b: &mut Builder,
    Conv { window, groups }: &Conv,
    axes: &[Axis],
    [mut image, weights, g]: [Value; 3],
) -> Result<Value> {
    let (front, mut back): (Shape, Shape) = axes.iter().map(|axis| (axis.front, axis.back)).unzip();
    // What no window reaches would give taps that the weights do not have.
    for (at, axis) in axes.iter().enumerate() {
        if let Some((reach, size)) = axis.reach.zip(axis.size) {
            back[at] = reach.saturating_sub(axis.front + size);
            let reached = reach.saturating_sub(axis.front).max(1).min(size);
            image = first(b, image, at + 1, reached.into())?;
        }
    }
    let (dims, taps, rank) = (b.dims(image)?, b.dims(weights)?, axes.len());
    let swapping =
        |last: &[usize]| [&[last[0]], &(1..=rank).collect::<Shape>()[..], &last[1..]].concat();
    image = match *groups {
        1 => b.transpose(image, &swapping(&[rank + 1, 0]))?,
        groups => {
            let split = b.reshape(image, &[&dims[..=rank], &[groups.into(), taps[1]]].concat())?;
            let moved = b.transpose(split, &swapping(&[rank + 2, rank + 1, 0]))?;
            let mut merged = Dims::from(&dims[..]);
            (merged[0], merged[rank + 1]) = (taps[1], dims[0] * groups.into());
            b.reshape(moved, &merged)?
        }
    };
    let (strides, dilations) = (window.dilations.clone(), window.strides.clone());
    let window =
        Window { strides, dilations, padding: Padding::Explicit { front, back }, ceil: false };
    let filter = b.move_axis(g, -1, 0)?;
    let sums = b.apply(Conv { window, groups: *groups }, &[image, filter])?;
    let sums = b.move_axis(sums, -1, 0)?;
    (2..taps.len()).try_fold(sums, |sums, axis| first(b, sums, axis, taps[axis]))
}

pub fn conv_transpose(b: &mut Builder, op: &ConvTranspose, s: Site) -> Result<Value> {
    let end = |end: usize| op.crops.iter().map(move |crop| i64::from(crop[end]));
    let amounts: Vec<i64> =
        [0, 1].into_iter().flat_map(|at| [0].into_iter().chain(end(at)).chain([0])).collect();
    let amounts = b.ints(&amounts)?;
    let uncropped = b.pad(Pad::Constant, [s.g, amounts], None, None)?;
    let (strides, dilations, rank) = (op.strides.clone(), op.dilations.clone(), op.crops.len());
    let conv =
        Conv { window: Window { strides, dilations, ..Window::dense(rank) }, groups: op.groups };
    match s.operand {
        0 => b.apply(conv, &[uncropped, s.inputs[1]]),
        _ => {
            let axes = vec![Axis { front: 0, back: 0, reach: None, size: None }; rank];
            of_weights(b, &conv, &axes, [uncropped, s.x, s.inputs[0]])
        }
    }
}
