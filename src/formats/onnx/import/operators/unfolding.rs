//! Operators that treat the taps of a sliding window one by one, through tables of their positions.

use smallvec::smallvec;

use super::windows::{per_axis, pool, window};
use super::{Call, Operator, many, of_rank, one, same_rank};
use crate::error::{Result, ensure};
use crate::formats::onnx::model::sizes;
use crate::graph::primitive::{Binary, Pooling, ScatterElements, ScatterNd, Sweep};
use crate::graph::{Dim, Dims, Value, ValueType, Values};
use crate::ops::{Builder, Filter, Layout, Outside};
use crate::tensor::shape::{element_count, for_each_index};
use crate::tensor::{DType, Shape, Tensor};

pub const OPERATORS: &[Operator] = &[
    one("Col2Im", col_to_image).foreseen(|b, n| of_rank(b, n, 2 + b.size(n.input(1)?, 0)?)),
    one("DeformConv", deform_conv).foreseen(same_rank),
    many("MaxPool", max_pool).foreseen(pooled),
    one("MaxUnpool", max_unpool).foreseen(same_rank),
];

fn dims(sizes: &[&[usize]]) -> Dims {
    sizes.concat().into_iter().map(Dim::from).collect()
}

/// The sweeps of the node's window over an image with these spatial sizes.
fn sweeps(n: &Call, image: &[usize], taps: &[usize]) -> Result<Vec<Sweep>> {
    let (window, shape) = (window(n, taps.len())?, [&[1], image, &[1]].concat());
    element_count(&shape)?;
    window.result(&ValueType::fixed(DType::F32, &shape), &dims(&[taps]), Dim::ONE)?;
    window.sweeps(&shape, taps)
}

fn counts(sweeps: &[Sweep], count: fn(&Sweep) -> usize) -> Shape {
    sweeps.iter().map(count).collect()
}

/// The pixel under each tap of each window, as [windows, taps]. A tap in the padding gets what
/// `outside` makes of the window's first pixel.
fn tap_table(b: &mut Builder, sweeps: &[Sweep], outside: fn(usize) -> i64) -> Result<Value> {
    let (windows, taps) =
        (counts(sweeps, |s| s.output), element_count(&counts(sweeps, |s| s.taps))?);
    let table = Tensor::build(DType::I64, &[element_count(&windows)?, taps], |bytes| {
        let mut start = 0;
        for_each_index(&windows, |window| {
            let mut put =
                |tap: usize, pixel: i64| DType::I64.write(bytes, start + tap, pixel.into());
            let mut first = None;
            Sweep::for_each_tap(sweeps, window, |_, pixel| first = first.or(Some(pixel)));
            (0..taps).for_each(|tap| put(tap, outside(first.unwrap_or(0))));
            Sweep::for_each_tap(sweeps, window, |tap, pixel| put(tap, pixel as i64));
            start += taps;
            Ok(())
        })
    })?;
    Ok(b.constant(table))
}

fn pooled(b: &Builder, n: &Call) -> Result<Vec<ValueType>> {
    let values = same_rank(b, n)?.remove(0);
    Ok(vec![values.clone(), values.with_dtype(DType::I64)])
}

fn max_pool(b: &mut Builder, n: &Call) -> Result<Values> {
    let (x, pool) = (n.input(0)?, pool(n, Pooling::Max)?);
    let taps = pool.taps.clone();
    let greatest = b.pool(pool, Layout::ChannelsFirst, x)?;
    if !n.wants(1) {
        return Ok(smallvec![greatest]);
    }
    let shape = b.shape(x)?;
    let (planes, pixels) = (shape[0] * shape[1], element_count(&shape[2..])?);
    let table = tap_table(b, &sweeps(n, &shape[2..], &taps)?, |first| first as i64)?;
    let flat = b.reshape(x, &dims(&[&[planes, pixels]]))?;
    // With the windows last, vectors of them find their winners together.
    let table = b.move_axis(table, 0, 1)?;
    let candidates = b.gather(flat, table, 1)?;
    let winners = b.arg_reduce(candidates, 1, true, false, false)?;
    let (windows, table) = (b.size(table, 1)?, b.ravel(table)?);
    let (own, winners) =
        (b.positions(windows.into(), 0)?, b.with_scalar(Binary::Mul, winners, windows)?);
    let mut found = b.add(winners, own).and_then(|places| b.gather(table, places, 0))?;
    if n.flag("storage_order")? {
        let column_major =
            |at: &[usize]| at.iter().zip(&shape[2..]).rfold(0, |p, (i, size)| p * size + i);
        let renumbered = b.tabulate(DType::I64, &shape[2..], column_major)?;
        let renumbered = b.ravel(renumbered)?;
        found = b.gather(renumbered, found, 0)?;
    }
    let starts = b.tabulate(DType::I64, &[planes, 1], |at| at[0] * pixels)?;
    let found = b.add(found, starts)?;
    Ok(smallvec![greatest, b.reshape(found, &b.dims(greatest)?)?])
}

fn max_unpool(b: &mut Builder, n: &Call) -> Result<Value> {
    let ([x, indices], taps): (_, Shape) = (n.first()?, n.required("kernel_shape")?);
    let (rank, mut dims) = (taps.len(), b.dims(x)?);
    b[x].expect_rank(rank + 2, "the image")?;
    if let Some(sizes) = n.optional(2) {
        dims = b.symbolic_ints(sizes)?.into();
    } else {
        let (strides, pads) = (per_axis(n, "strides", rank, 1)?, per_axis(n, "pads", 2 * rank, 0)?);
        for axis in 0..rank {
            let steps =
                Dim::from(b.size(x, 2 + axis as i64)?.saturating_sub(1)) * strides[axis].into();
            let cut = (Dim::from(pads[axis]) + pads[rank + axis].into()) * Dim::int(-1);
            dims[2 + axis] = steps + taps[axis].into() + cut;
        }
    }
    let zeros = b.zeros(b[x].dtype, &dims)?;
    let operands = [b.ravel(zeros)?, b.ravel(indices)?, b.ravel(x)?];
    let filled = b.apply(ScatterElements { axis: 0, combine: None }, &operands)?;
    b.reshape(filled, &dims)
}

fn col_to_image(b: &mut Builder, n: &Call) -> Result<Value> {
    let [x, image, taps] = n.first()?;
    let (image, taps) = (sizes(&b.known_axes(image)?)?, sizes(&b.known_axes(taps)?)?);
    // What falls in the padding is added to a last pixel, which is then cut off.
    let table = tap_table(b, &sweeps(n, &image, &taps)?, |_| -1)?;
    let table = b.move_axis(table, 0, 1)?;
    let ([batch, _, _], [taps, windows]) =
        (b.dims_of_rank(x, "the columns")?, b.dims_of_rank(table, "")?);
    let channels = Dim::from(b.size(x, 1)? / b.size(table, 0)?);
    b[x].expect_dims(&[batch, channels * taps, windows], "the columns")?;
    let (places, x) = (
        b.reshape(table, &[taps * windows, Dim::ONE])?,
        b.reshape(x, &[batch, channels, taps * windows])?,
    );
    let zeros = b.zeros(b[x].dtype, &[(element_count(&image)? + 1).into(), batch, channels])?;
    let operands = [zeros, places, b.move_axis(x, 2, 0)?];
    let sums = b.apply(ScatterNd { combine: Some(Binary::Add) }, &operands)?;
    let sums = b.slice(sums, 0, [0, -1, 1]).and_then(|sums| b.move_axis(sums, 0, 2))?;
    b.reshape(sums, &[&[batch, channels], &dims(&[&image])[..]].concat())
}

fn deform_conv(b: &mut Builder, n: &Call) -> Result<Value> {
    let [x, weights, offsets] = n.first()?;
    let (shape, filters) = (b.shape(x)?, b.shape(weights)?);
    ensure!(shape.len() > 2 && filters.len() > 2, "the image and the weights need spatial axes");
    let (groups, sets): (usize, usize) = (n.or("group", 1)?, n.or("offset_group", 1)?);
    let divides = |count: usize| count > 0 && shape[1] % count == 0;
    ensure!(divides(groups) && divides(sets), "the groups must divide {} channels", shape[1]);
    let sweeps = sweeps(n, &shape[2..], &filters[2..])?;
    let (rank, windows) = (sweeps.len(), counts(&sweeps, |sweep| sweep.output));
    let (images, taps) = (shape[0] * sets, element_count(&filters[2..])?);
    let offsets = b.reshape(offsets, &dims(&[&[images], &filters[2..], &[rank], &windows]))?;
    let (offsets, mut coordinates) = (b.widen(offsets)?, Vec::new());
    let points = dims(&[&[images, taps * element_count(&windows)?]]);
    for (axis, sweep) in sweeps.iter().enumerate() {
        let regular = b.tabulate(b[offsets].dtype, &[&filters[2..], &windows].concat(), |at| {
            sweep.padded_position(at[rank + axis], at[axis]) as f64 - sweep.front as f64
        })?;
        let which = b.scalar(DType::I64, axis)?;
        let offset = b.gather(offsets, which, 1 + rank as i64)?;
        let moved = b.add(regular, offset)?;
        coordinates.push(b.reshape(moved, &points)?);
    }
    let planes = b.reshape(x, &dims(&[&[images, shape[1] / sets], &shape[2..]]))?;
    let samples = b.sample(planes, &coordinates, Filter::Linear, Outside::Zeros)?;
    let mask = n.optional(4).map(|mask| b.reshape(mask, &[points[0], Dim::ONE, points[1]]));
    let samples = b.affine(samples, mask.transpose()?, None)?;
    let depth = filters[1] * taps;
    let columns =
        b.reshape(samples, &dims(&[&[shape[0], groups, depth, element_count(&windows)?]]))?;
    let rows = b.reshape(weights, &dims(&[&[groups, filters[0] / groups, depth]]))?;
    let product = b.matmul(rows, columns)?;
    let result = b.reshape(product, &dims(&[&[shape[0], filters[0]], &windows]))?;
    let bias =
        n.optional(3).map(|bias| b.per_channel(bias, result, Layout::ChannelsFirst, "the bias"));
    b.affine(result, None, bias.transpose()?)
}
