//! How the numbers of each form get into vectors and out of them. Loops are compiled for each codec.

use std::slice;

use super::Grid;
use crate::math::splat;
use crate::raw::{prefetch, read_some, write_some};
use crate::simd::*;
use crate::vector::inlined;

/// How many rows ahead a block is fetched.
const ROWS_AHEAD: usize = 8;

/// Two vectors, which are read and written together.
pub(crate) type Pair<S> = [<S as Simd>::f32s; 2];

/// `for_pairs!(simd, first, len in columns => body)` runs `body` for each [`Pair`] of a row.
///
/// The body is compiled twice: for whole ones, and for the tail.
macro_rules! for_pairs {
    ($simd:ident, $first:ident, $len:ident in $columns:expr => $body:expr) => {{
        let (width, columns) = (2 * $crate::vector::lanes($simd), $columns);
        for pair in 0..columns / width {
            let ($first, $len) = (pair * width, width);
            $body;
        }
        if columns % width > 0 {
            let ($first, $len) = (columns / width * width, columns % width);
            $body;
        }
    }};
}
pub(crate) use for_pairs;

/// `with_codec!(form, codec => body)` evaluates `body` with the [`Codec`] of a form.
macro_rules! with_codec {
    ($form:expr, $codec:ident => $body:expr) => {
        match $form {
            $crate::Form::Floats => {
                let $codec = $crate::values::AsFloats;
                $body
            }
            $crate::Form::Bfloats => {
                let $codec = $crate::values::AsBfloats;
                $body
            }
            $crate::Form::Bytes($codec) => $body,
        }
    };
}
pub(crate) use with_codec;

pub(crate) trait Codec: Copy {
    /// The bytes of one number.
    const SIZE: usize;

    /// The first `len` lanes from memory. The others are finite.
    ///
    /// # Safety
    /// So many numbers, which are no more than a vector's, can be read at `from`.
    unsafe fn read<S: Simd>(self, simd: S, from: *const u8, len: usize) -> S::f32s;

    /// Stores the first `len` lanes.
    ///
    /// # Safety
    /// So many numbers, which are no more than a pair's, can be written at `to`.
    unsafe fn write<S: Simd>(self, simd: S, numbers: Pair<S>, to: *mut u8, len: usize);
}

#[derive(Clone, Copy)]
pub(crate) struct AsFloats;

#[derive(Clone, Copy)]
pub(crate) struct AsBfloats;

impl Codec for AsFloats {
    const SIZE: usize = 4;

    #[inline(always)]
    unsafe fn read<S: Simd>(self, simd: S, from: *const u8, len: usize) -> S::f32s {
        // SAFETY: the caller's contract.
        unsafe { read_some(simd, from.cast(), len) }
    }

    #[inline(always)]
    unsafe fn write<S: Simd>(self, simd: S, [first, second]: Pair<S>, to: *mut u8, len: usize) {
        let (to, lanes) = (to.cast::<f32>(), S::f32s::LEN);
        // SAFETY: the caller's contract.
        unsafe {
            write_some(simd, first, to, len);
            if len > lanes {
                write_some(simd, second, to.add(lanes), len - lanes);
            }
        }
    }
}

impl Codec for AsBfloats {
    const SIZE: usize = 2;

    #[inline(always)]
    unsafe fn read<S: Simd>(self, simd: S, from: *const u8, len: usize) -> S::f32s {
        // SAFETY: the caller's contract.
        let bytes = unsafe { slice::from_raw_parts(from, 2 * len) };
        (S::i32s::from_unsigned::<2>(simd, bytes) << 16).reinterpret()
    }

    #[inline(always)]
    unsafe fn write<S: Simd>(self, simd: S, [first, second]: Pair<S>, to: *mut u8, len: usize) {
        let halves =
            S::i32s::upper_halves([round_to_upper(simd, first), round_to_upper(simd, second)]);
        // SAFETY: the caller's contract.
        halves.store_partial_bytes(unsafe { slice::from_raw_parts_mut(to, 2 * len) });
    }
}

impl Codec for Grid {
    const SIZE: usize = 1;

    #[inline(always)]
    unsafe fn read<S: Simd>(self, simd: S, from: *const u8, len: usize) -> S::f32s {
        // SAFETY: the caller's contract.
        self.numbers(
            simd,
            S::i32s::from_unsigned::<1>(simd, unsafe { slice::from_raw_parts(from, len) }),
        )
    }

    #[inline(always)]
    unsafe fn write<S: Simd>(self, simd: S, [first, second]: Pair<S>, to: *mut u8, len: usize) {
        // SAFETY: the caller's contract.
        unsafe {
            self.write_steps(simd, [self.steps(simd, first), self.steps(simd, second)], to, len)
        };
    }
}

/// Lanes whose upper halves are the nearest bfloat16, with ties away from zero.
#[inline(always)]
pub(crate) fn round_to_upper<S: Simd>(simd: S, x: S::f32s) -> S::i32s {
    x.is_nan().select(splat(simd, f32::NAN), (x.to_bits() + 0x8000).reinterpret()).to_bits()
}

/// The rows of a block, whose bounds have been checked.
#[derive(Clone, Copy)]
pub(crate) struct Region<C> {
    pub codec: C,
    start: *mut u8,
    /// In bytes.
    stride: usize,
}

impl<C: Codec> Region<C> {
    /// The block from index `start` on, with rows that are `stride` numbers apart.
    #[inline(always)]
    pub fn new(codec: C, numbers: *const u8, start: usize, stride: usize) -> Self {
        Self {
            codec,
            start: numbers.wrapping_add(start * C::SIZE).cast_mut(),
            stride: stride * C::SIZE,
        }
    }

    #[inline(always)]
    pub fn at(self, row: usize, column: usize) -> *mut u8 {
        self.start.wrapping_add(row * self.stride + column * C::SIZE)
    }

    /// Asks for the pair at `column` in a later row than this, which need not exist.
    #[inline(always)]
    pub fn fetch_ahead<S: Simd>(self, _: S, row: usize, column: usize) {
        prefetch(self.at(row + ROWS_AHEAD, column));
        if 2 * S::f32s::LEN * C::SIZE > 64 {
            prefetch(self.at(row + ROWS_AHEAD, column + S::f32s::LEN));
        }
    }

    /// The first `len` lanes of a pair from memory. The others are finite.
    ///
    /// # Safety
    /// Those numbers are in the block.
    #[inline(always)]
    pub unsafe fn read<S: Simd>(self, simd: S, [row, column]: [usize; 2], len: usize) -> Pair<S> {
        let lanes = S::f32s::LEN;
        // SAFETY: the caller's contract.
        let read = inlined!(|at: usize| unsafe {
            self.codec.read(simd, self.at(row, column + at), lanes.min(len - at))
        });
        [read(0), if len > lanes { read(lanes) } else { splat(simd, 0.0) }]
    }

    /// Stores the first `len` lanes.
    ///
    /// # Safety
    /// Those numbers are in the block, which can be written, and nothing else uses them.
    #[inline(always)]
    pub unsafe fn write<S: Simd>(
        self,
        simd: S,
        numbers: Pair<S>,
        [row, column]: [usize; 2],
        len: usize,
    ) {
        // SAFETY: the caller's contract.
        unsafe { self.codec.write(simd, numbers, self.at(row, column), len) };
    }
}
