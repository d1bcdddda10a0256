//! Operators that repeat, pad, cut or pick elements by their positions.

use super::Builder;
use super::term::binary;
use crate::error::{Result, ensure};
use crate::graph::primitive::{Binary, NonZero, Pad, Range, ScatterElements};
use crate::graph::{Dim, Dims, Value, Values};
use crate::tensor::{DType, Tensor};

impl Builder {
    /// The int64 numbers below `count`, along an axis that `trailing` axes of size 1 follow.
    pub fn positions(&mut self, count: Dim, trailing: usize) -> Result<Value> {
        let (start, step) = (self.scalar(DType::I64, 0)?, self.scalar(DType::I64, 1)?);
        let limit = self.sizes(&[count])?;
        let numbers = self.apply(Range, &[start, limit, step])?;
        self.along_axis(numbers, trailing)
    }

    /// `x` repeated along each axis.
    pub fn tile(&mut self, mut x: Value, repeats: &[Dim]) -> Result<Value> {
        let rank = self.rank(x)?;
        let sane = repeats.len() == rank && repeats.iter().all(|count| count.factor() >= 0);
        ensure!(sane, "expected {rank} repeat counts that are not negative, found {repeats:?}");
        for (axis, &count) in repeats.iter().enumerate().filter(|(_, count)| **count != Dim::ONE) {
            let mut dims = self.dims(x)?;
            let mut copies = Dims::from_elem(Dim::ONE, rank + 1);
            (copies[axis], dims[axis]) = (count, count * dims[axis]);
            let single = self.unsqueeze(x, &[axis as i64])?;
            let stacked = self.broadcast(single, &copies)?;
            x = self.reshape(stacked, &dims)?;
        }
        Ok(x)
    }

    /// Pads `axes`, or else every axis, by `amounts`: those in front, then those behind.
    /// The fill is zero unless given.
    pub fn pad(
        &mut self,
        mode: Pad,
        [x, mut amounts]: [Value; 2],
        fill: Option<Value>,
        axes: Option<&[i64]>,
    ) -> Result<Value> {
        if let Some(axes) = axes {
            let rank = self.rank(x)?;
            Self::sorted_axes(axes, rank)?;
            self[amounts].expect_dims(&[(2 * axes.len()).into()], "the list of paddings")?;
            // Each axis picks its amount from the list, or else a zero that follows the list.
            let mut picks = vec![-1; 2 * rank];
            for (at, &axis) in (0..).zip(axes) {
                let axis = self.axis(x, axis)?;
                (picks[axis], picks[rank + axis]) = (at, axes.len() as i64 + at);
            }
            let parts = [self.cast(amounts, DType::I64)?, self.ints(&[0])?];
            let (list, picks) = (self.concat(&parts, 0)?, self.ints(&picks)?);
            amounts = self.gather(list, picks, 0)?;
        }
        let zero = Tensor::zeros(self[x].dtype, &[])?;
        let fill = fill.unwrap_or_else(|| self.constant(zero));
        self.apply(mode, &[x, amounts, fill])
    }

    /// `values[1]` where the position along a new axis of size `depth` is the index, and `values[0]`
    /// elsewhere. An index may count from the end.
    pub fn one_hot(
        &mut self,
        indices: Value,
        depth: Dim,
        values: Value,
        axis: i64,
    ) -> Result<Value> {
        ensure!(depth.factor() >= 0, "the depth cannot be negative, found {depth}");
        self[indices].expect_number()?;
        let values = self.ravel(values)?;
        self[values].expect_dims(&[Dim::int(2)], "the pair of off and on values")?;
        let indices = self.cast(indices, DType::I64)?;
        let indices = self.unsqueeze(indices, &[axis])?;
        let (negative, size) = (self.with_scalar(Binary::Less, indices, 0)?, self.sizes(&[depth])?);
        let wrapped = self.add(indices, size)?;
        let indices = self.select(negative, wrapped, indices)?;
        let positions =
            self.positions(depth, self.rank(indices)? - 1 - self.axis(indices, axis)?)?;
        let hot = self.apply(Binary::Equal, &[indices, positions])?;
        let (off, on) = (self.slice(values, 0, [0, 1, 1])?, self.slice(values, 0, [1, 2, 1])?);
        self.select(hot, on, off)
    }

    /// `x` cut along an axis into parts of the given sizes.
    pub fn split(&mut self, x: Value, axis: i64, sizes: &[i64]) -> Result<Values> {
        let size = self.size(x, axis)?;
        let add = |sum: usize, &size: &i64| sum.checked_add(size.try_into().ok()?);
        let fits = sizes.iter().try_fold(0, add) == Some(size);
        ensure!(fits, "cannot split {size} elements into parts of {sizes:?}");
        let mut end = 0;
        let part = |&size: &i64| {
            end += size;
            self.slice(x, axis, [end - size, end, 1])
        };
        sizes.iter().map(part).collect()
    }

    /// `x` cut along an axis into `count` parts of one size, except that the last may be shorter.
    pub fn split_evenly(&mut self, x: Value, axis: i64, count: usize) -> Result<Values> {
        ensure!(count > 0, "cannot split into 0 parts");
        let size = self.size(x, axis)?;
        let each = size.div_ceil(count);
        let sizes = (0..count).map(|part| size.saturating_sub(part * each).min(each) as i64);
        self.split(x, axis, &sizes.collect::<Vec<_>>())
    }

    /// The slices along an axis for which the vector `condition` holds. With no axis, the elements.
    pub fn compress(&mut self, x: Value, condition: Value, axis: Option<i64>) -> Result<Value> {
        let x = if axis.is_none() { self.ravel(x)? } else { x };
        let condition = self.ravel(condition)?;
        let found = self.apply(NonZero, &[condition])?;
        let found = self.squeeze(found, &[0])?;
        self.gather(x, found, axis.unwrap_or(0))
    }

    /// A matrix of zeros, with ones on the diagonal that lies `shift` columns to the right.
    pub fn eye(&mut self, dtype: DType, dims: [Dim; 2], shift: i64) -> Result<Value> {
        let [rows, columns] = [self.size_value(dims[0])?, self.size_value(dims[1])?];
        // Beyond these bounds there are no ones anyway, and the differences could overflow.
        let shift = self.scalar(DType::I64, shift.clamp(i64::MIN / 2, i64::MAX / 2))?;
        let row = |term| binary(Binary::Min, binary(Binary::Max, term, 0.0), rows);
        let first = self.compute(row(-shift) * columns + binary(Binary::Max, shift, 0.0), rows)?;
        let (end, step) = (
            self.compute(row(columns - shift) * columns, rows)?,
            self.compute(columns + 1.0, rows)?,
        );
        let places = self.apply(Range, &[first, end, step])?;
        let ones =
            self.apply(Binary::Equal, &[places, places]).and_then(|all| self.cast(all, dtype))?;
        let zeros = self.zeros(dtype, &[dims[0] * dims[1]])?;
        let flat =
            self.apply(ScatterElements { axis: 0, combine: None }, &[zeros, places, ones])?;
        self.reshape(flat, &dims)
    }
}
