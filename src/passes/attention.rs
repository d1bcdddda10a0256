//! Recognises attention: softmax(scale · q kᵀ + mask) v.

use super::pattern::{either_order, number, scaled, source, transpose, unary};
use crate::error::Result;
use crate::graph::primitive::{Attention, Binary, MatMul, Softmax, Transpose, Unary};
use crate::graph::{Op, Value};
use crate::ops::Builder;
use crate::tensor::DType;

/// scale · q k, where k is `transposed` if its rows are the keys.
struct Scores {
    scale: f32,
    q: Value,
    k: Value,
    transposed: bool,
}

pub fn recognise(builder: &mut Builder, value: Value) -> Result<Option<Value>> {
    let Some((Op::MatMul(MatMul { transposed: false }), &[weights, v])) = source(builder, value)
    else {
        return Ok(None);
    };
    // The kernel has four batch axes. With more, the pieces are faster.
    if builder[value].rank() > 6 || builder[value].dtype != DType::F32 {
        return Ok(None);
    }
    let guarded = without_nan(builder, weights);
    let Some((Scores { scale, q, k, transposed }, mask)) =
        logits(builder, guarded.unwrap_or(weights))
    else {
        return Ok(None);
    };
    let rank = builder[k].rank();
    let k = match transposed {
        true => k,
        false => transpose(builder, k, &Transpose::moving(rank, rank - 1, rank - 2))?,
    };
    let is_guarded = guarded.is_some();
    let attention = Attention { scale, zero_masked_rows: is_guarded, zero_nan_rows: is_guarded };
    let plain = builder.apply(attention, &[q, k, v]).ok();
    let is_zero = |mask: Value| {
        // Without an early exit the loop uses vectors.
        builder[mask].constant().is_some_and(|t| t.bytes().iter().fold(0, |any, x| any | x) == 0)
    };
    match mask {
        Some(mask)
            if !is_zero(mask)
                || plain.is_none_or(|plain| builder[plain].ty != builder[value].ty) =>
        {
            builder.apply(attention, &[q, k, v, mask]).map(Some)
        }
        _ => Ok(plain),
    }
}

/// x, if `value` is x with zeros for its NaNs, which is how exporters guard fully masked rows.
fn without_nan(builder: &Builder, value: Value) -> Option<Value> {
    let (Op::Select(_), &[is_nan, zero, x]) = source(builder, value)? else { return None };
    (unary(builder, Unary::IsNan, is_nan)? == x && number(builder, zero, x)? == 0.0).then_some(x)
}

/// The scores and the mask, if `weights` is their softmax over the keys.
fn logits(builder: &Builder, weights: Value) -> Option<(Scores, Option<Value>)> {
    let (&Op::Softmax(Softmax { axis, log: false }), &[sum]) = source(builder, weights)? else {
        return None;
    };
    let masked =
        either_order(builder, Binary::Add, sum, |x, mask| Some((scores(builder, x)?, Some(mask))));
    masked
        .or_else(|| Some((scores(builder, sum)?, None)))
        .filter(|_| axis + 1 == builder[sum].rank())
}

fn scores(builder: &Builder, value: Value) -> Option<Scores> {
    let (outer, product) = scaled(builder, value);
    let (&Op::MatMul(MatMul { transposed }), &[q, k]) = source(builder, product)? else {
        return None;
    };
    let ((q_scale, q), (k_scale, k)) = (scaled(builder, q), scaled(builder, k));
    let scale = (outer * q_scale * k_scale) as f32;
    // A product with constant weights is faster with them packed.
    (!builder[k].is_constant() && scale.is_normal()).then_some(Scores { scale, q, k, transposed })
}
