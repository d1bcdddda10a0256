//! Recognises softmax and its logarithm in their pieces.

use super::pattern::{binary, source, unary};
use crate::error::Result;
use crate::graph::primitive::{Binary, Reduce, Reduction, Softmax, Unary};
use crate::graph::{Op, Value};
use crate::ops::Builder;

pub fn recognise(builder: &mut Builder, value: Value) -> Result<Option<Value>> {
    let plain = binary(builder, Binary::Div, value).and_then(|[powers, total]| {
        softmax(builder, unary(builder, Unary::Exp, powers)?, total, false)
    });
    let found = plain.or_else(|| {
        let [shifted, log] = binary(builder, Binary::Sub, value)?;
        softmax(builder, shifted, unary(builder, Unary::Log, log)?, true)
    });
    found.map(|(softmax, x)| builder.apply(softmax, &[x])).transpose()
}

/// The operator and x, if `shifted` is x less its maximum and `total` is the sum of its powers.
fn softmax(builder: &Builder, shifted: Value, total: Value, log: bool) -> Option<(Softmax, Value)> {
    let [x, peak] = binary(builder, Binary::Sub, shifted)?;
    let (axis, powers) = reduced(builder, Reduction::Sum, total)?;
    let is_whole = reduced(builder, Reduction::Max, peak)? == (axis, x);
    (is_whole && unary(builder, Unary::Exp, powers)? == shifted)
        .then_some((Softmax { axis, log }, x))
}

/// The axis and x, if `value` is that reduction of x along one axis.
fn reduced(builder: &Builder, wanted: Reduction, value: Value) -> Option<(usize, Value)> {
    match source(builder, value)? {
        (Op::Reduce(Reduce { kind, axes }), &[x]) if *kind == wanted && axes.len() == 1 => {
            Some((axes[0], x))
        }
        _ => None,
    }
}
