//! The ways to multiply four bytes by four bytes in each lane, none of which can saturate.

use crate::Isa;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use crate::isa::Token;
use crate::simd::*;

/// How the products of a group of four steps along the depth are summed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Method {
    /// See [`Pairs`].
    Pairs,
    /// `vpdpbusd`.
    #[cfg(target_arch = "x86_64")]
    Vnni,
    /// `sdot`.
    #[cfg(target_arch = "aarch64")]
    Sdot,
}

impl Method {
    pub fn of(isa: Isa) -> Self {
        match isa.0 {
            #[cfg(target_arch = "x86_64")]
            Token::Avx512(simd) if simd.vnni().is_some() => Self::Vnni,
            #[cfg(target_arch = "aarch64")]
            Token::Neon(_) if std::arch::is_aarch64_feature_detected!("dotprod") => Self::Sdot,
            _ => Self::Pairs,
        }
    }

    /// The 32-bit words that a group takes when it is ready to be multiplied.
    pub fn words(self) -> usize {
        if self == Self::Pairs { 2 } else { 1 }
    }

    /// Whether it reads the left operand as signed. The right one always is.
    pub fn is_signed(self) -> bool {
        match self {
            #[cfg(target_arch = "aarch64")]
            Self::Sdot => true,
            _ => false,
        }
    }
}

/// The step of a [`Method`] whose groups take `WORDS` words.
pub(super) trait Dot<S: Simd, const WORDS: usize>: Copy {
    fn add(self, sum: S::i32s, left: [S::i32s; WORDS], right: [S::i32s; WORDS]) -> S::i32s;
}

/// Winograd's inner product on 16-bit halves, which takes one multiplication for two products:
/// `(a0 + b1)(a1 + b0) = a0 b0 + a1 b1 + a0 a1 + b0 b1`.
///
/// The last two terms, the surplus, belong to one operand each and are subtracted afterwards.
/// A group is its even bytes in one word and its odd bytes in another.
#[derive(Clone, Copy)]
pub(super) struct Pairs;

impl<S: Simd> Dot<S, 2> for Pairs {
    #[inline(always)]
    fn add(self, sum: S::i32s, [a0, a1]: [S::i32s; 2], [b0, b1]: [S::i32s; 2]) -> S::i32s {
        sum + a0.add_halves(b1).dot_halves(a1.add_halves(b0))
    }
}

#[cfg(target_arch = "x86_64")]
mod vnni {
    use crate::simd::{Avx512, Simd, Vnni};

    type Words = <Avx512 as Simd>::i32s;

    impl super::Dot<Avx512, 1> for Vnni {
        #[inline(always)]
        fn add(self, sum: Words, [a]: [Words; 1], [b]: [Words; 1]) -> Words {
            self.add_products(sum, a, b)
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod sdot {
    use std::arch::aarch64::int32x4_t;

    use fearless_simd::aarch64::Neon;
    use fearless_simd::{SimdInto, i32x4};

    type Words = i32x4<Neon>;

    impl super::Dot<Self, 1> for Neon {
        #[inline(always)]
        fn add(self, sum: Words, [a]: [Words; 1], [b]: [Words; 1]) -> Words {
            let [mut sum, a, b]: [int32x4_t; 3] = [sum.into(), a.into(), b.into()];
            // SAFETY: only `Method::Sdot` comes here, and it is chosen only where it exists.
            unsafe {
                std::arch::asm!(
                    ".arch_extension dotprod",
                    "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
                    inout(vreg) sum, in(vreg) a, in(vreg) b,
                    options(pure, nomem, nostack, preserves_flags),
                );
            }
            sum.simd_into(self)
        }
    }
}
