//! The forms that values have between steps: floats, bfloat16, or the bytes of a grid.
//!
//! Kernels compute in floats or on a matrix unit. Those that take narrow values widen a block at a
//! time into their scratch, and narrow their results from there.

mod codec;
mod finish;
mod grid;
mod recode;

use bytemuck::{cast_slice, cast_slice_mut};
pub(crate) use codec::{
    AsBfloats, AsFloats, Codec, Pair, Region, for_pairs, round_to_upper, with_codec,
};
pub use grid::Grid;
pub use recode::Recode;

use crate::isa::dispatch;
use crate::raw::prefetch;
use crate::simd::*;
use crate::{Disjoint, Isa};

/// How numbers are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Form {
    /// As they are.
    #[default]
    Floats,
    /// Rounded to bfloat16.
    Bfloats,
    /// Snapped to a grid, as its bytes.
    Bytes(Grid),
}

impl Form {
    /// The bytes of one number.
    #[inline(always)]
    pub fn size(self) -> usize {
        match self {
            Self::Floats => 4,
            Self::Bfloats => 2,
            Self::Bytes(_) => 1,
        }
    }
}

/// Numbers that a kernel reads.
#[derive(Clone, Copy, Debug)]
pub struct Values<'a> {
    /// How they are stored.
    pub form: Form,
    /// They are aligned for that.
    pub bytes: &'a [u8],
}

/// Numbers that a kernel writes.
#[derive(Debug)]
pub struct Target<'a> {
    /// How they are stored.
    pub form: Form,
    /// They are aligned for that.
    pub bytes: &'a mut [u8],
}

/// A [`Target`] for tasks to share.
#[derive(Clone, Copy)]
pub(crate) struct Shared<'a> {
    pub form: Form,
    bytes: Disjoint<'a, u8>,
    /// In bytes.
    len: usize,
}

/// Where a block of rows lies among some numbers.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub start: usize,
    /// From one row to the next.
    pub stride: usize,
    pub rows: usize,
    pub columns: usize,
}

impl Place {
    /// The same rows and columns at the start of some scratch, which has room for whole vectors.
    pub fn in_scratch(self, isa: Isa, stride: usize) -> Self {
        Self { start: 0, stride, columns: self.columns.next_multiple_of(isa.lanes()), ..self }
    }

    /// Panics unless it lies within so many `bytes` of aligned numbers at `start`.
    fn check(self, form: Form, start: *const u8, bytes: usize) {
        if self.rows > 0 && self.columns > 0 {
            let last_row = (self.rows - 1).saturating_mul(self.stride).saturating_add(self.start);
            assert!(
                last_row.saturating_add(self.columns).saturating_mul(form.size()) <= bytes,
                "a block out of bounds"
            );
            assert!(start.addr() & (form.size() - 1) == 0, "alignment of {form:?}");
        }
    }
}

impl<'a> Values<'a> {
    /// Floats.
    #[inline]
    pub fn of(floats: &'a [f32]) -> Self {
        Self { form: Form::Floats, bytes: cast_slice(floats) }
    }

    /// # Panics
    /// If they are narrow.
    #[inline]
    pub(crate) fn floats(self) -> &'a [f32] {
        assert!(self.form == Form::Floats, "this kernel reads only floats");
        cast_slice(self.bytes)
    }

    pub(crate) fn len(self) -> usize {
        self.bytes.len() / self.form.size()
    }

    /// The numbers from `at` on.
    pub(crate) fn from(self, at: usize) -> Self {
        Self { bytes: &self.bytes[at * self.form.size()..], ..self }
    }

    /// Their start, once it is sure that a block lies within them.
    #[inline]
    pub(crate) fn holding(self, place: Place) -> *const u8 {
        place.check(self.form, self.bytes.as_ptr(), self.bytes.len());
        self.bytes.as_ptr()
    }

    /// Copies a block to floats, whose rows are `stride` apart and have room for whole vectors.
    pub(crate) fn widen(self, isa: Isa, place: Place, to: &mut [f32], stride: usize) {
        #[inline(always)]
        unsafe fn copy<S: Simd>(
            simd: S,
            from: Region<impl Codec>,
            to: Region<AsFloats>,
            place: Place,
        ) {
            for_pairs!(simd, first, len in place.columns => for row in 0..place.rows {
                prefetch(from.at(row, first + place.columns));
                // SAFETY: both blocks were checked.
                unsafe { to.write(simd, from.read(simd, [row, first], len), [row, first], len.next_multiple_of(S::f32s::LEN)) };
            });
        }
        let (from, to) =
            (self.holding(place), Target::of(to).share().holding(place.in_scratch(isa, stride)));
        // SAFETY: both blocks were checked, and the second is borrowed whole.
        dispatch!(isa, simd => with_codec!(self.form, codec => unsafe {
            copy(simd, Region::new(codec, from, place.start, place.stride), Region::new(AsFloats, to, 0, stride), place)
        }));
    }
}

impl<'a> Target<'a> {
    /// Floats.
    #[inline]
    pub fn of(floats: &'a mut [f32]) -> Self {
        Self { form: Form::Floats, bytes: cast_slice_mut(floats) }
    }

    /// # Panics
    /// If they are narrow.
    #[inline]
    pub(crate) fn floats(self) -> &'a mut [f32] {
        assert!(self.form == Form::Floats, "this kernel writes only floats");
        cast_slice_mut(self.bytes)
    }

    pub(crate) fn len(&self) -> usize {
        self.bytes.len() / self.form.size()
    }

    pub(crate) fn share(self) -> Shared<'a> {
        Shared { form: self.form, len: self.bytes.len(), bytes: Disjoint::new(self.bytes) }
    }
}

impl Shared<'_> {
    /// Its start, once it is sure that a block lies within it.
    #[inline]
    pub fn holding(self, place: Place) -> *mut u8 {
        place.check(self.form, self.bytes.as_ptr(), self.len);
        self.bytes.as_ptr()
    }
}
