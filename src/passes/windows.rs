//! Rewrites every convolution and pool in terms of the two-dimensional ones, which have kernels.

use std::iter::repeat;

use super::pattern::source;
use crate::error::Result;
use crate::graph::primitive::{Conv, Pad, Padding, Pool, Pooling, Window};
use crate::graph::{Dim, Op, Value};
use crate::ops::Builder;
use crate::tensor::{DType, Scalar, Shape};

/// A window with more taps than this is left to the reference evaluator, since the rewrites grow
/// with it.
pub const MAX_EXTENT: usize = 1 << 12;
/// The most channels that the planes under a window are stacked to.
const MAX_STACKED: usize = 64;

pub fn flatten(builder: &mut Builder, value: Value) -> Result<Option<Value>> {
    let Some(node) = builder.producer(value).cloned() else { return Ok(None) };
    match (&node.op, &node.inputs[..]) {
        _ if builder[value].dtype != DType::F32 => Ok(None),
        _ if node.inputs.iter().any(|&x| builder[x].element_count() == Dim::int(0)) => Ok(None),
        (Op::Conv(op), &[x, weights]) if builder[x].rank() == 5 => {
            by_planes(builder, op, [x, weights])
        }
        (Op::Conv(op), &[x, weights]) => match padded(builder, op, x) {
            Some((op, x)) => builder.apply(op, &[x, weights]).map(Some),
            None => Ok(None),
        },
        (Op::Pool(op), &[x]) if op.taps.len() == 3 => separately(builder, op, x).map(Some),
        _ => Ok(None),
    }
}

pub fn pad_with_zeros(
    builder: &mut Builder,
    x: Value,
    amounts: impl Fn(usize) -> [i64; 2],
) -> Result<Value> {
    let (front, back): (Vec<_>, Vec<_>) =
        (0..builder[x].rank()).map(|axis| amounts(axis).into()).unzip();
    let (amounts, zero) = (builder.ints(&[front, back].concat())?, builder.scalar_like(x, 0)?);
    builder.apply(Pad::Constant, &[x, amounts, zero])
}

/// `result`, which was made of slices of the padded `image`, with the check that the window fits.
///
/// Slices of too small an image are just empty. So open sizes are taken from a pool with the same
/// window, which is planned but never computed.
pub fn expect_fit(
    builder: &mut Builder,
    [result, image]: [Value; 2],
    window: &Window,
    taps: &[usize],
) -> Result<Value> {
    let axes = 1..=taps.len();
    if builder[image].dims[axes.clone()].iter().all(|dim| dim.known().is_some()) {
        return Ok(result);
    }
    let (rank, mut dims) = (builder[image].rank() - 2, builder.dims(result)?);
    let filled = |list: &[usize]| list.iter().copied().chain(repeat(1)).take(rank).collect();
    let (strides, dilations) = (filled(&window.strides), filled(&window.dilations));
    let window = Window { strides, dilations, ..Window::dense(rank) };
    let pool = builder.apply(Pool { kind: Pooling::Max, taps: filled(taps), window }, &[image])?;
    dims[axes.clone()].copy_from_slice(&builder[pool].dims[axes]);
    builder.reshape(result, &dims)
}

/// The convolution that does its own padding, and its image, if `x` is an image padded with zeros.
fn padded(builder: &Builder, conv: &Conv, x: Value) -> Option<(Conv, Value)> {
    let (Op::Pad(Pad::Constant), &[image, amounts, fill]) = source(builder, x)? else {
        return None;
    };
    let amounts = builder[amounts]
        .constant()
        .filter(|_| builder.single(fill).is_some_and(|n| !n.is_true()))?;
    let small = |amount: Scalar| usize::try_from(amount.int()).ok().filter(|&n| n <= MAX_EXTENT);
    let amounts: Vec<usize> = amounts.scalars().map(small).collect::<Option<_>>()?;
    let mut conv = conv.clone();
    let Padding::Explicit { front, back } = &mut conv.window.padding else { return None };
    for (own, amounts) in [front, back].into_iter().zip(amounts.chunks(builder[x].rank())) {
        let [0, spatial @ .., 0] = amounts else { return None };
        own.iter_mut().zip(spatial).for_each(|(own, amount)| *own += amount);
    }
    Some((conv, image))
}

/// The window along some of its axes.
fn part(window: &Window, axes: std::ops::Range<usize>) -> Window {
    let part = |list: &Shape| Shape::from(&list[axes.clone()]);
    let padding = match &window.padding {
        Padding::Explicit { front, back } => {
            Padding::Explicit { front: part(front), back: part(back) }
        }
        same => same.clone(),
    };
    Window {
        strides: part(&window.strides),
        dilations: part(&window.dilations),
        padding,
        ceil: window.ceil,
    }
}

/// Applies `layer` to each plane of a volume, as to a batch of images.
fn each_plane(
    builder: &mut Builder,
    volume: Value,
    layer: impl FnOnce(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    let dims = builder.dims(volume)?;
    let planes = builder.reshape(volume, &[dims[0] * dims[1], dims[2], dims[3], dims[4]])?;
    let result = layer(builder, planes)?;
    builder.reshape(result, &[&dims[..2], &builder.dims(result)?[1..]].concat())
}

/// A convolution of volumes is the sum of one of planes for each tap along the depth. Planes
/// with few channels are stacked into one, which writes the result only once.
fn by_planes(
    builder: &mut Builder,
    conv: &Conv,
    [x, weights]: [Value; 2],
) -> Result<Option<Value>> {
    let (window, shape) = (&conv.window, builder.shape(weights)?);
    let amounts = match &window.padding {
        _ if shape[2] > MAX_EXTENT || window.ceil => return Ok(None),
        Padding::Explicit { front, back } => [front[0], back[0]],
        Padding::Same { .. } => {
            let volume = builder[x].with_dim(0, Dim::ONE).shape()?;
            let sweep = window.sweeps(&volume, &shape[2..])?[0];
            [sweep.front, sweep.back]
        }
    };
    let x =
        pad_with_zeros(builder, x, |axis| amounts.map(|n| if axis == 1 { n as i64 } else { 0 }))?;
    let (mut terms, dilation) = (Vec::new(), window.dilations[0] as i64);
    for (tap, later) in (0..shape[2] as i64).rev().enumerate() {
        let end = if later == 0 { i64::MAX } else { -later * dilation };
        let planes = builder.slice(x, 1, [tap as i64 * dilation, end, window.strides[0] as i64])?;
        let tap = builder.scalar(DType::I64, tap)?;
        terms.push((planes, builder.gather(weights, tap, 2)?));
    }
    if conv.groups == 1 && shape[1] * shape[2] <= MAX_STACKED {
        let (planes, weights): (Vec<_>, Vec<_>) = terms.into_iter().unzip();
        terms = vec![(builder.concat(&planes, -1)?, builder.concat(&weights, 1)?)];
    }
    let mut sum = None;
    for (planes, weights) in terms {
        let conv = Conv { window: part(window, 1..3), groups: conv.groups };
        let term =
            each_plane(builder, planes, |builder, planes| builder.apply(conv, &[planes, weights]))?;
        sum = Some(sum.map_or(Ok(term), |sum| builder.add(sum, term))?);
    }
    sum.map(|sum| expect_fit(builder, [sum, x], &part(window, 0..1), &shape[2..3])).transpose()
}

/// A pool of volumes is one of planes, and then one along the depth.
fn separately(builder: &mut Builder, pool: &Pool, x: Value) -> Result<Value> {
    let along = |axes: std::ops::Range<usize>| Pool {
        kind: pool.kind,
        taps: pool.taps[axes.clone()].into(),
        window: part(&pool.window, axes),
    };
    let planes = each_plane(builder, x, |builder, planes| builder.apply(along(1..3), &[planes]))?;
    let mut dims = builder.dims(planes)?;
    let columns = builder.reshape(planes, &[dims[0], dims[1], dims[2] * dims[3] * dims[4]])?;
    let pooled = builder.apply(along(0..1), &[columns])?;
    dims[1] = builder[pooled].dims[1];
    builder.reshape(pooled, &dims)
}
