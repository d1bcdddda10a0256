//! Elementwise arithmetic, reductions and matrix products.

use super::Builder;
use crate::error::Result;
use crate::graph::Value;
use crate::graph::primitive::{Binary, Cast, MatMul, Reduce, Reduction, Select};
use crate::tensor::{DType, Scalar};

impl Builder {
    /// a + b.
    pub fn add(&mut self, a: Value, b: Value) -> Result<Value> {
        self.apply(Binary::Add, &[a, b])
    }

    /// a − b.
    pub fn sub(&mut self, a: Value, b: Value) -> Result<Value> {
        self.apply(Binary::Sub, &[a, b])
    }

    /// a · b.
    pub fn mul(&mut self, a: Value, b: Value) -> Result<Value> {
        self.apply(Binary::Mul, &[a, b])
    }

    /// a / b.
    pub fn div(&mut self, a: Value, b: Value) -> Result<Value> {
        self.apply(Binary::Div, &[a, b])
    }

    /// `op` of `x` and a number, which takes the element type of `x`.
    pub fn with_scalar(
        &mut self,
        op: Binary,
        x: Value,
        number: impl Into<Scalar>,
    ) -> Result<Value> {
        let number = self.scalar_like(x, number)?;
        self.apply(op, &[x, number])
    }

    /// `x` times a factor, which may be a fraction even if `x` holds integers.
    pub fn scale(&mut self, x: Value, factor: f32) -> Result<Value> {
        let dtype = self[x].dtype;
        if factor == 1.0 {
            return Ok(x);
        }
        let wide = self.cast(
            x,
            if dtype.is_integer() && factor.fract() != 0.0 { DType::F64 } else { dtype },
        )?;
        let scaled = self.with_scalar(Binary::Mul, wide, factor)?;
        self.cast(scaled, dtype)
    }

    /// `a` where the condition holds, and `b` elsewhere.
    pub fn select(&mut self, condition: Value, a: Value, b: Value) -> Result<Value> {
        self.apply(Select, &[condition, a, b])
    }

    /// `x` in another element type.
    pub fn cast(&mut self, x: Value, to: DType) -> Result<Value> {
        if self[x].dtype == to { Ok(x) } else { self.apply(Cast { to }, &[x]) }
    }

    /// Reduces `axes`, which may count from the end. With `keep`, they stay with size 1.
    pub fn reduce(&mut self, kind: Reduction, x: Value, axes: &[i64], keep: bool) -> Result<Value> {
        let sorted = Self::sorted_axes(axes, self.rank(x)?)?;
        let reduced = self.apply(Reduce { kind, axes: sorted }, &[x])?;
        if keep { Ok(reduced) } else { self.squeeze(reduced, axes) }
    }

    /// The matrix product of numpy, in which either operand may be a vector.
    pub fn matmul(&mut self, a: Value, b: Value) -> Result<Value> {
        let (row, column) = (self.rank(a)? == 1, self.rank(b)? == 1);
        let a = if row { self.unsqueeze(a, &[0])? } else { a };
        let b = if column { self.unsqueeze(b, &[1])? } else { b };
        let product = self.apply(MatMul { transposed: false }, &[a, b])?;
        let added = [row.then_some(-2), column.then_some(-1)];
        self.squeeze(product, &added.into_iter().flatten().collect::<Vec<_>>())
    }

    /// `alpha` · a b + `beta` · c, where a and b are each paired with whether to transpose them.
    pub fn gemm(
        &mut self,
        [(a, transpose_a), (b, transposed)]: [(Value, bool); 2],
        c: Option<Value>,
        [alpha, beta]: [f32; 2],
    ) -> Result<Value> {
        let a = if transpose_a && self.rank(a)? > 1 { self.move_axis(a, -1, -2)? } else { a };
        let product = match self.rank(a)?.min(self.rank(b)?) {
            2.. => self.apply(MatMul { transposed }, &[a, b])?,
            _ => {
                let b =
                    if transposed && self.rank(b)? > 1 { self.move_axis(b, -1, -2)? } else { b };
                self.matmul(a, b)?
            }
        };
        let Some(c) = c.filter(|_| beta != 0.0) else { return self.scale(product, alpha) };
        // Integers are rounded once, after the sum.
        let (dtype, is_whole) = (self[product].dtype, alpha.fract() == 0.0 && beta.fract() == 0.0);
        self[c].expect_like(&self[product])?;
        let wide = if dtype.is_integer() && !is_whole { DType::F64 } else { dtype };
        let mut term = |x, factor| self.cast(x, wide).and_then(|x| self.scale(x, factor));
        let (product, c) = (term(product, alpha)?, term(c, beta)?);
        let sum = self.add(product, c)?;
        self.cast(sum, dtype)
    }
}
