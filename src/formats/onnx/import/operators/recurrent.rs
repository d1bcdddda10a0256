//! Layers that carry a state along a sequence.

use smallvec::smallvec;

use super::{Call, Operator, many};
use crate::error::{Result, error};
use crate::graph::primitive::{Cell, Conv, Unary, Window};
use crate::graph::{Dim, Value, Values};
use crate::ops::{Builder, Direction, Layout, RecurrentLayer};
use crate::tensor::DType;

pub const OPERATORS: &[Operator] = &[
    many("CausalConvWithState", causal_conv),
    many("GRU", |b, n| {
        layer(b, n, Cell::Gru { linear_before_reset: n.flag("linear_before_reset")? }, weights(n)?)
    }),
    many("LSTM", |b, n| lstm(b, n, weights(n)?)),
    many("LinearAttention", linear_attention),
    many("RNN", |b, n| layer(b, n, Cell::Plain, weights(n)?)),
];

fn weights(n: &Call) -> Result<[Value; 2]> {
    Ok([n.input(1)?, n.input(2)?])
}

pub fn lstm(b: &mut Builder, n: &Call, weights: [Value; 2]) -> Result<Values> {
    layer(b, n, Cell::Lstm { coupled: n.flag("input_forget")? }, weights)
}

fn layer(
    b: &mut Builder,
    n: &Call,
    cell: Cell,
    [weights, recurrence]: [Value; 2],
) -> Result<Values> {
    let batch_first = n.flag("layout")?;
    let mut batch_second = |x: Value| if batch_first { b.move_axis(x, 0, 1) } else { Ok(x) };
    let directions = [
        ("forward", Direction::Forward),
        ("reverse", Direction::Reverse),
        ("bidirectional", Direction::Both),
    ];
    let layer = RecurrentLayer {
        cell,
        direction: n.choice("direction", &directions)?,
        activations: activations(n)?,
        clip: n.get("clip")?,
        weights,
        recurrence,
        bias: n.optional(3),
        lengths: n.optional(4),
        initial_h: n.optional(5).map(&mut batch_second).transpose()?,
        initial_c: n.optional(6).map(&mut batch_second).transpose()?,
        peepholes: n.optional(7),
    };
    let x = batch_second(n.input(0)?)?;
    let results = b.recurrent(&layer, x)?;
    let laid_out = |result| if batch_first { b.move_axis(result, -2, 0) } else { Ok(result) };
    results.into_iter().map(laid_out).collect()
}

/// Each activation that has a parameter takes the next from its list.
fn activations(n: &Call) -> Result<Vec<Unary>> {
    let mut alphas = n.or::<&[f32]>("activation_alpha", &[])?.iter().copied();
    let mut betas = n.or::<&[f32]>("activation_beta", &[])?.iter().copied();
    let activation = |name: &String| {
        Ok(match &*name.to_ascii_lowercase() {
            "relu" => Unary::RELU,
            "tanh" => Unary::Tanh,
            "sigmoid" => Unary::Sigmoid,
            "softsign" => Unary::Softsign,
            "softplus" => Unary::Softplus,
            "elu" => Unary::Elu { alpha: alphas.next().unwrap_or(1.0) },
            "leakyrelu" => Unary::LeakyRelu { alpha: alphas.next().unwrap_or(0.01) },
            "hardsigmoid" => Unary::HardSigmoid {
                alpha: alphas.next().unwrap_or(0.2),
                beta: betas.next().unwrap_or(0.5),
            },
            _ => return Err(error!(UnsupportedOp, "the activation {name} is not supported")),
        })
    };
    n.or::<&[String]>("activations", &[])?.iter().map(activation).collect()
}

fn causal_conv(b: &mut Builder, n: &Call) -> Result<Values> {
    let [x, weights] = n.first()?;
    let [batch, channels, _] = b.dims_of_rank(x, "the input")?;
    let (taps, dilation): (_, usize) = (b.size(weights, 2)?, n.or("dilation", 1)?);
    let dims = [batch, channels, Dim::from(taps.saturating_sub(1)) * dilation.into()];
    let past = n.optional(3).map_or_else(|| b.zeros(b[x].dtype, &dims), Ok)?;
    b[past].expect_dims(&dims, "the past state")?;
    let joined = b.concat(&[past, x], 2)?;
    let kept = dims[2].factor();
    let present = b.slice(joined, 2, if kept == 0 { [0, 0, 1] } else { [-kept, i64::MAX, 1] })?;
    if b.dim(x, 2)? == Dim::int(0) {
        return Ok(smallvec![x, present]);
    }
    let window = Window { dilations: smallvec![dilation], ..Window::dense(1) };
    let conv = Conv { window, groups: b.size(weights, 0)? };
    let result = b.conv(conv, Layout::ChannelsFirst, [joined, weights], n.optional(2))?;
    let gated = n.choice("activation", &[("none", false), ("silu", true), ("swish", true)])?;
    Ok(smallvec![if gated { b.apply(Unary::Silu, &[result])? } else { result }, present])
}

/// An input [batch, steps, heads · size] as float32 [steps, batch, `shared`, 1, size].
fn steps_of(b: &mut Builder, x: Value, heads: usize, shared: usize) -> Result<Value> {
    let x = b.cast(x, DType::F32)?;
    let x = b.split_heads(x, heads)?;
    let x = b.repeat_heads(x, shared)?;
    let x = b.move_axis(x, 2, 0)?;
    b.unsqueeze(x, &[3])
}

fn linear_attention(b: &mut Builder, n: &Call) -> Result<Values> {
    let rules = [
        ("gated_delta", [true; 2]),
        ("linear", [false; 2]),
        ("gated", [true, false]),
        ("delta", [false, true]),
    ];
    let ([query, key, value], [gated, delta]) = (n.first()?, n.choice("update_rule", &rules)?);
    let (q_heads, k_heads): (usize, usize) =
        (n.required("q_num_heads")?, n.required("kv_num_heads")?);
    let heads = n.get("v_num_heads")?.filter(|&heads| heads > 0).unwrap_or(k_heads);
    let q = steps_of(b, query, q_heads, q_heads.max(heads))?;
    let (k, v) = (steps_of(b, key, k_heads, heads)?, steps_of(b, value, heads, heads)?);
    let mut scanned = vec![q, k, v];
    if gated {
        let decay = steps_of(b, n.input(4)?, heads, heads)?;
        scanned.push(b.apply(Unary::Exp, &[decay])?);
    }
    if delta {
        let rates = n.input(5)?;
        scanned.push(steps_of(b, rates, b.size(rates, 2)?, heads)?);
    }
    let dims = [b.dim(q, 1)?, heads.into(), b.dim(k, 4)?, b.dim(v, 4)?];
    let past = n.optional(3).map_or_else(|| b.zeros(b[query].dtype, &dims), Ok)?;
    b[past].expect_dims(&dims, "the past state")?;
    let start = b.cast(past, DType::F32)?;
    let results = Builder::scan(b, &[start], &scanned, &|b, values| {
        let (decay, rate) = (gated.then(|| values[4]), delta.then(|| values[values.len() - 1]));
        let state = remember(b, [values[0], values[2], values[3]], decay, rate)?;
        let shared = b.repeat_heads(state, q_heads.max(heads))?;
        let outputs = [state, b.matmul(values[1], shared)?, state];
        Ok(outputs[..2 + usize::from(n.wants(2))].into())
    })?;
    let default = (b.size(k, 4)? as f32).sqrt().recip();
    let read = b.scale(results[1], n.get("scale")?.filter(|&s| s != 0.0).unwrap_or(default))?;
    let read = b.reshape(read, &[b.dim(q, 0)?, dims[0], b.dim(q, 2)? * dims[3]])?;
    let read = b.move_axis(read, 0, 1)?;
    let mut outputs = smallvec![b.cast(read, b[query].dtype)?, b.cast(results[0], b[past].dtype)?];
    if let Some(&states) = results.get(2) {
        let states = b.move_axis(states, 0, 1)?;
        Values::push(&mut outputs, b.cast(states, b[past].dtype)?);
    }
    Ok(outputs)
}

/// The state after it has decayed and learnt to answer the row `k` with the row `v`.
fn remember(
    b: &mut Builder,
    [state, k, mut v]: [Value; 3],
    decay: Option<Value>,
    rate: Option<Value>,
) -> Result<Value> {
    let decay = decay.map(|row| b.move_axis(row, -1, -2)).transpose()?;
    let state = b.affine(state, decay, None)?;
    if let Some(rate) = rate {
        let recalled = b.matmul(k, state)?;
        let error = b.sub(v, recalled)?;
        v = b.mul(error, rate)?;
    }
    let column = b.move_axis(k, -1, -2)?;
    b.affine(column, Some(v), Some(state))
}
