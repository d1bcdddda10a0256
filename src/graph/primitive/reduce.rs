//! Primitives that combine or order the elements along axes.

use serde::{Deserialize, Serialize};

use super::{Binary, tabulate};
use crate::error::{Result, ensure};
use crate::graph::{Dim, Fact, Primitive, Sizing, ValueType, operands};
use crate::tensor::shape::{for_each_index, offset, split_at_axis};
use crate::tensor::{DType, Scalar, Shape, Tensor, try_with_capacity};

/// A way to make one number of many.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reduction {
    /// The sum.
    Sum,
    /// The sum over the count.
    Mean,
    /// The product.
    Product,
    /// The greatest, or NaN if any is.
    Max,
    /// The least, or NaN if any is.
    Min,
}

impl Reduction {
    /// The result for no elements, and the function that takes in one more.
    pub fn fold(self, dtype: DType) -> (Scalar, Binary) {
        match self {
            Self::Sum | Self::Mean => (dtype.round(Scalar::ZERO), Binary::Add),
            Self::Product => (dtype.round(1.into()), Binary::Mul),
            Self::Max => (dtype.limits().0, Binary::Max),
            Self::Min => (dtype.limits().1, Binary::Min),
        }
    }

    fn check(self, x: &Fact) -> Result<()> {
        self.fold(x.dtype).1.infer(&[x, x]).map(drop)
    }
}

/// Reduces some axes to size 1.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reduce {
    /// How.
    pub kind: Reduction,
    /// The axes, in ascending order.
    pub axes: Shape,
}

impl Primitive for Reduce {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let [x] = operands(inputs)?;
        x.expect(|dtype| dtype != DType::Str, "numbers or bools")?;
        self.kind.check(x)?;
        let Self { axes, .. } = self;
        ensure!(axes.is_sorted_by(|a, b| a < b), "the axes {axes:?} are not distinct");
        axes.iter().try_for_each(|&axis| x.expect_axis(axis))?;
        Ok(vec![axes.iter().fold(x.ty.clone(), |ty, &axis| ty.with_dim(axis, Dim::ONE))])
    }

    fn eval(&self, inputs: &[&Tensor], results: &[ValueType]) -> Result<Vec<Tensor>> {
        let (x, shape) = (inputs[0], results[0].shape()?);
        let (start, combine) = self.kind.fold(x.dtype());
        let mut totals = try_with_capacity(shape.iter().product())?;
        totals.resize(shape.iter().product(), start);
        for_each_index(x.shape(), |index| {
            let total = &mut totals[offset(&shape, index)];
            combine.apply(*total, x.at(index)).map(|sum| *total = sum)
        })?;
        let count: usize = self.axes.iter().map(|&axis| x.shape()[axis]).product();
        tabulate(results, |index| match (self.kind, totals[offset(&shape, index)]) {
            (Reduction::Mean, total) => Binary::Div.apply(total, count.into()),
            (_, total) => Ok(total),
        })
    }
}

/// For each line of a tensor along `axis`, the positions of its elements.
pub(super) fn lines(
    shape: &[usize],
    axis: usize,
) -> impl Iterator<Item = impl DoubleEndedIterator<Item = usize> + Clone + use<>> + use<> {
    let [outer, size, inner] = split_at_axis(shape, axis);
    let count = if size == 0 { 0 } else { outer * inner };
    (0..count).map(move |line| {
        (0..size).map(move |step| (line / inner * size + step) * inner + line % inner)
    })
}

/// The int64 position of the greatest or least element along an axis, which keeps size 1.
/// NaN counts as both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ArgReduce {
    /// The axis.
    pub axis: usize,
    /// Whether to find the greatest.
    pub greatest: bool,
    /// Whether the last of equal elements wins.
    pub last: bool,
}

impl Primitive for ArgReduce {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let [x] = operands(inputs)?;
        x.expect(|dtype| dtype != DType::Str, "numbers or bools")?;
        x.expect_axis(self.axis)?;
        ensure!(
            x.dims[self.axis] != Dim::int(0),
            "axis {} has no elements to pick from",
            self.axis
        );
        Ok(vec![x.with_dim(self.axis, Dim::ONE).with_dtype(DType::I64)])
    }

    fn eval(&self, inputs: &[&Tensor], results: &[ValueType]) -> Result<Vec<Tensor>> {
        let x = inputs[0];
        let better = |a: Scalar, b: Scalar| match a.compare(b) {
            Some(order) if !self.greatest => order.reverse(),
            _ => a.rank(b),
        };
        let best = lines(x.shape(), self.axis).map(|line| {
            let candidates = line.map(|position| x.get(position)).enumerate();
            let winner = candidates.max_by(|&(i, a), &(j, b)| {
                better(a, b).then(if self.last { i.cmp(&j) } else { j.cmp(&i) })
            });
            winner.map_or(0, |(step, _)| step)
        });
        Ok(vec![Tensor::from_scalars(DType::I64, &results[0].shape()?, best)?])
    }
}

/// The running reduction along an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cumulative {
    /// How. A mean is not divided.
    pub kind: Reduction,
    /// The axis.
    pub axis: usize,
    /// Whether each result leaves out its own element.
    pub exclusive: bool,
    /// Whether to run from the end.
    pub reverse: bool,
}

impl Primitive for Cumulative {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let [x] = operands(inputs)?;
        x.expect_number()?;
        x.expect_axis(self.axis)?;
        Ok(vec![x.ty.clone()])
    }

    fn eval(&self, inputs: &[&Tensor], _: &[ValueType]) -> Result<Vec<Tensor>> {
        let x = inputs[0];
        let (start, combine) = self.kind.fold(x.dtype());
        let result = Tensor::build(x.dtype(), x.shape(), |bytes| {
            let mut step = |before: Scalar, position: usize| -> Result<Scalar> {
                let after = combine.apply(before, x.get(position))?;
                x.dtype().write(bytes, position, if self.exclusive { before } else { after });
                Ok(after)
            };
            lines(x.shape(), self.axis).try_for_each(|mut line| match self.reverse {
                true => line.try_rfold(start, &mut step).map(drop),
                false => line.try_fold(start, &mut step).map(drop),
            })
        })?;
        Ok(vec![result])
    }
}

/// `(x, k)`: the k greatest or least elements along an axis, best first, and their int64 positions.
/// Equal elements keep their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TopK {
    /// The axis.
    pub axis: usize,
    /// Whether to find the greatest.
    pub greatest: bool,
}

impl Primitive for TopK {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let [x, k] = operands(inputs)?;
        x.expect_number()?;
        x.expect_axis(self.axis)?;
        let (k, size) = (k.integer("k")?, x.dims[self.axis]);
        let fits = k.as_int().zip(size.as_int()).is_none_or(|(k, size)| k <= size);
        ensure!(fits, "k is {k}, but axis {} has {size} elements", self.axis);
        let best = x.with_dim(self.axis, k);
        Ok(vec![best.clone(), best.with_dtype(DType::I64)])
    }

    fn eval(&self, inputs: &[&Tensor], results: &[ValueType]) -> Result<Vec<Tensor>> {
        let (x, shape) = (inputs[0], results[0].shape()?);
        let steps = Tensor::build(DType::I64, &shape, |bytes| {
            let mut sorted: Vec<(usize, Scalar)> = try_with_capacity(x.shape()[self.axis])?;
            for (line, places) in lines(x.shape(), self.axis).zip(lines(&shape, self.axis)) {
                sorted.clear();
                sorted.extend(line.map(|position| x.get(position)).enumerate());
                // A stable sort would allocate, and could not fail.
                sorted.sort_unstable_by(|&(i, a), &(j, b)| {
                    if self.greatest { b.rank(a) } else { a.rank(b) }.then(i.cmp(&j))
                });
                for (place, &(step, _)) in places.zip(&sorted) {
                    DType::I64.write(bytes, place, step.into());
                }
            }
            Ok(())
        })?;
        let mut results = super::GatherElements { axis: self.axis }.eval(&[x, &steps], results)?;
        results.push(steps);
        Ok(results)
    }

    fn sizing(&self) -> Sizing {
        Sizing::Operands(&[1])
    }
}
