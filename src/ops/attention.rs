//! Attention over several heads, and what goes with it in transformers.

use super::Builder;
use crate::error::{Result, ensure};
use crate::graph::primitive::{Attention, Binary, MatMul, Reduction, Unary};
use crate::graph::{Dim, Value};

/// How queries are scored against keys.
#[derive(Clone, Copy, Debug)]
pub struct Scoring {
    /// The factor on the products, or one over the root of a head's size.
    pub scale: Option<f32>,
    /// If it is positive, the bound that tanh squeezes the scores under.
    pub softcap: f32,
    /// Added to the scores, [batch, heads, queries, keys], to which it broadcasts.
    pub bias: Option<Value>,
}

impl Builder {
    /// [batch, length, heads · size] as [batch, heads, length, size].
    pub fn split_heads(&mut self, x: Value, heads: usize) -> Result<Value> {
        let dims = self.dims_of_rank::<3>(x, "an input with its heads side by side")?;
        let width = self.size(x, 2)?;
        ensure!(heads > 0 && width % heads == 0, "cannot split {width} into {heads} heads");
        let split = self.reshape(x, &[dims[0], dims[1], heads.into(), (width / heads).into()])?;
        self.move_axis(split, 2, 1)
    }

    /// The inverse of [`Builder::split_heads`].
    pub fn merge_heads(&mut self, x: Value) -> Result<Value> {
        let [batch, heads, length, size] = self.dims_of_rank(x, "a value with heads")?;
        let moved = self.move_axis(x, 1, 2)?;
        self.reshape(moved, &[batch, length, heads * size])
    }

    /// `x` with each slice along axis 1 repeated, so that there are `heads` of them.
    pub fn repeat_heads(&mut self, x: Value, heads: usize) -> Result<Value> {
        let own = self.size(x, 1)?;
        ensure!(own > 0 && heads.is_multiple_of(own), "{own} heads cannot be shared among {heads}");
        if own == heads {
            return Ok(x);
        }
        let positions = self.positions(heads.into(), 0)?;
        let sources = self.with_scalar(Binary::Div, positions, heads / own)?;
        self.gather(x, sources, 1)
    }

    /// A bias of 0 where `allowed` holds and `penalty` elsewhere, in the element type of `like`.
    pub fn mask_bias(&mut self, allowed: Value, like: Value, penalty: f32) -> Result<Value> {
        let (zero, penalty) = (self.scalar_like(like, 0)?, self.scalar_like(like, penalty)?);
        self.select(allowed, zero, penalty)
    }

    /// Attention of q, k and v, each [batch, heads, length, size]. Neighbouring heads of q share
    /// one of k and v if those have fewer. A query that may attend to no key gives zeros.
    pub fn attention(&mut self, scoring: &Scoring, [q, k, v]: [Value; 3]) -> Result<Value> {
        if scoring.softcap > 0.0 {
            let [.., weights] = self.attention_stages(scoring, q, k)?;
            let (v, weights) =
                (self.repeat_heads(v, self.size(q, 1)?)?, self.cast(weights, self[v].dtype)?);
            return self.matmul(weights, v);
        }
        let [batch, heads, queries, _] = self.dims_of_rank(q, "the queries")?;
        let [_, groups, ..] = self.dims_of_rank::<4>(k, "the keys")?;
        let [.., width] = self.dims_of_rank::<4>(v, "the values")?;
        let mut operands = vec![q, k, self.cast(v, self[q].dtype)?];
        operands.extend(scoring.bias);
        if heads != groups {
            let groups = self.size(k, 1)?;
            operands =
                operands.iter().map(|&x| self.group_heads(x, groups)).collect::<Result<_>>()?;
        }
        let scale = self.attention_scale(scoring, q)?;
        let attention = Attention { scale, zero_masked_rows: true, zero_nan_rows: false };
        let result = self.apply(attention, &operands)?;
        if heads == groups {
            Ok(result)
        } else {
            self.reshape(result, &[batch, heads, queries, width])
        }
    }

    /// Splits the axis of heads, if `x` has one, so that a shared head broadcasts and is not copied.
    fn group_heads(&mut self, x: Value, groups: usize) -> Result<Value> {
        let mut dims = self.dims(x)?;
        let Some(axis) = dims.len().checked_sub(3) else { return Ok(x) };
        let heads = self.size(x, -3)?;
        let groups = if heads == 1 { 1 } else { groups };
        ensure!(groups > 0 && heads % groups == 0, "{groups} heads cannot be shared among {heads}");
        dims[axis] = (heads / groups).into();
        dims.insert(axis, groups.into());
        self.reshape(x, &dims)
    }

    fn attention_scale(&self, scoring: &Scoring, q: Value) -> Result<f32> {
        scoring.scale.map_or_else(|| Ok((self.size(q, -1)? as f32).sqrt().recip()), Ok)
    }

    /// The scores of [`Builder::attention`] when they are scaled, capped, biased, and normalised.
    pub fn attention_stages(
        &mut self,
        scoring: &Scoring,
        q: Value,
        k: Value,
    ) -> Result<[Value; 4]> {
        let (scale, k) =
            (self.attention_scale(scoring, q)?, self.repeat_heads(k, self.size(q, 1)?)?);
        let operands = [self.widen(q)?, self.widen(k)?];
        let products = self.apply(MatMul { transposed: true }, &operands)?;
        let scaled = self.scale(products, scale)?;
        let mut capped = scaled;
        if scoring.softcap > 0.0 {
            capped = self.with_scalar(Binary::Div, capped, scoring.softcap)?;
            capped = self.apply(Unary::Tanh, &[capped])?;
            capped = self.scale(capped, scoring.softcap)?;
        }
        let bias = scoring.bias.map(|bias| self.widen(bias)).transpose()?;
        let biased = self.affine(capped, None, bias)?;
        let best = self.reduce(Reduction::Max, biased, &[-1], true)?;
        let masked = self.with_scalar(Binary::Equal, best, f64::NEG_INFINITY)?;
        let (zero, weights) = (self.scalar_like(biased, 0)?, self.softmax(biased, -1, false)?);
        Ok([scaled, capped, biased, self.select(masked, zero, weights)?])
    }

    /// How far each key lies ahead of each query, as [queries, keys]. The first query is level with
    /// the key at `offset`, which may have axes before those two.
    pub fn key_distances(
        &mut self,
        [queries, keys]: [Dim; 2],
        offset: Option<Value>,
    ) -> Result<Value> {
        let (queries, keys) = (self.positions(queries, 1)?, self.positions(keys, 0)?);
        let queries = self.affine(queries, None, offset)?;
        self.sub(keys, queries)
    }

    /// Rotates pairs of the first elements along the last axis by angles, whose cosines and sines
    /// have an element for each pair. A pair is two neighbours if `interleaved`, else half apart.
    pub fn rotate_pairs(
        &mut self,
        x: Value,
        [cos, sin]: [Value; 2],
        interleaved: bool,
    ) -> Result<Value> {
        let (pairs, size) = (self.size(cos, -1)? as i64, self.size(x, -1)? as i64);
        ensure!(2 * pairs <= size, "cannot rotate {pairs} pairs in a head of size {size}");
        let halves = match interleaved {
            true => [[0, 2 * pairs, 2], [1, 2 * pairs, 2]],
            false => [[0, pairs, 1], [pairs, 2 * pairs, 1]],
        };
        let (a, b) = (self.slice(x, -1, halves[0])?, self.slice(x, -1, halves[1])?);
        let terms = [self.mul(a, cos)?, self.mul(b, sin)?, self.mul(a, sin)?, self.mul(b, cos)?];
        let turned = [self.sub(terms[0], terms[1])?, self.add(terms[2], terms[3])?];
        let turned = self.stack(&turned, if interleaved { -1 } else { -2 })?;
        let dims = self[x].with_dim(self.axis(x, -1)?, Dim::int(2 * pairs)).dims;
        let turned = self.reshape(turned, &dims)?;
        if 2 * pairs == size {
            return Ok(turned);
        }
        let rest = self.slice(x, -1, [2 * pairs, size, 1])?;
        self.concat(&[turned, rest], -1)
    }
}
