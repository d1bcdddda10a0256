//! The primitives of decoders in terms of plainer ones: for gradients, for export, and for devices
//! that have no kernel for them.

use super::Builder;
use super::term::{binary, less, select, unary};
use crate::error::Result;
use crate::graph::primitive::*;
use crate::graph::{Dim, Op, Value};
use crate::tensor::DType;

/// Attention with all its keys in one value, and all that hides any of them in the bias. The heads
/// of each are [groups, heads of a group or 1].
struct Flattened {
    q: Value,
    new: [Value; 2],
    bias: Value,
    scale: f32,
}

impl Builder {
    /// The result of such a primitive, or none for any other.
    pub fn unfold(&mut self, op: &Op, inputs: &[Value]) -> Result<Option<Value>> {
        Ok(Some(match *op {
            Op::CachedAttention(op) => self.unfold_attention(op, op.operands(inputs)?)?,
            Op::Append(Append { axis }) => {
                self.unfold_append(axis, crate::graph::operands(inputs)?)?
            }
            Op::BlockMatMul(BlockMatMul { format, .. }) => {
                let weights = self.decode(format, &inputs[1..])?;
                let weights = self.cast(weights, self[inputs[0]].dtype)?;
                self.apply(MatMul { transposed: true }, &[inputs[0], weights])?
            }
            Op::BlockGather(BlockGather { format }) => {
                self.decode_chosen(Some(format), &inputs[1..], inputs[0])?
            }
            Op::ExpertMatMul(ExpertMatMul { format, .. }) => {
                let (x, last) = (inputs[0], inputs.len() - 1);
                let weights = self.decode_chosen(format, &inputs[1..last], inputs[last])?;
                let operands = [self.unsqueeze(x, &[2])?, self.cast(weights, self[x].dtype)?];
                let product = self.apply(MatMul { transposed: true }, &operands)?;
                self.squeeze(product, &[2])?
            }
            _ => return Ok(None),
        }))
    }

    fn decode_chosen(
        &mut self,
        format: Option<BlockFormat>,
        weights: &[Value],
        indices: Value,
    ) -> Result<Value> {
        let chosen = weights.iter().map(|&table| self.gather(table, indices, 0));
        let chosen = chosen.collect::<Result<Vec<_>>>()?;
        format.map_or(Ok(chosen[0]), |format| self.decode(format, &chosen))
    }

    fn unfold_append(
        &mut self,
        axis: usize,
        [past, new, starts, length]: [Value; 4],
    ) -> Result<Value> {
        let (dims, rows) = (self.dims(new)?, self.size_value(self[past].dims[axis])?);
        let missing = self.cast(length, DType::I64).and_then(|length| self.sub(length, rows))?;
        let amounts = [self.ints(&[0])?, self.ravel(missing)?];
        let amounts = self.concat(&amounts, 0)?;
        let longer = self.pad(Pad::Constant, [past, amounts], None, Some(&[axis as i64]))?;
        let starts =
            self.ravel(starts).and_then(|starts| self.along_axis(starts, dims.len() - 1))?;
        let steps = self.positions(dims[axis], dims.len() - 1 - axis)?;
        let places = self.add(steps, starts).and_then(|places| self.broadcast(places, &dims))?;
        self.apply(ScatterElements { axis, combine: None }, &[longer, places, new])
    }

    fn unfold_attention(
        &mut self,
        op: CachedAttention,
        all: AttentionOperands<Value>,
    ) -> Result<Value> {
        let flat @ Flattened { q, new: [k, v], bias, scale } = self.flatten_attention(op, all)?;
        let CachedAttention { zero_masked_rows, zero_nan_rows, .. } = op;
        let result = if op.softcap > 0.0 {
            let [.., weights] = self.stages(op, &flat)?;
            let weights = self.cast(weights, self[v].dtype)?;
            self.matmul(weights, v)?
        } else {
            self.apply(Attention { scale, zero_masked_rows, zero_nan_rows }, &[q, k, v, bias])?
        };
        self.ungroup_heads(result)
    }

    /// The scores of attention, [batch, heads, queries, keys], when they are scaled, capped, biased
    /// and normalised.
    pub fn attention_stages(
        &mut self,
        op: CachedAttention,
        operands: AttentionOperands<Value>,
    ) -> Result<Vec<Value>> {
        let flat = self.flatten_attention(op, operands)?;
        self.stages(op, &flat)?.into_iter().map(|stage| self.ungroup_heads(stage)).collect()
    }

    fn stages(&mut self, op: CachedAttention, flat: &Flattened) -> Result<[Value; 4]> {
        let operands = [self.widen(flat.q)?, self.widen(flat.new[0])?];
        let products = self.apply(MatMul { transposed: true }, &operands)?;
        let (scaled, cap) = (self.scale(products, flat.scale)?, f64::from(op.softcap));
        let capped = match cap > 0.0 {
            true => self.compute(unary(Unary::Tanh, scaled / cap) * cap, scaled)?,
            false => scaled,
        };
        let biased = self.widen(flat.bias).and_then(|bias| self.add(capped, bias))?;
        let (best, weights) =
            (self.reduce(Reduction::Max, biased, &[-1], true)?, self.softmax(biased, -1, false)?);
        let weights = select(binary(Binary::Equal, best, f64::NEG_INFINITY), 0.0, weights);
        Ok([scaled, capped, biased, self.compute(weights, biased)?])
    }

    fn flatten_attention(
        &mut self,
        op: CachedAttention,
        all: AttentionOperands<Value>,
    ) -> Result<Flattened> {
        let AttentionOperands { mut q, mut new, past, mask, sinks, .. } = all;
        let ([_, heads, queries, depth], groups) =
            (self.dims_of_rank(q, "q")?, self[new[0]].dims[1]);
        let [held, total, first, columns] = self.resolve_spans(op, all)?;
        let steps = self.positions(self[new[0]].dims[2], 0)?;
        let mut positions = self.add(held, steps)?;
        if let Some(past) = past {
            // A row that the cache does not hold lies beyond all others, and may have any numbers.
            let rows = self.positions(self[past[0]].dims[2], 0)?;
            let is_held = self.compute(less(rows, held), rows)?;
            let own = self.select(is_held, rows, total)?;
            positions = self.concat(&[own, positions], -1)?;
            let is_held = self.move_axis(is_held, -1, -2)?;
            for (new, past) in new.iter_mut().zip(past) {
                let past = self.compute(select(is_held, past, 0.0), past)?;
                let batch =
                    self.broadcast(*new, &[self[past].dims[0], Dim::ONE, Dim::ONE, Dim::ONE])?;
                let past =
                    self.broadcast(past, &[self[batch].dims[0], Dim::ONE, Dim::ONE, Dim::ONE])?;
                *new = self.concat(&[past, batch], 2)?;
            }
        }
        let ahead = positions - (self.positions(queries, 1)? + first);
        let mut allowed = less(positions, total);
        for (reach, sign) in [(op.ahead, 1.0), (op.behind, -1.0)] {
            let Some(reach) = reach.map(f64::from) else { continue };
            allowed = binary(Binary::And, allowed, less(ahead.clone() * sign, reach + 1.0));
        }
        let mut bias = self.scalar_like(q, 0)?;
        if let Some(mask) = mask {
            let places = self.compute(binary(Binary::Min, positions, columns - 1.0), positions)?;
            let [batch, heads, queries, _] = self.dims_of_rank(mask, "the mask")?;
            let places = self.broadcast(places, &[batch, heads, queries, Dim::ONE])?;
            let mask =
                self.broadcast(mask, &[self[places].dims[0], Dim::ONE, Dim::ONE, Dim::ONE])?;
            bias = self.apply(GatherElements { axis: 3 }, &[mask, places])?;
        }
        let allowed = self.compute(allowed, positions)?;
        bias = self.compute(select(allowed, bias, f64::NEG_INFINITY), q)?;
        if let Some(sinks) = sinks {
            // A sink is the bias of one more key, which is zero, and whose value is zero.
            let (sinks, amounts) = (self.along_axis(sinks, 2)?, self.ints(&[0, 1])?);
            bias = self.broadcast(bias, &[heads, Dim::ONE, Dim::ONE])?;
            let sinks = self.broadcast(sinks, &self[bias].with_dim(3, Dim::ONE).dims)?;
            bias = self.concat(&[bias, sinks], -1)?;
            for own in &mut new {
                *own = self.pad(Pad::Constant, [*own, amounts], None, Some(&[2]))?;
            }
        }
        let scale = op.scale.or(depth.known().map(|depth| op.scale_for(depth)));
        if scale.is_none() {
            let size = self.size_value(depth).and_then(|size| self.cast(size, self[q].dtype))?;
            q = self.compute(q / unary(Unary::Sqrt, size), q)?;
        }
        bias = match self[bias].dims[1] {
            Dim::ONE => self.unsqueeze(bias, &[1])?,
            _ => self
                .broadcast(bias, &[heads, Dim::ONE, Dim::ONE])
                .and_then(|bias| self.group_heads(bias, groups))?,
        };
        let new = [self.unsqueeze(new[0], &[2])?, self.unsqueeze(new[1], &[2])?];
        Ok(Flattened { q: self.group_heads(q, groups)?, new, bias, scale: scale.unwrap_or(1.0) })
    }

    /// What [`CachedAttention::resolve`] gives, each as [batch, 1, 1, 1], and the mask's columns.
    fn resolve_spans(
        &mut self,
        op: CachedAttention,
        all: AttentionOperands<Value>,
    ) -> Result<[Value; 4]> {
        let mut entry = |list: Value, at: i64| {
            self.slice(list, -1, [at, at + 1, 1]).and_then(|column| self.along_axis(column, 2))
        };
        let [held, total, first] =
            [entry(all.spans, 0)?, entry(all.spans, 1)?, entry(all.spans, 2)?];
        let [rows, columns] = [entry(all.limits, 0)?, entry(all.limits, 1)?];
        let (count, every) = (
            self.size_value(self[all.new[0]].dims[2])?,
            self.scalar(DType::I64, CachedAttention::ALL)?,
        );
        let total =
            self.compute(select(binary(Binary::Equal, total, every), held + count, total), held)?;
        let outside = |x: Value, most| binary(Binary::Or, less(x, 0.0), less(most, x));
        let mut is_wrong =
            binary(Binary::Or, outside(held, rows + 0.0), outside(total, held + count));
        if op.short_mask != ShortMask::Hides {
            let single = if op.short_mask == ShortMask::Broadcasts { 1.0 } else { -1.0 };
            let is_short = binary(
                Binary::And,
                less(columns, total),
                unary(Unary::Not, binary(Binary::Equal, columns, single)),
            );
            is_wrong = binary(Binary::Or, is_wrong, is_short);
        }
        // Only an index can fail a run.
        let (index, source) =
            (self.compute(select(is_wrong, 1.0, 0.0), held)?, self.source().clone());
        self.set_source(format!("{source}: a length that does not fit the cache or the mask"));
        let zero = self.ints(&[0]).and_then(|zeros| self.gather(zeros, index, 0))?;
        self.set_source(source);
        let total = match op.short_mask {
            ShortMask::Hides => binary(Binary::Min, total, columns) + zero,
            _ => total + zero,
        };
        Ok([held, self.compute(total, held)?, first, columns])
    }

    /// Splits the axis of heads, so that a shared head broadcasts and is not copied.
    fn group_heads(&mut self, x: Value, groups: Dim) -> Result<Value> {
        let [batch, heads, rows, size] = self.dims_of_rank(x, "a value with heads")?;
        self.reshape(
            x,
            &[batch, groups, heads.exact_div(groups).unwrap_or(Dim::UNKNOWN), rows, size],
        )
    }

    fn ungroup_heads(&mut self, x: Value) -> Result<Value> {
        let [batch, groups, heads, rows, size] = self.dims_of_rank(x, "a value with groups")?;
        self.reshape(x, &[batch, groups * heads, rows, size])
    }
}
