//! VNNI on the vectors of AVX2, as Intel's desktop CPUs have had it since Alder Lake.

use std::arch::x86_64::_mm256_dpbusd_avx_epi32;

use fearless_simd::x86::Avx2;
use fearless_simd::{SimdInto, i32x8};

/// The proof that this CPU has it.
#[derive(Clone, Copy)]
pub(crate) struct AvxVnni(Avx2);

impl AvxVnni {
    pub fn detect(simd: Avx2) -> Option<Self> {
        is_x86_feature_detected!("avxvnni").then_some(Self(simd))
    }

    /// Like [`Simd::vectorize`](super::Simd::vectorize).
    #[inline(always)]
    pub fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,bmi1,bmi2,cmpxchg16b,f16c,fma,lzcnt,movbe,popcnt,xsave")]
        #[target_feature(enable = "avxvnni")]
        fn call<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: the token proves these features.
        unsafe { call(body) }
    }

    /// Adds to each lane of `sum` the four products of its bytes in `unsigned` and in `signed`.
    #[inline(always)]
    pub fn add_products(
        self,
        sum: i32x8<Avx2>,
        unsigned: i32x8<Avx2>,
        signed: i32x8<Avx2>,
    ) -> i32x8<Avx2> {
        // SAFETY: the token proves the feature.
        unsafe { _mm256_dpbusd_avx_epi32(sum.into(), unsigned.into(), signed.into()) }
            .simd_into(self.0)
    }
}
