//! Attention with all that decoders add to it: a cache, shared heads, windows, caps and sinks.

use super::Builder;
use crate::error::Result;
use crate::graph::primitive::{Attention, AttentionOperands, CachedAttention, ShortMask};
use crate::graph::{Dim, Value};
use crate::tensor::DType;

/// How queries attend. The default is plain attention, in which a query that sees no key gives zeros.
#[derive(Clone, Copy, Debug)]
pub struct Attending {
    /// The scale, the cap and the window.
    pub op: CachedAttention,
    /// The keys and the values that come before the new ones.
    pub past: Option<[Value; 2]>,
    /// Added to the scores, [batch, heads, queries, keys], to which it broadcasts.
    pub bias: Option<Value>,
    /// A further score for each head.
    pub sinks: Option<Value>,
    /// The keys that the past holds, if not all. It is an int64, or one for each sequence.
    pub held: Option<Value>,
    /// Likewise the keys that count.
    pub total: Option<Value>,
    /// Likewise the position of the first query, unless that follows the past.
    pub first: Option<Value>,
}

impl Default for Attending {
    fn default() -> Self {
        let op = CachedAttention { zero_masked_rows: true, ..CachedAttention::default() };
        Self { op, past: None, bias: None, sinks: None, held: None, total: None, first: None }
    }
}

impl Builder {
    /// Attention of q, k and v, each [batch, heads, length, size]. Neighbouring heads of q share
    /// one of k and v if those have fewer.
    pub fn attention(&mut self, how: &Attending, [q, k, v]: [Value; 3]) -> Result<Value> {
        let [_, heads, _, depth] = self.dims_of_rank(q, "the queries")?;
        let [_, groups, keys, _] = self.dims_of_rank(k, "the keys")?;
        let Attending { op, past, bias, sinks, total, .. } = *how;
        let is_covered = |bias: Value| {
            op.short_mask == ShortMask::Broadcasts || self[bias].dims.last() == Some(&keys)
        };
        let is_plain = (op.behind, op.ahead, past, sinks, total) == (None, None, None, None, None)
            && op.softcap <= 0.0
            && heads == groups
            && bias.is_none_or(is_covered);
        let scale = op.scale.or(depth.known().map(|depth| op.scale_for(depth)));
        let Some(scale) = scale.filter(|_| is_plain) else {
            let (op, operands) = self.attention_operands(how, [q, k, v])?.list(op);
            return self.apply(op, &operands);
        };
        let operands = Vec::from_iter([q, k, self.cast(v, self[q].dtype)?].into_iter().chain(bias));
        let CachedAttention { zero_masked_rows, zero_nan_rows, .. } = op;
        self.apply(Attention { scale, zero_masked_rows, zero_nan_rows }, &operands)
    }

    /// The operands of the primitive that attends in this way.
    pub fn attention_operands(
        &mut self,
        how: &Attending,
        [q, k, v]: [Value; 3],
    ) -> Result<AttentionOperands<Value>> {
        let Attending { past, bias, sinks, held, total, first, .. } = *how;
        let (dtype, all) = (self[q].dtype, Dim::int(CachedAttention::ALL));
        let mask = bias.map(|bias| self.with_rank(bias, 4)).transpose()?;
        let rows = past.map_or(Ok(Dim::int(0)), |[keys, _]| self.dim(keys, 2))?;
        let limits = self.sizes(&[rows, mask.map_or(all, |mask| self[mask].dims[3])])?;
        let held = held.map_or_else(|| self.size_value(rows), Ok)?;
        let total = total.map_or_else(|| self.size_value(all), Ok)?;
        let spans = self.spans([held, total, first.unwrap_or(held)])?;
        let past = past.map(|[k, v]| self.cast(v, dtype).map(|v| [k, v])).transpose()?;
        Ok(AttentionOperands {
            q,
            new: [k, self.cast(v, dtype)?],
            spans,
            limits,
            past,
            mask,
            sinks,
        })
    }

    /// Three int64s, or vectors of them, as the columns of a matrix.
    pub fn spans(&mut self, columns: [Value; 3]) -> Result<Value> {
        let mut counts = columns.iter().map(|&column| self[column].element_count());
        let rows = counts.find(|&count| count != Dim::ONE).unwrap_or(Dim::ONE);
        let columns = columns.map(|column| {
            let column = self.cast(column, DType::I64)?;
            let column = self.reshape(column, &[self[column].element_count(), Dim::ONE])?;
            if self[column].dims[0] == rows {
                Ok(column)
            } else {
                self.broadcast(column, &[rows, Dim::ONE])
            }
        });
        let columns = columns.into_iter().collect::<Result<Vec<_>>>()?;
        self.concat(&columns, 1)
    }

    /// `x` with axes of size 1 in front, up to a rank.
    pub fn with_rank(&mut self, x: Value, rank: usize) -> Result<Value> {
        let added = rank.saturating_sub(self.rank(x)?) as i64;
        self.unsqueeze(x, &Vec::from_iter(0..added))
    }
}
