//! The tile for units that add a dot product of two words to each lane.

use std::slice;

use super::{Element, Panel, add_products};
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use crate::isa::Token;
use crate::isa::dispatch;
use crate::simd::*;
use crate::vector::inlined;

/// Vectors across a panel.
pub(super) const VECTORS: usize = 2;
/// No tile of vectors reaches further past the last row.
pub(super) const SPARE_ROWS: usize = 7;

/// The product on this set's [`Unit::Dot`](super::Unit::Dot).
pub(super) fn multiply(panel: &Panel, sums: &mut [i32]) {
    let (right, offsets) = (panel.right, panel.left.offsets);
    macro_rules! tiles {
        ($rows:literal, $simd:expr, |$sum:ident, $a:ident, $b:ident| $step:expr) => {
            panel.tiles::<_, $rows, 1>(
                $simd,
                right,
                offsets,
                sums,
                inlined!(|$sum, [$a]: [_; 1], [$b]: [_; 1]| $step),
            )
        };
    }
    let missing = "the unit was chosen for this CPU";
    match (panel.layout.isa.0, panel.layout.element) {
        #[cfg(target_arch = "x86_64")]
        (Token::Avx512(simd), Element::Byte) => {
            let vnni = simd.vnni().expect(missing);
            vnni.vectorize(
                #[inline(always)]
                || tiles!(8, simd, |sum, a, b| vnni.add_products(sum, a, b)),
            );
        }
        #[cfg(target_arch = "x86_64")]
        (Token::Avx512(simd), Element::Bfloat) => {
            let bf16 = simd.bf16().expect(missing);
            bf16.vectorize(
                #[inline(always)]
                || tiles!(8, simd, |sum, a, b| bf16.add_products(sum, a, b)),
            );
        }
        #[cfg(target_arch = "x86_64")]
        (Token::Avx2(simd), _) => {
            let vnni = AvxVnni::detect(simd).expect(missing);
            vnni.vectorize(
                #[inline(always)]
                || tiles!(6, simd, |sum, a, b| vnni.add_products(sum, a, b)),
            );
        }
        #[cfg(target_arch = "aarch64")]
        (Token::Neon(simd), _) => {
            assert!(std::arch::is_aarch64_feature_detected!("dotprod"), "{missing}");
            // SAFETY: the feature was just detected.
            tiles!(8, simd, |sum, a, b| unsafe { neon::sdot(sum, a, b) });
        }
        (Token::Portable(simd), element) => {
            tiles!(8, simd, |sum, a, b| model(simd, element, [sum, a, b]));
        }
    }
}

/// A software model of those instructions.
#[inline(never)]
fn model<S: Simd>(simd: S, element: Element, operands: [S::i32s; 3]) -> S::i32s {
    let [sums, left, right] = operands.map(|vector| lanes_of(simd, vector));
    let lanes: [_; MAX_LANES] =
        std::array::from_fn(|at| add_products(element, sums[at], left[at], right[at]));
    S::i32s::from_slice(simd, &lanes[..S::i32s::LEN])
}

/// The lanes of a vector, and then zeros.
#[inline(always)]
pub(super) fn lanes_of<S: Simd>(_: S, vector: S::i32s) -> [i32; MAX_LANES] {
    let mut lanes = [0; MAX_LANES];
    vector.store_slice(&mut lanes[..S::i32s::LEN]);
    lanes
}

/// Winograd's inner product on 16-bit halves, which takes one multiplication for two products:
/// `(a0 + b1)(a1 + b0) = a0 b0 + a1 b1 + a0 a1 + b0 b1`.
///
/// The last two terms, the surplus, belong to one operand each and are subtracted afterwards.
/// A group is its even bytes in one word and its odd bytes in another.
pub(super) fn multiply_pairs(panel: &Panel, room: &mut [i32], sums: &mut [i32]) {
    #[inline(always)]
    fn with<S: Simd>(simd: S, panel: &Panel, widened: &mut [i32], sums: &mut [i32]) {
        let lanes = S::i32s::LEN;
        for (from, to) in panel.right.chunks_exact(lanes).zip(widened.chunks_exact_mut(2 * lanes)) {
            let [even, odd] = S::i32s::from_slice(simd, from).split_bytes(true);
            even.store_slice(&mut to[..lanes]);
            odd.store_slice(&mut to[lanes..]);
        }
        let step = inlined!(|sum: S::i32s, [a0, a1]: [S::i32s; 2], [b0, b1]: [S::i32s; 2]| {
            sum + a0.add_halves(b1).dot_halves(a1.add_halves(b0))
        });
        panel.tiles::<S, 4, 2>(simd, widened, panel.left.offsets, sums, step);
    }
    dispatch!(panel.layout.isa, simd => with(simd, panel, room, sums));
}

impl Panel<'_> {
    /// Covers the rows with tiles. `right` has the vectors for each of `offsets` in turn, and `step`
    /// adds the products of one group, which takes `WORDS` words, to a sum.
    #[inline(always)]
    pub(super) fn tiles<S: Simd, const ROWS: usize, const WORDS: usize>(
        &self,
        simd: S,
        right: &[i32],
        offsets: &[u32],
        sums: &mut [i32],
        step: impl Fn(S::i32s, [S::i32s; WORDS], [S::i32s; WORDS]) -> S::i32s + Copy,
    ) {
        let last = offsets.iter().fold(0, |last, &offset| offset.max(last));
        assert!(offsets.is_empty() || last as usize + WORDS <= self.left.reach);
        // A last row or two go alone, and more take a whole tile.
        let whole = (self.left.count + ROWS - 3) / ROWS;
        let mut fetch = self.fetcher(whole);
        for tile in 0..whole {
            fetch();
            self.tile::<S, ROWS, WORDS>(simd, tile * ROWS, right, offsets, sums, step);
        }
        for row in whole * ROWS..self.left.count {
            self.tile::<S, 1, WORDS>(simd, row, right, offsets, sums, step);
        }
    }

    #[inline(always)]
    fn tile<S: Simd, const ROWS: usize, const WORDS: usize>(
        &self,
        simd: S,
        first: usize,
        right: &[i32],
        offsets: &[u32],
        out: &mut [i32],
        step: impl Fn(S::i32s, [S::i32s; WORDS], [S::i32s; WORDS]) -> S::i32s,
    ) {
        let (lanes, stride, zero) = (S::i32s::LEN, self.left.stride, S::i32s::splat(simd, 0));
        let start =
            self.left.words[first * stride..][..(ROWS - 1) * stride + self.left.reach].as_ptr();
        let left: [_; ROWS] = std::array::from_fn(|row| start.wrapping_add(row * stride));
        let mut right = right[..offsets.len() * VECTORS * WORDS * lanes].as_ptr();
        let mut sums = [[zero; VECTORS]; ROWS];
        for &offset in offsets {
            let mut columns = [[zero; WORDS]; VECTORS];
            // SAFETY: `tiles` has checked the offsets, and each takes one turn of `right`.
            unsafe {
                for vector in columns.as_flattened_mut() {
                    *vector = S::i32s::from_slice(simd, slice::from_raw_parts(right, lanes));
                    right = right.add(lanes);
                }
                for (left, sums) in left.iter().zip(&mut sums) {
                    let mut words = [zero; WORDS];
                    for (word, vector) in words.iter_mut().enumerate() {
                        *vector = S::i32s::splat(simd, *left.add(offset as usize + word));
                    }
                    for vector in 0..VECTORS {
                        sums[vector] = step(sums[vector], words, columns[vector]);
                    }
                }
            }
        }
        let stride = self.sums_stride;
        let out = out[first * stride..][..(ROWS - 1) * stride + VECTORS * lanes].as_mut_ptr();
        for (row, sums) in sums.iter().enumerate() {
            for (vector, sum) in sums.iter().enumerate() {
                // SAFETY: the output was sliced to these rows above.
                sum.store_slice(unsafe {
                    slice::from_raw_parts_mut(out.add(row * stride + vector * lanes), lanes)
                });
            }
        }
    }
}
