//! Primitives that read at positions which are data. An index may count from the end, and one that
//! is out of range is an error.

use serde::{Deserialize, Serialize};

use super::rearrange;
use bytemuck::cast_slice_mut;

use super::Cast;
use crate::error::{Result, ensure, error};
use crate::graph::{Dim, Dims, Fact, Primitive, Sizing, ValueType, operands};
use crate::tensor::Buffer;
use crate::tensor::shape::{for_each_index, offset, resolve_index, split_at_axis};
use crate::tensor::{DType, Shape, Tensor};

/// `(x, indices)`: the slices of x at the indices along an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Gather {
    /// The axis.
    pub axis: usize,
}

impl Primitive for Gather {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let [x, indices] = operands(inputs)?;
        x.expect_axis(self.axis)?;
        indices.expect_integer()?;
        let dims = [&x.dims[..self.axis], &indices.dims, &x.dims[self.axis + 1..]];
        Ok(vec![ValueType::new(x.dtype, dims.concat())])
    }

    fn eval(&self, inputs: &[&Tensor], results: &[ValueType]) -> Result<Vec<Tensor>> {
        let [x, indices] = operands(inputs)?;
        let (outer, inner) = (&x.shape()[..self.axis], &x.shape()[self.axis + 1..]);
        let [_, size, block] = split_at_axis(x.shape(), self.axis);
        rearrange(results, |index| {
            let (before, rest) = index.split_at(self.axis);
            let (which, after) = rest.split_at(indices.shape().len());
            let at = resolve_index(indices.at(which).to_i64(), size)?;
            Ok((x, (offset(outer, before) * size + at) * block + offset(inner, after)))
        })
    }
}

/// `(x, indices)`: for each index, the element of x in its place but for one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GatherElements {
    /// The axis.
    pub axis: usize,
}

impl GatherElements {
    /// The position in `x` that the element of `indices` at `index` points to.
    pub(super) fn position(self, x: &Tensor, indices: &Tensor, index: &[usize]) -> Result<usize> {
        let mut source = Shape::from(index);
        source[self.axis] = resolve_index(indices.at(index).to_i64(), x.shape()[self.axis])?;
        Ok(offset(x.shape(), &source))
    }
}

impl Primitive for GatherElements {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let [x, indices] = operands(inputs)?;
        x.expect_axis(self.axis)?;
        indices.expect_integer()?;
        indices.expect_rank(x.rank(), "the indices")?;
        for axis in (0..x.rank()).filter(|&axis| axis != self.axis) {
            let sizes = indices.dims[axis].known().zip(x.dims[axis].known());
            let fits = sizes.is_none_or(|(indices, x)| indices <= x);
            ensure!(fits, "the indices are longer than the data along axis {axis}");
        }
        Ok(vec![indices.with_dtype(x.dtype)])
    }

    fn eval(&self, inputs: &[&Tensor], results: &[ValueType]) -> Result<Vec<Tensor>> {
        let [x, indices] = operands(inputs)?;
        rearrange(results, |index| Ok((x, self.position(x, indices, index)?)))
    }
}

/// `(x, indices)`: the slices of x that the rows along the indices' last axis point to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GatherNd {
    /// The number of leading axes that the two share.
    pub batch_rank: usize,
}

impl GatherNd {
    /// The position in `x` of the element at `index` in the result.
    pub(super) fn position(self, x: &Tensor, indices: &Tensor, index: &[usize]) -> Result<usize> {
        let (rows, depth) = indices.shape().split_at(indices.shape().len() - 1);
        let (row, within) = index.split_at(rows.len());
        let mut source = Shape::from(&row[..self.batch_rank]);
        for column in 0..depth[0] {
            let position = indices.get(offset(rows, row) * depth[0] + column).to_i64();
            source.push(resolve_index(position, x.shape()[source.len()])?);
        }
        source.extend_from_slice(within);
        Ok(offset(x.shape(), &source))
    }
}

impl Primitive for GatherNd {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let [x, indices] = operands(inputs)?;
        indices.expect_integer()?;
        let batch = self.batch_rank;
        ensure!(batch < indices.rank(), "the indices need more axes than the {batch} of the batch");
        let (rows, depth) = indices.dims.split_at(indices.rank() - 1);
        let unknown = || error!(Unresolved, "the last size of the indices is not known yet");
        let used = batch + depth[0].known().ok_or_else(unknown)?;
        ensure!(used <= x.rank(), "the indices address {used} axes of {}", x.rank());
        let mut dims = Dims::from(rows);
        for (dim, &size) in dims.iter_mut().zip(&x.dims[..batch]) {
            *dim = dim.unify(size, "the batch sizes")?;
        }
        dims.extend_from_slice(&x.dims[used..]);
        Ok(vec![ValueType::new(x.dtype, dims)])
    }

    fn eval(&self, inputs: &[&Tensor], results: &[ValueType]) -> Result<Vec<Tensor>> {
        let [x, indices] = operands(inputs)?;
        rearrange(results, |index| Ok((x, self.position(x, indices, index)?)))
    }
}

/// The indices of the elements that are not zero, as int64 [rank, count].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NonZero;

impl Primitive for NonZero {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let [x] = operands(inputs)?;
        x.expect(|dtype| dtype != DType::Str, "numbers or bools")?;
        Ok(vec![ValueType::new(DType::I64, [x.rank().into(), Dim::UNKNOWN])])
    }

    fn eval(&self, inputs: &[&Tensor], _: &[ValueType]) -> Result<Vec<Tensor>> {
        let x = inputs[0];
        let (shape, mut flags) = (x.shape(), Buffer::<u8>::to_overwrite(x.len())?);
        Cast { to: DType::Bool }.convert(x.dtype(), x.bytes(), &mut flags);
        let count = flags.iter().map(|&flag| usize::from(flag != 0)).sum();
        let indices = Tensor::build(DType::I64, &[shape.len(), count], |bytes| {
            let Some((&width, outer)) = shape.split_last().filter(|_| count > 0) else {
                return Ok(());
            };
            let (others, last) = cast_slice_mut::<_, u64>(bytes).split_at_mut(outer.len() * count);
            let (mut lines, mut found) = (flags.chunks(width), 0);
            for_each_index(outer, |index| {
                let start = found;
                // Each position is written, and kept only if it counts, so that nothing is guessed.
                for (at, &flag) in (0..).zip(lines.next().unwrap_or_default()) {
                    last.get_mut(found).into_iter().for_each(|own| *own = at);
                    found += usize::from(flag != 0);
                }
                others
                    .chunks_mut(count)
                    .zip(index)
                    .for_each(|(own, &at)| own[start..found].fill(at as u64));
                Ok(())
            })
        })?;
        Ok(vec![indices])
    }

    fn sizing(&self) -> Sizing {
        Sizing::Data
    }
}
