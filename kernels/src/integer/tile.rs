//! The register kernel of the integer product, and the preparation of its operands.

use std::slice;

use super::dot::{Dot, Method, Pairs};
use super::{STRIP, VECTORS};
use crate::Isa;
use crate::exec::LINE;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use crate::isa::Token;
use crate::isa::dispatch;
use crate::raw::prefetch;
use crate::simd::*;

/// Writes the groups of one left row, with each byte's top bit flipped as in `flip`, to `words`.
/// Returns the sum of those bytes and the method's surplus.
#[inline(always)]
pub(super) fn prepare_row<S: Simd>(
    simd: S,
    method: Method,
    row: &[u8],
    flip: u8,
    words: &mut [i32],
) -> [i32; 2] {
    let lanes = S::i32s::LEN;
    let (mut sum, mut surplus) = (S::i32s::splat(simd, 0), S::i32s::splat(simd, 0));
    for (bytes, words) in row.chunks(4 * lanes).zip(words.chunks_mut(method.words() * lanes)) {
        let groups = flipped(simd, bytes, flip);
        let [even, odd] = groups.split_bytes(method.is_signed());
        sum += even.add_halves(odd).sum_halves();
        if method == Method::Pairs {
            surplus += even.dot_halves(odd);
            let [low, high] = even.interleave(odd);
            low.store_slice(&mut words[..lanes]);
            high.store_slice(&mut words[lanes..]);
        } else {
            groups.store_slice(words);
        }
    }
    [sum.reduce_sum(), surplus.reduce_sum()]
}

/// Up to a vector of bytes xored by `flip`, and then zeros.
#[inline(always)]
pub(super) fn flipped<S: Simd>(simd: S, bytes: &[u8], flip: u8) -> S::i32s {
    let flips = i32::from_ne_bytes([flip; 4]);
    if bytes.len() == S::i32s::BYTES {
        return S::i32s::from_bytes(simd, bytes) ^ flips;
    }
    let mut padded = [flip; 4 * MAX_LANES];
    padded[..bytes.len()].copy_from_slice(bytes);
    S::i32s::from_bytes(simd, &padded[..S::i32s::BYTES]) ^ flips
}

/// Prepared rows times one packed panel, before any correction.
pub(super) struct Panel<'a> {
    pub rows: usize,
    pub groups: usize,
    pub left: &'a [i32],
    pub left_stride: usize,
    pub right: &'a [i32],
}

impl Panel<'_> {
    /// Fills a panel's columns of `sums`, whose rows are [`STRIP`] apart. `widened` has room for
    /// two panels.
    pub fn multiply(&self, isa: Isa, method: Method, widened: &mut [i32], sums: &mut [i32]) {
        match (method, isa.0) {
            #[cfg(target_arch = "x86_64")]
            (Method::Vnni, Token::Avx512(simd)) => {
                let vnni = simd.vnni().expect("the method was chosen for this CPU");
                vnni.vectorize(
                    #[inline(always)]
                    || self.tiles::<_, 8, 1>(simd, vnni, self.right, sums),
                );
            }
            #[cfg(target_arch = "aarch64")]
            (Method::Sdot, Token::Neon(simd)) => {
                self.tiles::<_, 8, 1>(simd, simd, self.right, sums)
            }
            _ => dispatch!(isa, simd => {
                self.widen(simd, widened);
                self.tiles::<_, 4, 2>(simd, Pairs, widened, sums);
            }),
        }
    }

    /// Splits each vector of the panel into a vector of even bytes and one of odd bytes.
    #[inline(always)]
    fn widen<S: Simd>(&self, simd: S, widened: &mut [i32]) {
        let lanes = S::i32s::LEN;
        for (from, to) in self.right.chunks_exact(lanes).zip(widened.chunks_exact_mut(2 * lanes)) {
            let [even, odd] = S::i32s::from_slice(simd, from).split_bytes(true);
            even.store_slice(&mut to[..lanes]);
            odd.store_slice(&mut to[lanes..]);
        }
    }

    #[inline(always)]
    fn tiles<S: Simd, const ROWS: usize, const WORDS: usize>(
        &self,
        simd: S,
        dot: impl Dot<S, WORDS>,
        right: &[i32],
        sums: &mut [i32],
    ) {
        let (whole, next) = (self.rows / ROWS, self.right.as_ptr_range().end);
        let lines_per_tile = self.right.len().div_ceil(LINE * whole.max(1));
        for tile in 0..whole {
            // The next panel lies right behind this one.
            for line in tile * lines_per_tile..(tile + 1) * lines_per_tile {
                prefetch(next.wrapping_add(line * LINE));
            }
            self.tile::<S, ROWS, WORDS>(simd, dot, tile * ROWS, right, sums);
        }
        for row in whole * ROWS..self.rows {
            self.tile::<S, 1, WORDS>(simd, dot, row, right, sums);
        }
    }

    #[inline(always)]
    fn tile<S: Simd, const ROWS: usize, const WORDS: usize>(
        &self,
        simd: S,
        dot: impl Dot<S, WORDS>,
        first: usize,
        right: &[i32],
        out: &mut [i32],
    ) {
        let (lanes, stride, zero) = (S::i32s::LEN, self.left_stride, S::i32s::splat(simd, 0));
        let mut left =
            self.left[first * stride..][..(ROWS - 1) * stride + self.groups * WORDS].as_ptr();
        let mut right = right[..self.groups * VECTORS * WORDS * lanes].as_ptr();
        let mut sums = [[zero; VECTORS]; ROWS];
        for _ in 0..self.groups {
            let mut columns = [[zero; WORDS]; VECTORS];
            // SAFETY: both pointers advance by one group a turn, within the slices above.
            unsafe {
                for vector in columns.as_flattened_mut() {
                    *vector = S::i32s::from_slice(simd, slice::from_raw_parts(right, lanes));
                    right = right.add(lanes);
                }
                for (row, sums) in sums.iter_mut().enumerate() {
                    let mut group = [zero; WORDS];
                    for (word, vector) in group.iter_mut().enumerate() {
                        *vector = S::i32s::splat(simd, *left.add(row * stride + word));
                    }
                    for vector in 0..VECTORS {
                        sums[vector] = dot.add(sums[vector], group, columns[vector]);
                    }
                }
                left = left.add(WORDS);
            }
        }
        let out = &mut out[first * STRIP..][..(ROWS - 1) * STRIP + VECTORS * lanes];
        for (row, sums) in sums.iter().enumerate() {
            for (vector, sum) in sums.iter().enumerate() {
                sum.store_slice(&mut out[row * STRIP + vector * lanes..][..lanes]);
            }
        }
    }
}
