//! Gradients of the primitives that repeat, cut, join and pad.

use super::Site;
use super::indexing::add_slices;
use crate::error::Result;
use crate::graph::primitive::{Binary, Concat, Pad, Reduce, Reduction, Reshape, Slice};
use crate::graph::{Dim, Value, Values};
use crate::ops::Builder;
use crate::ops::term::binary;
use crate::tensor::{DType, Shape};

/// Sums `g` over the axes along which `x` was broadcast to its shape.
pub fn sum_to(b: &mut Builder, mut g: Value, x: Value) -> Result<Value> {
    let (found, mut wanted) = (b.dims(g)?, b.dims(x)?);
    wanted.insert_many(0, std::iter::repeat_n(Dim::ONE, found.len() - wanted.len()));
    let differing = || (0..found.len()).filter(|&axis| found[axis] != wanted[axis]);
    let axes: Shape = differing().filter(|&axis| wanted[axis] == Dim::ONE).collect();
    if !axes.is_empty() {
        g = b.apply(Reduce { kind: Reduction::Sum, axes }, &[g])?;
    }
    for axis in differing().filter(|&axis| wanted[axis].known().is_none()) {
        g = sum_if_single(b, g, axis, wanted[axis])?;
    }
    Ok(g)
}

/// Only a run tells whether an open `size` is 1 or that of `g`. Either way, the axis splits into
/// the repeats and the size.
fn sum_if_single(b: &mut Builder, g: Value, axis: usize, size: Dim) -> Result<Value> {
    let dims = b.dims(g)?;
    let [before, found, size, after] =
        [&dims[..axis], &[dims[axis]], &[size], &dims[axis + 1..]].map(|dims| b.sizes(dims));
    let size = size?;
    let repeats = b.compute(found? / binary(Binary::Max, size, 1.0), size)?;
    let sizes = b.concat(&[before?, repeats, size, after?], 0)?;
    let split = b.apply(Reshape { zero_copies: false }, &[g, sizes])?;
    b.reduce(Reduction::Sum, split, &[axis as i64], false)
}

/// `x` with zeros in front of and behind one axis. The amounts are int64 vectors of one element.
pub fn pad_axis(b: &mut Builder, x: Value, axis: usize, amounts: [Value; 2]) -> Result<Value> {
    let amounts = b.concat(&amounts, 0)?;
    b.pad(Pad::Constant, [x, amounts], None, Some(&[axis as i64]))
}

/// `x` backwards along an axis.
pub fn flip(b: &mut Builder, x: Value, axis: i64) -> Result<Value> {
    let flipped = b.slice(x, axis, [-1, i64::MIN, -1])?;
    b.reshape(flipped, &b.dims(x)?)
}

pub fn slice(b: &mut Builder, Slice { axis }: Slice, s: Site) -> Result<Value> {
    let size = b[s.x].dims[axis];
    let bounds = [1, 2, 3].map(|operand| b.single(s.inputs[operand]).map(|n| n.to_i64()));
    match (size.known(), bounds) {
        (_, [Some(-1), Some(i64::MIN), Some(-1)]) => flip(b, s.g, axis as i64),
        (Some(size), [Some(start), Some(end), Some(1)]) => {
            let (first, count) = Slice::select(size, [start, end, 1]);
            let [front, back] = [first, size - first - count].map(|n| b.sizes(&[n.into()]));
            pad_axis(b, s.g, axis, [front?, back?])
        }
        _ => {
            let mut operands = Values::from(s.inputs);
            operands[0] = b.positions(size, 0)?;
            let sources = b.apply(Slice { axis: 0 }, &operands)?;
            add_slices(b, s.x, axis, sources, s.g)
        }
    }
}

pub fn concat(b: &mut Builder, Concat { axis }: Concat, s: Site) -> Result<Value> {
    let sizes: Vec<Dim> = s.inputs[..=s.operand].iter().map(|&x| b[x].dims[axis]).collect();
    let [start, end] = [&sizes[..s.operand], &sizes].map(|sizes| total(b, sizes));
    let step = b.scalar(DType::I64, 1)?;
    b.apply(Slice { axis }, &[s.g, start?, end?, step])
}

fn total(b: &mut Builder, sizes: &[Dim]) -> Result<Value> {
    match sizes.iter().fold(Dim::int(0), |sum, &size| sum + size) {
        Dim::UNKNOWN => {
            let sizes = b.sizes(sizes)?;
            b.reduce(Reduction::Sum, sizes, &[0], false)
        }
        sum => b.size_value(sum),
    }
}

pub fn pad(b: &mut Builder, mode: Pad, s: Site) -> Result<Value> {
    let (image, zero) = (s.inputs[0], b.scalar_like(s.g, 0)?);
    let (amounts, dims) = (b.cast(s.inputs[1], DType::I64)?, b.dims(image)?);
    if s.operand == 2 {
        let (inside, one) = (b.broadcast(zero, &dims)?, b.scalar_like(s.g, 1)?);
        let border = b.apply(mode, &[inside, amounts, one])?;
        let terms = b.mul(border, s.g)?;
        return sum_to(b, terms, zero);
    }
    if mode == Pad::Constant {
        let amounts = b.compute(-amounts, amounts)?;
        return b.apply(mode, &[s.g, amounts, zero]);
    }
    let (mut g, known) = (s.g, b[amounts].integers("the list of paddings")?);
    for (axis, &size) in dims.iter().enumerate() {
        let ends = [axis, dims.len() + axis];
        if ends.iter().any(|&end| known[end] != Dim::int(0)) {
            let ends = b.ints(&ends.map(|end| end as i64))?;
            let operands = [b.positions(size, 0)?, b.gather(amounts, ends, 0)?];
            let sources = b.pad(mode, operands, None, None)?;
            let unpadded = b[g].with_dim(axis, size).dims;
            let like = b.broadcast(zero, &unpadded)?;
            g = add_slices(b, like, axis, sources, g)?;
        }
    }
    Ok(g)
}
