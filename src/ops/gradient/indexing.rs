//! Gradients of gathers, which are scatters, and of scatters, which are gathers.

use super::reductions::{Fold, extreme, product};
use super::{Site, no_gradient};
use crate::error::Result;
use crate::graph::primitive::{Binary, GatherElements, GatherNd, ScatterElements, ScatterNd};
use crate::graph::{Dim, Op, Value};
use crate::ops::Builder;
use crate::ops::term::{equal, select};
use crate::tensor::DType;

const ADD: Option<Binary> = Some(Binary::Add);

/// Zeros like `x`, plus the slices of `g` at `indices` along an axis.
pub fn add_slices(
    b: &mut Builder,
    x: Value,
    axis: usize,
    indices: Value,
    g: Value,
) -> Result<Value> {
    let (after, rank) = (axis + b.rank(indices)?, b.rank(g)?);
    let order: Vec<usize> = (axis..after).chain(0..axis).chain(after..rank).collect();
    let (updates, rows) = (b.transpose(g, &order)?, b.along_axis(indices, 1)?);
    let zeros = b.or_zeros(None, x)?;
    let zeros = b.move_axis(zeros, axis as i64, 0)?;
    let sums = b.apply(ScatterNd { combine: ADD }, &[zeros, rows, updates])?;
    b.move_axis(sums, 0, axis as i64)
}

/// Zeros like the operand, plus the elements of the gradient at `indices` along an axis.
pub fn add_elements(b: &mut Builder, axis: usize, indices: Value, s: Site) -> Result<Value> {
    let zeros = b.or_zeros(None, s.x)?;
    b.apply(ScatterElements { axis, combine: ADD }, &[zeros, indices, s.g])
}

/// A scatter has no batch axes, so each row of indices gets its place in the batch.
pub fn gather_nd(b: &mut Builder, GatherNd { batch_rank }: GatherNd, s: Site) -> Result<Value> {
    let indices = b.cast(s.inputs[1], DType::I64)?;
    let column = b[indices].with_dim(b.rank(indices)? - 1, Dim::ONE).dims;
    let mut parts = Vec::new();
    for axis in 0..batch_rank {
        let places = b.positions(column[axis], column.len() - 1 - axis)?;
        parts.push(b.broadcast(places, &column)?);
    }
    parts.push(indices);
    let (zeros, rows) = (b.or_zeros(None, s.x)?, b.concat(&parts, -1)?);
    b.apply(ScatterNd { combine: ADD }, &[zeros, rows, s.g])
}

/// A scatter along `axis`, or with none by rows of indices.
struct Scatter {
    axis: Option<usize>,
    indices: Value,
}

impl Scatter {
    fn write(&self, b: &mut Builder, combine: Option<Binary>, parts: &[Value]) -> Result<Value> {
        let op: Op = match self.axis {
            Some(axis) => ScatterElements { axis, combine }.into(),
            None => ScatterNd { combine }.into(),
        };
        b.apply(op, &[parts[0], self.indices, parts[1]])
    }

    /// Whether each update is the last to its place.
    fn lasting(&self, b: &mut Builder, [x, updates]: [Value; 2]) -> Result<Value> {
        let numbers = b.positions(b[updates].element_count(), 0)?;
        let parts = [b.zeros(DType::I64, &b.dims(x)?)?, b.reshape(numbers, &b.dims(updates)?)?];
        let last = self.write(b, None, &parts)?;
        let found = self.spread(b, last, 1)?;
        b.compute(equal(found, parts[1]), found)
    }
}

impl Fold for Scatter {
    fn fold(&self, b: &mut Builder, with: Binary, parts: &[Value]) -> Result<Value> {
        self.write(b, Some(with), parts)
    }

    fn spread(&self, b: &mut Builder, total: Value, part: usize) -> Result<Value> {
        match (part, self.axis) {
            (0, _) => Ok(total),
            (_, Some(axis)) => b.apply(GatherElements { axis }, &[total, self.indices]),
            (_, None) => b.apply(GatherNd { batch_rank: 0 }, &[total, self.indices]),
        }
    }
}

pub fn scatter(
    b: &mut Builder,
    axis: Option<usize>,
    combine: Option<Binary>,
    s: Site,
) -> Result<Value> {
    let scatter = Scatter { axis, indices: s.inputs[1] };
    let (parts, part) = ([s.inputs[0], s.inputs[2]], s.operand / 2);
    match combine {
        None if part == 0 => {
            let zeros = b.or_zeros(None, parts[1])?;
            scatter.write(b, None, &[s.g, zeros])
        }
        None => {
            let (lasting, g) = (scatter.lasting(b, parts)?, scatter.spread(b, s.g, part)?);
            b.compute(select(lasting, g, 0.0), g)
        }
        Some(Binary::Add) => scatter.spread(b, s.g, part),
        Some(Binary::Mul) => product(b, &scatter, &parts, part, s),
        Some(Binary::Max | Binary::Min) => extreme(b, &scatter, &parts, part, s),
        Some(other) => Err(no_gradient(&format!("a scatter with {other:?}"))),
    }
}
