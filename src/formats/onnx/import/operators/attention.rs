//! Attention, rotary embeddings and the key/value cache.

use smallvec::smallvec;

use super::{Call, Operator, many, one, same_type};
use crate::error::{Result, ensure};
use crate::graph::primitive::{Binary, CachedAttention, ScatterElements, ShortMask};
use crate::graph::{Dim, Value, Values};
use crate::ops::{Attending, Builder};
use crate::tensor::DType;

pub const OPERATORS: &[Operator] = &[
    many("Attention", attention),
    one("RotaryEmbedding", rotary_embedding).foreseen(same_type),
    one("TensorScatter", tensor_scatter),
];

/// The sum of some biases, if there are any.
pub fn total(b: &mut Builder, biases: &[Value]) -> Result<Option<Value>> {
    biases.iter().try_fold(None, |sum, &bias| b.affine(bias, None, sum).map(Some))
}

/// `new`, behind what the cache holds.
pub fn appended(b: &mut Builder, past: Option<Value>, new: Value) -> Result<Value> {
    past.map_or(Ok(new), |past| b.concat(&[past, new], -2))
}

/// The past keys and values, which are two inputs from `position` on.
pub fn past(n: &Call, position: usize) -> Result<Option<[Value; 2]>> {
    let [keys, values] = [position, position + 1].map(|at| n.optional(at));
    ensure!(keys.is_some() == values.is_some(), "expected past keys and values, found only one");
    Ok(keys.zip(values).map(<[Value; 2]>::from))
}

/// How far a window reaches, unless that is negative, which stands for no end.
pub fn reach(keys: i64) -> Option<u32> {
    u32::try_from(keys).ok()
}

fn attention(b: &mut Builder, n: &Call) -> Result<Values> {
    let [q, k, v] = n.first()?;
    let merged = b.rank(q)? == 3;
    let mut heads = |x, name| if merged { b.split_heads(x, n.required(name)?) } else { Ok(x) };
    let (q, k, v) =
        (heads(q, "q_num_heads")?, heads(k, "kv_num_heads")?, heads(v, "kv_num_heads")?);
    let mut how = Attending { past: past(n, 4)?, total: n.optional(6), ..Attending::default() };
    how.op = CachedAttention {
        scale: n.get("scale")?,
        softcap: n.or("softcap", 0.0)?,
        ahead: reach(if n.flag("is_causal")? { 0 } else { n.or("right_window_size", -1)? }),
        behind: reach(n.or("left_window_size", -1)?),
        ..how.op
    };
    if let Some(filled) = how.total {
        let queries = b.size_value(b.dim(q, 2)?)?;
        how.first = Some(b.sub(filled, queries)?);
    }
    if let Some(mask) = n.optional(3) {
        how.bias = Some(match b[mask].dtype {
            DType::Bool => b.mask_bias(mask, q, f32::NEG_INFINITY)?,
            _ => b.cast(mask, b[q].dtype)?,
        });
        // Keys beyond its end are masked, but in opset 23 a single column broadcasts.
        if n.opset >= 24 || b.dim(mask, -1)? != Dim::ONE {
            how.op.short_mask = ShortMask::Hides;
        }
    }
    let result = b.attention(&how, [q, k, v])?;
    let result = if merged { b.merge_heads(result)? } else { result };
    let mut results =
        smallvec![result, appended(b, n.optional(4), k)?, appended(b, n.optional(5), v)?];
    if n.wants(3) {
        let stage: usize = n.or("qk_matmul_output_mode", 0)?;
        ensure!(stage < 4, "the output mode must be from 0 to 3, found {stage}");
        let operands = b.attention_operands(&how, [q, k, v])?;
        let scores = b.attention_stages(how.op, operands)?[stage];
        Values::push(&mut results, b.cast(scores, b[q].dtype)?);
    }
    Ok(results)
}

fn rotary_embedding(b: &mut Builder, n: &Call) -> Result<Value> {
    let [x, cos, sin] = n.first()?;
    let merged = b.rank(x)? == 3;
    let x = if merged { b.split_heads(x, n.required("num_heads")?)? } else { x };
    let result = rotated_at(b, n, x, [cos, sin], n.optional(3))?;
    if merged { b.merge_heads(result) } else { Ok(result) }
}

/// Rotates `x`, which has heads, by the rows of the tables at `positions`, [batch, length].
pub fn rotated_at(
    b: &mut Builder,
    n: &Call,
    x: Value,
    tables: [Value; 2],
    positions: Option<Value>,
) -> Result<Value> {
    let rotated = n.get("rotary_embedding_dim")?.filter(|&size: &usize| size > 0);
    let pairs = rotated.map_or_else(|| b.size(x, -1), Ok)? / 2;
    b.dim(tables[0], -1)?
        .unify(pairs.into(), "the angles of a position and the pairs to rotate")?;
    let [cos, sin] = tables.map(|table| {
        let angles = positions.map_or(Ok(table), |positions| b.gather(table, positions, 0))?;
        b.unsqueeze(angles, &[-3])
    });
    b.rotate_pairs(x, [cos?, sin?], n.flag("interleaved")? || n.flag("rotary_interleaved")?)
}

fn tensor_scatter(b: &mut Builder, n: &Call) -> Result<Value> {
    let [cache, update] = n.first()?;
    let (axis, dims) = (b.axis(cache, n.or("axis", -2)?)?, b.dims(update)?);
    b[update].expect_rank(b.rank(cache)?, "the update")?;
    let starts = n.optional(2).map(|starts| b.along_axis(starts, dims.len() - 1)).transpose()?;
    let steps = b.positions(dims[axis], dims.len() - 1 - axis)?;
    let mut places = b.affine(steps, None, starts)?;
    if n.choice("mode", &[("linear", false), ("circular", true)])? {
        let length = b.size_value(b[cache].dims[axis])?;
        places = b.apply(Binary::Mod, &[places, length])?;
    }
    let places = b.broadcast(places, &dims)?;
    b.apply(ScatterElements { axis, combine: None }, &[cache, places, update])
}
