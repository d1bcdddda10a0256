//! The dot product of four codes with four signed bytes, on each unit that has one.

#[cfg(target_arch = "aarch64")]
use fearless_simd::aarch64::Neon;
#[cfg(target_arch = "x86_64")]
use fearless_simd::{SimdInto, x86::Avx2};

use crate::simd::*;

pub(super) type Lanes<D> = <<D as Dot>::Simd as Simd>::i32s;

/// A way to add up the products of eight words at most.
pub(super) trait Dot: Copy {
    type Simd: Simd;
    /// Whether a code can be any byte. If not, it is below 16.
    const TAKES_BYTES: bool;

    fn simd(self) -> Self::Simd;

    /// Like [`Simd::vectorize`].
    #[inline(always)]
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        self.simd().vectorize(body)
    }

    fn add(self, sum: Lanes<Self>, codes: Lanes<Self>, values: Lanes<Self>) -> Lanes<Self>;

    /// The 32-bit number that a sum stands for.
    #[inline(always)]
    fn total(self, sum: Lanes<Self>) -> Lanes<Self> {
        sum
    }
}

/// Bytes as 16-bit halves, on any CPU.
#[derive(Clone, Copy)]
pub(super) struct Pairs<S>(pub S);

impl<S: Simd> Dot for Pairs<S> {
    type Simd = S;
    const TAKES_BYTES: bool = true;

    always_inline! {
        fn simd(self) -> S { self.0 }
        fn add(self, sum: S::i32s, codes: S::i32s, values: S::i32s) -> S::i32s {
            let ([a, b], [x, y]) = (codes.split_bytes(false), values.split_bytes(true));
            sum + a.dot_halves(x) + b.dot_halves(y)
        }
    }
}

/// `vpmaddubsw`, whose sums have 16 bits. Sixteen products of 15 and 127 fit those.
#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy)]
pub(super) struct Halves<S>(pub S);

#[cfg(target_arch = "x86_64")]
impl Dot for Halves<Avx2> {
    type Simd = Avx2;
    const TAKES_BYTES: bool = false;

    always_inline! {
        fn simd(self) -> Avx2 { self.0 }
        fn add(self, sum: Lanes<Self>, codes: Lanes<Self>, values: Lanes<Self>) -> Lanes<Self> {
            // SAFETY: the token proves AVX2.
            let pairs = unsafe { std::arch::x86_64::_mm256_maddubs_epi16(codes.into(), values.into()) };
            sum.add_halves(pairs.simd_into(self.0))
        }
        fn total(self, sum: Lanes<Self>) -> Lanes<Self> { sum.sum_halves() }
    }
}

#[cfg(target_arch = "x86_64")]
impl Dot for Halves<Avx512> {
    type Simd = Avx512;
    const TAKES_BYTES: bool = false;

    always_inline! {
        fn simd(self) -> Avx512 { self.0 }
        fn add(self, sum: Lanes<Self>, codes: Lanes<Self>, values: Lanes<Self>) -> Lanes<Self> {
            sum.add_halves(self.0.dot_pairs(codes, values))
        }
        fn total(self, sum: Lanes<Self>) -> Lanes<Self> { sum.sum_halves() }
    }
}

macro_rules! vnni {
    ($($simd:ty, $vnni:ty);+) => {$(
        #[cfg(target_arch = "x86_64")]
        impl Dot for ($simd, $vnni) {
            type Simd = $simd;
            const TAKES_BYTES: bool = true;

            #[inline(always)]
            fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
                self.1.vectorize(body)
            }

            always_inline! {
                fn simd(self) -> $simd { self.0 }
                fn add(self, sum: Lanes<Self>, codes: Lanes<Self>, values: Lanes<Self>) -> Lanes<Self> {
                    self.1.add_products(sum, codes, values)
                }
            }
        }
    )+};
}

vnni!(Avx2, AvxVnni; Avx512, Vnni);

/// `sdot`, for which the codes are signed too.
#[cfg(target_arch = "aarch64")]
#[derive(Clone, Copy)]
pub(super) struct Signed(Neon);

#[cfg(target_arch = "aarch64")]
impl Signed {
    pub fn detect(simd: Neon) -> Option<Self> {
        std::arch::is_aarch64_feature_detected!("dotprod").then_some(Self(simd))
    }
}

#[cfg(target_arch = "aarch64")]
impl Dot for Signed {
    type Simd = Neon;
    const TAKES_BYTES: bool = false;

    always_inline! {
        fn simd(self) -> Neon { self.0 }
        fn add(self, sum: Lanes<Self>, codes: Lanes<Self>, values: Lanes<Self>) -> Lanes<Self> {
            // SAFETY: `detect` has found the extension.
            unsafe { neon::sdot(sum, codes, values) }
        }
    }
}
