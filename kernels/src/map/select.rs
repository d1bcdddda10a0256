//! The choice of one of two values by comparing two others.

use super::zip::{Chunk, Zip};
use crate::Isa;
use crate::isa::dispatch;
use crate::simd::*;
use crate::vector::inlined;

/// A test of two values, which fails if either is NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    /// `a < b`.
    Less,
    /// `a <= b`.
    LessOrEqual,
    /// `a == b`.
    Equal,
}

impl Comparison {
    /// Stores the third operand where it holds of the first two, and else the fourth.
    ///
    /// # Safety
    /// As for [`Zip::apply`].
    pub(super) unsafe fn select(self, isa: Isa, operands: [Chunk; 4], zip: Zip) {
        // SAFETY: the caller's contract.
        dispatch!(isa, simd => unsafe {
            zip.apply(simd, operands, inlined!(|all| self.choose(simd, all)));
        });
    }

    #[inline(always)]
    pub(super) fn choose<S: Simd>(self, _: S, [a, b, yes, no]: [S::f32s; 4]) -> S::f32s {
        match self {
            Self::Less => a.simd_lt(b).select(yes, no),
            Self::LessOrEqual => a.simd_le(b).select(yes, no),
            Self::Equal => a.simd_eq(b).select(yes, no),
        }
    }
}
