//! Activations that take more than one primitive.

use super::Builder;
use crate::error::{Result, ensure};
use crate::graph::primitive::{Binary, Pad, Unary};
use crate::graph::{Dim, Value};
use crate::tensor::DType;

impl Builder {
    /// `gamma` times the ELU of `x`.
    pub fn selu(&mut self, x: Value, alpha: f32, gamma: f32) -> Result<Value> {
        self.widened(x, |b, x| {
            let elu = b.apply(Unary::Elu { alpha }, &[x])?;
            b.scale(elu, gamma)
        })
    }

    /// `alpha` · (exp(x / `alpha`) − 1) below zero, and x elsewhere.
    pub fn celu(&mut self, x: Value, alpha: f32) -> Result<Value> {
        ensure!(alpha != 0.0, "the alpha of CELU cannot be 0");
        self.widened(x, |b, x| {
            // A power that overflows would make the gradient NaN, though it is not selected.
            let below = b.apply(Unary::Clamp { low: f32::NEG_INFINITY, high: 0.0 }, &[x])?;
            let scaled = b.with_scalar(Binary::Div, below, alpha)?;
            let power = b.apply(Unary::Exp, &[scaled])?;
            let lowered = b.with_scalar(Binary::Sub, power, 1)?;
            let tail = b.scale(lowered, alpha)?;
            let negative = b.with_scalar(Binary::Less, x, 0)?;
            b.select(negative, tail, x)
        })
    }

    /// x + `bias` below −`lambda`, x − `bias` above `lambda`, and 0 between them.
    pub fn shrink(&mut self, x: Value, bias: f32, lambda: f32) -> Result<Value> {
        self.widened(x, |b, x| {
            let (lowered, raised) =
                (b.with_scalar(Binary::Sub, x, bias)?, b.with_scalar(Binary::Add, x, bias)?);
            let upper = b.where_above(x, lambda, lowered)?;
            let below = b.with_scalar(Binary::Less, x, -lambda)?;
            b.select(below, raised, upper)
        })
    }

    /// x above `alpha`, and 0 elsewhere.
    pub fn thresholded_relu(&mut self, x: Value, alpha: f32) -> Result<Value> {
        self.widened(x, |b, x| b.where_above(x, alpha, x))
    }

    fn where_above(&mut self, x: Value, threshold: f32, result: Value) -> Result<Value> {
        let (threshold, zero) = (self.scalar_like(x, threshold)?, self.scalar_like(x, 0)?);
        let above = self.apply(Binary::Less, &[threshold, x])?;
        self.select(above, result, zero)
    }

    /// `x` held between two single elements. The upper bound wins if they cross.
    pub fn clip(&mut self, x: Value, low: Option<Value>, high: Option<Value>) -> Result<Value> {
        let exact = |bound: Option<Value>, absent: f32| {
            let Some(bound) = bound else { return Some(absent) };
            let number = self.single(bound)?;
            let narrow = number.float() as f32;
            number
                .compare(narrow.into())?
                .is_eq()
                .then_some(narrow)
                .filter(|narrow| self[x].dtype.is_float() || *narrow as i128 == number.int())
        };
        // Only a clamp with its bounds inside can be fused into the layer before it.
        if let (Some(low), Some(high)) = (exact(low, f32::NEG_INFINITY), exact(high, f32::INFINITY))
        {
            return self.apply(Unary::Clamp { low, high }, &[x]);
        }
        [(Binary::Max, low), (Binary::Min, high)].into_iter().try_fold(x, |x, (op, bound)| {
            let Some(bound) = bound else { return Ok(x) };
            let bound = self.reshape(bound, &[])?;
            self.apply(op, &[x, bound])
        })
    }

    /// Whether each element is an infinity of a sign that is asked for.
    pub fn is_inf(&mut self, x: Value, positive: bool, negative: bool) -> Result<Value> {
        self[x].expect_float()?;
        let (x, sought) = match (positive, negative) {
            (true, true) => (self.apply(Unary::Abs, &[x])?, f64::INFINITY),
            (true, false) => (x, f64::INFINITY),
            (false, true) => (x, f64::NEG_INFINITY),
            (false, false) => (x, f64::NAN),
        };
        self.with_scalar(Binary::Equal, x, sought)
    }

    /// 1 at the first greatest element along an axis, and 0 elsewhere.
    pub fn hardmax(&mut self, x: Value, axis: i64) -> Result<Value> {
        let (dims, index) = (self.dims(x)?, self.axis(x, axis)?);
        if dims[index] == Dim::int(0) {
            return Ok(x);
        }
        // An axis that may turn out empty gets one more element, which is never the first greatest.
        let candidates = if dims[index].known().is_some() {
            x
        } else {
            let lowest = self.scalar_like(x, self[x].dtype.limits().0)?;
            let amounts = self.ints(&[0, 1])?;
            self.pad(Pad::Constant, [x, amounts], Some(lowest), Some(&[axis]))?
        };
        let best = self.arg_reduce(candidates, axis, true, false, true)?;
        let positions = self.positions(dims[index], dims.len() - 1 - index)?;
        // Floats have the quicker kernels, where they hold every position.
        let fits = dims[index].known().is_some_and(|size| size <= 1 << f32::MANTISSA_DIGITS);
        let compared = if fits { DType::F32 } else { DType::I64 };
        let operands = [self.cast(best, compared)?, self.cast(positions, compared)?];
        let chosen = self.apply(Binary::Equal, &operands)?;
        self.cast(chosen, self[x].dtype)
    }
}
