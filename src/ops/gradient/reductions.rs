//! Gradients of the primitives that combine elements.

use super::views::sum_to;
use super::{Site, no_gradient};
use crate::error::Result;
use crate::graph::primitive::{Binary, Cumulative, Reduce, Reduction};
use crate::graph::{Value, Values};
use crate::ops::Builder;
use crate::ops::term::{equal, select};

/// A way to gather the elements of some operands, its parts, into totals.
pub trait Fold {
    /// The sums or the products.
    fn fold(&self, b: &mut Builder, with: Binary, parts: &[Value]) -> Result<Value>;

    /// For each element of a part, the sum of the totals that it goes into. It may broadcast.
    fn spread(&self, b: &mut Builder, total: Value, part: usize) -> Result<Value>;
}

fn reduction(with: Binary) -> Reduction {
    if with == Binary::Mul { Reduction::Product } else { Reduction::Sum }
}

impl Fold for Reduce {
    fn fold(&self, b: &mut Builder, with: Binary, parts: &[Value]) -> Result<Value> {
        b.apply(Self { kind: reduction(with), axes: self.axes.clone() }, parts)
    }

    fn spread(&self, _: &mut Builder, total: Value, _: usize) -> Result<Value> {
        Ok(total)
    }
}

impl Fold for Cumulative {
    fn fold(&self, b: &mut Builder, with: Binary, parts: &[Value]) -> Result<Value> {
        b.apply(Self { kind: reduction(with), ..*self }, parts)
    }

    fn spread(&self, b: &mut Builder, total: Value, _: usize) -> Result<Value> {
        b.apply(Self { kind: Reduction::Sum, reverse: !self.reverse, ..*self }, &[total])
    }
}

/// The gradient of a product is that of the other factors. Zeros are counted, not divided by.
pub fn product(
    b: &mut Builder,
    fold: &dyn Fold,
    parts: &[Value],
    part: usize,
    Site { x, g, .. }: Site,
) -> Result<Value> {
    let (mut factors, mut zeros) = (Values::new(), Values::new());
    for &x in parts {
        factors.push(b.compute(select(equal(x, 0.0), 1.0, x), g)?);
        zeros.push(b.compute(select(equal(x, 0.0), 1.0, 0.0), g)?);
    }
    let (rest, zeros) = (fold.fold(b, Binary::Mul, &factors)?, fold.fold(b, Binary::Add, &zeros)?);
    let [with_none, with_one] = [0.0, 1.0].map(|count| {
        let total = b.compute(select(equal(zeros, count), g * rest, 0.0), g)?;
        fold.spread(b, total, part)
    });
    b.compute(select(equal(x, 0.0), with_one?, with_none? / factors[part]), g)
}

/// The elements that equal their maximum or minimum share its gradient evenly.
pub fn extreme(
    b: &mut Builder,
    fold: &dyn Fold,
    parts: &[Value],
    part: usize,
    Site { y, g, .. }: Site,
) -> Result<Value> {
    let mut hits = Values::new();
    for (part, &x) in parts.iter().enumerate() {
        let best = fold.spread(b, y, part)?;
        hits.push(b.compute(select(equal(x, best), 1.0, 0.0), g)?);
    }
    let ties = fold.fold(b, Binary::Add, &hits)?;
    let share = b.div(g, ties)?;
    let share = fold.spread(b, share, part)?;
    b.compute(select(equal(hits[part], 0.0), 0.0, share), g)
}

pub fn reduce(b: &mut Builder, op: &Reduce, s: Site) -> Result<Value> {
    let dims = b.dims(s.x)?;
    let share = match op.kind {
        Reduction::Product => return product(b, op, &[s.x], 0, s),
        Reduction::Max | Reduction::Min => return extreme(b, op, &[s.x], 0, s),
        Reduction::Sum => s.g,
        Reduction::Mean => b.widened(s.g, |b, g| {
            op.axes.iter().try_fold(g, |g, &axis| {
                let size = b.size_value(dims[axis])?;
                let size = b.cast(size, b[g].dtype)?;
                b.div(g, size)
            })
        })?,
    };
    b.broadcast(share, &dims)
}

pub fn cumulative(b: &mut Builder, op: Cumulative, s: Site) -> Result<Value> {
    match op.kind {
        Reduction::Sum | Reduction::Mean => op.spread(b, s.g, 0),
        Reduction::Product => product(b, &op, &[s.x], 0, s),
        Reduction::Max | Reduction::Min => Err(no_gradient("a running maximum or minimum")),
    }
}

/// The limit of a range only sets its length.
pub fn range(b: &mut Builder, Site { operand, g, .. }: Site) -> Result<Option<Value>> {
    let terms = match operand {
        0 => g,
        1 => return Ok(None),
        _ => {
            let steps = b.positions(b[g].dims[0], 0)?;
            let steps = b.cast(steps, b[g].dtype)?;
            b.mul(g, steps)?
        }
    };
    let single = b.scalar_like(g, 0)?;
    sum_to(b, terms, single).map(Some)
}
