//! Floats as unsigned integers of the same order, whose comparison is a carry that can be added.
//!
//! Both zeros have the same key, and NaN has 0, which is above no other.

use bytemuck::Pod;

use crate::tensor::DType;

/// The bits of a float, or its key.
pub(super) trait Word: Pod + Ord + Into<u64> {
    /// The bits of some NaN.
    const NAN: Self;

    fn negated_if(self, is_negated: bool) -> Self;

    fn key(self) -> Self;

    /// The float that has this key, or NaN.
    fn number(self) -> f64;
}

macro_rules! words {
    ($($word:ty: $float:ty),+) => {$(
        impl Word for $word {
            const NAN: Self = Self::MAX;

            #[inline(always)]
            fn negated_if(self, is_negated: bool) -> Self {
                self ^ Self::from(is_negated) << (Self::BITS - 1)
            }

            #[inline(always)]
            fn key(self) -> Self {
                let (zero, magnitude) = (1 << (Self::BITS - 1), self & Self::MAX >> 1);
                let key = if self == magnitude { zero + magnitude } else { zero - magnitude };
                if magnitude > <$float>::INFINITY.to_bits() { 0 } else { key }
            }

            fn number(self) -> f64 {
                let zero = 1 << (Self::BITS - 1);
                <$float>::from_bits(self.abs_diff(zero).negated_if(self < zero)).into()
            }
        }
    )+};
}
words!(u32: f32, u64: f64);

/// [`Word::number`] for a key of some `floats`.
pub(super) fn number(floats: DType, key: u64) -> f64 {
    if floats == DType::F64 { key.number() } else { (key as u32).number() }
}

/// What the keys of the `floats` above `bound` are above, and that of the bound itself if it
/// `is_inclusive`. The bound need not be of that type, and is no NaN.
pub(super) fn threshold(floats: DType, bound: f64, is_inclusive: bool) -> u64 {
    let key = match floats {
        DType::F64 => bound.to_bits().key(),
        _ => (bound as f32).to_bits().key().into(),
    };
    let nearest = number(floats, key);
    key - u64::from(nearest > bound || is_inclusive && nearest == bound)
}

/// The threshold that a number is above unless its negative is above this one.
pub(super) fn mirrored(floats: DType, threshold: u64) -> u64 {
    if floats == DType::F64 { !threshold } else { (!(threshold as u32)).into() }
}
