//! Elementwise functions that other kernels apply to their results while those are in cache.

use crate::isa::dispatch;
use crate::simd::*;
use crate::vector::{Mapping, map};
use crate::{Isa, math};

/// A function of one value. NaN gives NaN, unless it is snapped.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Activation {
    /// `x`.
    #[default]
    None,
    /// `min(max(x, low), high)`.
    Clamp {
        /// The least result.
        low: f32,
        /// The greatest result.
        high: f32,
    },
    /// `alpha * x` below zero, else `x`.
    LeakyRelu {
        /// The slope below zero.
        alpha: f32,
    },
    /// `x * (1 + erf(x / sqrt 2)) / 2`.
    Gelu,
    /// The tanh approximation of [`Self::Gelu`].
    GeluTanh,
    /// `x * sigmoid(x)`.
    Silu,
    /// `1 / (1 + exp(-x))`.
    Sigmoid,
    /// The hyperbolic tangent.
    Tanh,
    /// `x * clamp(x / 6 + 1 / 2, 0, 1)`.
    HardSwish,
    /// `clamp(alpha * x + beta, 0, 1)`.
    HardSigmoid {
        /// The slope.
        alpha: f32,
        /// The value at zero.
        beta: f32,
    },
    /// `clamp(round(x / step), low, high) * step`: what is left of `x` once it is quantised. NaN
    /// gives the least result.
    Snap {
        /// The distance between results.
        step: f32,
        /// The fewest steps.
        low: f32,
        /// The most steps.
        high: f32,
    },
}

impl Activation {
    /// `max(x, 0)`.
    pub const RELU: Self = Self::Clamp { low: 0.0, high: f32::INFINITY };

    /// Applies the function to `values`, on the calling thread.
    #[inline]
    pub fn apply(self, isa: Isa, values: &mut [f32]) {
        if !matches!(self, Self::None) {
            self.map(isa, Mapping::in_place(values));
        }
    }

    #[inline(never)]
    pub(crate) fn map(self, isa: Isa, values: Mapping) {
        dispatch!(isa, simd => self.apply_with(simd, values));
    }

    #[inline(always)]
    fn apply_with<S: Simd>(self, simd: S, values: Mapping) {
        match self {
            Self::None => map!(simd, values, x => x),
            Self::Clamp { low, high } => {
                map!(simd, values, x => math::clamp(simd, x, low, high))
            }
            Self::LeakyRelu { alpha } => {
                map!(simd, values, x => x.simd_lt(0.0).select(x * alpha, x))
            }
            Self::Snap { step, low, high } => {
                map!(simd, values, x => math::snap(simd, x / step, [low, high], step));
            }
            Self::Gelu => map!(simd, values, x => math::gelu(simd, x)),
            Self::GeluTanh => map!(simd, values, x => math::gelu_tanh(simd, x)),
            Self::Silu => map!(simd, values, x => math::silu(simd, x)),
            Self::Sigmoid => map!(simd, values, x => math::sigmoid(simd, x)),
            Self::Tanh => map!(simd, values, x => math::tanh(simd, x)),
            Self::HardSwish => {
                map!(simd, values, x => x * math::clamp(simd, x.mul_add(1.0 / 6.0, 0.5), 0.0, 1.0));
            }
            Self::HardSigmoid { alpha, beta } => {
                map!(simd, values, x => math::clamp(simd, x.mul_add(alpha, beta), 0.0, 1.0));
            }
        }
    }
}
