//! Views: where the elements of a value lie in a buffer. Reshaping, transposing, slicing and
//! broadcasting only make new views.

use std::cmp::Reverse;

use smallvec::SmallVec;

use crate::graph::primitive::{Slice, Transpose};
use crate::tensor::shape::dense_strides;
use crate::tensor::{DType, Shape};

/// The step, in elements, along each axis.
pub type Strides = SmallVec<[isize; 6]>;

/// A strided arrangement of elements of one buffer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct View {
    /// The index of the buffer.
    pub buffer: usize,
    /// The type of its elements.
    pub dtype: DType,
    /// The size of each axis.
    pub shape: Shape,
    /// 0 along each axis of size 1.
    pub strides: Strides,
    /// The position of the element whose indices are all zero.
    pub offset: usize,
}

impl View {
    /// The whole of a buffer, in row-major order.
    pub fn dense(buffer: usize, dtype: DType, shape: &[usize]) -> Self {
        let step = |(stride, &size): (usize, &usize)| if size == 1 { 0 } else { stride as isize };
        let strides = dense_strides(shape).into_iter().zip(shape).map(step).collect();
        Self { buffer, dtype, shape: shape.into(), strides, offset: 0 }
    }

    /// The number of elements.
    #[expect(clippy::len_without_is_empty)]
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether the elements follow each other in row-major order.
    pub fn is_dense(&self) -> bool {
        self.len() == 0 || self.strides == Self::dense(0, self.dtype, &self.shape).strides
    }

    /// Whether the elements along the last axis follow each other.
    pub fn has_dense_rows(&self) -> bool {
        self.shape.last() == Some(&1) || self.strides.last() == Some(&1)
    }

    /// Whether the elements follow each other along an axis that is not the last to have several.
    pub fn is_transposed(&self) -> bool {
        let mut strides = self.shape.iter().zip(&self.strides).filter(|(size, _)| **size > 1);
        strides.next_back();
        strides.any(|(_, &stride)| stride == 1)
    }

    /// Whether it is broadcast along some axis.
    pub fn repeats(&self) -> bool {
        self.shape.iter().zip(&self.strides).any(|(&size, &stride)| size > 1 && stride == 0)
    }

    /// Whether no axis runs backwards.
    pub fn runs_forward(&self) -> bool {
        self.strides.iter().all(|&stride| stride >= 0)
    }

    /// The strides of a view that runs forward.
    pub fn steps(&self) -> Shape {
        self.strides.iter().map(|stride| stride.unsigned_abs()).collect()
    }

    /// The positions from the lowest element to just past the highest.
    pub fn extent(&self) -> std::ops::Range<usize> {
        if self.len() == 0 {
            return 0..0;
        }
        let reaches = self.shape.iter().zip(&self.strides).map(|(&n, s)| (n as isize - 1) * s);
        let (back, forth) =
            reaches.fold((0, 0), |(b, f), reach| (b + reach.min(0), f + reach.max(0)));
        self.offset - back.unsigned_abs()..self.offset + forth.unsigned_abs() + 1
    }

    /// The transposition that puts the axes with the longest steps first.
    pub fn memory_order(&self) -> Transpose {
        let mut order: Shape = (0..self.shape.len()).collect();
        order.sort_by_key(|&axis| Reverse(self.strides[axis]));
        Transpose { order }
    }

    /// The same elements, with the axes in another order.
    pub fn transpose(&self, transpose: &Transpose) -> Self {
        let (shape, strides) = (transpose.permute(&self.shape), transpose.permute(&self.strides));
        Self { shape, strides, ..*self }
    }

    /// The view repeated to fill `shape`, to which it broadcasts.
    pub fn broadcast(&self, shape: &[usize]) -> Self {
        let mut strides = Strides::from_elem(0, shape.len() - self.shape.len());
        strides.extend_from_slice(&self.strides);
        Self { shape: shape.into(), strides, ..*self }
    }

    /// Parts of the given sizes that follow one another along an axis.
    pub fn split(
        &self,
        axis: usize,
        sizes: impl IntoIterator<Item = usize>,
    ) -> impl Iterator<Item = Self> {
        sizes.into_iter().scan(0, move |end, size| {
            *end += size;
            Some(self.narrow(axis, *end - size, size))
        })
    }

    /// The part that [`Slice`] selects with these bounds.
    pub fn slice(&self, axis: usize, bounds: [i64; 3]) -> Self {
        let (first, count) = Slice::select(self.shape[axis], bounds);
        let mut part = self.narrow(axis, first, count);
        part.strides[axis] *= if count > 1 { bounds[2] as isize } else { 0 };
        part
    }

    /// `count` positions along an axis, from `first` on.
    pub fn narrow(&self, axis: usize, first: usize, count: usize) -> Self {
        let mut part = self.clone();
        part.offset = self.offset.wrapping_add_signed(first as isize * self.strides[axis]);
        part.shape[axis] = count;
        if count == 1 {
            part.strides[axis] = 0;
        }
        part
    }

    /// The same elements in another shape, unless that needs a copy.
    pub fn reshape(&self, shape: &[usize]) -> Option<Self> {
        if self.is_dense() {
            return Some(Self {
                offset: self.offset,
                ..Self::dense(self.buffer, self.dtype, shape)
            });
        }
        let axes = self.shape.iter().zip(&self.strides).rev().filter(|(size, _)| **size != 1);
        let mut axes = axes.map(|(&size, &stride)| (size, stride));
        // What is left of the evenly spaced run of elements that the new axes are being cut from.
        let (mut left, mut stride) = (1_usize, 0);
        let mut strides = Strides::from_elem(0, shape.len());
        for (new, &size) in strides.iter_mut().zip(shape).rev().filter(|(_, size)| **size != 1) {
            while !left.is_multiple_of(size) {
                let (next, next_stride) = axes.next()?;
                if left == 1 {
                    stride = next_stride;
                } else if next_stride != stride * left as isize {
                    return None;
                }
                left *= next;
            }
            *new = stride;
            (left, stride) = (left / size, stride * size as isize);
        }
        Some(Self { shape: shape.into(), strides, ..*self })
    }
}
