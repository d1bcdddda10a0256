//! Floats as unsigned integers of the same order, whose comparison is a carry that can be added.

use crate::tensor::DType;

/// The keys of one type of float. Both zeros have the same, and NaN has 0, which is above no other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Keys {
    sign: u64,
    infinity: u64,
}

impl Keys {
    const SINGLE: Self = Self { sign: 1 << 31, infinity: f32::INFINITY.to_bits() as u64 };
    const DOUBLE: Self = Self { sign: 1 << 63, infinity: f64::INFINITY.to_bits() };

    /// Those of float64, or else of float32.
    pub fn of(dtype: DType) -> Self {
        if dtype == DType::F64 { Self::DOUBLE } else { Self::SINGLE }
    }

    /// The integers that hold them.
    pub fn dtype(self) -> DType {
        if self == Self::DOUBLE { DType::U64 } else { DType::U32 }
    }

    /// The key of the float with these bits, or of its negative.
    #[inline(always)]
    pub fn key(self, bits: u64, is_negated: bool) -> u64 {
        let magnitude = bits & !self.sign;
        let is_negative = (bits >= self.sign) != is_negated;
        let key = if is_negative { self.sign - magnitude } else { self.sign + magnitude };
        if magnitude > self.infinity { 0 } else { key }
    }

    /// What the keys of the floats above `bound` are above, with that of the bound itself if it
    /// `is_inclusive`. The bound need not be of this type, and is no NaN.
    pub fn threshold(self, bound: f64, is_inclusive: bool) -> u64 {
        let bits =
            if self == Self::DOUBLE { bound.to_bits() } else { (bound as f32).to_bits().into() };
        let key = self.key(bits, false);
        let nearest = self.number(key);
        key - u64::from(nearest > bound || is_inclusive && nearest == bound)
    }

    /// The float that has this key, or NaN.
    pub fn number(self, key: u64) -> f64 {
        let bits = key.abs_diff(self.sign) | if key < self.sign { self.sign } else { 0 };
        if self == Self::DOUBLE { f64::from_bits(bits) } else { f32::from_bits(bits as u32).into() }
    }
}
