//! Products on the units that multiply narrow elements, several to a 32-bit word.
//!
//! Bytes and bfloat16 share everything here: the [`Layout`] of words, the `cells` of an image, the
//! blocking in `product`, and a tile for each shape of unit. Their own modules only make the words
//! and finish the sums.

mod amx;
mod cells;
mod dot;
mod layout;
mod mmla;
mod panel;
mod product;
#[cfg(target_arch = "x86_64")]
mod saturating;

pub use cells::Windows;
pub(crate) use cells::{Batch, Elements};
pub(crate) use layout::Layout;
use layout::RUN;
use panel::Panel;
pub(crate) use panel::{Multiplier, Rows};
pub(crate) use product::{Blocking, Converted, Left, STRIP, Strip, Terms};
#[cfg(target_arch = "x86_64")]
pub(crate) use {amx::is_present as has_amx, saturating::suits as suits_saturating};

use crate::Isa;
use crate::isa::{Extension, Token};

/// What a word holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Element {
    /// Four bytes, whose sums are `i32`. Those of the weights are signed.
    Byte,
    /// Two bfloat16, whose sums are `f32`.
    Bfloat,
}

impl Element {
    /// How many a word holds.
    #[inline(always)]
    pub fn per_word(self) -> usize {
        if self == Self::Byte { 4 } else { 2 }
    }
}

/// A way to multiply words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unit {
    /// Bytes as 16-bit halves, on any CPU.
    Pairs,
    /// Bytes with AVX2's `vpmaddubsw`.
    #[cfg(target_arch = "x86_64")]
    Saturating,
    /// A dot product in each lane: VNNI, AVX512-BF16 or `sdot`.
    Dot,
    /// Arm's 2x2 matrices: i8mm or BFMMLA.
    Mmla,
    /// Intel's tiles of 16x16 words.
    Amx,
}

impl Isa {
    /// Its fastest unit for an element, if it has one. This asks the system for AMX.
    pub(crate) fn unit(self, element: Element) -> Option<Unit> {
        let is_byte = element == Element::Byte;
        match (self.0, self.1) {
            (_, Some(Extension::Model(unit))) => Some(unit),
            #[cfg(target_arch = "x86_64")]
            (_, Some(Extension::Amx)) if crate::os::may_use_tiles() => Some(Unit::Amx),
            #[cfg(target_arch = "x86_64")]
            (Token::Avx512(simd), _) => {
                let exists = if is_byte { simd.vnni().is_some() } else { simd.bf16().is_some() };
                exists.then_some(Unit::Dot)
            }
            #[cfg(target_arch = "x86_64")]
            (Token::Avx2(_), _) if is_byte => {
                Some(if is_x86_feature_detected!("avxvnni") { Unit::Dot } else { Unit::Saturating })
            }
            #[cfg(target_arch = "aarch64")]
            (Token::Neon(_), _) => {
                use std::arch::is_aarch64_feature_detected as has;
                match is_byte {
                    true if has!("i8mm") => Some(Unit::Mmla),
                    true => has!("dotprod").then_some(Unit::Dot),
                    false => has!("bf16").then_some(Unit::Mmla),
                }
            }
            _ => None,
        }
    }
}

/// For software models: `sum`, plus the products of the elements of two words, the last first.
#[inline(always)]
fn add_products(element: Element, sum: i32, left: i32, right: i32) -> i32 {
    match element {
        Element::Byte => {
            let pairs = left.to_le_bytes().into_iter().zip(right.to_le_bytes());
            sum.wrapping_add(pairs.map(|(a, b)| i32::from(a) * i32::from(b.cast_signed())).sum())
        }
        Element::Bfloat => {
            let add = |sum, half| float(sum) + bfloat(left, half) * bfloat(right, half);
            add(add(sum, 1).to_bits().cast_signed(), 0).to_bits().cast_signed()
        }
    }
}

#[inline(always)]
fn float(bits: i32) -> f32 {
    f32::from_bits(bits.cast_unsigned())
}

/// The lower or the upper half of a word.
#[inline(always)]
pub(crate) fn bfloat(word: i32, half: usize) -> f32 {
    float(word >> (16 * half) << 16)
}
