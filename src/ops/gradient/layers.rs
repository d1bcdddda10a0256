//! Gradients of matrix products, attention, softmax, norms and transforms.

use super::Site;
use super::views::sum_to;
use crate::error::Result;
use crate::graph::primitive::{Attention, MatMul, Normalize, Reduction, Softmax, Unary};
use crate::graph::{Dim, Value};
use crate::ops::Builder;
use crate::ops::term::{Term, less, select, unary};

pub fn matmul(b: &mut Builder, MatMul { transposed }: MatMul, s: Site) -> Result<Value> {
    if s.operand == 0 {
        let spread = b.apply(MatMul { transposed: !transposed }, &[s.g, s.inputs[1]])?;
        return sum_to(b, spread, s.x);
    }
    let mut pair = if transposed { [s.g, s.inputs[0]] } else { [s.inputs[0], s.g] };
    // One matrix for the whole batch: a single product also does the sum over it.
    if b.rank(s.x)? == 2 {
        for factor in &mut pair {
            let dims = b.dims(*factor)?;
            let (rows, width) = dims.split_at(dims.len() - 1);
            *factor = b.reshape(*factor, &[rows.iter().copied().product::<Dim>(), width[0]])?;
        }
    }
    let columns = b.move_axis(pair[0], -1, -2)?;
    let spread = b.matmul(columns, pair[1])?;
    sum_to(b, spread, s.x)
}

/// Attention in pieces. The forward pass keeps its own kernel, and no scores.
pub fn attention(b: &mut Builder, op: Attention, inputs: &[Value]) -> Result<Value> {
    let wide = inputs.iter().map(|&x| b.widen(x)).collect::<Result<Vec<_>>>()?;
    let queries = b.scale(wide[0], op.scale)?;
    let scores = b.apply(MatMul { transposed: true }, &[queries, wide[1]])?;
    let (mut mask, mut is_open) = (wide.get(3).copied(), None);
    if let Some(mask) = mask.as_mut().filter(|_| op.zero_masked_rows) {
        let rows = if b.rank(*mask)? == 0 { b.along_axis(*mask, 1)? } else { *mask };
        let best = b.reduce(Reduction::Max, rows, &[-1], true)?;
        is_open = Some(b.compute(select(less(f64::NEG_INFINITY, best), 1.0, 0.0), best)?);
        // A row of minus infinity would make the softmax NaN.
        *mask = b.apply(Unary::Clamp { low: f32::MIN, high: f32::INFINITY }, &[*mask])?;
    }
    let scores = b.affine(scores, None, mask)?;
    let weights = b.softmax(scores, -1, false)?;
    let mixed = b.matmul(weights, wide[2])?;
    let mixed = b.affine(mixed, is_open, None)?;
    b.cast(mixed, b[inputs[0]].dtype)
}

pub fn softmax(b: &mut Builder, op: Softmax, Site { y, g, .. }: Site) -> Result<Value> {
    let terms = if op.log { g } else { b.mul(g, y)? };
    let sum = b.reduce(Reduction::Sum, terms, &[op.axis as i64], true)?;
    b.compute(if op.log { g - unary(Unary::Exp, y) * sum } else { (g - sum) * y }, g)
}

pub fn normalize(b: &mut Builder, op: Normalize, Site { x, y, g, .. }: Site) -> Result<Value> {
    let axes: Vec<i64> = (op.first_axis as i64..b.rank(x)? as i64).collect();
    let mean = |b: &mut Builder, term: Term| {
        let elements = b.compute(term, g)?;
        b.reduce(Reduction::Mean, elements, &axes, true)
    };
    let [centred, level] = [x, g].map(|x| match op.centred {
        true => mean(b, x.into()).map(|mean| x - mean),
        false => Ok(x.into()),
    });
    let centred = b.compute(centred?, g)?;
    let (variance, slope) = (mean(b, centred * centred)?, mean(b, g * y)?);
    b.compute((level? - y * slope) * unary(Unary::Rsqrt, variance + f64::from(op.epsilon)), g)
}
