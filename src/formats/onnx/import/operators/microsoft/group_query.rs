//! `GroupQueryAttention`: the attention layer of the decoders that ONNX Runtime GenAI builds.

use smallvec::smallvec;

use super::super::attention::{past, reach};
use super::super::{Call, Operator, many};
use super::refuse;
use crate::error::{Result, ensure, invalid};
use crate::graph::primitive::{Append, Binary, CachedAttention, GatherNd, Range, ShortMask};
use crate::graph::{Dim, Value, Values, operands};
use crate::ops::{Attending, Builder};
use crate::tensor::DType;

pub const OPERATORS: &[Operator] = &[many("GroupQueryAttention", group_query)];

fn group_query(b: &mut Builder, n: &Call) -> Result<Values> {
    let unsupported = [(12, "k_scale"), (13, "v_scale"), (16, "query_seqlens")];
    refuse(n, &["qk_output"], &unsupported)?;
    let [mut q, mut k, v] = projections(b, n)?;
    let (last, longest) = (n.input(5)?, n.input(6)?);
    [last, longest].iter().try_for_each(|&own| b[own].expect_integer())?;
    let last = b.ravel(last).and_then(|last| b.cast(last, DType::I64))?;
    let longest = b.reshape(longest, &[]).and_then(|longest| b.cast(longest, DType::I64))?;
    let (total, [queries, keys]) =
        (b.with_scalar(Binary::Add, last, 1)?, [q, k].map(|x| b[x].dims[2]));
    // A first prompt may be padded at its end, and then its lengths do not tell where it starts.
    let (query_count, key_count) = (b.size_value(queries)?, b.size_value(keys)?);
    let is_first = b.apply(Binary::Equal, &[longest, query_count])?;
    let end = b.select(is_first, longest, total)?;
    let (held, first) = (b.sub(end, key_count)?, b.sub(end, query_count)?);
    for (x, position, name) in [(&mut q, 14, "q_norm_epsilon"), (&mut k, 15, "k_norm_epsilon")] {
        let Some(scale) = n.optional(position) else { continue };
        let normal = b.normalize(*x, -1, false, n.or(name, n.or("qk_norm_epsilon", 1e-6)?)?)?;
        *x = b.mul(normal, scale)?;
    }
    if n.flag("do_rotary")? {
        q = rotated(b, n, q, [first, is_first])?;
        k = rotated(b, n, k, [held, is_first])?;
    }
    let smooth = n.or("smooth_softmax", 0)? == 1_i64;
    let zeros = smooth.then(|| b.zeros(b[q].dtype, &[b[q].dims[1]])).transpose()?;
    let (window, past) = (n.or("local_window_size", -1_i64)?, past(n, 3)?);
    ensure!(window != 0, "expected a local window of one key or more, found 0");
    let op = CachedAttention {
        scale: n.get("scale")?.filter(|&scale| scale != 0.0),
        softcap: n.or("softcap", 0.0)?,
        ahead: (n.or("causal", 1)? != 0_i64).then_some(0),
        behind: reach(window.saturating_sub(1)),
        short_mask: ShortMask::Fails,
        ..Attending::default().op
    };
    let (bias, sinks) = (n.optional(10), n.optional(11).or(zeros));
    let slides = n.flag("sliding_window_cache")?;
    let mut places = [held, total, first];
    let sliding = match past {
        _ if !slides => None,
        Some([keys, _]) if window > 0 && bias.is_none() => {
            Some(Sliding::new(b, keys, window, &mut places)?)
        }
        _ => return Err(invalid!("a sliding cache needs a past and a window, and takes no bias")),
    };
    let [held_rows, total, first] = places.map(Some);
    let how = Attending { op, past, bias, sinks, held: held_rows, total, first };
    let result = b.attention(&how, [q, k, v])?;
    let mut results = smallvec![b.merge_heads(result)?];
    for (which, new) in [k, v].into_iter().enumerate() {
        let past = past.map_or_else(|| b.slice(new, 2, [0, 0, 1]), |past| Ok(past[which]))?;
        if let Some(sliding) = &sliding {
            Values::push(&mut results, sliding.present(b, past, new)?);
            continue;
        }
        // A buffer that has room already keeps its size, so that past and present can be one.
        let rows = b.size_value(b.dim(past, 2)?)?;
        let length = b.apply(Binary::Max, &[rows, longest])?;
        Values::push(&mut results, b.apply(Append { axis: 2 }, &[past, new, held, length])?);
    }
    Ok(results)
}

/// A cache of a fixed capacity, which holds the latest positions from its first row on. When it is full,
/// it drops as many as leave one window.
struct Sliding {
    /// [batch, 1, capacity, 1]: where each row comes from, among those of the past and then the new ones.
    sources: Value,
}

impl Sliding {
    /// It takes the positions that were dropped off the held keys, the total and the first query. An
    /// empty past stands for a cache of one window.
    fn new(b: &mut Builder, past: Value, window: i64, places: &mut [Value; 3]) -> Result<Self> {
        let rows = b.size_value(b.dim(past, 2)?)?;
        let capacity = b.with_scalar(Binary::Max, rows, window)?;
        let at_once = b.with_scalar(Binary::Sub, capacity, window - 1)?;
        let mut dropped = |count| {
            let beyond = b.with_scalar(Binary::Sub, count, window)?;
            let times =
                b.with_scalar(Binary::Max, beyond, 0).and_then(|own| b.div(own, at_once))?;
            b.mul(times, at_once)
        };
        let (before, after) = (dropped(places[0])?, dropped(places[1])?);
        for place in &mut *places {
            *place = b.sub(*place, before)?;
        }
        let [zero, one] = [0, 1].map(|number| b.scalar(DType::I64, number));
        let (steps, start) = (b.apply(Range, &[zero?, capacity, one?])?, b.sub(after, before)?);
        let (start, held) = (b.along_axis(start, 1)?, b.along_axis(places[0], 1)?);
        let last = b.with_scalar(Binary::Sub, places[1], 1).and_then(|own| b.along_axis(own, 1))?;
        let kept = b.add(start, steps).and_then(|own| b.apply(Binary::Min, &[own, last]))?;
        let (is_old, among_new) = (b.apply(Binary::Less, &[kept, held])?, b.sub(kept, held)?);
        let sources = b.add(rows, among_new).and_then(|new| b.select(is_old, kept, new))?;
        Ok(Self { sources: b.unsqueeze(sources, &[1, 3])? })
    }

    fn present(&self, b: &mut Builder, past: Value, new: Value) -> Result<Value> {
        let (all, dims) = (b.concat(&[past, new], 2)?, b.dims(new)?);
        let sources =
            b.broadcast(self.sources, &[dims[0], dims[1], b.dim(self.sources, 2)?, Dim::ONE])?;
        b.apply(GatherNd { batch_rank: 2 }, &[all, sources])
    }
}

/// Q, K and V with their heads. They may lie side by side in the first input.
fn projections(b: &mut Builder, n: &Call) -> Result<[Value; 3]> {
    let (heads, groups): (usize, usize) = (n.required("num_heads")?, n.required("kv_num_heads")?);
    if n.optional(1).is_some() {
        let [q, k, v] = n.first()?;
        return Ok([
            b.split_heads(q, heads)?,
            b.split_heads(k, groups)?,
            b.split_heads(v, groups)?,
        ]);
    }
    let all = b.split_heads(n.input(0)?, heads.saturating_add(groups.saturating_mul(2)))?;
    operands(&b.split(all, 1, &[heads, groups, groups].map(|count| count as i64))?)
}

/// Rotates `x` by the rows of the tables from `start` on, or at the positions that are given.
fn rotated(b: &mut Builder, n: &Call, x: Value, [start, is_first]: [Value; 2]) -> Result<Value> {
    let (steps, start) = (b.positions(b[x].dims[2], 0)?, b.along_axis(start, 1)?);
    let mut positions = b.add(steps, start)?;
    if let Some(given) = n.optional(9) {
        // A first prompt has only one, from which it goes on.
        let flat = b.ravel(given)?;
        let start = b.slice(flat, 0, [0, 1, 1])?;
        let going_on = b.add(steps, start)?;
        positions = b.select(is_first, going_on, given)?;
    }
    let source = b.source().clone();
    b.set_source(format!("{source}: the rotary tables"));
    let [cos, sin] = [7, 8].map(|table| {
        let table = n.input(table)?;
        b[table].expect_dims(&[Dim::UNKNOWN; 2], "a rotary table")?;
        b.gather(table, positions, 0).and_then(|angles| b.unsqueeze(angles, &[1]))
    });
    b.set_source(source);
    b.rotate_pairs(x, [cos?, sin?], n.flag("rotary_interleaved")?)
}
