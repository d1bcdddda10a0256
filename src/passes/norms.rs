//! Recognises layer norm and RMS norm in the pieces that exporters emit.

use super::pattern::{binary, either_order, number, source, unary};
use crate::error::Result;
use crate::graph::primitive::{Binary, Normalize, Reduce, Reduction, Unary};
use crate::graph::{Op, Value};
use crate::ops::Builder;
use crate::tensor::DType;

pub fn recognise(builder: &mut Builder, value: Value) -> Result<Option<Value>> {
    let quotient = binary(builder, Binary::Div, value)
        .and_then(|[x, root]| normalized(builder, x, unary(builder, Unary::Sqrt, root)?));
    let found = quotient.or_else(|| {
        either_order(builder, Binary::Mul, value, |x, root| {
            normalized(builder, x, unary(builder, Unary::Rsqrt, root)?)
        })
    });
    let found = found.filter(|_| builder[value].dtype == DType::F32);
    found.map(|(norm, x)| builder.apply(norm, &[x])).transpose()
}

/// The norm that divides `x` by the root of `variance`, and its operand.
fn normalized(builder: &Builder, x: Value, variance: Value) -> Option<(Normalize, Value)> {
    let (first_axis, epsilon) =
        either_order(builder, Binary::Add, variance, |mean_square, epsilon| {
            let (first_axis, square) = mean(builder, mean_square)?;
            let epsilon = number(builder, epsilon, x)?;
            (binary(builder, Binary::Mul, square)? == [x, x])
                .then_some((first_axis, epsilon as f32))
        })?;
    let uncentred = binary(builder, Binary::Sub, x)
        .filter(|&[whole, centre]| mean(builder, centre) == Some((first_axis, whole)))
        .map(|[whole, _]| whole);
    Some((Normalize { first_axis, centred: uncentred.is_some(), epsilon }, uncentred.unwrap_or(x)))
}

/// The first axis and x, if `value` is the mean of x over its last axes.
fn mean(builder: &Builder, value: Value) -> Option<(usize, Value)> {
    let (Op::Reduce(Reduce { kind: Reduction::Mean, axes }), &[x]) = source(builder, value)? else {
        return None;
    };
    let first = *axes.first()?;
    (first + axes.len() == builder[x].rank()).then_some((first, x))
}
