//! A tensor with spare capacity along one axis, so that rows can be appended in place.

use super::shape::split_at_axis;
use super::{DType, Location, Runs, Shape, Tensor};
use crate::error::Result;

/// The least capacity, unless so many rows would take more than [`FIRST_BYTES`].
const FIRST_ROWS: usize = 256;
const FIRST_BYTES: usize = 16 << 20;

/// Its rows are the first of a tensor, whose others may hold anything.
#[derive(Clone, Debug)]
pub struct Store {
    whole: Tensor,
    shape: Shape,
    /// The axis of the rows. It means nothing while there are no spare ones.
    axis: usize,
    /// A row of them, once a gap has had to be filled.
    zeros: Option<Tensor>,
}

impl From<Tensor> for Store {
    fn from(whole: Tensor) -> Self {
        Self { shape: whole.shape().into(), whole, axis: 0, zeros: None }
    }
}

impl Store {
    /// The shape without the spare rows.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The tensor with the spare rows.
    pub fn whole(&self) -> &Tensor {
        &self.whole
    }

    /// The tensor without them, which is a copy if there are any.
    pub fn to_tensor(&self) -> Result<Tensor> {
        match self.whole.shape() == self.shape() {
            true => Ok(self.whole.clone()),
            false => self.copied(self.shape[self.axis], self.whole.location()),
        }
    }

    fn copied(&self, capacity: usize, location: Location) -> Result<Tensor> {
        let (mut copy, mut shape) = (Tensor::zeros(DType::U8, &[0])?, self.shape.clone());
        shape[self.axis] = capacity;
        copy.overwrite_at(location, self.whole.dtype(), &shape)?;
        let ([count, rows, inner], size) =
            (split_at_axis(&self.shape, self.axis), self.whole.dtype().size());
        let strides = [capacity, self.whole.shape()[self.axis]].map(|rows| rows * inner * size);
        copy.patch(&self.whole, [0, 0], Runs { count, len: rows * inner * size, strides })?;
        Ok(copy)
    }

    /// Makes room at `location` for so many rows along an axis, and at least for those that it has.
    /// Capacities are few, so that sessions share their plans, and each is a third or a half above
    /// the last.
    pub fn reserve(&mut self, axis: usize, rows: usize, location: Location) -> Result<()> {
        if axis != self.axis {
            *self = Self { axis, ..self.to_tensor()?.into() };
        }
        let [outer, own, inner] = split_at_axis(&self.shape, axis);
        let first = FIRST_BYTES / (outer * inner * self.whole.dtype().size()).max(1);
        let least = rows.max(own).max(first.clamp(1, FIRST_ROWS));
        let is_there = location.is_none() == self.whole.location().is_none();
        if !is_there || self.whole.shape()[axis] < least {
            let power = least.checked_next_power_of_two().unwrap_or(least);
            let capacity = if least <= power / 4 * 3 { power / 4 * 3 } else { power };
            self.whole = self.copied(capacity, location)?;
        }
        Ok(())
    }

    /// Makes it a copy of `tensor`, with room to grow. It keeps its memory if that suits.
    pub fn load(&mut self, tensor: &Tensor, axis: usize, location: Location) -> Result<()> {
        let mut shape = Shape::from(tensor.shape());
        let rows = std::mem::replace(&mut shape[axis], 0);
        self.shape.get_mut(self.axis).into_iter().for_each(|own| *own = 0);
        if (self.whole.dtype(), self.axis, &self.shape) != (tensor.dtype(), axis, &shape) {
            *self = Self { axis, ..Tensor::zeros(tensor.dtype(), &shape)?.into() };
        }
        self.reserve(axis, rows, location)?;
        self.append(tensor, &[0], rows)
    }

    /// Gives it a greater length, with zeros, and then writes the rows of `new` from a start on:
    /// one for all, or one for each position along the first axis.
    ///
    /// # Panics
    /// If there is no room for that.
    pub fn append(&mut self, new: &Tensor, starts: &[i64], length: usize) -> Result<()> {
        let [outer, held, inner] = split_at_axis(&self.shape, self.axis);
        let (row, rows) = (inner * new.dtype().size(), new.shape()[self.axis]);
        let (slab, count) = (self.whole.shape()[self.axis] * row, outer / starts.len().max(1));
        for (first, start) in
            starts.iter().enumerate().map(|(at, &start)| (at * count, start as usize))
        {
            if length > held && (start > held || start + rows < length) {
                let zeros =
                    self.zeros.take().map_or_else(|| Tensor::zeros(DType::U8, &[row]), Ok)?;
                let zeros = self.zeros.insert(zeros);
                for slab in (first..first + count).map(|at| at * slab) {
                    let runs = Runs { count: length - held, len: row, strides: [row, 0] };
                    self.whole.patch(zeros, [slab + held * row, 0], runs)?;
                }
            }
            let runs = Runs { count, len: rows * row, strides: [slab, rows * row] };
            self.whole.patch(new, [first * slab + start * row, first * rows * row], runs)?;
        }
        self.shape[self.axis] = length;
        Ok(())
    }

    /// Keeps only its first rows along an axis.
    pub fn truncate(&mut self, axis: usize, length: usize) -> Result<()> {
        if axis != self.axis {
            *self = Self { axis, ..self.to_tensor()?.into() };
        }
        self.shape[axis] = length.min(self.shape[axis]);
        Ok(())
    }
}
