//! The copy of one two-dimensional tile.

use fearless_simd::prelude::*;
use fearless_simd::{u8x16, u16x8, u32x4};

use super::{SOURCE, TARGET};
use crate::axes::Axis;
use crate::isa::dispatch;
use crate::{Isa, vectorized};

/// Rows shorter than this many bytes are not worth a vector.
const SHORT_ROW: usize = 32;
/// And those up to so many are not worth a call to `memcpy`.
const MEDIUM_ROW: usize = 256;

/// Transposes use vectors of fixed sizes, which only `fearless_simd` has.
#[inline(always)]
fn base<S: crate::simd::Simd>(simd: S) -> S::Base {
    simd.base()
}

/// A matrix, with its strides in the source and the target.
#[derive(Clone, Copy)]
pub(super) struct Tile {
    pub rows: Axis<2>,
    pub columns: Axis<2>,
}

/// What a tile does with two or three channels.
#[derive(Clone, Copy)]
enum Channels {
    /// Its columns are those, and it writes whole pixels.
    Joined(usize),
    /// Its rows are those, and it reads whole pixels.
    Parted(usize),
}

/// Sets `target[row * target_stride + column]` to `source[column * source_stride + row]`.
pub(crate) fn transpose(
    isa: Isa,
    (rows, columns): (usize, usize),
    (source, source_stride): (&[f32], usize),
    (target, target_stride): (&mut [f32], usize),
) {
    if rows == 0 || columns == 0 {
        return;
    }
    assert!((columns - 1) * source_stride + rows <= source.len());
    assert!((rows - 1) * target_stride + columns <= target.len());
    let rows = Axis { len: rows, strides: [1, target_stride as isize] };
    let columns = Axis { len: columns, strides: [source_stride as isize, 1] };
    // SAFETY: the tile lies within both slices.
    unsafe {
        Tile { rows, columns }.copy(isa, 4, source.as_ptr().cast(), target.as_mut_ptr().cast())
    }
}

// The safety contract of every method: the tile's elements can be read from `from` and written
// at `to`, at any alignment, and the two sides do not overlap.
impl Tile {
    /// Copies elements of `size` bytes.
    pub unsafe fn copy(self, isa: Isa, size: usize, from: *const u8, to: *mut u8) {
        let transposes = self.rows.strides[SOURCE] == 1
            && self.columns.strides[TARGET] == 1
            && self.columns.strides[SOURCE].unsigned_abs() > 1;
        let least = self.rows.len.min(self.columns.len);
        // SAFETY: the caller's contract.
        unsafe {
            match size {
                1 if transposes && least >= 16 => {
                    dispatch!(isa, simd => self.transpose_blocks::<_, u8x16<_>, 16>(base(simd), from, to));
                }
                2 if transposes && least >= 8 => dispatch!(isa, simd => {
                    self.transpose_blocks::<_, u16x8<_>, 8>(base(simd), from.cast(), to.cast());
                }),
                1 => self.copy_rows(from, to),
                2 => self.copy_rows::<u16>(from.cast(), to.cast()),
                4 if let Some(channels) = self.few_channels() => {
                    dispatch!(isa, _simd => self.shuffle(channels, from.cast(), to.cast()));
                }
                4 if transposes && least >= 4 => self.transpose(isa, from.cast(), to.cast()),
                4 => self.copy_rows::<u32>(from.cast(), to.cast()),
                _ => self.copy_rows::<u64>(from.cast(), to.cast()),
            }
        }
    }

    /// The offset of an element on one side.
    #[inline(always)]
    fn at(self, side: usize, row: usize, column: usize) -> isize {
        row as isize * self.rows.strides[side] + column as isize * self.columns.strides[side]
    }

    unsafe fn copy_rows<T: Copy>(self, from: *const T, to: *mut T) {
        let bytes = self.columns.len * size_of::<T>();
        // SAFETY: the caller's contract.
        unsafe {
            match self.columns.strides {
                _ if bytes < SHORT_ROW && self.rows.len > self.columns.len => {
                    Self { rows: self.columns, columns: self.rows }.copy_each(from, to);
                }
                [1, 1] if (SHORT_ROW..=MEDIUM_ROW).contains(&bytes) => vectorized!(for row in
                    0..self.rows.len
                {
                    let from = from.offset(self.at(SOURCE, row, 0)).cast::<u8>();
                    let to = to.offset(self.at(TARGET, row, 0)).cast::<u8>();
                    // The last piece may overlap the one before it.
                    for at in (0..bytes).step_by(SHORT_ROW).map(|at| at.min(bytes - SHORT_ROW)) {
                        to.add(at).copy_from_nonoverlapping(from.add(at), SHORT_ROW);
                    }
                }),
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

    /// The channels of a pixel, if they are few and the tile joins planes into pixels or parts them.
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
        // SAFETY: the caller's contract; each branch walks the same elements as the tile.
        unsafe {
            match channels {
                Channels::Joined(2) => joined(2).copy_each(from, to),
                Channels::Joined(_) => joined(3).copy_each(from, to),
                Channels::Parted(2) => parted(2).copy_each(from, to),
                Channels::Parted(_) => parted(3).copy_each(from, to),
            }
        }
    }

    /// For a tile whose rows are adjacent in the source, and whose columns are in the target. Each side
    /// is 4 or more.
    unsafe fn transpose(self, isa: Isa, from: *const u32, to: *mut u32) {
        // SAFETY: the caller's contract.
        dispatch!(isa, simd => unsafe {
            #[cfg(target_arch = "x86_64")]
            if base(simd).level().as_avx2().is_some() && self.columns.len >= 8 {
                return self.transpose_pairs(from.cast(), to.cast());
            }
            self.transpose_blocks::<_, u32x4<_>, 4>(base(simd), from, to);
        });
    }

    /// Like [`Self::transpose_blocks`], with a block in each half of the vectors. The portable
    /// shuffles all cross between the halves, which takes three times as long.
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx")]
    unsafe fn transpose_pairs(self, from: *const f32, to: *mut f32) {
        use std::arch::x86_64::{
            _mm256_loadu2_m128, _mm256_storeu_ps, _mm256_unpackhi_ps, _mm256_unpacklo_ps,
        };

        use crate::exec::LINE;
        let (across, down) = (self.columns.strides[SOURCE], self.rows.strides[TARGET]);
        let zip = |a, b| [_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b)];
        // SAFETY: the caller's contract; the blocks lie within the tile.
        let pair = |row: usize, column: usize| unsafe {
            let (row, column) = (row as isize, column as isize);
            let (from, to) = (from.offset(column * across + row), to.offset(row * down + column));
            let load = |at: isize| {
                _mm256_loadu2_m128(from.offset((at + 4) * across), from.offset(at * across))
            };
            let (even, odd) = (zip(load(0), load(2)), zip(load(1), load(3)));
            let rows = [zip(even[0], odd[0]), zip(even[1], odd[1])];
            for (row, &vector) in (0..).zip(rows.as_flattened()) {
                _mm256_storeu_ps(to.offset(row * down), vector);
            }
        };
        // A line of the source is used up at once, since all of them may fall into one set.
        let lines = self.rows.len / LINE * LINE;
        let columns =
            (0..self.columns.len.div_ceil(8)).map(|at| (8 * at).min(self.columns.len - 8));
        for line in (0..lines).step_by(LINE) {
            for column in columns.clone() {
                for block in 0..LINE / 4 {
                    pair(line + 4 * block, column);
                }
            }
        }
        for row in (lines..self.rows.len).step_by(4) {
            for column in columns.clone() {
                pair(row.min(self.rows.len - 4), column);
            }
        }
    }

    /// Transposes blocks of `N` vectors of `N` lanes. Those at the edges overlap their neighbours.
    #[inline(always)]
    unsafe fn transpose_blocks<S: Simd, V: SimdBase<S>, const N: usize>(
        self,
        simd: S,
        from: *const V::Element,
        to: *mut V::Element,
    ) {
        let (across, down) = (self.columns.strides[SOURCE], self.rows.strides[TARGET]);
        for row in 0..self.rows.len.div_ceil(N) {
            let row = (N * row).min(self.rows.len - N) as isize;
            for column in 0..self.columns.len.div_ceil(N) {
                let column = (N * column).min(self.columns.len - N) as isize;
                // SAFETY: the caller's contract; the block lies within the tile.
                let load = |index: usize| unsafe {
                    let from = from.offset((column + index as isize) * across + row);
                    V::from_slice(simd, &from.cast::<[V::Element; N]>().read_unaligned())
                };
                let mut block = [load(0); N];
                for (index, vector) in block.iter_mut().enumerate().skip(1) {
                    *vector = load(index);
                }
                for _ in 0..N.ilog2() {
                    let old = block;
                    for pair in 0..N / 2 {
                        (block[2 * pair], block[2 * pair + 1]) =
                            old[pair].interleave(old[pair + N / 2]);
                    }
                }
                for (index, vector) in (row..).zip(block) {
                    // SAFETY: as above.
                    unsafe {
                        let to = to.offset(index * down + column).cast::<u8>();
                        to.copy_from_nonoverlapping(
                            vector.as_slice().as_ptr().cast(),
                            size_of::<[V::Element; N]>(),
                        );
                    }
                }
            }
        }
    }
}
