//! Attention, rotary embeddings and the key/value cache.

use smallvec::smallvec;

use super::{Call, Operator, many, one, same_type};
use crate::error::{Result, ensure};
use crate::graph::primitive::{Binary, Pad, ScatterElements};
use crate::graph::{Dim, Value, Values};
use crate::ops::{Builder, Scoring};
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

/// The bias that keeps each query from the keys that are more than `reach` ahead of it, or with
/// `behind` from those more than `reach` behind it.
pub fn horizon(
    b: &mut Builder,
    q: Value,
    distances: Value,
    reach: i64,
    behind: bool,
) -> Result<Value> {
    let bound = b.scalar(DType::I64, if behind { -reach } else { reach })?;
    let pair = if behind { [bound, distances] } else { [distances, bound] };
    let allowed = b.apply(Binary::LessOrEqual, &pair)?;
    b.mask_bias(allowed, q, f32::NEG_INFINITY)
}

fn attention(b: &mut Builder, n: &Call) -> Result<Values> {
    let [q, k, v] = n.first()?;
    let merged = b.rank(q)? == 3;
    let mut heads = |x, name| if merged { b.split_heads(x, n.required(name)?) } else { Ok(x) };
    let (q, k, v) =
        (heads(q, "q_num_heads")?, heads(k, "kv_num_heads")?, heads(v, "kv_num_heads")?);
    let (k, v) = (appended(b, n.optional(4), k)?, appended(b, n.optional(5), v)?);
    let mut biases = position_biases(b, n, q, k)?;
    if let Some(mask) = n.optional(3) {
        biases.push(mask_bias(b, n, mask, [q, k])?);
    }
    let (bias, softcap) = (total(b, &biases)?, n.or("softcap", 0.0)?);
    let scoring = Scoring { scale: n.get("scale")?, softcap, bias };
    let result = b.attention(&scoring, [q, k, v])?;
    let result = b.cast(result, b[q].dtype)?;
    let mut results = smallvec![if merged { b.merge_heads(result)? } else { result }, k, v];
    if n.wants(3) {
        let stage: usize = n.or("qk_matmul_output_mode", 0)?;
        ensure!(stage < 4, "the output mode must be from 0 to 3, found {stage}");
        let scores = b.attention_stages(&scoring, q, k)?[stage];
        Values::push(&mut results, b.cast(scores, b[q].dtype)?);
    }
    Ok(results)
}

/// The mask as a bias. Keys beyond its end are masked, but in opset 23 a single column broadcasts.
fn mask_bias(b: &mut Builder, n: &Call, mask: Value, [q, k]: [Value; 2]) -> Result<Value> {
    let bias = match b[mask].dtype {
        DType::Bool => b.mask_bias(mask, q, f32::NEG_INFINITY)?,
        _ => b.cast(mask, b[q].dtype)?,
    };
    let (keys, covered) = (b.dim(k, 2)?, b.dim(mask, -1)?);
    if keys == covered || (n.opset < 24 && covered == Dim::ONE) {
        return Ok(bias);
    }
    let (keys, covered) = (b.sizes(&[Dim::int(0), keys])?, b.sizes(&[Dim::int(0), covered])?);
    let missing = b.sub(keys, covered)?;
    let (missing, fill) =
        (b.with_scalar(Binary::Max, missing, 0)?, b.scalar_like(q, f32::NEG_INFINITY)?);
    b.pad(Pad::Constant, [bias, missing], Some(fill), Some(&[-1]))
}

/// The biases of causality, of a sliding window, and of a cache that is only partly filled.
fn position_biases(b: &mut Builder, n: &Call, q: Value, k: Value) -> Result<Vec<Value>> {
    let (queries, keys, mut biases) = (b.dim(q, 2)?, b.dim(k, 2)?, Vec::new());
    let mut offset = n.optional(4).map(|past| b.size_value(b.dim(past, 2)?)).transpose()?;
    if let Some(filled) = n.optional(6) {
        let (filled, positions) = (b.along_axis(filled, 3)?, b.positions(keys, 0)?);
        let (allowed, queries) =
            (b.apply(Binary::Less, &[positions, filled])?, b.size_value(queries)?);
        biases.push(b.mask_bias(allowed, q, f32::NEG_INFINITY)?);
        offset = Some(b.sub(filled, queries)?);
    }
    let ahead = if n.flag("is_causal")? { 0 } else { n.or("right_window_size", -1)? };
    for (reach, behind) in [(ahead, false), (n.or("left_window_size", -1)?, true)] {
        if reach >= 0 {
            let distances = b.key_distances([queries, keys], offset)?;
            biases.push(horizon(b, q, distances, reach, behind)?);
        }
    }
    Ok(biases)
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
