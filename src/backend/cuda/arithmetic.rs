//! The ways in which tensor cores multiply. kernels/tensor_cores.cu has the same list.

use strum::Display;

use crate::backend::Precision;
use crate::tensor::DType;

/// How operands are stored and multiplied. Sums are always float32.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Hash)]
pub enum Arithmetic {
    F16,
    BF16,
    /// Three products of tf32 parts: as exact as float32, over its whole range.
    TF32X3,
    /// The same with float16 parts, which is faster. It needs scaled weights, and a guard.
    F16X3,
    /// The same with bfloat16 parts, which hold 16 bits between them.
    BF16X3,
}

impl Arithmetic {
    /// The fastest within a precision, for operands that both change from run to run.
    pub fn of_values(precision: Precision) -> Self {
        match precision {
            Precision::Exact => Self::TF32X3,
            Precision::High => Self::BF16X3,
            Precision::F16 => Self::F16,
            Precision::BF16 => Self::BF16,
        }
    }

    /// The same for constant weights, if it can hold them.
    pub fn of_weights(precision: Precision) -> Self {
        if precision == Precision::Exact { Self::F16X3 } else { Self::of_values(precision) }
    }

    /// The type of the operands in memory.
    pub fn stored(self) -> DType {
        match self {
            Self::F16 => DType::F16,
            Self::BF16 => DType::BF16,
            _ => DType::F32,
        }
    }

    /// The elements of one asynchronous copy.
    pub fn chunk(self) -> usize {
        16 / self.stored().size()
    }

    /// What a byte of depth costs the tensor cores.
    pub fn cost(self) -> f64 {
        match self {
            Self::F16 | Self::BF16 => 1.0,
            Self::F16X3 | Self::BF16X3 => 1.5,
            Self::TF32X3 => 3.0,
        }
    }

    /// What the names of steps call it.
    pub fn label(self) -> String {
        self.to_string().to_lowercase()
    }
}
