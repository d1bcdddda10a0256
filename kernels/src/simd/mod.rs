//! The vector operations that kernels are written in.
//!
//! `fearless_simd` provides them for every instruction set but AVX-512. Its level of that name
//! starts at Ice Lake, which would leave Skylake and Cascade Lake servers at half their speed, and
//! its traits are sealed. So these traits name the part of it that we use, under the same names.

#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "x86_64")]
mod avx_vnni;
mod fearless;
#[cfg(target_arch = "aarch64")]
pub(crate) mod neon;

use std::ops::{
    Add, AddAssign, BitAnd, BitOr, BitXor, Div, Mul, MulAssign, Neg, Not, Shl, Shr, Sub, SubAssign,
};

#[cfg(target_arch = "x86_64")]
pub(crate) use {
    avx_vnni::AvxVnni,
    avx512::{Avx512, Vnni},
};

/// Lanes of the widest vector.
pub(crate) const MAX_LANES: usize = 16;

/// The proof that this CPU has an instruction set, and the vectors of that set.
#[expect(non_camel_case_types, reason = "they are named as in `fearless_simd`")]
pub(crate) trait Simd: Copy {
    type f32s: Singles<Self>;
    type f64s: Floats<Self, Element = f64>;
    type i32s: Words<Self>;
    /// The widest set of `fearless_simd` that this one includes.
    type Base: fearless_simd::Simd;

    fn base(self) -> Self::Base;

    /// Calls `body`. What is inlined into it gets this set's instructions.
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R;
}

/// What vectors of every element type have.
pub(crate) trait Vector<S>:
    Copy
    + Spread<S, Self>
    + Spread<S, Self::Element>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Add<Self::Element, Output = Self>
    + Sub<Self::Element, Output = Self>
    + Mul<Self::Element, Output = Self>
    + AddAssign
    + SubAssign
    + MulAssign
{
    type Element: Copy;
    const LEN: usize;

    fn splat(simd: S, value: Self::Element) -> Self;
    /// Panics unless there are [`Self::LEN`] values.
    fn from_slice(simd: S, values: &[Self::Element]) -> Self;
    /// Likewise.
    fn store_slice(self, values: &mut [Self::Element]);
    fn reduce_sum(self) -> Self::Element;
}

/// Vectors of `f32` or `f64`.
pub(crate) trait Floats<S>:
    Vector<S> + Neg<Output = Self> + Div<Output = Self> + Div<Self::Element, Output = Self>
{
    type Mask: Mask<S, Self>;

    /// `self * a + b`, rounded once where the set can.
    fn mul_add(self, a: impl Operand<S, Self>, b: impl Operand<S, Self>) -> Self;
    /// On x86 it is `other` where either is NaN; elsewhere it may be either.
    fn max(self, other: impl Operand<S, Self>) -> Self;
    /// Likewise.
    fn min(self, other: impl Operand<S, Self>) -> Self;
    fn reduce_max(self) -> Self::Element;

    fn abs(self) -> Self;
    fn copysign(self, sign: Self) -> Self;
    fn sqrt(self) -> Self;
    fn recip(self) -> Self;
    fn floor(self) -> Self;
    fn ceil(self) -> Self;
    fn round_ties_even(self) -> Self;

    fn simd_eq(self, other: impl Operand<S, Self>) -> Self::Mask;
    fn simd_lt(self, other: impl Operand<S, Self>) -> Self::Mask;
    fn simd_le(self, other: impl Operand<S, Self>) -> Self::Mask;
    fn simd_gt(self, other: impl Operand<S, Self>) -> Self::Mask;
    fn is_nan(self) -> Self::Mask;

    fn or_bits(self, other: Self) -> Self;
    fn xor_bits(self, other: Self) -> Self;
    /// The bits of each lane, moved towards its sign.
    fn shift_bits(self, by: u32) -> Self;
}

/// Vectors of `f32`.
pub(crate) trait Singles<S: Simd>: Floats<S, Element = f32> {
    /// The first lanes from `values`, which is no longer than a vector, and `fill` in the others.
    fn from_partial(simd: S, values: &[f32], fill: f32) -> Self;
    /// Fills `values`, which is no longer than a vector, from the first lanes.
    fn store_partial(self, values: &mut [f32]);

    fn to_bits(self) -> S::i32s;
    /// Rounds towards zero. NaN gives a number whose low byte is 0.
    fn to_int(self) -> S::i32s;
    /// The lower and the upper half.
    fn widen(self) -> [S::f64s; 2];
    fn narrow(halves: [S::f64s; 2]) -> Self;

    /// The even lanes twice over, and the odd ones.
    fn deinterleave(self) -> [Self; 2];
    /// For each lane, the one whose four bytes have the indices in `bytes`. It must lie in the same
    /// half of the vector.
    fn shuffle(self, bytes: S::i32s) -> Self;
}

/// Vectors of `i32`, whose arithmetic wraps. A lane is also two 16-bit halves, or four bytes.
pub(crate) trait Words<S: Simd>:
    Vector<S, Element = i32>
    + BitAnd<i32, Output = Self>
    + BitXor<i32, Output = Self>
    + Shl<u32, Output = Self>
    + Shr<u32, Output = Self>
{
    /// Bytes in a vector.
    const BYTES: usize = 4 * Self::LEN;

    /// Panics unless there are [`Self::BYTES`] of them.
    fn from_bytes(simd: S, bytes: &[u8]) -> Self;
    /// Likewise.
    fn store_bytes(self, bytes: &mut [u8]);
    /// The first bytes from `bytes`, which is no longer than a vector, and then zeros.
    fn from_partial_bytes(simd: S, bytes: &[u8]) -> Self;
    /// Fills `bytes`, which is no longer than a vector, from the first ones.
    fn store_partial_bytes(self, bytes: &mut [u8]);
    /// A lane for each `SIZE` bytes, which are an unsigned number of 8 or 16 bits. Lanes for which
    /// there are none are zero.
    fn from_unsigned<const SIZE: usize>(simd: S, bytes: &[u8]) -> Self;
    /// The upper half of each lane.
    fn upper_halves(vectors: [Self; 2]) -> Self;
    /// The low byte of each lane.
    fn low_bytes(vectors: [Self; 4]) -> Self;

    fn to_float(self) -> S::f32s;
    /// The floats that have these bits.
    fn reinterpret(self) -> S::f32s;

    fn and(self, other: Self) -> Self;

    /// The even and the odd bytes, widened to halves.
    fn split_bytes(self, signed: bool) -> [Self; 2];
    fn add_halves(self, other: Self) -> Self;
    /// For each lane, the sum of its halves.
    fn sum_halves(self) -> Self;
    /// For each lane, the sum of the products of its halves with those of `other`.
    fn dot_halves(self, other: Self) -> Self;

    /// The lanes of `self` and `other` in turn.
    fn interleave(self, other: Self) -> [Self; 2];
    fn interleave_halves(self, other: Self) -> [Self; 2];
    fn interleave_bytes(self, other: Self) -> [Self; 2];
}

/// A truth for each lane of a `V`.
pub(crate) trait Mask<S, V>:
    Copy + BitAnd<Output = Self> + BitOr<Output = Self> + Not<Output = Self>
{
    fn select(self, if_true: V, if_false: V) -> V;
    fn all_false(self) -> bool;
}

/// The mask of a vector of `f32`.
pub(crate) type Truths<S> = <<S as Simd>::f32s as Floats<S>>::Mask;

/// A vector that can be made of a `T`: of itself, or of one element for all its lanes.
pub(crate) trait Spread<S, T> {
    fn spread(simd: S, value: T) -> Self;
}

/// A `V`, or an element that stands for one.
pub(crate) trait Operand<S, V> {
    fn vector(self, simd: S) -> V;
}

impl<S, T, V: Spread<S, T>> Operand<S, V> for T {
    #[inline(always)]
    fn vector(self, simd: S) -> V {
        V::spread(simd, self)
    }
}

/// Makes each of the functions that it is given `#[inline(always)]`.
macro_rules! always_inline {
    ($(fn $name:ident $parameters:tt $(-> $result:ty)? $body:block)*) => {
        $(#[inline(always)] fn $name $parameters $(-> $result)? $body)*
    };
}
pub(crate) use always_inline;
