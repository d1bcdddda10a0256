//! The instruction sets that kernels are compiled for, and the choice among them at run time.

use std::fmt;

use fearless_simd::Level;

use crate::simd::*;
use crate::units::Unit;

/// The set that every CPU of the target architecture has.
#[cfg(target_arch = "x86_64")]
type Portable = fearless_simd::x86::Sse2;
#[cfg(not(target_arch = "x86_64"))]
type Portable = fearless_simd::Fallback;

/// Every set's name, slowest first.
const NAMES: [&str; 5] = ["portable", "neon", "avx2", "avx512", "amx"];

/// The proof that this CPU has an instruction set.
#[derive(Clone, Copy)]
pub(crate) enum Token {
    Portable(Portable),
    #[cfg(target_arch = "aarch64")]
    Neon(fearless_simd::aarch64::Neon),
    #[cfg(target_arch = "x86_64")]
    Avx2(fearless_simd::x86::Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512),
}

/// What a set has besides its vectors.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Extension {
    #[cfg(target_arch = "x86_64")]
    Amx,
    /// A unit that runs as a software model.
    Model(Unit),
}

/// An instruction set that this CPU can run.
#[derive(Clone, Copy)]
pub struct Isa(pub(crate) Token, pub(crate) Option<Extension>);

/// Evaluates `dispatch!(isa, simd => body)` with `simd` bound to the set's [`Simd`] token.
///
/// The body is compiled once for each set. Only what is inlined into it gets the set's
/// instructions, so the functions and closures that it calls must be `#[inline(always)]`.
macro_rules! dispatch {
    ($isa:expr, $simd:ident => $body:expr) => {
        match $isa.0 {
            $crate::isa::Token::Portable($simd) => $crate::isa::dispatch!(@with $simd, $body),
            #[cfg(target_arch = "aarch64")]
            $crate::isa::Token::Neon($simd) => $crate::isa::dispatch!(@with $simd, $body),
            #[cfg(target_arch = "x86_64")]
            $crate::isa::Token::Avx2($simd) => $crate::isa::dispatch!(@with $simd, $body),
            #[cfg(target_arch = "x86_64")]
            $crate::isa::Token::Avx512($simd) => $crate::isa::dispatch!(@with $simd, $body),
        }
    };
    (@with $simd:ident, $body:expr) => {
        $crate::simd::Simd::vectorize(
            $simd,
            #[inline(always)]
            || $body,
        )
    };
}
pub(crate) use dispatch;

/// Calls `body`, with wider vectors than the portable ones where the CPU has them. It is for plain loops
/// that give the same bits either way. Only what is `#[inline(always)]` in it gains.
#[inline(never)]
pub fn vectorized<R>(body: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn wide<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: this CPU has it.
        return unsafe { wide(body) };
    }
    body()
}

/// Evaluates an expression through [`vectorized`].
#[macro_export]
macro_rules! vectorized {
    ($body:expr) => {
        $crate::vectorized(
            #[inline(always)]
            || $body,
        )
    };
}

impl Isa {
    /// The fastest set of this CPU.
    pub fn best() -> Self {
        Self::detect().last().unwrap_or_else(Self::portable)
    }

    /// Every set of this CPU, slowest first.
    pub fn available() -> Vec<Self> {
        Self::detect().collect()
    }

    /// The portable set with a software model of each kind of matrix unit. They are slow, and let
    /// any CPU test the code that drives those units.
    pub fn models() -> [Self; 3] {
        [Unit::Dot, Unit::Mmla, Unit::Amx]
            .map(|unit| Self(Self::portable().0, Some(Extension::Model(unit))))
    }

    /// The fastest set of this CPU that is not above the named one, in the order `portable`,
    /// `neon`, `avx2`, `avx512`, `amx`, or the model of that name. Any other name gives `None`.
    pub fn at_most(name: &str) -> Option<Self> {
        let rank = |name: &str| NAMES.iter().position(|&known| known == name);
        let Some(limit) = rank(name) else {
            return Self::models().into_iter().find(|model| model.name() == name);
        };
        Self::detect().filter(|isa| rank(isa.name()) <= Some(limit)).last()
    }

    /// The name that [`Isa::at_most`] knows this set by.
    pub fn name(self) -> &'static str {
        match (self.0, self.1) {
            (_, Some(Extension::Model(Unit::Amx))) => "amx-model",
            (_, Some(Extension::Model(Unit::Mmla))) => "mmla-model",
            (_, Some(Extension::Model(_))) => "dot-model",
            (Token::Portable(_), _) => "portable",
            #[cfg(target_arch = "aarch64")]
            (Token::Neon(_), _) => "neon",
            #[cfg(target_arch = "x86_64")]
            (Token::Avx2(_), _) => "avx2",
            #[cfg(target_arch = "x86_64")]
            (Token::Avx512(_), None) => "avx512",
            #[cfg(target_arch = "x86_64")]
            (Token::Avx512(_), Some(Extension::Amx)) => "amx",
        }
    }

    pub(crate) fn is_model(self) -> bool {
        matches!(self.1, Some(Extension::Model(_)))
    }

    pub(crate) fn without_amx(self) -> Self {
        Self(self.0, self.1.filter(|_| self.is_model()))
    }

    /// How many `f32` values one vector holds.
    #[inline]
    pub fn lanes(self) -> usize {
        #[inline(always)]
        fn of<S: Simd>(_: S) -> usize {
            S::f32s::LEN
        }
        dispatch!(self, simd => of(simd))
    }

    fn portable() -> Self {
        #[cfg(target_arch = "x86_64")]
        let token = Level::baseline().as_sse2().expect("SSE2 is part of x86-64");
        #[cfg(not(target_arch = "x86_64"))]
        let token = Portable::new();
        Self(Token::Portable(token), None)
    }

    fn detect() -> impl Iterator<Item = Self> {
        #[cfg(target_arch = "x86_64")]
        let tokens = [Level::new().as_avx2().map(Token::Avx2), Avx512::detect().map(Token::Avx512)];
        #[cfg(target_arch = "aarch64")]
        let tokens = [Level::new().as_neon().map(Token::Neon)];
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        let tokens: [Option<Token>; 0] = [];
        let sets = tokens.map(|token| token.map(|token| Self(token, None))).into_iter();
        #[cfg(target_arch = "x86_64")]
        let sets = sets.chain([tokens[1]
            .filter(|_| crate::units::has_amx())
            .map(|token| Self(token, Some(Extension::Amx)))]);
        std::iter::once(Self::portable()).chain(sets.flatten())
    }
}

impl PartialEq for Isa {
    fn eq(&self, other: &Self) -> bool {
        std::mem::discriminant(&self.0) == std::mem::discriminant(&other.0) && self.1 == other.1
    }
}

impl Eq for Isa {}

impl fmt::Debug for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_caps_the_choice() {
        for isa in Isa::available().into_iter().chain(Isa::models()) {
            assert_eq!(Isa::at_most(isa.name()), Some(isa));
        }
        assert_eq!(Isa::at_most("amx"), Some(Isa::best()));
        assert_eq!(Isa::at_most("portable").map(Isa::lanes), Some(4));
        assert_eq!(Isa::at_most("mmx"), None);
    }
}
