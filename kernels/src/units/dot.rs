//! The tile for units that add a dot product of two words to each lane.

use std::slice;

use super::{Element, Panel, Rows, add_products};
use crate::exec::LINE;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use crate::isa::Token;
use crate::isa::dispatch;
use crate::raw::prefetch;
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
        (one or two panels, $simd:expr, |$sum:ident, $a:ident, $b:ident| $step:expr) => {
            match right.len() > panel.layout.depth() * panel.layout.width() {
                true => panel.wide_tiles(
                    $simd,
                    sums,
                    inlined!(|$sum, [$a]: [_; 1], [$b]: [_; 1]| $step),
                ),
                false => tiles!(8, $simd, |$sum, $a, $b| $step),
            }
        };
    }
    let missing = "the unit was chosen for this CPU";
    match (panel.layout.isa.0, panel.layout.element) {
        #[cfg(target_arch = "x86_64")]
        (Token::Avx512(simd), Element::Byte) => {
            let vnni = simd.vnni().expect(missing);
            vnni.vectorize(
                #[inline(always)]
                || tiles!(one or two panels, simd, |sum, a, b| vnni.add_products(sum, a, b)),
            );
        }
        #[cfg(target_arch = "x86_64")]
        (Token::Avx512(simd), Element::Bfloat) => {
            let bf16 = simd.bf16().expect(missing);
            bf16.vectorize(
                #[inline(always)]
                || tiles!(one or two panels, simd, |sum, a, b| bf16.add_products(sum, a, b)),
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
            tiles!(one or two panels, simd, |sum, a, b| model(simd, element, [sum, a, b]));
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
        self.check_reach(offsets, WORDS);
        // A last row or two go alone, and more take a whole tile.
        let whole = (self.left.count + ROWS - 3) / ROWS;
        let (mut fetch, right) = (self.fetcher(whole), (right, offsets));
        for tile in 0..whole {
            fetch();
            self.tile::<S, ROWS, WORDS, VECTORS>(simd, tile * ROWS, right, sums, step, &mut || ());
        }
        for row in whole * ROWS..self.left.count {
            self.tile::<S, 1, WORDS, VECTORS>(simd, row, right, sums, step, &mut || ());
        }
    }

    /// The same for two panels, with tiles of six rows and of five. Each step also asks for one line of
    /// the upcoming words, since a burst of requests holds up the loads of the tile.
    #[inline(always)]
    fn wide_tiles<S: Simd>(
        &self,
        simd: S,
        sums: &mut [i32],
        step: impl Fn(S::i32s, [S::i32s; 1], [S::i32s; 1]) -> S::i32s + Copy,
    ) {
        const WIDE: usize = 2 * VECTORS;
        let Rows { count, offsets, .. } = self.left;
        self.check_reach(offsets, 1);
        let tiles = count.div_ceil(6);
        let (tall, turns) = (count.saturating_sub(5 * tiles), (tiles * offsets.len()).max(1));
        let (mut next, pace) =
            (self.upcoming.as_ptr(), self.upcoming.len().div_ceil(turns).min(LINE));
        let (right, mut first) = ((self.right, offsets), 0);
        let fetch = &mut inlined!(|| {
            prefetch(next);
            next = next.wrapping_add(pace);
        });
        if count == 1 {
            return self.tile::<S, 1, 1, WIDE>(simd, first, right, sums, step, fetch);
        }
        for _ in 0..tall {
            self.tile::<S, 6, 1, WIDE>(simd, first, right, sums, step, fetch);
            first += 6;
        }
        for _ in tall..tiles {
            self.tile::<S, 5, 1, WIDE>(simd, first, right, sums, step, fetch);
            first += 5;
        }
    }

    #[inline(always)]
    fn check_reach(&self, offsets: &[u32], words: usize) {
        let last = offsets.iter().fold(0, |last, &offset| offset.max(last));
        assert!(offsets.is_empty() || last as usize + words <= self.left.reach);
    }

    /// A tile that is `WIDTH` vectors wide, of panels that follow one another in `right`.
    #[inline(always)]
    fn tile<S: Simd, const ROWS: usize, const WORDS: usize, const WIDTH: usize>(
        &self,
        simd: S,
        first: usize,
        (right, offsets): (&[i32], &[u32]),
        out: &mut [i32],
        step: impl Fn(S::i32s, [S::i32s; WORDS], [S::i32s; WORDS]) -> S::i32s,
        fetch: &mut impl FnMut(),
    ) {
        let (lanes, stride, zero) = (S::i32s::LEN, self.left.stride, S::i32s::splat(simd, 0));
        let start =
            self.left.words[first * stride..][..(ROWS - 1) * stride + self.left.reach].as_ptr();
        let left: [_; ROWS] = std::array::from_fn(|row| start.wrapping_add(row * stride));
        let (turn, panel_len) = (VECTORS * WORDS * lanes, offsets.len() * VECTORS * WORDS * lanes);
        let mut right = right[..WIDTH / VECTORS * panel_len].as_ptr();
        let mut sums = [[zero; WIDTH]; ROWS];
        for &offset in offsets {
            let mut columns = [[zero; WORDS]; WIDTH];
            fetch();
            // SAFETY: the offsets have been checked, and each takes one turn of each panel.
            unsafe {
                for (at, vector) in columns.as_flattened_mut().iter_mut().enumerate() {
                    let from = right.add(at * lanes / turn * panel_len + at * lanes % turn);
                    *vector = S::i32s::from_slice(simd, slice::from_raw_parts(from, lanes));
                }
                right = right.add(turn);
                for (left, sums) in left.iter().zip(&mut sums) {
                    let mut words = [zero; WORDS];
                    for (word, vector) in words.iter_mut().enumerate() {
                        *vector = S::i32s::splat(simd, *left.add(offset as usize + word));
                    }
                    for vector in 0..WIDTH {
                        sums[vector] = step(sums[vector], words, columns[vector]);
                    }
                }
            }
        }
        let stride = self.sums_stride;
        let out = out[first * stride..][..(ROWS - 1) * stride + WIDTH * lanes].as_mut_ptr();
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
