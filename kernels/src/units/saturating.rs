//! Exact products with `vpmaddubsw`, which adds two products of bytes in 16 bits.
//!
//! That saturates only if two neighbouring weights add up to more than 128 in size, which trained
//! ones seldom do. A group that has such a pair is multiplied twice, each time by half its weights.

use std::arch::x86_64::*;

use fearless_simd::SimdInto;
use fearless_simd::x86::Avx2;

use super::Panel;
use crate::isa::Token;
use crate::raw::in_turn;
use crate::simd::*;
use crate::vector::inlined;

/// The words of one group of a panel.
type Group = [i32; 16];
type Lanes = <Avx2 as Simd>::i32s;

/// The most that a pair of weights may add up to: 255 times that fits 16 bits.
const LIMIT: i16 = 128;
/// The groups that [`suits`] looks at.
const SAMPLE: usize = 512;

/// Whether so few groups of some panels need halving that this beats 16-bit pairs.
pub(crate) fn suits(panels: &[i32]) -> bool {
    let groups: &[Group] = panels.as_chunks().0;
    let is_large = |pair: &[i8; 2]| (i16::from(pair[0]) + i16::from(pair[1])).abs() > LIMIT;
    let sample = groups.iter().step_by((groups.len() / SAMPLE) | 1);
    let halved = sample.clone().filter(|group| bytemuck::cast_slice(*group).iter().any(is_large));
    4 * halved.count() <= sample.len()
}

pub(super) fn multiply(panel: &Panel, room: &mut [i32], sums: &mut [i32]) {
    let Token::Avx2(simd) = panel.layout.isa.0 else { unreachable!("it was chosen for AVX2") };
    let (right, offsets) = room.split_at_mut(2 * panel.right.len());
    let offsets = bytemuck::cast_slice_mut(offsets);
    simd.vectorize(
        #[inline(always)]
        || {
            let count = halve(simd, panel, right.as_chunks_mut().0, offsets);
            let ones = Lanes::splat(simd, 0x0001_0001);
            let step = inlined!(|sum: Lanes, [a]: [Lanes; 1], [b]: [Lanes; 1]| {
                // SAFETY: the token proves AVX2.
                let pairs: Lanes =
                    unsafe { _mm256_maddubs_epi16(a.into(), b.into()) }.simd_into(simd);
                in_turn(simd, Words::reinterpret(sum + pairs.dot_halves(ones))).to_bits()
            });
            panel.tiles::<_, 5, 1>(simd, right, &offsets[..count], sums, step);
        },
    );
}

/// Writes the steps that cannot saturate, and the offset of each. Returns their number.
#[inline(always)]
fn halve(_: Avx2, panel: &Panel, steps: &mut [Group], offsets: &mut [u32]) -> usize {
    let mut count = 0;
    let mut push = inlined!(|offset: u32, vectors: [__m256i; 2]| {
        (steps[count], offsets[count]) = (bytemuck::cast(vectors), offset);
        count += 1;
    });
    for (&offset, &words) in panel.left.offsets.iter().zip(panel.right.as_chunks::<16>().0) {
        let [a, b]: [__m256i; 2] = bytemuck::cast(words);
        // SAFETY: the token proves AVX2.
        unsafe {
            let size = inlined!(|x| _mm256_abs_epi16(_mm256_maddubs_epi16(_mm256_set1_epi8(1), x)));
            let largest = _mm256_max_epi16(size(a), size(b));
            if _mm256_movemask_epi8(_mm256_cmpgt_epi16(largest, _mm256_set1_epi16(LIMIT))) == 0 {
                push(offset, [a, b]);
                continue;
            }
            // The average of unsigned bytes, with 0 moved to the middle of their range.
            let zero = _mm256_set1_epi8(i8::MIN);
            let flip = inlined!(|x| _mm256_xor_si256(x, zero));
            let half = inlined!(|x| flip(_mm256_avg_epu8(flip(x), zero)));
            push(offset, [half(a), half(b)]);
            push(offset, [_mm256_sub_epi8(a, half(a)), _mm256_sub_epi8(b, half(b))]);
        }
    }
    count
}
