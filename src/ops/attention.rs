//! Attention over several heads, and what goes with it in transformers.

use super::Builder;
use crate::error::{Result, ensure};
use crate::graph::primitive::Binary;
use crate::graph::{Dim, Value};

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
