//! The fused attention layers.

use smallvec::smallvec;

use super::super::attention::{appended, past, rotated_at, total};
use super::super::{Call, Operator, many, one};
use super::refuse;
use crate::error::{Result, ensure, error};
use crate::graph::primitive::Binary;
use crate::graph::{Dim, Value, Values};
use crate::ops::{Attending, Builder};
use crate::tensor::DType;

pub const OPERATORS: &[Operator] = &[
    many("Attention", attention),
    many("MultiHeadAttention", multi_head),
    one("RotaryEmbedding", rotary_embedding),
];

/// Self-attention with the projections of queries, keys and values in one matrix.
fn attention(b: &mut Builder, n: &Call) -> Result<Values> {
    let product = b.matmul(n.input(0)?, n.input(1)?)?;
    let projected = b.affine(product, None, n.optional(2))?;
    self_attention(b, n, projected, [3, 4, 5])
}

/// What follows those projections. The mask, the past and the bias of the scores are the inputs at the
/// given positions.
pub fn self_attention(
    b: &mut Builder,
    n: &Call,
    projected: Value,
    [mask, past, bias]: [usize; 3],
) -> Result<Values> {
    refuse(n, &["do_rotary", "past_present_share_buffer"], &[])?;
    let heads = n.required("num_heads")?;
    let parts = match n.get::<&[i64]>("qkv_hidden_sizes")? {
        Some(sizes) => b.split(projected, -1, sizes)?,
        None => b.split_evenly(projected, -1, 3)?,
    };
    let [q, k, v] = crate::graph::operands(&parts)?.map(|part| b.split_heads(part, heads));
    let past = [0, 1].map(|which| {
        let which = b.scalar(DType::I64, which)?;
        n.optional(past).map(|past| b.gather(past, which, 0)).transpose()
    });
    let [past_keys, past_values] = past;
    let [result, k, v] =
        attend(b, n, [q?, k?, v?], past_keys?.zip(past_values?).map(Into::into), [mask, bias])?;
    Ok(if n.wants(1) { smallvec![result, b.stack(&[k, v], 0)?] } else { smallvec![result] })
}

fn multi_head(b: &mut Builder, n: &Call) -> Result<Values> {
    refuse(n, &[], &[(8, "past_sequence_length"), (9, "cache_indirection")])?;
    if n.optional(2).is_none() {
        return Err(error!(
            UnsupportedOp,
            "queries, keys and values in one input are not supported"
        ));
    }
    let (mut operands, heads, mut end) = (n.first::<3>()?, n.required("num_heads")?, 0);
    for x in &mut operands {
        // Keys and values that have heads come from a cache, with their bias in them.
        if b.rank(*x)? == 3 {
            let start = end;
            end += b.size(*x, 2)? as i64;
            let bias = n.optional(3).map(|bias| b.slice(bias, 0, [start, end, 1])).transpose()?;
            *x = b.affine(*x, None, bias)?;
            *x = b.split_heads(*x, heads)?;
        }
    }
    Ok(attend(b, n, operands, past(n, 6)?, [4, 5])?[..].into())
}

/// The result, and the keys and values behind those of the `past`. The mask and the bias of the
/// scores are the inputs at the given positions.
fn attend(
    b: &mut Builder,
    n: &Call,
    [q, k, v]: [Value; 3],
    past: Option<[Value; 2]>,
    [mask, bias]: [usize; 2],
) -> Result<[Value; 3]> {
    let keys = appended(b, past.map(|[keys, _]| keys), k)?;
    let values = appended(b, past.map(|[_, values]| values), v)?;
    let (mut how, mut biases) =
        (Attending { past, ..Attending::default() }, Vec::from_iter(n.optional(bias)));
    if let Some(mask) = n.optional(mask) {
        let allowed = allowed_keys(b, mask, keys)?;
        biases.push(b.mask_bias(allowed, q, n.or("mask_filter_value", -10_000.0)?)?);
    }
    match n.flag("unidirectional")? {
        true if b.dim(q, 2)? == b.dim(k, 2)? => how.op.ahead = Some(0),
        true => biases.push(causal_bias(b, [q, keys], past.map(|[keys, _]| keys))?),
        false => {}
    }
    (how.op.scale, how.bias) = (n.get("scale")?.filter(|&scale| scale != 0.0), total(b, &biases)?);
    let result = b.attention(&how, [q, k, v])?;
    Ok([b.merge_heads(result)?, keys, values])
}

/// The causal bias of queries that may not be as many as the new keys. The first follows the `past`,
/// and the last sees every key.
fn causal_bias(b: &mut Builder, [q, k]: [Value; 2], past: Option<Value>) -> Result<Value> {
    let offset = past.map(|past| b.size_value(b.dim(past, 2)?)).transpose()?;
    let queries = b.dim(q, 2)?;
    let distances = b.key_distances([queries, b.dim(k, 2)?], offset)?;
    let (rows, count) = (b.positions(queries, 1)?, b.size_value(queries)?);
    let last = b.with_scalar(Binary::Sub, count, 1)?;
    let flags =
        [b.apply(Binary::Equal, &[rows, last])?, b.with_scalar(Binary::LessOrEqual, distances, 0)?];
    let allowed = b.apply(Binary::Or, &flags)?;
    b.mask_bias(allowed, q, f32::NEG_INFINITY)
}

/// A mask has a flag for each key, or for each query and key. As a vector, it has where the keys of
/// each sequence end, and then, if it is twice as long as the batch, where they start.
fn allowed_keys(b: &mut Builder, mask: Value, k: Value) -> Result<Value> {
    let (mask, rank) = (b.cast(mask, DType::I64)?, b.rank(mask)?);
    ensure!((1..=3).contains(&rank), "expected a mask of rank 1 to 3, found {}", b[mask].ty);
    if rank > 1 {
        let (zero, flags) = (b.scalar(DType::I64, 0)?, b.unsqueeze(mask, &[1, 2][..4 - rank])?);
        return b.apply(Binary::Less, &[zero, flags]);
    }
    let [starts, ends] = key_bounds(b, mask, b.dim(k, 0)?)?;
    let positions = b.positions(b.dim(k, 2)?, 0)?;
    let begun = b.apply(Binary::LessOrEqual, &[starts, positions])?;
    let unfinished = b.apply(Binary::Less, &[positions, ends])?;
    b.apply(Binary::And, &[begun, unfinished])
}

/// The starts and the ends in a mask that is a vector, each as [batch, 1, 1, 1].
fn key_bounds(b: &mut Builder, mask: Value, batch: Dim) -> Result<[Value; 2]> {
    let zero = b.scalar(DType::I64, 0)?;
    // Without a gather, the sequences can be seen to be independent, and so requests are merged.
    if b.dim(mask, 0)? == batch {
        return Ok([zero, b.along_axis(mask, 3)?]);
    }
    let sequences = b.positions(batch, 3)?;
    let (length, batch) = (b.size_value(b.dim(mask, 0)?)?, b.size_value(batch)?);
    let rest = b.sub(length, batch)?;
    let (has_starts, last) = (b.apply(Binary::Equal, &[rest, batch])?, b.add(sequences, rest)?);
    let starts = b.gather(mask, last, 0)?;
    Ok([b.select(has_starts, starts, zero)?, b.gather(mask, sequences, 0)?])
}

fn rotary_embedding(b: &mut Builder, n: &Call) -> Result<Value> {
    refuse(n, &["is_packed_batching"], &[])?;
    let [mut x, mut positions, cos, sin] = n.first()?;
    let merged = b.rank(x)? == 3;
    if merged {
        let whole = b.size(x, 2)? / (2 * b.size(cos, 1)?).max(1);
        x = b.split_heads(x, n.get("num_heads")?.filter(|&heads| heads > 0).unwrap_or(whole))?;
    }
    // A single position is that of the first token.
    if b.rank(positions)? < 2 {
        let steps = b.positions(b.dim(x, 2)?, 0)?;
        positions = b.add(steps, positions)?;
    }
    let result = rotated_at(b, n, x, [cos, sin], Some(positions))?;
    if merged { b.merge_heads(result) } else { Ok(result) }
}
