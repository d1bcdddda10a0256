//! Operators that read or write elements at given positions.

use super::{Call, Operator, one, same_rank};
use crate::error::{Result, ensure};
use crate::graph::primitive::{
    Binary, GatherElements, GatherNd, NonZero, ScatterElements, ScatterNd, Slice, Unary,
};
use crate::graph::{Dim, Op, Value, operands};
use crate::ops::Builder;
use crate::tensor::DType;

pub const OPERATORS: &[Operator] = &[
    one("Gather", |b, n| b.gather(n.input(0)?, n.input(1)?, n.or("axis", 0)?)),
    one("GatherElements", |b, n| b.apply(GatherElements { axis: axis(b, n)? }, &n.all()?)),
    one("GatherND", |b, n| b.apply(GatherNd { batch_rank: n.or("batch_dims", 0)? }, &n.all()?)),
    one("NonZero", |b, n| b.apply(NonZero, &n.all()?)),
    one("OneHot", one_hot),
    one("Scatter", scatter_elements),
    one("ScatterElements", scatter_elements),
    one("ScatterND", |b, n| scatter(b, n, |combine| ScatterNd { combine }.into())),
    one("Slice", slice).foreseen(same_rank),
];

fn axis(b: &Builder, n: &Call) -> Result<usize> {
    b.axis(n.input(0)?, n.or("axis", 0)?)
}

/// Applies the scatter that `op` makes for a way to combine elements.
fn scatter(b: &mut Builder, n: &Call, op: impl Fn(Option<Binary>) -> Op) -> Result<Value> {
    let options = [
        ("none", None),
        ("add", Some(Binary::Add)),
        ("mean", Some(Binary::Add)),
        ("mul", Some(Binary::Mul)),
        ("max", Some(Binary::Max)),
        ("min", Some(Binary::Min)),
    ];
    let ([x, indices, updates], op) = (n.first()?, op(n.choice("reduction", &options)?));
    if !n.or("reduction", "")?.eq_ignore_ascii_case("mean") {
        return b.apply(op, &[x, indices, updates]);
    }
    let whole = b[x].dtype.is_integer();
    b.widened(x, |b, x| {
        let (updates, one) = (b.widen(updates)?, b.scalar_like(x, 1)?);
        let ones = [b.broadcast(one, &b.dims(x)?)?, indices, b.broadcast(one, &b.dims(updates)?)?];
        let (sums, counts) = (b.apply(op.clone(), &[x, indices, updates])?, b.apply(op, &ones)?);
        let means = b.div(sums, counts)?;
        if whole { b.apply(Unary::Floor, &[means]) } else { Ok(means) }
    })
}

fn scatter_elements(b: &mut Builder, n: &Call) -> Result<Value> {
    let axis = axis(b, n)?;
    scatter(b, n, |combine| ScatterElements { axis, combine }.into())
}

pub fn slice(b: &mut Builder, n: &Call) -> Result<Value> {
    let (mut x, starts, ends) = (n.input(0)?, n.vector(b, 1, "starts")?, n.vector(b, 2, "ends")?);
    let count = b[starts].integers("the starts")?.len();
    let axes = n.list(b, 3, "axes")?.unwrap_or_else(|| (0..count as i64).collect());
    ensure!(axes.len() == count, "expected an axis for each of {count} starts, found {axes:?}");
    Builder::sorted_axes(&axes, b.rank(x)?)?;
    let steps = n.optional(4).map_or_else(|| b.ints(&vec![1; count]), Ok)?;
    for (position, &axis) in axes.iter().enumerate() {
        let mut bound = |list: Value| {
            let list = b.reshape(list, &[Dim::from(count)])?;
            let position = b.scalar(DType::I64, position)?;
            if count == 1 { Ok(list) } else { b.gather(list, position, 0) }
        };
        let operands = [x, bound(starts)?, bound(ends)?, bound(steps)?];
        x = b.apply(Slice { axis: b.axis(x, axis)? }, &operands)?;
    }
    Ok(x)
}

fn one_hot(b: &mut Builder, n: &Call) -> Result<Value> {
    let [indices, depth, values] = n.first()?;
    b[depth].expect_single("the depth")?;
    let depth = b.cast(depth, DType::I64)?;
    let [depth] = operands(&b.symbolic_ints(depth)?).map_err(|error| error.within("the depth"))?;
    b.one_hot(indices, depth, values, n.or("axis", -1)?)
}
