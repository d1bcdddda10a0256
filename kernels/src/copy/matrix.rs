//! The copy of a matrix, at each of several places.

use std::slice;

use super::{SOURCE, TARGET};
use crate::Isa;
use crate::axes::Axis;
use crate::isa::dispatch;
use crate::simd::*;
use crate::vector::inlined;

/// Rows shorter than this many bytes are not worth a vector.
pub(super) const SHORT_ROW: usize = 32;
/// And those up to so many are not worth a call to `memcpy`.
const MEDIUM_ROW: usize = 256;

/// Its sizes, and its strides in the source and the target.
#[derive(Clone, Copy)]
pub(super) struct Matrix {
    pub rows: Axis<2>,
    pub columns: Axis<2>,
}

/// What a matrix does with two or three channels.
#[derive(Clone, Copy)]
enum Channels {
    /// Its columns are those, and it writes whole pixels.
    Joined(usize),
    /// Its rows are those, and it reads whole pixels.
    Parted(usize),
}

// The safety contract of every method: the matrix's elements can be read from `from` and written
// at `to`, at any alignment, and the two sides do not overlap.
impl Matrix {
    /// Copies elements of `size` bytes, with both sides moved on by each of `layers` in turn.
    pub unsafe fn copy(
        self,
        isa: Isa,
        size: usize,
        layers: &[[isize; 2]],
        from: *const u8,
        to: *mut u8,
    ) {
        let places = layers.iter().map(move |layer| {
            let [on_source, on_target] = layer.map(|own| own * size as isize);
            (from.wrapping_offset(on_source), to.wrapping_offset(on_target))
        });
        let bytes = self.columns.len * size;
        // SAFETY: the caller's contract.
        unsafe {
            match (size, self.few_channels()) {
                _ if self.transposes(size) => {
                    places.for_each(|(from, to)| self.transpose(isa, size, from, to))
                }
                _ if self.columns.strides == [1, 1]
                    && (SHORT_ROW..=MEDIUM_ROW).contains(&bytes) =>
                {
                    let rows = Axis {
                        strides: self.rows.strides.map(|own| own * size as isize),
                        ..self.rows
                    };
                    let in_bytes = Self { rows, columns: Axis { len: bytes, ..self.columns } };
                    dispatch!(isa, simd => for (from, to) in places {
                        in_bytes.copy_vectors(simd, from, to);
                    });
                }
                (4, Some(channels)) => {
                    dispatch!(isa, _simd => for (from, to) in places {
                        self.shuffle(channels, from.cast(), to.cast());
                    })
                }
                (1, _) => places.for_each(|(from, to)| self.copy_rows(from, to)),
                (2, _) => {
                    places.for_each(|(from, to)| self.copy_rows::<u16>(from.cast(), to.cast()))
                }
                (4, _) => {
                    places.for_each(|(from, to)| self.copy_rows::<u32>(from.cast(), to.cast()))
                }
                _ => places.for_each(|(from, to)| self.copy_rows::<u64>(from.cast(), to.cast())),
            }
        }
    }

    /// The offset of an element on one side.
    #[inline(always)]
    fn at(self, side: usize, row: usize, column: usize) -> isize {
        row as isize * self.rows.strides[side] + column as isize * self.columns.strides[side]
    }

    /// For dense rows, with sizes and strides in bytes.
    #[inline(always)]
    unsafe fn copy_vectors<S: Simd>(self, simd: S, mut from: *const u8, mut to: *mut u8) {
        let (len, width) = (self.columns.len, S::i32s::BYTES);
        for _ in 0..self.rows.len {
            // SAFETY: the caller's contract.
            let part = inlined!(|at: usize, len: usize| unsafe {
                (
                    slice::from_raw_parts(from.add(at), len),
                    slice::from_raw_parts_mut(to.add(at), len),
                )
            });
            let copy = inlined!(|(from, to)| S::i32s::from_bytes(simd, from).store_bytes(to));
            if len < width {
                let (from, to) = part(0, len);
                S::i32s::from_partial_bytes(simd, from).store_partial_bytes(to);
            } else {
                for at in (0..MEDIUM_ROW - width).step_by(width).take_while(|&at| at + width < len)
                {
                    copy(part(at, width));
                }
                // It may overlap the one before it.
                copy(part(len - width, width));
            }
            from = from.wrapping_offset(self.rows.strides[SOURCE]);
            to = to.wrapping_offset(self.rows.strides[TARGET]);
        }
    }

    unsafe fn copy_rows<T: Copy>(self, from: *const T, to: *mut T) {
        let bytes = self.columns.len * size_of::<T>();
        // SAFETY: the caller's contract.
        unsafe {
            match self.columns.strides {
                _ if bytes < SHORT_ROW && self.rows.len > self.columns.len => {
                    Self { rows: self.columns, columns: self.rows }.copy_each(from, to);
                }
                [1, 1] => (0..self.rows.len).for_each(|row| {
                    let to = to.offset(self.at(TARGET, row, 0)).cast::<u8>();
                    to.copy_from_nonoverlapping(from.offset(self.at(SOURCE, row, 0)).cast(), bytes);
                }),
                [0, 1] => (0..self.rows.len).for_each(|row| {
                    let value = from.offset(self.at(SOURCE, row, 0)).read_unaligned();
                    let to = to.offset(self.at(TARGET, row, 0));
                    (0..self.columns.len).for_each(|column| to.add(column).write_unaligned(value));
                }),
                _ => self.copy_each(from, to),
            }
        }
    }

    #[inline(always)]
    unsafe fn copy_each<T: Copy>(self, from: *const T, to: *mut T) {
        for row in 0..self.rows.len {
            for column in 0..self.columns.len {
                // SAFETY: the caller's contract.
                unsafe {
                    let value = from.offset(self.at(SOURCE, row, column)).read_unaligned();
                    to.offset(self.at(TARGET, row, column)).write_unaligned(value);
                }
            }
        }
    }

    /// The channels of a pixel, if they are few and the matrix joins planes into pixels or parts them.
    fn few_channels(self) -> Option<Channels> {
        let (rows, columns) = (self.rows, self.columns);
        match (rows.len, rows.strides, columns.len, columns.strides) {
            (_, [1, pixel], count @ 2..=3, [_, 1]) if pixel == count as isize => {
                Some(Channels::Joined(count))
            }
            (count @ 2..=3, [1, _], _, [pixel, 1]) if pixel == count as isize => {
                Some(Channels::Parted(count))
            }
            _ => None,
        }
    }

    /// With the channels as constants, the compiler finds the shuffles.
    #[inline(always)]
    unsafe fn shuffle(self, channels: Channels, from: *const u32, to: *mut u32) {
        let (rows, columns, axis) = (self.rows, self.columns, |len, strides| Axis { len, strides });
        let joined = |count: usize| Self {
            rows: axis(rows.len, [1, count as isize]),
            columns: axis(count, [columns.strides[SOURCE], 1]),
        };
        let parted = |count: usize| Self {
            rows: axis(columns.len, [count as isize, 1]),
            columns: axis(count, [1, rows.strides[TARGET]]),
        };
        // SAFETY: the caller's contract; each branch walks the same elements as the matrix.
        unsafe {
            match channels {
                Channels::Joined(2) => joined(2).copy_each(from, to),
                Channels::Joined(_) => joined(3).copy_each(from, to),
                Channels::Parted(2) => parted(2).copy_each(from, to),
                Channels::Parted(_) => parted(3).copy_each(from, to),
            }
        }
    }
}
