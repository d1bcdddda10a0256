//! Products on the units that multiply narrow elements, several to a 32-bit word.
//!
//! Bytes and bfloat16 share everything here: the [`Layout`] of words, the blocking in `product`,
//! and a tile for each shape of unit. Their own modules only make the words and finish the sums.

mod amx;
mod dot;
mod mmla;
mod product;
#[cfg(target_arch = "x86_64")]
mod saturating;

pub(crate) use product::{Blocking, Rows, STRIP};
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

/// Words of depth that lie together, where there are two parts.
const RUN: usize = 16;

/// Where the words of a right operand lie.
///
/// Each panel has a word for each of its columns for group 0, then for group 1, and so on. With two
/// parts, these take turns every [`RUN`] groups, as they do in a row of the left operand.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Layout {
    pub isa: Isa,
    pub unit: Unit,
    pub element: Element,
    /// The words along the depth in one part, padded with zeros as the unit needs.
    pub groups: usize,
    pub columns: usize,
    /// 2 if each element is a high and a low part, which only AMX multiplies. Otherwise 1.
    pub parts: usize,
}

impl Layout {
    /// That of one part.
    pub fn new(isa: Isa, unit: Unit, element: Element, [groups, columns]: [usize; 2]) -> Self {
        let groups = match unit {
            Unit::Amx => groups.next_multiple_of(RUN),
            Unit::Mmla => groups.next_multiple_of(2),
            _ => groups,
        };
        Self { isa, unit, element, groups, columns, parts: 1 }
    }

    /// The columns of a panel.
    #[inline]
    pub fn width(&self) -> usize {
        if self.unit == Unit::Amx { amx::WIDTH } else { dot::VECTORS * self.isa.lanes() }
    }

    /// The columns of all the panels.
    pub fn padded_columns(&self) -> usize {
        self.columns.next_multiple_of(self.width())
    }

    /// The words of one column, or of one row of the left operand.
    #[inline]
    pub fn depth(&self) -> usize {
        self.groups * self.parts
    }

    pub fn len(&self) -> usize {
        self.padded_columns().saturating_mul(self.depth())
    }

    /// The place along the depth of one part of a group.
    #[inline(always)]
    pub fn step(&self, group: usize, part: usize) -> usize {
        (group / RUN * self.parts + part) * RUN + group % RUN
    }

    /// The index of a word.
    #[inline]
    pub fn index(&self, step: usize, column: usize) -> usize {
        let across = column & (self.width() - 1);
        (column - across) * self.depth() + step * self.width() + across
    }

    /// Whether the unit reads the bytes of the left operand as signed, as `sdot` does.
    pub fn is_signed(&self) -> bool {
        self.unit == Unit::Dot && cfg!(target_arch = "aarch64") && !self.isa.is_model()
    }
}

/// Prepared rows times one packed panel.
struct Panel<'a> {
    layout: &'a Layout,
    rows: usize,
    /// It has room for a whole last tile, whose other rows may hold anything.
    left: &'a [i32],
    left_stride: usize,
    right: &'a [i32],
}

impl Panel<'_> {
    /// Fills the panel's columns of `sums`, whose rows are [`STRIP`] apart. `room` has three words
    /// for each of the panel's.
    fn multiply(&self, tiles: &mut amx::Configured, room: &mut [i32], sums: &mut [i32]) {
        match self.layout.unit {
            Unit::Pairs => dot::multiply_pairs(self, room, sums),
            #[cfg(target_arch = "x86_64")]
            Unit::Saturating => saturating::multiply(self, room, sums),
            Unit::Dot => dot::multiply(self, sums),
            Unit::Mmla => mmla::multiply(self, room, sums),
            Unit::Amx => tiles.multiply(self, sums),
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
