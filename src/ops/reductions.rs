//! Operators that combine or order the elements along axes.

use super::Builder;
use super::term::{equal, select, unary};
use crate::error::{Result, invalid};
use crate::graph::primitive::{ArgReduce, Binary, Cumulative, Reduction, TopK, Unary};
use crate::graph::{Value, Values};

/// A reduction, with the functions that come before and after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Summary {
    /// The reduction alone.
    Plain(Reduction),
    /// Σ |x|.
    L1,
    /// √Σ x².
    L2,
    /// Σ x².
    SumSquare,
    /// log Σ x.
    LogSum,
    /// log Σ exp x.
    LogSumExp,
}

impl Builder {
    /// Summarises `axes`, which may count from the end. With `keep`, they stay with size 1.
    /// With no axes, only the functions before and after the reduction apply.
    pub fn summarize(&mut self, how: Summary, x: Value, axes: &[i64], keep: bool) -> Result<Value> {
        let sum = |b: &mut Self, x| b.reduce(Reduction::Sum, x, axes, keep);
        let squares = |b: &mut Self, x| b.mul(x, x).and_then(|squares| sum(b, squares));
        match how {
            Summary::Plain(kind) => self.reduce(kind, x, axes, keep),
            Summary::L1 => self.apply(Unary::Abs, &[x]).and_then(|sizes| sum(self, sizes)),
            Summary::SumSquare if self[x].dtype.is_integer() => squares(self, x),
            Summary::SumSquare => self.widened(x, squares),
            Summary::L2 => self.widened(x, |b, x| {
                // The selection makes the gradient at the origin 0, and not NaN.
                let sum = squares(b, x)?;
                b.compute(select(equal(sum, 0.0), 0.0, unary(Unary::Sqrt, sum)), sum)
            }),
            Summary::LogSum => {
                self.widened(x, |b, x| sum(b, x).and_then(|sum| b.apply(Unary::Log, &[sum])))
            }
            Summary::LogSumExp => {
                let kept = self.widened(x, |b, x| b.log_sum_exp(x, axes))?;
                if keep { Ok(kept) } else { self.squeeze(kept, axes) }
            }
        }
    }

    /// The mean of several values, element by element.
    pub fn mean(&mut self, parts: &[Value]) -> Result<Value> {
        let (&first, rest) = parts.split_first().ok_or_else(|| invalid!("nothing to average"))?;
        self.widened(first, |b, mut sum| {
            for &part in rest {
                b[part].expect_like(&b[first])?;
                let part = b.widen(part)?;
                sum = b.add(sum, part)?;
            }
            b.with_scalar(Binary::Div, sum, parts.len())
        })
    }

    /// Shifts by the greatest element, if that is finite, so that no power overflows.
    fn log_sum_exp(&mut self, x: Value, axes: &[i64]) -> Result<Value> {
        let max = self.reduce(Reduction::Max, x, axes, true)?;
        let (infinite, zero) = (self.is_inf(max, true, true)?, self.scalar_like(x, 0)?);
        let shift = self.select(infinite, zero, max)?;
        let shifted = self.sub(x, shift)?;
        let powers = self.apply(Unary::Exp, &[shifted])?;
        let log = self.summarize(Summary::LogSum, powers, axes, true)?;
        self.apply(Binary::Add, &[log, shift])
    }

    /// The int64 position of the `greatest` or else the least element along an axis, and the `last`
    /// or else the first of equal ones. With `keep`, the axis stays with size 1.
    pub fn arg_reduce(
        &mut self,
        x: Value,
        axis: i64,
        greatest: bool,
        last: bool,
        keep: bool,
    ) -> Result<Value> {
        let found = self.apply(ArgReduce { axis: self.axis(x, axis)?, greatest, last }, &[x])?;
        if keep { Ok(found) } else { self.squeeze(found, &[axis]) }
    }

    /// The running sum or product along an axis. See [`Cumulative`].
    pub fn cumulative(
        &mut self,
        kind: Reduction,
        x: Value,
        axis: i64,
        exclusive: bool,
        reverse: bool,
    ) -> Result<Value> {
        self.apply(Cumulative { kind, axis: self.axis(x, axis)?, exclusive, reverse }, &[x])
    }

    /// The `k` greatest or least elements along an axis, best first, and their int64 positions.
    pub fn top_k(&mut self, x: Value, k: Value, axis: i64, greatest: bool) -> Result<Values> {
        let axis = self.axis(x, axis)?;
        self.apply_many(TopK { axis, greatest }, &[x, k])
    }
}
