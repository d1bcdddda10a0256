//! The fusions that ONNX Runtime's optimiser and quantiser write, in the domain `com.microsoft`.

pub mod attention;
pub mod blockwise;
pub mod experts;
pub mod fused;
pub mod group_query;
pub mod quantized;
pub mod text;

use smallvec::smallvec;

use super::elementwise::swish;
use super::layers::statistics;
use super::{Call, Operator, many, one};
use crate::error::{Result, error};
use crate::graph::primitive::{Reduction, Unary};
use crate::graph::{Value, Values};
use crate::ops::Builder;
use crate::tensor::DType;

pub const OPERATORS: &[Operator] = &[
    one("BiasGelu", |b, n| biased(b, n, Unary::Gelu)),
    many("EmbedLayerNormalization", |b, n| embed(b, n, n.optional(8), |_, _, x| Ok(x))),
    one("FastGelu", |b, n| biased(b, n, Unary::GeluTanh)),
    one("Gelu", |b, n| biased(b, n, Unary::Gelu)),
    one("QuickGelu", |b, n| swish(b, n.input(0)?, n.or("alpha", 1.702)?)),
    many("SkipLayerNormalization", |b, n| skip_norm(b, n, true)),
    many("SkipSimplifiedLayerNormalization", |b, n| skip_norm(b, n, false)),
];

/// Refuses a node that switches on one of the `attributes` or gives one of the `inputs`.
fn refuse(n: &Call, attributes: &[&str], inputs: &[(usize, &str)]) -> Result<()> {
    let flag = attributes.iter().find(|name| n.flag(name) != Ok(false));
    let input = inputs.iter().find(|(position, _)| n.optional(*position).is_some());
    match flag.or(input.map(|(_, name)| name)) {
        Some(name) => Err(error!(UnsupportedOp, "{name} is not supported")),
        None => Ok(()),
    }
}

fn biased(b: &mut Builder, n: &Call, activation: Unary) -> Result<Value> {
    let sum = b.affine(n.input(0)?, None, n.optional(1))?;
    b.apply(activation, &[sum])
}

fn skip_norm(b: &mut Builder, n: &Call, centred: bool) -> Result<Values> {
    let ([x, skip, scale], epsilon) = (n.first()?, n.or("epsilon", 1e-12)?);
    let (offset, bias) =
        if centred { (n.optional(3), n.optional(4)) } else { (None, n.optional(3)) };
    let x = b.affine(x, None, bias)?;
    let sum = b.add(x, skip)?;
    let normal = b.normalize(sum, -1, centred, epsilon)?;
    let result = b.affine(normal, Some(scale), offset)?;
    let wide = b.cast(sum, DType::F32)?;
    let [mean, factor] = statistics(b, wide, &[-1], centred, epsilon)?;
    Ok(smallvec![result, mean, factor, sum])
}

/// `real` gives the numbers of a table's rows, or of a vector, by the position of that input.
fn embed(
    b: &mut Builder,
    n: &Call,
    positions: Option<Value>,
    real: impl Fn(&mut Builder, usize, Value) -> Result<Value>,
) -> Result<Values> {
    let tokens = n.input(0)?;
    let [batch, length] = b.dims_of_rank(tokens, "the tokens")?;
    let positions = positions.map_or_else(|| b.positions(length, 0), Ok)?;
    let rows = |b: &mut Builder, at, indices| {
        b.gather(n.input(at)?, indices, 0).and_then(|own| real(b, at, own))
    };
    let (words, places) = (rows(b, 2, tokens)?, rows(b, 3, positions)?);
    let mut sum = b.add(words, places)?;
    if let Some(segments) = n.optional(1) {
        sum = rows(b, 4, segments).and_then(|segments| b.add(sum, segments))?;
    }
    let normal = b.normalize(sum, -1, true, n.or("epsilon", 1e-12)?)?;
    let (scale, offset) = (real(b, 5, n.input(5)?)?, real(b, 6, n.input(6)?)?);
    let lengths = match n.optional(7) {
        Some(mask) => b.reduce(Reduction::Sum, mask, &[1], false)?,
        None => b.zeros(DType::I32, &[batch])?,
    };
    Ok(smallvec![b.affine(normal, Some(scale), Some(offset))?, lengths, sum])
}
