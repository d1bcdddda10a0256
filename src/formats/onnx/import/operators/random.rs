//! Operators that draw random numbers.

use smallvec::smallvec;

use super::training::is_trainable;
use super::{Call, Operator, many, one};
use crate::error::Result;
use crate::graph::primitive::{Binary, Reduction};
use crate::graph::{Dim, Dims, Value, Values};
use crate::ops::{Builder, Distribution};
use crate::tensor::{DType, Shape};

pub const OPERATORS: &[Operator] = &[
    one("Bernoulli", bernoulli),
    many("Dropout", dropout),
    one("Multinomial", multinomial),
    one("RandomNormal", |b, n| shaped(b, n, normal(n)?)),
    one("RandomNormalLike", |b, n| like(b, n, normal(n)?)),
    one("RandomUniform", |b, n| shaped(b, n, uniform(n)?)),
    one("RandomUniformLike", |b, n| like(b, n, uniform(n)?)),
];

const UNIT: Distribution = Distribution::Uniform { low: 0.0, high: 1.0 };

fn normal(n: &Call) -> Result<Distribution> {
    Ok(Distribution::Normal { mean: n.or("mean", 0.0)?, deviation: n.or("scale", 1.0)? })
}

fn uniform(n: &Call) -> Result<Distribution> {
    Ok(Distribution::Uniform { low: n.or("low", 0.0)?, high: n.or("high", 1.0)? })
}

fn shaped(b: &mut Builder, n: &Call, distribution: Distribution) -> Result<Value> {
    let dims: Dims = n.required::<Shape>("shape")?.into_iter().map(Dim::from).collect();
    b.random(distribution, n.or("dtype", DType::F32)?, &dims, n.get("seed")?)
}

fn like(b: &mut Builder, n: &Call, distribution: Distribution) -> Result<Value> {
    let x = n.input(0)?;
    b.random(distribution, n.or("dtype", b[x].dtype)?, &b.dims(x)?, n.get("seed")?)
}

/// Bools of the given shape, each of which holds with its `probability`.
fn chance(b: &mut Builder, probability: Value, dims: &[Dim], seed: Option<f32>) -> Result<Value> {
    // Narrower numbers could round up to 1, and then fail even a certainty.
    let operands = [b.random(UNIT, DType::F64, dims, seed)?, b.cast(probability, DType::F64)?];
    b.apply(Binary::Less, &operands)
}

fn bernoulli(b: &mut Builder, n: &Call) -> Result<Value> {
    let x = n.input(0)?;
    let drawn = chance(b, x, &b.dims(x)?, n.get("seed")?)?;
    b.cast(drawn, n.or("dtype", b[x].dtype)?)
}

fn dropout(b: &mut Builder, n: &Call) -> Result<Values> {
    let (x, seed) = (n.input(0)?, n.get::<i64>("seed")?.map(|seed| seed as f32));
    let mask_type = if n.opset < 10 { b[x].dtype } else { DType::Bool };
    if is_trainable(b) && n.optional(2).is_none_or(|mode| b[mode].is_constant()) {
        let ratio = n.optional(1).map(|ratio| b.known(ratio)?.reshaped(&[])).transpose()?;
        let ratio = ratio.map_or(n.or("ratio", 0.5)?, |ratio| ratio.get(0).float() as f32);
        let [result, kept] = b.dropout(x, ratio, seed)?;
        let kept = b.cast(kept, mask_type)?;
        return Ok(smallvec![result, b.broadcast(kept, &b.dims(x)?)?]);
    }
    let training = n.optional(2).filter(|&mode| b.single(mode).is_none_or(|mode| mode.is_true()));
    let Some(training) = training else {
        let kept = b.scalar(mask_type, 1)?;
        return Ok(if n.wants(1) {
            smallvec![x, b.broadcast(kept, &b.dims(x)?)?]
        } else {
            smallvec![x]
        });
    };
    let ratio = n.optional(1).map_or_else(|| b.scalar_like(x, 0.5), Ok)?;
    let (ratio, one) = (b.cast(ratio, b[x].dtype)?, b.scalar_like(x, 1)?);
    let share = b.sub(one, ratio)?;
    let share = b.select(training, share, one)?;
    let kept = chance(b, share, &b.dims(x)?, seed)?;
    let (scaled, zero) = (b.div(x, share)?, b.scalar_like(x, 0)?);
    Ok(smallvec![b.select(kept, scaled, zero)?, kept])
}

/// A sample is the number of classes whose running probability a uniform number has passed.
fn multinomial(b: &mut Builder, n: &Call) -> Result<Value> {
    let logits = b.widen(n.input(0)?)?;
    let [batch, _] = b.dims_of_rank(logits, "the logits")?;
    let probabilities = b.softmax(logits, 1, false).and_then(|own| b.cast(own, DType::F64))?;
    let running = b.cumulative(Reduction::Sum, probabilities, 1, false, false)?;
    let running = b.unsqueeze(running, &[1])?;
    let dims = [batch, n.or::<usize>("sample_size", 1)?.into(), Dim::ONE];
    // The probabilities add up to only about 1, and what is missing must not go to the last class.
    let (unit, total) = (
        b.random(UNIT, DType::F64, &dims, n.get("seed")?)?,
        b.slice(running, 2, [-1, i64::MAX, 1])?,
    );
    let operands = [b.slice(running, 2, [0, -1, 1])?, b.mul(unit, total)?];
    let passed = b.apply(Binary::LessOrEqual, &operands)?;
    let passed = b.cast(passed, n.or("dtype", DType::I32)?)?;
    b.reduce(Reduction::Sum, passed, &[2], false)
}
