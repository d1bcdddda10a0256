//! AVX-512 as every CPU since Skylake has it: the parts F, BW, DQ and VL.
//!
//! A vector can be made only from the token, and so proves what the token does.

use std::arch::x86_64::*;
use std::ops::{
    Add, AddAssign, BitAnd, BitXor, Div, Mul, MulAssign, Neg, Shl, Shr, Sub, SubAssign,
};

use fearless_simd::Level;
use fearless_simd::x86::Avx2;

use super::{Floats, Mask, Operand, Simd, Singles, Spread, Vector, Words, always_inline};

/// The proof that this CPU has those parts.
#[derive(Clone, Copy)]
pub(crate) struct Avx512(Avx2);

/// The proof that it also multiplies bytes, as CPUs since Cascade Lake do.
#[derive(Clone, Copy)]
pub(crate) struct Vnni(());

/// The proof that it also multiplies bfloat16, as Zen 4, Cooper Lake and their successors do.
#[derive(Clone, Copy)]
pub(crate) struct Bf16(());

/// Calls a closure from a function that has the features of [`Avx2`], ours, and any others given.
macro_rules! call_with_features {
    ($body:ident $(, $other:literal)?) => {{
        #[inline]
        #[target_feature(enable = "avx2,bmi1,bmi2,cmpxchg16b,f16c,fma,lzcnt,movbe,popcnt,xsave")]
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
        $(#[target_feature(enable = $other)])?
        fn call<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: the token proves these features.
        unsafe { call($body) }
    }};
}

/// Evaluates intrinsics that touch no memory, where a token or a vector is at hand.
macro_rules! proven {
    ($value:expr) => {
        // SAFETY: that token or vector proves the features.
        unsafe { $value }
    };
}

impl Avx512 {
    pub fn detect() -> Option<Self> {
        let has_parts = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl");
        Level::new().as_avx2().filter(|_| has_parts).map(Self)
    }

    /// For each 16-bit half, the two products of its bytes in `unsigned` and in `signed`, saturated.
    #[inline(always)]
    pub fn dot_pairs(self, unsigned: I32s, signed: I32s) -> I32s {
        unsigned.with(proven!(_mm512_maddubs_epi16(unsigned.0, signed.0)))
    }

    pub fn vnni(self) -> Option<Vnni> {
        is_x86_feature_detected!("avx512vnni").then_some(Vnni(()))
    }

    pub fn bf16(self) -> Option<Bf16> {
        is_x86_feature_detected!("avx512bf16").then_some(Bf16(()))
    }
}

impl Simd for Avx512 {
    type f32s = F32s;
    type f64s = F64s;
    type i32s = I32s;
    type Base = Avx2;

    #[inline(always)]
    fn base(self) -> Avx2 {
        self.0
    }

    #[inline(always)]
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        call_with_features!(body)
    }
}

impl Vnni {
    /// Like [`Simd::vectorize`].
    #[inline(always)]
    pub fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        call_with_features!(body, "avx512vnni")
    }

    /// Adds to each lane of `sum` the four products of its bytes in `unsigned` and in `signed`.
    #[inline(always)]
    pub fn add_products(self, sum: I32s, unsigned: I32s, signed: I32s) -> I32s {
        sum.with(proven!(_mm512_dpbusd_epi32(sum.0, unsigned.0, signed.0)))
    }
}

impl Bf16 {
    /// Like [`Simd::vectorize`].
    #[inline(always)]
    pub fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        call_with_features!(body, "avx512bf16")
    }

    /// Adds to the float in each lane of `sum` the two products of its bfloat16 in `a` and in `b`.
    #[inline(always)]
    pub fn add_products(self, sum: I32s, a: I32s, b: I32s) -> I32s {
        let (floats, a, b) = (bytemuck::cast(sum.0), bytemuck::cast(a.0), bytemuck::cast(b.0));
        sum.with(bytemuck::cast(proven!(_mm512_dpbf16_ps(floats, a, b))))
    }
}

/// An operator between vectors, and between a vector and an element.
macro_rules! operator {
    ($vector:ident, $trait:ident::$name:ident $(, $assign:ident::$assign_name:ident)? = $op:ident) => {
        impl<T> $trait<T> for $vector where Self: Spread<Avx512, T> {
            type Output = Self;

            #[inline(always)]
            fn $name(self, other: T) -> Self {
                let other = Self::spread(self.1, other);
                self.with(proven!($op(self.0, other.0)))
            }
        }
        $(impl $assign for $vector {
            #[inline(always)]
            fn $assign_name(&mut self, other: Self) {
                *self = self.$name(other);
            }
        })?
    };
}

/// A type that implements [`Vector`].
macro_rules! vector {
    ($vector:ident($register:ty): [$element:ty; $len:literal],
     $splat:ident, $add:ident, $sub:ident, $mul:ident, $sum:ident) => {
        #[derive(Clone, Copy)]
        pub(crate) struct $vector($register, Avx512);

        impl $vector {
            always_inline! { fn with(self, register: $register) -> Self { Self(register, self.1) } }
        }

        impl Spread<Avx512, Self> for $vector {
            always_inline! { fn spread(_: Avx512, value: Self) -> Self { value } }
        }

        impl Spread<Avx512, $element> for $vector {
            always_inline! { fn spread(simd: Avx512, value: $element) -> Self { Self::splat(simd, value) } }
        }

        impl Vector<Avx512> for $vector {
            type Element = $element;
            const LEN: usize = $len;

            always_inline! {
                fn splat(simd: Avx512, value: $element) -> Self { Self(proven!($splat(value)), simd) }
                fn from_slice(simd: Avx512, values: &[$element]) -> Self {
                    assert_eq!(values.len(), $len);
                    // SAFETY: the slice is as large as the register.
                    Self(unsafe { values.as_ptr().cast::<$register>().read_unaligned() }, simd)
                }
                fn store_slice(self, values: &mut [$element]) {
                    assert_eq!(values.len(), $len);
                    // SAFETY: the slice is as large as the register.
                    unsafe { values.as_mut_ptr().cast::<$register>().write_unaligned(self.0) };
                }
                fn reduce_sum(self) -> $element { proven!($sum(self.0)) }
            }
        }

        operator!($vector, Add::add, AddAssign::add_assign = $add);
        operator!($vector, Sub::sub, SubAssign::sub_assign = $sub);
        operator!($vector, Mul::mul, MulAssign::mul_assign = $mul);
    };
}

vector!(F32s(__m512): [f32; 16],
    _mm512_set1_ps, _mm512_add_ps, _mm512_sub_ps, _mm512_mul_ps, _mm512_reduce_add_ps);
vector!(F64s(__m512d): [f64; 8],
    _mm512_set1_pd, _mm512_add_pd, _mm512_sub_pd, _mm512_mul_pd, _mm512_reduce_add_pd);
vector!(I32s(__m512i): [i32; 16],
    _mm512_set1_epi32, _mm512_add_epi32, _mm512_sub_epi32, _mm512_mullo_epi32, _mm512_reduce_add_epi32);

/// Implements [`Floats`].
macro_rules! floats {
    ($vector:ident, $mask:ty, $fma:ident, $div:ident, $sqrt:ident, $round:ident,
     $max:ident, $min:ident, $peak:ident, $compare:ident, $blend:ident,
     $and:ident, $and_not:ident, $or:ident, $xor:ident, $shift:ident) => {
        impl $vector {
            #[inline(always)]
            fn compare<const HOW: i32>(self, other: impl Operand<Avx512, Self>) -> $mask {
                let other = other.vector(self.1);
                proven!($compare::<HOW>(self.0, other.0))
            }

            always_inline! { fn sign_bits(self) -> Self { Self::splat(self.1, -0.0) } }
        }

        impl Floats<Avx512> for $vector {
            type Mask = $mask;

            always_inline! {
                fn mul_add(self, a: impl Operand<Avx512, Self>, b: impl Operand<Avx512, Self>) -> Self {
                    let (a, b) = (a.vector(self.1), b.vector(self.1));
                    self.with(proven!($fma(self.0, a.0, b.0)))
                }
                fn max(self, other: impl Operand<Avx512, Self>) -> Self {
                    self.with(proven!($max(self.0, other.vector(self.1).0)))
                }
                fn min(self, other: impl Operand<Avx512, Self>) -> Self {
                    self.with(proven!($min(self.0, other.vector(self.1).0)))
                }
                fn reduce_max(self) -> Self::Element { proven!($peak(self.0)) }

                fn abs(self) -> Self { self.with(proven!($and_not(self.sign_bits().0, self.0))) }
                fn copysign(self, sign: Self) -> Self {
                    self.abs().or_bits(self.with(proven!($and(self.sign_bits().0, sign.0))))
                }
                fn sqrt(self) -> Self { self.with(proven!($sqrt(self.0))) }
                fn recip(self) -> Self { Self::splat(self.1, 1.0) / self }
                fn floor(self) -> Self { self.with(proven!($round::<DOWN>(self.0))) }
                fn ceil(self) -> Self { self.with(proven!($round::<UP>(self.0))) }
                fn round_ties_even(self) -> Self { self.with(proven!($round::<NEAREST>(self.0))) }

                fn simd_eq(self, other: impl Operand<Avx512, Self>) -> $mask { self.compare::<_CMP_EQ_OQ>(other) }
                fn simd_lt(self, other: impl Operand<Avx512, Self>) -> $mask { self.compare::<_CMP_LT_OQ>(other) }
                fn simd_le(self, other: impl Operand<Avx512, Self>) -> $mask { self.compare::<_CMP_LE_OQ>(other) }
                fn simd_gt(self, other: impl Operand<Avx512, Self>) -> $mask { self.compare::<_CMP_GT_OQ>(other) }
                fn is_nan(self) -> $mask { self.compare::<_CMP_UNORD_Q>(self) }

                fn or_bits(self, other: Self) -> Self { self.with(proven!($or(self.0, other.0))) }
                fn xor_bits(self, other: Self) -> Self { self.with(proven!($xor(self.0, other.0))) }
                fn shift_bits(self, by: u32) -> Self {
                    self.with(bytemuck::cast(proven!($shift(bytemuck::cast(self.0), count(by)))))
                }
            }
        }

        impl Mask<Avx512, $vector> for $mask {
            always_inline! {
                fn select(self, if_true: $vector, if_false: $vector) -> $vector {
                    if_true.with(proven!($blend(self, if_false.0, if_true.0)))
                }
                fn all_false(self) -> bool { self == 0 }
            }
        }

        impl Neg for $vector {
            type Output = Self;
            always_inline! { fn neg(self) -> Self { self.xor_bits(self.sign_bits()) } }
        }

        operator!($vector, Div::div = $div);
    };
}

const DOWN: i32 = _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC;
const UP: i32 = _MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC;
const NEAREST: i32 = _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC;

floats!(
    F32s,
    __mmask16,
    _mm512_fmadd_ps,
    _mm512_div_ps,
    _mm512_sqrt_ps,
    _mm512_roundscale_ps,
    _mm512_max_ps,
    _mm512_min_ps,
    _mm512_reduce_max_ps,
    _mm512_cmp_ps_mask,
    _mm512_mask_blend_ps,
    _mm512_and_ps,
    _mm512_andnot_ps,
    _mm512_or_ps,
    _mm512_xor_ps,
    _mm512_sll_epi32
);
floats!(
    F64s,
    __mmask8,
    _mm512_fmadd_pd,
    _mm512_div_pd,
    _mm512_sqrt_pd,
    _mm512_roundscale_pd,
    _mm512_max_pd,
    _mm512_min_pd,
    _mm512_reduce_max_pd,
    _mm512_cmp_pd_mask,
    _mm512_mask_blend_pd,
    _mm512_and_pd,
    _mm512_andnot_pd,
    _mm512_or_pd,
    _mm512_xor_pd,
    _mm512_sll_epi64
);

/// The operand of a shift.
#[inline(always)]
fn count(by: u32) -> __m128i {
    bytemuck::cast([u64::from(by), 0])
}

/// The mask of the first `len` lanes, or of all if there are fewer.
#[inline(always)]
fn first_lanes(len: usize) -> __mmask16 {
    ((1_u32 << len.min(F32s::LEN)) - 1) as __mmask16
}

/// The mask of the first `len` bytes, or of all if there are fewer.
#[inline(always)]
fn first_bytes(len: usize) -> __mmask64 {
    if len >= I32s::BYTES { !0 } else { (1 << len) - 1 }
}

impl Singles<Avx512> for F32s {
    #[inline(always)]
    fn from_partial(simd: Avx512, values: &[f32], fill: f32) -> Self {
        let (fill, inside) = (Self::splat(simd, fill), first_lanes(values.len()));
        // SAFETY: only the lanes inside the slice are read.
        fill.with(unsafe { _mm512_mask_loadu_ps(fill.0, inside, values.as_ptr()) })
    }

    #[inline(always)]
    fn store_partial(self, values: &mut [f32]) {
        // SAFETY: only the lanes inside the slice are written.
        unsafe { _mm512_mask_storeu_ps(values.as_mut_ptr(), first_lanes(values.len()), self.0) };
    }

    always_inline! {
        fn to_bits(self) -> I32s { I32s(bytemuck::cast(self.0), self.1) }
        fn to_int(self) -> I32s { I32s(proven!(_mm512_cvttps_epi32(self.0)), self.1) }
        fn widen(self) -> [F64s; 2] {
            let [low, high] = bytemuck::cast(self.0);
            proven!([F64s(_mm512_cvtps_pd(low), self.1), F64s(_mm512_cvtps_pd(high), self.1)])
        }
        fn narrow([low, high]: [F64s; 2]) -> Self {
            let first = proven!(_mm512_castps256_ps512(_mm512_cvtpd_ps(low.0)));
            Self(proven!(_mm512_insertf32x8::<1>(first, _mm512_cvtpd_ps(high.0))), low.1)
        }
        fn deinterleave(self) -> [Self; 2] {
            let even = I32s::from_slice(self.1, &[0, 2, 4, 6, 8, 10, 12, 14, 0, 2, 4, 6, 8, 10, 12, 14]);
            [self.pick(even), self.pick(even + 1)]
        }
        fn shuffle(self, bytes: I32s) -> Self { self.pick(bytes >> 2) }
    }
}

impl F32s {
    /// For each lane, the one that the low four bits of `lanes` name.
    #[inline(always)]
    fn pick(self, lanes: I32s) -> Self {
        self.with(proven!(_mm512_permutexvar_ps(lanes.0, self.0)))
    }
}

operator!(I32s, BitAnd::bitand = _mm512_and_si512);
operator!(I32s, BitXor::bitxor = _mm512_xor_si512);

impl Shl<u32> for I32s {
    type Output = Self;
    always_inline! { fn shl(self, by: u32) -> Self { self.with(proven!(_mm512_sll_epi32(self.0, count(by)))) } }
}

impl Shr<u32> for I32s {
    type Output = Self;
    always_inline! { fn shr(self, by: u32) -> Self { self.with(proven!(_mm512_sra_epi32(self.0, count(by)))) } }
}

/// Interleaves two vectors. The instructions work on each quarter apart, so those are sorted after.
macro_rules! interleave {
    ($a:expr, $b:expr, $low:ident, $high:ident) => {
        proven!({
            let (low, high) = ($low($a.0, $b.0), $high($a.0, $b.0));
            let first = _mm512_setr_epi64(0, 1, 8, 9, 2, 3, 10, 11);
            let second = _mm512_setr_epi64(4, 5, 12, 13, 6, 7, 14, 15);
            [
                $a.with(_mm512_permutex2var_epi64(low, first, high)),
                $a.with(_mm512_permutex2var_epi64(low, second, high)),
            ]
        })
    };
}

impl Words<Avx512> for I32s {
    #[inline(always)]
    fn from_bytes(simd: Avx512, bytes: &[u8]) -> Self {
        assert_eq!(bytes.len(), Self::BYTES);
        // SAFETY: the slice is as large as the register.
        Self(unsafe { bytes.as_ptr().cast::<__m512i>().read_unaligned() }, simd)
    }

    #[inline(always)]
    fn store_bytes(self, bytes: &mut [u8]) {
        assert_eq!(bytes.len(), Self::BYTES);
        // SAFETY: the slice is as large as the register.
        unsafe { bytes.as_mut_ptr().cast::<__m512i>().write_unaligned(self.0) };
    }

    #[inline(always)]
    fn from_partial_bytes(simd: Avx512, bytes: &[u8]) -> Self {
        // SAFETY: only the bytes inside the slice are read.
        Self(
            unsafe { _mm512_maskz_loadu_epi8(first_bytes(bytes.len()), bytes.as_ptr().cast()) },
            simd,
        )
    }

    #[inline(always)]
    fn store_partial_bytes(self, bytes: &mut [u8]) {
        // SAFETY: only the bytes inside the slice are written.
        unsafe {
            _mm512_mask_storeu_epi8(bytes.as_mut_ptr().cast(), first_bytes(bytes.len()), self.0)
        };
    }

    #[inline(always)]
    fn from_unsigned<const SIZE: usize>(simd: Avx512, bytes: &[u8]) -> Self {
        let (inside, from) = (first_lanes(bytes.len() / SIZE), bytes.as_ptr());
        // SAFETY: only the lanes inside the slice are read.
        let lanes = unsafe {
            match SIZE {
                1 => _mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8(inside, from.cast())),
                _ => _mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(inside, from.cast())),
            }
        };
        Self(lanes, simd)
    }

    #[inline(always)]
    fn upper_halves([a, b]: [Self; 2]) -> Self {
        let odd: [u16; 32] = std::array::from_fn(|half| 2 * half as u16 + 1);
        a.with(proven!(_mm512_permutex2var_epi16(a.0, bytemuck::cast(odd), b.0)))
    }

    #[inline(always)]
    fn low_bytes([a, b, c, d]: [Self; 4]) -> Self {
        // Packing saturates, and works on each quarter apart.
        let order = Self::from_slice(a.1, &[0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15]);
        a.with(proven!({
            let low = _mm512_set1_epi32(0xff);
            let ab = _mm512_packus_epi32(_mm512_and_si512(a.0, low), _mm512_and_si512(b.0, low));
            let cd = _mm512_packus_epi32(_mm512_and_si512(c.0, low), _mm512_and_si512(d.0, low));
            _mm512_permutexvar_epi32(order.0, _mm512_packus_epi16(ab, cd))
        }))
    }

    #[inline(always)]
    fn split_bytes(self, signed: bool) -> [Self; 2] {
        let [even, odd] = proven!(if signed {
            [_mm512_srai_epi16::<8>(_mm512_slli_epi16::<8>(self.0)), _mm512_srai_epi16::<8>(self.0)]
        } else {
            [_mm512_and_si512(self.0, _mm512_set1_epi16(0xff)), _mm512_srli_epi16::<8>(self.0)]
        });
        [self.with(even), self.with(odd)]
    }

    always_inline! {
        fn to_float(self) -> F32s { F32s(proven!(_mm512_cvtepi32_ps(self.0)), self.1) }
        fn reinterpret(self) -> F32s { F32s(bytemuck::cast(self.0), self.1) }

        fn and(self, other: Self) -> Self { self & other }
        fn add_halves(self, other: Self) -> Self { self.with(proven!(_mm512_add_epi16(self.0, other.0))) }
        fn sum_halves(self) -> Self { self.dot_halves(Self::splat(self.1, 0x0001_0001)) }
        fn dot_halves(self, other: Self) -> Self { self.with(proven!(_mm512_madd_epi16(self.0, other.0))) }

        fn interleave(self, other: Self) -> [Self; 2] {
            interleave!(self, other, _mm512_unpacklo_epi32, _mm512_unpackhi_epi32)
        }
        fn interleave_halves(self, other: Self) -> [Self; 2] {
            interleave!(self, other, _mm512_unpacklo_epi16, _mm512_unpackhi_epi16)
        }
        fn interleave_bytes(self, other: Self) -> [Self; 2] {
            interleave!(self, other, _mm512_unpacklo_epi8, _mm512_unpackhi_epi8)
        }
    }
}
