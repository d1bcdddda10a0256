//! Finds the KV cache, the shared heads and the window in what exporters put before attention, so
//! that nothing is joined, repeated or masked that need not be.

use super::masks::Mask;
use super::pattern::{Linear, source};
use crate::error::Result;
use crate::graph::primitive::*;
use crate::graph::{Dim, Graph, Op, Value};
use crate::ops::{Attending, Builder};

pub fn recognise(builder: &mut Builder, value: Value) -> Result<Option<Value>> {
    let (plain, inputs) = match source(builder, value) {
        Some((op @ (Op::Attention(_) | Op::CachedAttention(_)), inputs)) => {
            (op.clone(), inputs.to_vec())
        }
        _ => return Ok(None),
    };
    let given = [inputs[1], inputs[2]];
    let shared = given.map(|x| repeated(builder, x));
    let shared = match shared[0].zip(shared[1]) {
        Some((k, v)) if builder[k].dims[1] == builder[v].dims[1] => [k, v],
        _ => given,
    };
    let joined = joined(builder, shared[0]).zip(joined(builder, shared[1]));
    let (mut op, mut all) = match plain {
        Op::CachedAttention(op) => (op, op.operands(&inputs)?),
        Op::Attention(Attention { scale, zero_masked_rows, zero_nan_rows })
            if (joined.is_some() || shared != given) && has_heads(builder, &inputs) =>
        {
            let how = Attending { bias: inputs.get(3).copied(), ..Attending::default() };
            let op =
                CachedAttention { scale: Some(scale), zero_masked_rows, zero_nan_rows, ..how.op };
            (op, builder.attention_operands(&how, [inputs[0], given[0], given[1]])?)
        }
        _ => return Ok(None),
    };
    let mut columns = [None; 3];
    let mut limits = [None; 2];
    if all.past.is_none() {
        all.new = shared;
        if let Some(([past_k, k], [past_v, v])) = joined {
            let rows = builder.size_value(builder[past_k].dims[2])?;
            (all.past, all.new, columns[0], limits[0]) =
                (Some([past_k, past_v]), [k, v], Some(rows), Some(rows));
        }
    }
    let mask = all
        .mask
        .filter(|_| (op.behind, op.ahead) == (None, None))
        .and_then(|own| Mask::of(builder, own));
    if let Some((mask, (first, behind))) = mask.as_ref().and_then(|own| Some((own, window(own)?))) {
        (op.ahead, op.behind, columns[2]) = (Some(0), behind, Some(first.compute(builder)?));
        if let Some(keys) = mask.keys.as_ref().filter(|_| op.short_mask == ShortMask::Hides) {
            let held = columns[0].map_or_else(|| entry(builder, all.spans, 0), Ok)?;
            let (new, total) =
                (builder.size_value(builder[all.new[0]].dims[2])?, entry(builder, all.spans, 1)?);
            let (most, keys) = (builder.add(held, new)?, keys.compute(builder)?);
            let least = builder.apply(Binary::Min, &[most, keys])?;
            columns[1] = Some(builder.apply(Binary::Min, &[total, least])?);
        }
        all.mask = flags_as_bias(builder, mask, all.q)?;
        let count = all.mask.map_or(Dim::int(CachedAttention::ALL), |own| builder[own].dims[3]);
        let is_gathered = mask.flags.iter().any(|&(_, is_gathered)| is_gathered);
        op.short_mask = if is_gathered { ShortMask::Fails } else { ShortMask::Broadcasts };
        limits[1] = Some(builder.size_value(count)?);
    }
    if all.new == given && columns == [None; 3] {
        return Ok(None);
    }
    let [held, total, first] =
        [0, 1, 2].map(|at| columns[at].map_or_else(|| entry(builder, all.spans, at), Ok));
    all.spans = builder.spans([held?, total?, first?])?;
    let [rows, count] =
        [0, 1].map(|at| limits[at].map_or_else(|| entry(builder, all.limits, at), Ok));
    all.limits = builder.stack(&[rows?, count?], 0)?;
    let (op, operands) = all.list(op);
    builder.apply(op, &operands).map(Some)
}

/// A column of the spans or an element of the limits, without the nodes that compute the others.
fn entry(builder: &mut Builder, list: Value, at: usize) -> Result<Value> {
    let known = builder[list].elements().filter(|all| all.len() <= 3).map(|all| all[at]);
    if let Some(size) = known.filter(|&size| size != Dim::UNKNOWN) {
        return builder.size_value(size);
    }
    let column = builder.slice(list, -1, [at as i64, at as i64 + 1, 1])?;
    builder.squeeze(column, &[-1])
}

/// The position of the first query, and how far it sees behind, if a mask is causal.
fn window(mask: &Mask) -> Option<(&Linear, Option<u32>)> {
    let last = mask.last.as_ref()?;
    let Some(first) = &mask.first else { return Some((last, None)) };
    let width = Some(last.clone().plus(first, -1)).filter(|width| width.terms.is_empty())?;
    Some((last, Some(width.constant.try_into().ok()?)))
}

fn flags_as_bias(builder: &mut Builder, mask: &Mask, like: Value) -> Result<Option<Value>> {
    let mut allowed = None;
    for &(flags, is_gathered) in &mask.flags {
        let flags = if is_gathered {
            builder.unsqueeze(flags, &[1, 2])
        } else {
            builder.with_rank(flags, 4)
        }?;
        allowed = Some(allowed.map_or(Ok(flags), |all| builder.apply(Binary::And, &[all, flags]))?);
    }
    allowed.map(|allowed| builder.mask_bias(allowed, like, f32::NEG_INFINITY)).transpose()
}

/// Whether the operands of plain attention are [batch, heads, length, size], with no head of q
/// repeated.
fn has_heads(graph: &Graph, inputs: &[Value]) -> bool {
    let heads = |at: usize| graph[inputs[at]].dims[1];
    inputs[..3].iter().all(|&x| graph[x].rank() == 4)
        && inputs.get(3).is_none_or(|&mask| graph[mask].rank() <= 4)
        && heads(1).may_equal(heads(2))
        && (heads(0) != Dim::ONE || heads(1) == Dim::ONE)
}

/// x, if `value` is x with each of its heads repeated.
fn repeated(graph: &Graph, value: Value) -> Option<Value> {
    let (Op::Reshape(_), &[copies, _]) = source(graph, value)? else { return None };
    let (Op::Broadcast(_), &[single, _]) = source(graph, copies)? else { return None };
    let (Op::Reshape(_), &[x, _]) = source(graph, single)? else { return None };
    let (&[batch, groups, length, size], &[rows, heads, keys, width]) =
        (&graph[x].dims[..], &graph[value].dims[..])
    else {
        return None;
    };
    let count = heads.exact_div(groups).filter(|_| groups.known().is_some())?;
    let fits = graph[single].dims[..] == [batch, groups, Dim::ONE, length, size]
        && graph[copies].may_have(&[batch, groups, count, length, size])
        && count.known().is_some()
        && width == size
        && rows.may_equal(batch)
        && keys.may_equal(length);
    fits.then_some(x)
}

/// The past and the new rows, if `value` has heads and joins those. The past is an input.
fn joined(graph: &Graph, value: Value) -> Option<[Value; 2]> {
    let uncast = |mut x| {
        while let Some((Op::Cast(_), &[inner])) = source(graph, x) {
            x = inner;
        }
        x
    };
    let (Op::Concat(Concat { axis: 2 }), &[past, new]) = source(graph, value)? else { return None };
    let is_input = source(graph, uncast(past)).is_none() && !graph[past].is_constant();
    (is_input && graph[value].rank() == 4).then_some([past, new])
}
