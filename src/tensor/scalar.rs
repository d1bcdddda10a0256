//! One number of any element type, so that slow code is written once for all of them.

use std::cmp::Ordering;

/// A number wide enough to hold any element exactly. A bool is the integer 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    /// An integer or a bool.
    Int(i128),
    /// A floating-point number.
    Float(f64),
}

impl Scalar {
    /// Zero.
    pub const ZERO: Self = Self::Int(0);

    /// The nearest `f64`.
    #[inline]
    pub fn float(self) -> f64 {
        match self {
            // The narrow conversion is one instruction; the wide one is a call.
            Self::Int(n) => i64::try_from(n).map_or_else(|_| n as f64, |n| n as f64),
            Self::Float(x) => x,
        }
    }

    /// The value rounded towards zero. NaN is 0.
    #[inline]
    pub fn int(self) -> i128 {
        match self {
            Self::Int(n) => n,
            Self::Float(x) if x.abs() < i64::MAX as f64 => (x as i64).into(),
            Self::Float(x) => x as i128,
        }
    }

    /// The value rounded towards zero, and saturated to an `i64`.
    pub fn to_i64(self) -> i64 {
        self.int().clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }

    /// Whether the value is anything but zero.
    #[inline]
    pub fn is_true(self) -> bool {
        self != Self::Int(0) && self != Self::Float(0.0)
    }

    /// Whether the value is NaN.
    pub fn is_nan(self) -> bool {
        matches!(self, Self::Float(x) if x.is_nan())
    }

    /// The order of two numbers, unless one is NaN.
    #[inline]
    pub fn compare(self, other: Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => Some(a.cmp(&b)),
            _ => self.float().partial_cmp(&other.float()),
        }
    }

    /// The order of sorting, in which NaN is the greatest number.
    pub fn rank(self, other: Self) -> Ordering {
        self.compare(other).unwrap_or_else(|| self.is_nan().cmp(&other.is_nan()))
    }
}

impl From<f64> for Scalar {
    fn from(x: f64) -> Self {
        Self::Float(x)
    }
}

impl From<f32> for Scalar {
    fn from(x: f32) -> Self {
        Self::Float(x.into())
    }
}

impl From<i64> for Scalar {
    fn from(n: i64) -> Self {
        Self::Int(n.into())
    }
}

impl From<i32> for Scalar {
    fn from(n: i32) -> Self {
        Self::Int(n.into())
    }
}

impl From<usize> for Scalar {
    fn from(n: usize) -> Self {
        Self::Int(n as i128)
    }
}

impl From<bool> for Scalar {
    fn from(b: bool) -> Self {
        Self::Int(b.into())
    }
}
