//! Matrix products. The axes before the last two are batch axes, and broadcast.

use serde::{Deserialize, Serialize};

use super::{Binary, Softmax, tabulate};
use crate::error::{Result, invalid};
use crate::graph::stored::float;
use crate::graph::{Dim, Fact, Primitive, ValueType, broadcast, operands};
use crate::tensor::shape::{for_each_index, offset};
use crate::tensor::{Scalar, Tensor, try_with_capacity};

/// The batch sizes of a stack of matrices, and the size of each.
fn matrices(x: &ValueType) -> Result<(&[Dim], [Dim; 2])> {
    let split = x.dims.split_last_chunk().map(|(batch, &sizes)| (batch, sizes));
    split.ok_or_else(|| invalid!("expected a rank of 2 or more, found {x}"))
}

/// Reads the matrix of `x` that the batch index `batch` broadcasts from.
fn matrix<'a>(x: &'a Tensor, batch: &[usize]) -> impl Fn(usize, usize) -> Scalar + use<'a> {
    let (stack, sizes) = x.shape().split_at(x.shape().len() - 2);
    let first = offset(stack, batch) * sizes[0];
    move |row, column| x.get(first * sizes[1] + offset(sizes, &[row, column]))
}

/// `(a, b)`: the product of [.., m, k] and [.., k, n].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MatMul {
    /// Whether b is [.., n, k], as the weights of most layers are stored.
    pub transposed: bool,
}

impl Primitive for MatMul {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let [a, b] = operands(inputs)?;
        a.expect_number()?;
        b.expect_like(a)?;
        let ((a_batch, [m, k]), (b_batch, [rows, columns])) = (matrices(a)?, matrices(b)?);
        let (depth, n) = if self.transposed { (columns, rows) } else { (rows, columns) };
        k.unify(depth, "the inner sizes of a matrix product")?;
        Ok(vec![ValueType::new(a.dtype, broadcast(a_batch, b_batch)?.into_iter().chain([m, n]))])
    }

    fn eval(&self, inputs: &[&Tensor], results: &[ValueType]) -> Result<Vec<Tensor>> {
        let depth = inputs[0].shape()[inputs[0].shape().len() - 1];
        tabulate(results, |index| {
            let (batch, at) = index.split_at(index.len() - 2);
            let (a, b) = (matrix(inputs[0], batch), matrix(inputs[1], batch));
            (0..depth).try_fold(Scalar::ZERO, |sum, k| {
                let weight = if self.transposed { b(at[1], k) } else { b(k, at[1]) };
                Binary::Add.apply(sum, Binary::Mul.apply(a(at[0], k), weight)?)
            })
        })
    }
}

/// `(q, k, v)` or `(q, k, v, mask)`: softmax(`scale` · q kᵀ + mask) v, for q of [.., queries, d],
/// k of [.., keys, d] and v of [.., keys, e]. The mask broadcasts with the scores.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Attention {
    /// The factor on the scores.
    #[serde(with = "float")]
    pub scale: f32,
    /// Whether a query whose scores are all −∞ gives zeros, and not NaN.
    pub zero_masked_rows: bool,
    /// Whether a query with a score that is NaN or +∞ has weights of zero, and not of NaN.
    #[serde(default)]
    pub zero_nan_rows: bool,
}

impl Primitive for Attention {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let mask = inputs.get(3);
        let [q, k, v] = operands(&inputs[..inputs.len() - usize::from(mask.is_some())])?;
        q.expect_float()?;
        let mut scores = MatMul { transposed: true }.infer(&[q, k])?.remove(0);
        if let Some(mask) = mask {
            mask.expect_like(q)?;
            scores.dims = broadcast(&scores.dims, &mask.dims)?;
        }
        MatMul { transposed: false }.infer(&[&scores.into(), v])
    }

    fn eval(&self, inputs: &[&Tensor], results: &[ValueType]) -> Result<Vec<Tensor>> {
        let (dtype, shape) = (results[0].dtype, results[0].shape()?);
        let (rows, width) = (&shape[..shape.len() - 1], shape[shape.len() - 1]);
        let from_end = |x: &Tensor, axis: usize| x.shape()[x.shape().len() - axis];
        let (depth, keys) = (from_end(inputs[0], 1), from_end(inputs[2], 2));
        let result = Tensor::build(dtype, &shape, |bytes| {
            let mut weights = try_with_capacity(keys)?;
            for_each_index(rows, |row| {
                let (batch, query) = (&row[..row.len() - 1], row[row.len() - 1]);
                let [q, k, v] = [0, 1, 2].map(|operand| matrix(inputs[operand], batch));
                weights.clear();
                weights.extend((0..keys).map(|key| {
                    let dot: f64 =
                        (0..depth).map(|d| q(query, d).float() * k(key, d).float()).sum();
                    let mask = inputs.get(3).map(|mask| mask.at(&[row, &[key]].concat()).float());
                    // Rounding decides whether a huge mask swallows the score.
                    dtype.round((f64::from(self.scale) * dot + mask.unwrap_or(0.0)).into()).float()
                }));
                let is_zeroed = match weights.iter().all(|&w| w == f64::NEG_INFINITY) {
                    true => self.zero_masked_rows,
                    false => {
                        self.zero_nan_rows
                            && weights.iter().any(|&w| w.is_nan() || w == f64::INFINITY)
                    }
                };
                if is_zeroed {
                    weights.fill(0.0)
                } else {
                    Softmax::rescale(&mut weights, false)
                }
                for column in 0..width {
                    let terms =
                        weights.iter().enumerate().map(|(key, w)| w * v(key, column).float());
                    dtype.write(
                        bytes,
                        offset(rows, row) * width + column,
                        terms.sum::<f64>().into(),
                    );
                }
                Ok(())
            })
        })?;
        Ok(vec![result])
    }
}
