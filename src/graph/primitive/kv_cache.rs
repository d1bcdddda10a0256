//! Attention over a KV cache, and appending to one. Their lengths are data, so that one plan serves
//! every length.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Softmax;
use crate::error::{Result, ensure, invalid};
use crate::graph::stored::float;
use crate::graph::{Dim, Fact, Primitive, Sizing, ValueType, operands};
use crate::tensor::shape::{for_each_index, offset};
use crate::tensor::{DType, Shape, Tensor, try_with_capacity};

/// What it means if a mask has fewer columns than there are keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ShortMask {
    /// A single column serves all keys, and any other number is an error.
    #[default]
    Broadcasts,
    /// The other keys are masked.
    Hides,
    /// It is an error.
    Fails,
}

/// Attention in which neighbouring heads of q share one of k and v, on [`AttentionOperands`].
///
/// The keys of a sequence are the first that its cache holds, and then the new ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CachedAttention {
    /// The factor on the scores, or one over the root of a head's size.
    #[serde(with = "float")]
    pub scale: Option<f32>,
    /// If it is positive, the bound that tanh squeezes the scaled scores under.
    #[serde(with = "float")]
    pub softcap: f32,
    /// How many keys behind its own position a query sees, if not all.
    pub behind: Option<u32>,
    /// Likewise ahead of it. Causal attention has 0.
    pub ahead: Option<u32>,
    /// See there.
    pub short_mask: ShortMask,
    /// As for [`Attention`](super::Attention).
    pub zero_masked_rows: bool,
    /// Likewise.
    pub zero_nan_rows: bool,
    /// Which of the optional operands there are: the past, the mask and the sinks.
    pub has: [bool; 3],
}

/// The operands of [`CachedAttention`], in their order. Each batch size may be 1.
#[derive(Clone, Copy, Debug)]
pub struct AttentionOperands<T> {
    /// [batch, heads, queries, d].
    pub q: T,
    /// The new keys and values: [batch, groups, new, d] and [batch, groups, new, e].
    pub new: [T; 2],
    /// int64 [batch, 3]: the keys that the cache holds, how many of those and the new ones count
    /// (or [`CachedAttention::ALL`]), and the position of the first query among them.
    pub spans: T,
    /// int64 [2]: the rows of the past and the columns of the mask, without any spare capacity.
    pub limits: T,
    /// The cache, like `new`.
    pub past: Option<[T; 2]>,
    /// Added to the scores: [batch, heads or 1, queries or 1, columns].
    pub mask: Option<T>,
    /// [heads]: a further score, which has a weight but no value.
    pub sinks: Option<T>,
}

impl<T: Copy> AttentionOperands<T> {
    /// `op`, told which of them there are, and their list.
    pub fn list(self, op: CachedAttention) -> (CachedAttention, Vec<T>) {
        let Self { q, new: [k, v], spans, limits, past, mask, sinks } = self;
        let optional = past.into_iter().flatten().chain(mask).chain(sinks);
        let has = [past.is_some(), mask.is_some(), sinks.is_some()];
        (
            CachedAttention { has, ..op },
            [q, k, v, spans, limits].into_iter().chain(optional).collect(),
        )
    }
}

impl CachedAttention {
    /// Stands for as many keys, or columns, as there are.
    pub const ALL: i64 = i64::MAX;

    /// Names the operands of a node.
    pub fn operands<T: Copy>(&self, inputs: &[T]) -> Result<AttentionOperands<T>> {
        let [past, mask, sinks] = self.has.map(usize::from);
        let (expected, found) = (5 + 2 * past + mask + sinks, inputs.len());
        ensure!(expected == found, "expected {expected} operands, found {found}");
        let [q, k, v, spans, limits] = operands(&inputs[..5])?;
        let optional = |which: usize, at: usize| self.has[which].then(|| inputs[at]);
        let past_pair = optional(0, 5).zip(optional(0, 6)).map(<[T; 2]>::from);
        let (mask, sinks) = (optional(1, 5 + 2 * past), optional(2, found - 1));
        Ok(AttentionOperands { q, new: [k, v], spans, limits, past: past_pair, mask, sinks })
    }

    /// The factor on the scores of heads of this size.
    pub fn scale_for(&self, depth: usize) -> f32 {
        self.scale.unwrap_or_else(|| (depth as f32).sqrt().recip())
    }

    /// A span with the number of keys that count, unless it does not fit the `limits`. `sizes` are
    /// the rows of the past, those of the new keys, and the columns of the mask, as operands have them.
    pub fn resolve(&self, span: [i64; 3], limits: [i64; 2], sizes: [i64; 3]) -> Result<[i64; 3]> {
        let ([held, total, first], [rows, new, columns]) = (span, sizes);
        let (rows, columns) = (rows.min(limits[0]), columns.min(limits[1]).max(0));
        ensure!(
            (0..=rows).contains(&held),
            "{held} past keys are asked for, and the cache has {rows}"
        );
        let total = if total == Self::ALL { held + new } else { total };
        let fits = (0..=held + new).contains(&total);
        ensure!(fits, "a length of {total} is asked for, with {held} past keys and {new} new ones");
        match self.short_mask {
            ShortMask::Hides => return Ok([held, total.min(columns), first]),
            ShortMask::Broadcasts if columns == 1 => {}
            _ => ensure!(total <= columns, "the mask has {columns} columns, for {total} keys"),
        }
        Ok([held, total, first])
    }

    /// The keys that a query at `position` sees, among so many.
    fn window(&self, position: i64, total: i64) -> Range<usize> {
        let moved = |by: i64| position.saturating_add(by).clamp(0, total) as usize;
        let end = self.ahead.map_or(total as usize, |reach| moved(i64::from(reach) + 1));
        self.behind.map_or(0, |reach| moved(-i64::from(reach)))..end
    }
}

impl Primitive for CachedAttention {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let AttentionOperands { q, new, spans, limits, past, mask, sinks } =
            self.operands(inputs)?;
        q.expect_float()?;
        spans.expect_rank(2, "the spans")?;
        spans.expect_dims(&[spans.dims[0], Dim::int(3)], "the spans")?;
        limits.expect_dims(&[Dim::int(2)], "the limits")?;
        [spans, limits].iter().try_for_each(|own| own.expect(|ty| ty == DType::I64, "int64"))?;
        let mut batch = spans.dims[0];
        for x in [q].into_iter().chain(new).chain(past.into_iter().flatten()).chain(mask) {
            x.expect_like(q)?;
            x.expect_rank(4, "each operand of attention")?;
            let both = x.dims[0].broadcast(batch);
            batch =
                both.ok_or_else(|| invalid!("the batch sizes {batch} and {} differ", x.dims[0]))?;
        }
        let ([_, heads, queries, depth], mut groups) = (operands(&q.dims)?, new[0].dims[1]);
        let mut width = new[1].dims[3];
        for [k, v] in [new].into_iter().chain(past) {
            groups = groups.unify(k.dims[1], "the heads of the keys")?;
            groups = groups.unify(v.dims[1], "the heads of the keys and of the values")?;
            k.dims[2].unify(v.dims[2], "the numbers of keys and of values")?;
            k.dims[3].unify(depth, "the sizes of the heads of keys and of queries")?;
            width = width.unify(v.dims[3], "the sizes of the heads of the values")?;
        }
        let divides = heads.known().zip(groups.known()).is_none_or(|(h, g)| g > 0 && h % g == 0);
        ensure!(divides, "{groups} heads cannot be shared among {heads}");
        if let Some(mask) = mask {
            let fits = |(own, all): (Dim, Dim)| own.may_equal(Dim::ONE) || own.may_equal(all);
            let fits = [(mask.dims[1], heads), (mask.dims[2], queries)].into_iter().all(fits);
            ensure!(fits, "the mask {} does not fit {heads} heads of {queries} queries", mask.ty);
        }
        sinks
            .map_or(Ok(()), |own| own.expect_like(q).and(own.expect_dims(&[heads], "the sinks")))?;
        Ok(vec![ValueType::new(q.dtype, [batch, heads, queries, width])])
    }

    fn eval(&self, inputs: &[&Tensor], results: &[ValueType]) -> Result<Vec<Tensor>> {
        let AttentionOperands { q, new, spans, limits, past, mask, sinks } =
            self.operands(inputs)?;
        let (dtype, shape) = (results[0].dtype, results[0].shape()?);
        let (size, limits) = (
            |x: &Tensor, axis: usize| x.shape()[axis] as i64,
            [0, 1].map(|at| limits.get(at).to_i64()),
        );
        let rows = past.map_or(0, |past| size(past[0], 2));
        let sizes = [rows, size(new[0], 2), mask.map_or(Self::ALL, |mask| size(mask, 3))];
        let (depth, cap) = (q.shape()[3], f64::from(self.softcap));
        let result = Tensor::build(dtype, &shape, |bytes| {
            for_each_index(&shape[..3], |row| {
                let [batch, head, query] = operands(row)?;
                let span = [0, 1, 2].map(|at| spans.at(&[batch, at]).to_i64());
                let [held, total, first] = self.resolve(span, limits, sizes)?;
                let (held, group) = (held as usize, head / (shape[1] / new[0].shape()[1]));
                let cell = |which: usize, key: usize, at: usize| match past.filter(|_| key < held) {
                    Some(past) => past[which].at(&[batch, group, key, at]).float(),
                    None => new[which].at(&[batch, group, key - held, at]).float(),
                };
                let score = |key: usize| {
                    let term = |at| q.at(&[batch, head, query, at]).float() * cell(0, key, at);
                    let dot = (0..depth).map(term).sum::<f64>() * f64::from(self.scale_for(depth));
                    let column = if limits[1] == 1 { 0 } else { key };
                    let mask =
                        mask.map_or(0.0, |own| own.at(&[batch, head, query, column]).float());
                    dtype
                        .round(
                            (if cap > 0.0 { (dot / cap).tanh() * cap } else { dot } + mask).into(),
                        )
                        .float()
                };
                let keys = self.window(first.saturating_add(query as i64), total);
                let mut weights = try_with_capacity(keys.len() + 1)?;
                weights
                    .extend(keys.clone().map(score).chain(sinks.map(|own| own.get(head).float())));
                let is_masked = weights.iter().all(|&w| w == f64::NEG_INFINITY);
                let is_odd = weights.iter().any(|&w| w.is_nan() || w == f64::INFINITY);
                match is_masked || is_odd && self.zero_nan_rows {
                    true => weights.fill(0.0),
                    false => Softmax::rescale(&mut weights, false),
                }
                let start =
                    if is_masked && total > 0 && !self.zero_masked_rows { f64::NAN } else { 0.0 };
                for at in 0..shape[3] {
                    let terms = keys.clone().zip(&weights).map(|(key, w)| w * cell(1, key, at));
                    let sum = terms.fold(start, |sum, term| sum + term);
                    dtype.write(bytes, offset(&shape[..3], row) * shape[3] + at, sum.into());
                }
                Ok(())
            })
        })?;
        Ok(vec![result])
    }
}

/// `(past, new, starts, length)`: the past with zeros up to a length along an axis, and with the new
/// elements in place of those from a start on. There is one int64 start, or one for each position
/// along the first axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Append {
    /// The axis.
    pub axis: usize,
}

impl Append {
    /// Refuses a start from which `count` new rows do not lie within a length.
    pub fn check_start(start: i64, count: usize, length: usize) -> Result<usize> {
        let fits = |start: &usize| start.checked_add(count).is_some_and(|end| end <= length);
        let problem =
            || invalid!("{count} new rows from {start} on do not fit a cache of {length}");
        usize::try_from(start).ok().filter(fits).ok_or_else(problem)
    }
}

impl Primitive for Append {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let [past, new, starts, length] = operands(inputs)?;
        past.expect_number()?;
        past.expect_axis(self.axis)?;
        new.expect_like(past)?;
        new.expect_rank(past.rank(), "the new rows")?;
        starts.expect(|dtype| dtype == DType::I64, "starts of int64")?;
        let (mut result, count) = (past.ty.clone(), starts.element_count());
        for axis in (0..past.rank()).filter(|&axis| axis != self.axis) {
            result.dims[axis] = past.dims[axis]
                .unify(new.dims[axis], "the cache's other sizes and the new rows'")?;
        }
        let fits = count.may_equal(Dim::ONE) || self.axis > 0 && count.may_equal(result.dims[0]);
        ensure!(fits, "expected a start for each of {} sequences, found {count}", result.dims[0]);
        let (length, rows) = (length.integer("the length")?, past.dims[self.axis]);
        let grows = length.as_int().zip(rows.as_int()).is_none_or(|(length, rows)| length >= rows);
        ensure!(grows, "a cache of {rows} rows cannot get a length of {length}");
        Ok(vec![result.with_dim(self.axis, length)])
    }

    fn eval(&self, inputs: &[&Tensor], results: &[ValueType]) -> Result<Vec<Tensor>> {
        let ([past, new, starts, _], axis) = (operands(inputs)?, self.axis);
        let (length, zero) = (results[0].shape()?[axis], Tensor::zeros(past.dtype(), &[])?);
        super::rearrange(results, |index| {
            let start = starts.get(if starts.len() == 1 { 0 } else { index[0] }).to_i64();
            let (count, mut source) = (new.shape()[axis], Shape::from(index));
            let row = index[axis].wrapping_sub(Self::check_start(start, count, length)?);
            source[axis] = row;
            Ok(match index[axis] < past.shape()[axis] {
                _ if row < count => (new, offset(new.shape(), &source)),
                true => (past, offset(past.shape(), index)),
                false => (&zero, 0),
            })
        })
    }

    fn sizing(&self) -> Sizing {
        Sizing::Operands(&[3])
    }
}
