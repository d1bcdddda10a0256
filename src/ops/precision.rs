//! Moves a computation into a type that is wide enough for it, and its result back.

use super::Builder;
use crate::error::Result;
use crate::graph::Value;
use crate::graph::primitive::Unary;
use crate::tensor::DType;

impl Builder {
    /// `x` in a type for intermediate results: float32 for 16-bit floats, float64 for integers.
    pub fn widen(&mut self, x: Value) -> Result<Value> {
        self[x].expect_number()?;
        let narrow = matches!(self[x].dtype, DType::F16 | DType::BF16 | DType::F32);
        self.cast(x, if narrow { DType::F32 } else { DType::F64 })
    }

    /// Applies `operator` to the widened `x`, and gives the result the element type of `x`.
    pub fn widened(
        &mut self,
        x: Value,
        operator: impl FnOnce(&mut Self, Value) -> Result<Value>,
    ) -> Result<Value> {
        let wide = self.widen(x)?;
        let result = operator(self, wide)?;
        self.cast(result, self[x].dtype)
    }

    /// The floats `x` in the type `to`. An integer type gets the nearest value that it holds, and
    /// its least for NaN.
    pub fn saturate(&mut self, x: Value, to: DType) -> Result<Value> {
        if !to.is_integer() {
            return self.cast(x, to);
        }
        let x = if to.size() > 2 { self.cast(x, DType::F64)? } else { self.widen(x)? };
        if self[x].dtype == DType::F32 {
            let whole = self.apply(Unary::saturating(to), &[x])?;
            return self.cast(whole, to);
        }
        let (low, high) = to.limits();
        // The greatest 64-bit integers round up to a float that they cannot hold.
        let high = if to.size() == 8 { high.float().next_down() } else { high.float() };
        let (low, high) = (self.scalar_like(x, low)?, self.scalar_like(x, high)?);
        let (rounded, is_nan) = (self.apply(Unary::Round, &[x])?, self.apply(Unary::IsNan, &[x])?);
        let bounded = self.clip(rounded, Some(low), Some(high))?;
        let whole = self.select(is_nan, low, bounded)?;
        self.cast(whole, to)
    }
}
