//! The tile for Arm's matrix instructions, which add to a 2x2 matrix of sums the products of two
//! rows and two columns of two words each.

use super::dot::lanes_of;
use super::{Element, Panel, add_products};
use crate::isa::Token;
use crate::simd::*;
use crate::vector::inlined;

/// The pairs of rows in a tile, and the pairs of columns in a panel.
const PAIRS: usize = 4;

pub(super) fn multiply(panel: &Panel, room: &mut [i32], sums: &mut [i32]) {
    match (panel.layout.isa.0, panel.layout.element) {
        #[cfg(target_arch = "aarch64")]
        (Token::Neon(simd), Element::Byte) => {
            assert!(std::arch::is_aarch64_feature_detected!("i8mm"));
            // SAFETY: the feature was just detected.
            tiles(
                simd,
                panel,
                room,
                sums,
                inlined!(|sum, a, b| unsafe { neon::usmmla(sum, a, b) }),
            );
        }
        #[cfg(target_arch = "aarch64")]
        (Token::Neon(simd), Element::Bfloat) => {
            assert!(std::arch::is_aarch64_feature_detected!("bf16"));
            // SAFETY: the feature was just detected.
            tiles(
                simd,
                panel,
                room,
                sums,
                inlined!(|sum, a, b| unsafe { neon::bfmmla(sum, a, b) }),
            );
        }
        (Token::Portable(simd), element) => {
            tiles(simd, panel, room, sums, inlined!(|sum, a, b| model(simd, element, [sum, a, b])));
        }
        #[cfg(target_arch = "x86_64")]
        _ => unreachable!("the unit was chosen for this CPU"),
    }
}

/// A software model of those instructions. BFMMLA itself rounds to odd, and not to nearest.
#[inline(never)]
fn model<S: Simd>(simd: S, element: Element, operands: [S::i32s; 3]) -> S::i32s {
    let [sums, rows, columns] = operands.map(|vector| lanes_of(simd, vector));
    let sum = |at: usize| {
        let add =
            |sum, k| add_products(element, sum, rows[at / 2 * 2 + k], columns[at % 2 * 2 + k]);
        (0..2).fold(sums[at], add)
    };
    S::i32s::from_slice(simd, &[0, 1, 2, 3].map(sum))
}

#[inline(always)]
fn tiles<S: Simd>(
    simd: S,
    panel: &Panel,
    room: &mut [i32],
    out: &mut [i32],
    step: impl Fn(S::i32s, S::i32s, S::i32s) -> S::i32s,
) {
    let vector = inlined!(|words: &[i32]| S::i32s::from_slice(simd, &words[..4]));
    // Two groups of the panel at a time, with the two words of each column side by side.
    let steps: &mut [[i32; 4 * PAIRS]] = room[..panel.right.len()].as_chunks_mut().0;
    for (from, to) in panel.right.chunks_exact(4 * PAIRS).zip(&mut *steps) {
        for (first, to) in (0..2 * PAIRS).step_by(4).zip(to.chunks_exact_mut(8)) {
            let [low, high] = vector(&from[first..]).interleave(vector(&from[2 * PAIRS + first..]));
            low.store_slice(&mut to[..4]);
            high.store_slice(&mut to[4..]);
        }
    }
    let (count, stride) = (panel.left.count.div_ceil(2 * PAIRS), panel.sums_stride);
    let mut fetch = panel.fetcher(count);
    for (tile, out) in out.chunks_mut(2 * PAIRS * stride).take(count).enumerate() {
        fetch();
        let left: [&[i32]; 2 * PAIRS] = std::array::from_fn(|row| {
            &panel.left.words[(tile * 2 * PAIRS + row) * panel.left.stride..][..panel.left.reach]
        });
        let mut sums = [[S::i32s::splat(simd, 0); PAIRS]; PAIRS];
        for (&offset, columns) in panel.left.offsets.iter().zip(&*steps) {
            let words = inlined!(|row: usize| {
                let own = &left[row][offset as usize..][..2];
                [own[0], own[1]]
            });
            for (pair, sums) in sums.iter_mut().enumerate() {
                let rows = vector([words(2 * pair), words(2 * pair + 1)].as_flattened());
                for (sum, columns) in sums.iter_mut().zip(columns.chunks_exact(4)) {
                    *sum = step(*sum, rows, vector(columns));
                }
            }
        }
        for (pair, sums) in sums.iter().enumerate() {
            for (across, &sum) in sums.iter().enumerate() {
                let (at, lanes) = (2 * pair * stride + 2 * across, lanes_of(simd, sum));
                out[at..][..2].copy_from_slice(&lanes[..2]);
                out[at + stride..][..2].copy_from_slice(&lanes[2..4]);
            }
        }
    }
}
