//! Sizes that may not be known until a run.

use std::fmt;
use std::num::NonZero;
use std::ops::{Add, Mul};

use crate::error::{Result, ensure};

/// A size that a run will fix. Its graph knows the value and axis where it first appears.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Symbol(NonZero<u32>);

impl Symbol {
    pub(super) fn new(index: usize) -> Self {
        Self(NonZero::<u32>::MIN.saturating_add(index as u32))
    }

    pub(super) fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

/// The most symbols in one product: enough for batch × height × width.
const DEGREE: usize = 3;

/// An integer times a few symbols, such as `12`, `s0` or `12·s0·s1`.
///
/// Products are all that a reshape needs to keep track of. Any other arithmetic gives
/// [`Dim::UNKNOWN`], which a graph turns into a new symbol. That loses nothing but knowledge,
/// because planning infers every shape again from concrete sizes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Dim {
    factor: i64,
    /// In descending order, so that unused places come last.
    symbols: [Option<Symbol>; DEGREE],
}

impl Dim {
    /// A size of which nothing is known.
    pub const UNKNOWN: Self = Self::symbol(Symbol(NonZero::<u32>::MAX));
    /// The size 1.
    pub const ONE: Self = Self::int(1);

    /// A known integer. It may be negative, as an element of a shape operand may.
    pub const fn int(value: i64) -> Self {
        Self { factor: value, symbols: [None; DEGREE] }
    }

    pub(super) const fn symbol(symbol: Symbol) -> Self {
        Self { factor: 1, symbols: [Some(symbol), None, None] }
    }

    /// The integer, if it is known.
    pub fn as_int(self) -> Option<i64> {
        self.symbols[0].is_none().then_some(self.factor)
    }

    /// The size, if it is known.
    pub fn known(self) -> Option<usize> {
        self.as_int().and_then(|value| value.try_into().ok())
    }

    /// The integer part of the product.
    pub fn factor(self) -> i64 {
        self.factor
    }

    /// The symbols of the product.
    pub fn symbols(self) -> impl Iterator<Item = Symbol> {
        self.symbols.into_iter().flatten()
    }

    /// The quotient, if the division is certain to be exact.
    pub fn exact_div(self, divisor: Self) -> Option<Self> {
        if self == Self::UNKNOWN || self.factor.checked_rem(divisor.factor)? != 0 {
            return None;
        }
        let mut symbols = self.symbols;
        for symbol in divisor.symbols() {
            *symbols.iter_mut().find(|own| **own == Some(symbol))? = None;
        }
        symbols.sort_unstable_by(|a, b| b.cmp(a));
        Some(Self { factor: self.factor / divisor.factor, symbols })
    }

    /// Whether it is certain to be 0 whenever `other` is.
    pub fn is_zero_with(self, other: Self) -> bool {
        let is_shared = |symbol| self.symbols().any(|own| own == symbol);
        self.factor == 0
            || (other != Self::UNKNOWN && other.factor != 0 && other.symbols().all(is_shared))
    }

    /// Whether the two could be the same size.
    pub fn may_equal(self, other: Self) -> bool {
        self.as_int().zip(other.as_int()).is_none_or(|(a, b)| a == b)
    }

    /// The better known of two sizes that must be equal. `what` names them in the error.
    pub fn unify(self, other: Self, what: &str) -> Result<Self> {
        ensure!(self.may_equal(other), "{what} must be equal, found {self} and {other}");
        Ok(if other.as_int().is_some() || self == Self::UNKNOWN { other } else { self })
    }

    /// The size that the two broadcast to, unless they cannot.
    pub fn broadcast(self, other: Self) -> Option<Self> {
        match (self.as_int(), other.as_int()) {
            _ if self == other => Some(self),
            (Some(1), _) => Some(other),
            (_, Some(1)) | (Some(_), None) => Some(self),
            (None, Some(_)) => Some(other),
            (None, None) => Some(Self::UNKNOWN),
            (Some(_), Some(_)) => None,
        }
    }
}

/// A size beyond `i64` saturates, and is then refused as too large for memory.
impl From<usize> for Dim {
    fn from(size: usize) -> Self {
        Self::int(size.try_into().unwrap_or(i64::MAX))
    }
}

impl Add for Dim {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        match (self.factor, other.factor) {
            (0, _) => other,
            (_, 0) => self,
            _ if self == Self::UNKNOWN || self.symbols != other.symbols => Self::UNKNOWN,
            (a, b) if a.saturating_add(b) == 0 => Self::int(0),
            (a, b) => Self { factor: a.saturating_add(b), ..self },
        }
    }
}

impl Mul for Dim {
    type Output = Self;

    #[inline]
    fn mul(self, other: Self) -> Self {
        let factor = self.factor.saturating_mul(other.factor);
        let is_known = factor == 0 || (self.as_int().is_some() && other.as_int().is_some());
        if is_known { Self::int(factor) } else { self.with_symbols_of(other, factor) }
    }
}

impl Dim {
    /// `factor` times the symbols of both sizes.
    fn with_symbols_of(self, other: Self, factor: i64) -> Self {
        let mut product = Self::int(factor);
        let degree = self.symbols().count() + other.symbols().count();
        if self == Self::UNKNOWN || other == Self::UNKNOWN || degree > DEGREE {
            return Self::UNKNOWN;
        }
        for (place, symbol) in product.symbols.iter_mut().zip(self.symbols().chain(other.symbols()))
        {
            *place = Some(symbol);
        }
        product.symbols.sort_unstable_by(|a, b| b.cmp(a));
        product
    }
}

impl std::iter::Product for Dim {
    fn product<I: Iterator<Item = Self>>(dims: I) -> Self {
        dims.fold(Self::ONE, Mul::mul)
    }
}

/// Users never meet our symbols, so a size that is not known shows as `?`.
impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.as_int() {
            Some(value) => write!(f, "{value}"),
            None => f.write_str("?"),
        }
    }
}

impl fmt::Debug for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
