//! Brings nodes to one plain form, so that later rules and kernels have fewer cases.

use super::pattern::{number, source, transpose, transposed, unary};
use crate::error::Result;
use crate::graph::primitive::{Binary, Gather, MatMul, Unary};
use crate::graph::{Contents, Dim, Op, Value};
use crate::ops::Builder;
use crate::tensor::DType;

pub fn simplify(builder: &mut Builder, value: Value) -> Result<Option<Value>> {
    if let Some(sizes) = fold_sizes(builder, value)? {
        return Ok(Some(sizes));
    }
    let Some(node) = builder.producer(value).cloned() else { return Ok(None) };
    let unchanged = |x: Value| (builder[x].ty == builder[value].ty).then_some(x);
    match (&node.op, &node.inputs[..]) {
        (Op::Reshape(_) | Op::Broadcast(_) | Op::Cast(_), &[x, ..]) => Ok(unchanged(x)),
        (Op::Transpose(by), &[x]) => transpose(builder, x, by).map(Some),
        (Op::Unary(Unary::Reciprocal), &[x]) => reciprocal(builder, x),
        (&Op::Binary(op), &[a, b]) if builder[a].dtype.is_float() => {
            arithmetic(builder, op, [a, b])
        }
        _ => Ok(None),
    }
}

/// Lets a product read transposed weights as they are. It must run before folding copies them.
pub fn absorb_transposition(builder: &mut Builder, value: Value) -> Result<Option<Value>> {
    let Some((&Op::MatMul(op), &[a, b])) = source(builder, value) else { return Ok(None) };
    let weights = transposed(builder, b)
        .filter(|(by, x)| by.order[..] == [1, 0] && builder[*x].is_constant());
    weights.map(|(_, x)| builder.apply(MatMul { transposed: !op.transposed }, &[a, x])).transpose()
}

/// Lets an embedding read a large table that is transposed as it is, since that is how a model ties
/// it to the weights of its last product. It must run before folding copies them.
pub fn gather_columns(builder: &mut Builder, value: Value) -> Result<Option<Value>> {
    const LARGE: usize = 1 << 16;
    let Some((Op::Gather(Gather { axis: 0 }), &[table, indices])) = source(builder, value) else {
        return Ok(None);
    };
    let is_large = |x: Value| builder[x].constant().is_some_and(|own| own.len() >= LARGE);
    let Some((_, x)) =
        transposed(builder, table).filter(|(by, x)| by.order[..] == [1, 0] && is_large(*x))
    else {
        return Ok(None);
    };
    let columns = builder.gather(x, indices, 1)?;
    builder.move_axis(columns, 0, -1).map(Some)
}

/// A vector that was pieced together from shapes becomes one node, which reads each size where it
/// first appears.
fn fold_sizes(builder: &mut Builder, value: Value) -> Result<Option<Value>> {
    match (&builder[value].contents, builder[value].dtype, source(builder, value)) {
        (Contents::Symbolic(sizes), DType::I64, Some(_))
            if builder[value].rank() == 1 && !sizes.contains(&Dim::UNKNOWN) =>
        {
            builder.sizes(&sizes.clone()).map(Some)
        }
        _ => Ok(None),
    }
}

fn reciprocal(builder: &mut Builder, x: Value) -> Result<Option<Value>> {
    let square = unary(builder, Unary::Sqrt, x).filter(|_| builder[x].dtype.is_float());
    square.map(|square| builder.apply(Unary::Rsqrt, &[square])).transpose()
}

fn arithmetic(builder: &mut Builder, op: Binary, [a, b]: [Value; 2]) -> Result<Option<Value>> {
    let bound = |bound: f64| (f64::from(bound as f32) == bound).then_some(bound as f32);
    let (below, above) = (f32::NEG_INFINITY, f32::INFINITY);
    let simpler = match (op, number(builder, a, b), number(builder, b, a)) {
        (Binary::Mul | Binary::Div | Binary::Pow, _, Some(1.0)) => a,
        (Binary::Mul, Some(1.0), _) => b,
        (Binary::Div, Some(1.0), _) => return reciprocal(builder, b),
        (Binary::Pow, _, Some(2.0)) => builder.mul(a, a)?,
        (Binary::Pow, _, Some(3.0)) => {
            let square = builder.mul(a, a)?;
            builder.mul(square, a)?
        }
        (Binary::Max, _, Some(low)) if let Some(low) = bound(low) => {
            builder.apply(Unary::Clamp { low, high: above }, &[a])?
        }
        (Binary::Min, _, Some(high)) if let Some(high) = bound(high) => {
            builder.apply(Unary::Clamp { low: below, high }, &[a])?
        }
        _ => return Ok(None),
    };
    Ok(Some(simpler))
}
