//! Operators that rearrange elements. All of them work on symbolic sizes.

use super::Builder;
use crate::error::{Result, ensure};
use crate::graph::primitive::{Broadcast, Concat, Gather, Reshape, Slice, Transpose};
use crate::graph::{Dim, Dims, Value, Values};
use crate::tensor::DType;

impl Builder {
    /// The shape of `x`, as an int64 vector.
    pub fn shape_of(&mut self, x: Value) -> Result<Value> {
        self.sizes(&self.dims(x)?)
    }

    /// `x` in another shape. One size may be -1 or unknown, and is then inferred.
    pub fn reshape(&mut self, x: Value, dims: &[Dim]) -> Result<Value> {
        if self[x].ranked && self[x].dims[..] == *dims {
            return Ok(x);
        }
        let mut dims = Dims::from(dims);
        if let Some(unknown) = dims.iter_mut().find(|dim| **dim == Dim::UNKNOWN) {
            *unknown = Dim::int(-1);
        }
        let sizes = self.sizes(&dims)?;
        self.apply(Reshape { zero_copies: false }, &[x, sizes])
    }

    /// `x` in the shape that an integer vector holds, in which 0 stands for the size that `x` has
    /// along that axis, and -1 for the rest.
    ///
    /// Sizes that were all read from `x` are taken at their word, as they are by the frameworks that
    /// export them. They can be 0 only if `x` is empty, and later shapes follow from knowing them.
    pub fn reshape_copying(&mut self, x: Value, sizes: Value) -> Result<Value> {
        let copying = Reshape { zero_copies: true };
        let own = self[x].dims.clone();
        let mut dims = self[sizes].elements().unwrap_or_default();
        let is_read_from_x = |size: &Dim| {
            let is_own = |symbol| own.iter().any(|dim| dim.symbols().any(|own| own == symbol));
            size.as_int().is_some() || (size.factor() > 0 && size.symbols().all(is_own))
        };
        let may_copy = |(axis, size): (usize, &Dim)| {
            size.as_int().is_none() && copying.may_copy(*size, own.get(axis))
        };
        if !dims.iter().enumerate().any(may_copy) || !dims.iter().all(is_read_from_x) {
            return self.apply(copying, &[x, sizes]);
        }
        for (axis, size) in dims.iter_mut().enumerate().filter(|(_, size)| size.factor() == 0) {
            *size = self.dim(x, axis as i64)?;
        }
        self.reshape(x, &dims)
    }

    /// `x` without the given axes, whose size must be 1.
    pub fn squeeze(&mut self, x: Value, axes: &[i64]) -> Result<Value> {
        let mut dims = self.dims(x)?;
        for axis in Self::sorted_axes(axes, dims.len())?.into_iter().rev() {
            let size = dims.remove(axis);
            ensure!(size.may_equal(Dim::ONE), "cannot squeeze axis {axis}, whose size is {size}");
        }
        self.reshape(x, &dims)
    }

    /// `x` with new axes of size 1, at the given places in the result.
    pub fn unsqueeze(&mut self, x: Value, axes: &[i64]) -> Result<Value> {
        let mut dims = self.dims(x)?;
        for axis in Self::sorted_axes(axes, dims.len() + axes.len())? {
            dims.insert(axis, Dim::ONE);
        }
        self.reshape(x, &dims)
    }

    /// `x` with its axes in the given order.
    pub fn transpose(&mut self, x: Value, order: &[usize]) -> Result<Value> {
        match order.iter().copied().eq(0..self.rank(x)?) {
            true => Ok(x),
            false => self.apply(Transpose { order: order.into() }, &[x]),
        }
    }

    /// `x` with one axis moved to another place. Both may count from the end.
    pub fn move_axis(&mut self, x: Value, from: i64, to: i64) -> Result<Value> {
        let moving = Transpose::moving(self.rank(x)?, self.axis(x, from)?, self.axis(x, to)?);
        self.transpose(x, &moving.order)
    }

    /// `x` broadcast together with a shape.
    pub fn broadcast(&mut self, x: Value, dims: &[Dim]) -> Result<Value> {
        let sizes = self.sizes(dims)?;
        self.apply(Broadcast, &[x, sizes])
    }

    /// The elements from `start` up to `end` in steps of `step` along an axis, by ONNX's rules.
    pub fn slice(&mut self, x: Value, axis: i64, [start, end, step]: [i64; 3]) -> Result<Value> {
        let [start, end, step] = [start, end, step].map(|bound| self.scalar(DType::I64, bound));
        self.apply(Slice { axis: self.axis(x, axis)? }, &[x, start?, end?, step?])
    }

    /// The parts joined along an axis.
    pub fn concat(&mut self, parts: &[Value], axis: i64) -> Result<Value> {
        ensure!(!parts.is_empty(), "nothing to join");
        let axis = self.axis(parts[0], axis)?;
        if let [only] = parts { Ok(*only) } else { self.apply(Concat { axis }, parts) }
    }

    /// The slices of `x` at `indices` along an axis.
    pub fn gather(&mut self, x: Value, indices: Value, axis: i64) -> Result<Value> {
        self.apply(Gather { axis: self.axis(x, axis)? }, &[x, indices])
    }

    /// The parts joined along a new axis.
    pub fn stack(&mut self, parts: &[Value], axis: i64) -> Result<Value> {
        let parts = parts.iter().map(|&part| self.unsqueeze(part, &[axis]));
        let parts = parts.collect::<Result<Values>>()?;
        self.concat(&parts, axis)
    }

    /// `x` with `trailing` more axes of size 1, so that it broadcasts along an earlier axis.
    pub fn along_axis(&mut self, x: Value, trailing: usize) -> Result<Value> {
        let mut dims = self.dims(x)?;
        dims.resize(dims.len() + trailing, Dim::ONE);
        self.reshape(x, &dims)
    }

    /// `x` as a vector.
    pub fn ravel(&mut self, x: Value) -> Result<Value> {
        self.reshape(x, &[self[x].element_count()])
    }
}
