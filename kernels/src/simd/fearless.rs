//! The instruction sets that `fearless_simd` provides.

use fearless_simd::{
    self as fs, Bytes, SimdBase, SimdFloat, SimdInt, SimdIntWiden, SimdMask, SimdNarrow, SimdWiden,
};

#[cfg(target_arch = "x86_64")]
use fs::ExtractToken;

use super::{
    Floats, MAX_LANES, Mask, Operand, Simd, Singles, Spread, Vector, Words, always_inline,
};

impl<S: fs::Simd> Simd for S {
    type f32s = S::f32s;
    type f64s = S::f64s;
    type i32s = S::i32s;
    type Base = S;

    #[inline(always)]
    fn base(self) -> S {
        self
    }

    #[inline(always)]
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        fs::Simd::vectorize(self, body)
    }
}

impl<S: fs::Simd, T, V: fs::SimdFrom<T, S>> Spread<S, T> for V {
    #[inline(always)]
    fn spread(simd: S, value: T) -> V {
        V::simd_from(simd, value)
    }
}

impl<S: fs::Simd, V: SimdBase<S>> Vector<S> for V {
    type Element = V::Element;
    const LEN: usize = V::LEN;

    always_inline! {
        fn splat(simd: S, value: V::Element) -> V { SimdBase::splat(simd, value) }
        fn from_slice(simd: S, values: &[V::Element]) -> V { SimdBase::from_slice(simd, values) }
        fn store_slice(self, values: &mut [V::Element]) { SimdBase::store_slice(&self, values) }
        fn reduce_sum(self) -> V::Element { SimdBase::reduce_sum(self) }
    }
}

/// Methods that take an [`Operand`], and have the same name in [`SimdBase`].
macro_rules! with_operand {
    ($($name:ident -> $result:ty),*) => {
        always_inline! {$(
            fn $name(self, other: impl Operand<S, V>) -> $result {
                SimdBase::$name(self, other.vector(self.token()))
            }
        )*}
    };
}

impl<S: fs::Simd, V: SimdFloat<S>> Floats<S> for V {
    type Mask = V::Mask;

    with_operand!(max -> V, min -> V);
    with_operand!(simd_eq -> V::Mask, simd_lt -> V::Mask, simd_le -> V::Mask, simd_gt -> V::Mask);

    always_inline! {
        fn mul_add(self, a: impl Operand<S, V>, b: impl Operand<S, V>) -> V {
            SimdFloat::mul_add(self, a.vector(self.token()), b.vector(self.token()))
        }
        fn reduce_max(self) -> V::Element { SimdBase::reduce_max(self) }
        fn abs(self) -> V { SimdBase::abs(self) }
        fn copysign(self, sign: V) -> V { SimdFloat::copysign(self, sign) }
        fn sqrt(self) -> V { SimdFloat::sqrt(self) }
        fn recip(self) -> V { SimdFloat::recip(self) }
        fn floor(self) -> V { SimdFloat::floor(self) }
        fn ceil(self) -> V { SimdFloat::ceil(self) }
        fn round_ties_even(self) -> V { SimdFloat::round_ties_even(self) }
        fn is_nan(self) -> V::Mask { SimdFloat::is_nan(self) }
        fn or_bits(self, other: V) -> V { V::from_bits(self.to_bits() | other.to_bits()) }
        fn xor_bits(self, other: V) -> V { V::from_bits(self.to_bits() ^ other.to_bits()) }
        fn shift_bits(self, by: u32) -> V { V::from_bits(self.to_bits() << by) }
    }
}

impl<S: fs::Simd, V: SimdBase<S>, M: SimdMask<S> + fs::Select<V>> Mask<S, V> for M {
    always_inline! {
        fn select(self, if_true: V, if_false: V) -> V { fs::Select::select(self, if_true, if_false) }
        fn all_false(self) -> bool { SimdMask::all_false(self) }
    }
}

impl<S: fs::Simd> Singles<S> for S::f32s {
    #[inline(always)]
    fn from_partial(simd: S, values: &[f32], fill: f32) -> Self {
        let len = <Self as SimdBase<S>>::LEN;
        #[cfg(target_arch = "x86_64")]
        if len == 8
            && let Some(avx2) = simd.level().as_avx2()
        {
            return SimdBase::from_slice(simd, &load_masked(avx2, values, fill));
        }
        let mut lanes = [fill; MAX_LANES];
        copy_short(values, &mut lanes[..values.len()]);
        SimdBase::from_slice(simd, &lanes[..len])
    }

    #[inline(always)]
    fn shuffle(self, bytes: S::i32s) -> Self {
        // AVX2 shuffles quickly only within the halves of a vector.
        if <Self as SimdBase<S>>::LEN == 8 {
            self.swizzle_dyn_within_blocks((bytes & 0x0f0f_0f0f).to_bytes())
        } else {
            self.swizzle_dyn(bytes.to_bytes())
        }
    }

    always_inline! {
        fn store_partial(self, values: &mut [f32]) {
            copy_short(&self.as_slice()[..values.len()], values);
        }
        fn to_bits(self) -> S::i32s { self.bitcast() }
        fn to_int(self) -> S::i32s { SimdFloat::to_int(self) }
        fn widen(self) -> [S::f64s; 2] { SimdWiden::widen(self).into() }
        fn narrow([low, high]: [S::f64s; 2]) -> Self { SimdNarrow::narrow(low, high) }
        fn deinterleave(self) -> [Self; 2] { SimdBase::deinterleave(self, self).into() }
    }
}

/// A vector that is read back from smaller stores has to wait for them; a masked load does not.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn load_masked(simd: fs::x86::Avx2, values: &[f32], fill: f32) -> [f32; 8] {
    use fs::{SimdFrom, f32x8, i32x8};
    let inside = i32x8::load_array(simd, [0, 1, 2, 3, 4, 5, 6, 7]).simd_lt(values.len() as i32);
    // SAFETY: the token proves AVX2, and only the lanes inside the slice are read.
    let loaded = unsafe {
        std::arch::x86_64::_mm256_maskload_ps(values.as_ptr(), inside.to_vector().into())
    };
    *inside.select(f32x8::simd_from(simd, loaded), f32x8::simd_from(simd, fill))
}

/// Moves between the halves of a vector are slow. Narrowing twice makes three, and this makes one.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn pack_low_bytes(_: fs::x86::Avx2, [a, b, c, d]: [&[i32]; 4]) -> [i32; 8] {
    use std::arch::x86_64::*;
    // SAFETY: the token proves AVX2.
    unsafe {
        let low = crate::vector::inlined!(|lanes: &[i32]| {
            let lanes = bytemuck::pod_read_unaligned(bytemuck::cast_slice(lanes));
            _mm256_and_si256(lanes, _mm256_set1_epi32(0xff))
        });
        let (first, second) =
            (_mm256_packus_epi32(low(a), low(b)), _mm256_packus_epi32(low(c), low(d)));
        let order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
        bytemuck::cast(_mm256_permutevar8x32_epi32(_mm256_packus_epi16(first, second), order))
    }
}

/// Copies up to 32 bytes as two overlapping pieces; a call would spill every register.
#[inline(always)]
fn copy_short<T: Copy>(from: &[T], to: &mut [T]) {
    #[inline(always)]
    fn ends<T: Copy, const N: usize>(from: &[T], to: &mut [T]) {
        let last = from.len() - N;
        to[..N].copy_from_slice(&from[..N]);
        to[last..][..N].copy_from_slice(&from[last..]);
    }
    match from.len() {
        16.. if size_of::<T>() == 1 => ends::<T, 16>(from, to),
        8.. if size_of::<T>() == 1 => ends::<T, 8>(from, to),
        4.. => ends::<T, 4>(from, to),
        2.. => ends::<T, 2>(from, to),
        1 => to[0] = from[0],
        0 => {}
    }
}

#[inline(always)]
fn halves<S: fs::Simd>(words: S::i32s) -> S::i16s {
    words.bitcast()
}

impl<S: fs::Simd> Words<S> for S::i32s {
    #[inline(always)]
    fn from_unsigned<const SIZE: usize>(simd: S, bytes: &[u8]) -> Self {
        let (len, mut lanes) = (<Self as SimdBase<S>>::LEN, [0; MAX_LANES]);
        let (mut padded, mut bytes) = ([0; 2 * MAX_LANES], bytes);
        if bytes.len() < SIZE * len {
            copy_short(bytes, &mut padded[..bytes.len()]);
            bytes = &padded;
        }
        for (lane, bytes) in lanes.iter_mut().zip(bytes[..SIZE * len].as_chunks::<SIZE>().0) {
            let pair = u16::from_ne_bytes([bytes[0], bytes[SIZE - 1]]);
            *lane = if SIZE == 1 { bytes[0].into() } else { pair.into() };
        }
        SimdBase::from_slice(simd, &lanes[..len])
    }

    always_inline! {
        fn from_partial_bytes(simd: S, bytes: &[u8]) -> Self {
            let (len, mut padded) = (<Self as Words<S>>::BYTES, [0; 4 * MAX_LANES]);
            if bytes.len() == len {
                return Words::from_bytes(simd, bytes);
            }
            copy_short(bytes, &mut padded[..bytes.len()]);
            Words::from_bytes(simd, &padded[..len])
        }
        fn store_partial_bytes(self, bytes: &mut [u8]) {
            if bytes.len() == <Self as Words<S>>::BYTES {
                return self.store_bytes(bytes);
            }
            copy_short(&self.to_bytes().as_slice()[..bytes.len()], bytes);
        }
        fn upper_halves([a, b]: [Self; 2]) -> Self { (a >> 16).narrow(b >> 16).bitcast() }
        fn from_bytes(simd: S, bytes: &[u8]) -> Self {
            <S::u8s as SimdBase<S>>::from_slice(simd, bytes).bitcast()
        }
        fn store_bytes(self, bytes: &mut [u8]) { SimdBase::store_slice(&self.to_bytes(), bytes) }
        fn low_bytes([a, b, c, d]: [Self; 4]) -> Self {
            #[cfg(target_arch = "x86_64")]
            if <Self as SimdBase<S>>::LEN == 8 && let Some(avx2) = a.token().level().as_avx2() {
                let bytes = pack_low_bytes(avx2, [a.as_slice(), b.as_slice(), c.as_slice(), d.as_slice()]);
                return SimdBase::from_slice(a.token(), &bytes);
            }
            a.narrow(b).narrow(c.narrow(d)).bitcast()
        }
        fn to_float(self) -> S::f32s { SimdInt::to_float(self) }
        fn reinterpret(self) -> S::f32s { self.bitcast() }

        fn split_bytes(self, signed: bool) -> [Self; 2] {
            let pairs = halves::<S>(self);
            let [even, odd] =
                if signed { [pairs << 8 >> 8, pairs >> 8] } else { [pairs & 0xff, pairs >> 8 & 0xff] };
            [even.bitcast(), odd.bitcast()]
        }
        fn and(self, other: Self) -> Self { self & other }
        fn add_halves(self, other: Self) -> Self { (halves::<S>(self) + halves::<S>(other)).bitcast() }
        fn sum_halves(self) -> Self { halves::<S>(self).pairwise_widening_add() }
        fn dot_halves(self, other: Self) -> Self {
            halves::<S>(self).pairwise_dot_product(halves::<S>(other))
        }

        fn interleave(self, other: Self) -> [Self; 2] { SimdBase::interleave(self, other).into() }
        fn interleave_halves(self, other: Self) -> [Self; 2] {
            let (low, high) = SimdBase::interleave(halves::<S>(self), halves::<S>(other));
            [low.bitcast(), high.bitcast()]
        }
        fn interleave_bytes(self, other: Self) -> [Self; 2] {
            let (low, high) = SimdBase::interleave(self.to_bytes(), other.to_bytes());
            [low.bitcast(), high.bitcast()]
        }
    }
}
