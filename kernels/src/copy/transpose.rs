//! Transposes a matrix in blocks that fit the registers.

use fearless_simd::{Simd as _, SimdBase, u8x16, u16x8, u32x4};

use super::matrix::Matrix;
use super::{SOURCE, TARGET};
use crate::Isa;
use crate::axes::Axis;
use crate::isa::dispatch;
use crate::simd::{MAX_LANES, Simd, Vector, Words};
use crate::vector::inlined;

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
    let (from, to) = (source.as_ptr().cast(), target.as_mut_ptr().cast());
    // SAFETY: the matrix lies within both slices.
    unsafe { Matrix { rows, columns }.copy(isa, 4, &[[0; 2]], from, to) }
}

// The safety contract of every method is that of `Matrix::copy`.
impl Matrix {
    /// Whether [`Self::transpose`] takes it: its rows are adjacent in the source and its columns in the
    /// target, and each side fills a vector of 16 bytes.
    pub fn transposes(self, size: usize) -> bool {
        (self.rows.strides[SOURCE], self.columns.strides[TARGET]) == (1, 1)
            && self.columns.strides[SOURCE].unsigned_abs() > 1
            && size <= 4
            && self.rows.len.min(self.columns.len) * size >= 16
    }

    pub unsafe fn transpose(self, isa: Isa, size: usize, from: *const u8, to: *mut u8) {
        // SAFETY: the caller's contract.
        dispatch!(isa, simd => unsafe { self.transpose_with(simd, size, from, to) });
    }

    #[inline(always)]
    unsafe fn transpose_with<S: Simd>(self, simd: S, size: usize, from: *const u8, to: *mut u8) {
        // Only `fearless_simd` has vectors of fixed sizes.
        macro_rules! in_blocks_of {
            ($vector:ident, $lanes:literal) => {
                self.in_blocks::<_, _, $lanes>(
                    (from.cast(), to.cast()),
                    inlined!(|row: [_; $lanes]| <$vector<_> as SimdBase<_>>::from_slice(
                        simd.base(),
                        &row
                    )),
                    inlined!(|a: $vector<_>, b| SimdBase::interleave(a, b).into()),
                    inlined!(|row: $vector<_>| row.into()),
                )
            };
        }
        let least = self.rows.len.min(self.columns.len);
        // SAFETY: the caller's contract.
        unsafe {
            match size {
                1 => in_blocks_of!(u8x16, 16),
                2 => in_blocks_of!(u16x8, 8),
                _ if S::i32s::LEN == MAX_LANES && least >= MAX_LANES => self
                    .in_blocks::<_, _, MAX_LANES>(
                        (from.cast(), to.cast()),
                        inlined!(|row: [i32; MAX_LANES]| S::i32s::from_slice(simd, &row)),
                        inlined!(|a, b| Words::interleave(a, b)),
                        inlined!(|row: S::i32s| {
                            let mut lanes = [0; MAX_LANES];
                            row.store_slice(&mut lanes);
                            lanes
                        }),
                    ),
                #[cfg(target_arch = "x86_64")]
                _ if simd.base().level().as_avx2().is_some() && self.columns.len >= 8 => {
                    self.in_pairs(from.cast(), to.cast());
                }
                _ => in_blocks_of!(u32x4, 4),
            }
        }
    }

    /// Calls `visit(row, column)` for blocks that cover the matrix. Those at the edges overlap their
    /// neighbours. The side whose lines lie further apart has only one block's streams open at a time,
    /// since all of them may fall into one set of the cache.
    #[inline(always)]
    fn for_each_block(self, [height, width]: [usize; 2], visit: impl Fn(isize, isize)) {
        let last = [self.rows.len - height, self.columns.len - width];
        let by_rows = self.rows.strides[TARGET] >= self.columns.strides[SOURCE].abs();
        let [outer, inner] = if by_rows {
            [(height, last[0]), (width, last[1])]
        } else {
            [(width, last[1]), (height, last[0])]
        };
        let starts = |(step, last): (usize, usize)| {
            (0..last.div_ceil(step) + 1).map(move |at| (at * step).min(last) as isize)
        };
        for first in starts(outer) {
            for second in starts(inner) {
                let (row, column) = if by_rows { (first, second) } else { (second, first) };
                visit(row, column);
            }
        }
    }

    /// Transposes blocks of `N` vectors of `N` lanes.
    #[inline(always)]
    unsafe fn in_blocks<T, V: Copy, const N: usize>(
        self,
        (from, to): (*const T, *mut T),
        vector: impl Fn([T; N]) -> V,
        interleave: impl Fn(V, V) -> [V; 2],
        lanes: impl Fn(V) -> [T; N],
    ) {
        let (across, down) = (self.columns.strides[SOURCE], self.rows.strides[TARGET]);
        self.for_each_block(
            [N, N],
            inlined!(|row, column| {
                let (from, to) = (
                    from.wrapping_offset(column * across + row),
                    to.wrapping_offset(row * down + column),
                );
                // SAFETY: the caller's contract; the block lies within the matrix.
                let load = inlined!(|index: usize| unsafe {
                    vector(from.offset(index as isize * across).cast::<[T; N]>().read_unaligned())
                });
                let mut block = [load(0); N];
                for (index, vector) in block.iter_mut().enumerate().skip(1) {
                    *vector = load(index);
                }
                let shuffled = inlined!(|old: [V; N]| {
                    let mut new = old;
                    for pair in 0..N / 2 {
                        [new[2 * pair], new[2 * pair + 1]] =
                            interleave(old[pair], old[pair + N / 2]);
                    }
                    new
                });
                // A loop over the rounds would be left rolled, with the block in memory.
                block = shuffled(shuffled(block));
                block = if N >= 8 { shuffled(block) } else { block };
                block = if N >= 16 { shuffled(block) } else { block };
                for (index, vector) in (0..).zip(block) {
                    // SAFETY: as above.
                    unsafe {
                        to.offset(index * down).cast::<[T; N]>().write_unaligned(lanes(vector))
                    };
                }
            }),
        );
    }

    /// Like [`Self::in_blocks`], with a block in each half of the vectors. The portable shuffles all
    /// cross between the halves, which takes three times as long.
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx")]
    unsafe fn in_pairs(self, from: *const f32, to: *mut f32) {
        use std::arch::x86_64::{
            _mm256_loadu2_m128, _mm256_storeu_ps, _mm256_unpackhi_ps, _mm256_unpacklo_ps,
        };

        use crate::exec::LINE;
        let (across, down) = (self.columns.strides[SOURCE], self.rows.strides[TARGET]);
        let zip = |a, b| [_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b)];
        // SAFETY: the caller's contract; the blocks lie within the matrix.
        let pair = |row: isize, column: isize| unsafe {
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
        if self.rows.len.min(self.columns.len) < LINE {
            return self.for_each_block([4, 8], pair);
        }
        // Lines are used up at once.
        self.for_each_block([LINE, LINE], |row, column| {
            for down in [0, 4, 8, 12] {
                pair(row + down, column);
                pair(row + down, column + 8);
            }
        });
    }
}
