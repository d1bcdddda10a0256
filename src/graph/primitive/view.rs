//! Primitives that show the elements of one operand in another arrangement. A plan turns them into
//! strides, and copies nothing.

use serde::{Deserialize, Serialize};

use super::rearrange;
use crate::error::{Result, ensure, invalid};
use crate::graph::{Dim, Dims, Fact, Primitive, Sizing, ValueType, broadcast, operands};
use crate::tensor::shape::{dense_strides, offset};
use crate::tensor::{Shape, Tensor};

/// `(x, sizes)`: the same elements in the same order. One size may be -1, for "the rest".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reshape {
    /// Whether a size of 0 stands for the operand's size along that axis.
    pub zero_copies: bool,
}

impl Reshape {
    /// Whether an open `size` could be 0, and then stand for an `own` size that is not.
    pub fn may_copy(self, size: Dim, own: Option<&Dim>) -> bool {
        self.zero_copies && own.is_some_and(|own| !own.is_zero_with(size))
    }
}

impl Primitive for Reshape {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let [x, sizes] = operands(inputs)?;
        let sizes = sizes.integers("the new shape")?;
        let misfit = || invalid!("cannot reshape {} to {sizes:?}", x.ty);
        let (mut dims, mut rest) = (Dims::new(), None);
        for (axis, &size) in sizes.iter().enumerate() {
            dims.push(match size.as_int() {
                Some(0) if self.zero_copies => *x.dims.get(axis).ok_or_else(misfit)?,
                Some(-1) if rest.replace(axis).is_none() => Dim::ONE,
                Some(..0) => return Err(misfit()),
                _ if size.factor() < 0 => Dim::UNKNOWN,
                None if self.may_copy(size, x.dims.get(axis)) => Dim::UNKNOWN,
                _ => size,
            });
        }
        let (have, want) = (x.element_count(), dims.iter().copied().product::<Dim>());
        let unsure = have.as_int().is_none() || want.as_int().is_none();
        match (rest, have.exact_div(want)) {
            (Some(axis), Some(size)) => dims[axis] = size,
            (Some(axis), None) if unsure => dims[axis] = Dim::UNKNOWN,
            (None, _) if have.may_equal(want) => {}
            _ => return Err(misfit()),
        }
        Ok(vec![ValueType::new(x.dtype, dims)])
    }

    fn eval(&self, inputs: &[&Tensor], results: &[ValueType]) -> Result<Vec<Tensor>> {
        Ok(vec![inputs[0].reshaped(&results[0].shape()?)?])
    }

    fn sizing(&self) -> Sizing {
        Sizing::Operands(&[1])
    }
}

/// Reorders the axes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Transpose {
    /// For each axis of the result, the axis of the operand that it is.
    pub order: Shape,
}

impl Transpose {
    /// Moves axis `from` to position `to`, and keeps the order of the others.
    pub fn moving(rank: usize, from: usize, to: usize) -> Self {
        let mut order: Shape = (0..rank).filter(|&axis| axis != from).collect();
        order.insert(to, from);
        Self { order }
    }

    /// The transposition that undoes this one.
    #[must_use]
    pub fn inverse(&self) -> Self {
        let mut order = self.order.clone();
        self.order.iter().enumerate().for_each(|(to, &from)| order[from] = to);
        Self { order }
    }

    /// `items`, one for each axis, in the new order.
    pub fn permute<T: Copy, C: FromIterator<T>>(&self, items: &[T]) -> C {
        self.order.iter().map(|&axis| items[axis]).collect()
    }
}

impl Primitive for Transpose {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let [x] = operands(inputs)?;
        let Self { order } = self;
        let complete = order.len() == x.rank() && (0..x.rank()).all(|axis| order.contains(&axis));
        ensure!(complete, "{order:?} is not an order of the {} axes", x.rank());
        Ok(vec![ValueType::new(x.dtype, self.permute::<_, Dims>(&x.dims))])
    }

    fn eval(&self, inputs: &[&Tensor], results: &[ValueType]) -> Result<Vec<Tensor>> {
        let strides: Shape = self.permute(&dense_strides(inputs[0].shape()));
        rearrange(results, |index| {
            Ok((inputs[0], index.iter().zip(&strides).map(|(i, stride)| i * stride).sum()))
        })
    }
}

/// `(x, sizes)`: x broadcast together with a shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Broadcast;

impl Primitive for Broadcast {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let [x, sizes] = operands(inputs)?;
        Ok(vec![ValueType::new(x.dtype, broadcast(&x.dims, &sizes.integers("the new shape")?)?)])
    }

    fn eval(&self, inputs: &[&Tensor], results: &[ValueType]) -> Result<Vec<Tensor>> {
        rearrange(results, |index| Ok((inputs[0], offset(inputs[0].shape(), index))))
    }

    fn sizing(&self) -> Sizing {
        Sizing::Operands(&[1])
    }
}

/// `(x, start, end, step)`: a range along one axis, with the clamping and negative bounds of ONNX.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Slice {
    /// The axis.
    pub axis: usize,
}

impl Slice {
    /// The first position and the number of positions that the bounds select from `size`.
    pub fn select(size: usize, [start, end, step]: [i64; 3]) -> (usize, usize) {
        let size = size as i64;
        let (low, high) = if step > 0 { (0, size) } else { (-1, size - 1) };
        let resolve = |bound: i64| if bound < 0 { bound + size } else { bound };
        let (start, end) = (resolve(start).max(0).min(high), resolve(end).clamp(low, high));
        let distance = ((end - start) * step.signum()).max(0).unsigned_abs();
        (start.max(0) as usize, distance.div_ceil(step.unsigned_abs()) as usize)
    }
}

impl Primitive for Slice {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let [x, start, end, step] = operands(inputs)?;
        x.expect_axis(self.axis)?;
        let size = x.dims[self.axis];
        let (start, end) = (start.integer("the start")?, end.integer("the end")?);
        let step = step.integer("the step")?;
        ensure!(step != Dim::int(0), "the step of a slice cannot be 0");
        let count = match (size.known(), start.as_int(), end.as_int(), step.as_int()) {
            (Some(size), Some(start), Some(end), Some(step)) => {
                Self::select(size, [start, end, step]).1.into()
            }
            (_, Some(0), Some(i64::MAX), Some(1)) => size,
            (_, Some(0), _, Some(1)) if end == size => size,
            _ => Dim::UNKNOWN,
        };
        Ok(vec![x.with_dim(self.axis, count)])
    }

    fn eval(&self, inputs: &[&Tensor], results: &[ValueType]) -> Result<Vec<Tensor>> {
        let x = inputs[0];
        let bounds = [1, 2, 3].map(|operand| inputs[operand].get(0).to_i64());
        let (first, _) = Self::select(x.shape()[self.axis], bounds);
        rearrange(results, |index| {
            let mut source = Shape::from(index);
            source[self.axis] = (first as i64 + index[self.axis] as i64 * bounds[2]) as usize;
            Ok((x, offset(x.shape(), &source)))
        })
    }

    fn sizing(&self) -> Sizing {
        Sizing::Operands(&[1, 2, 3])
    }
}
