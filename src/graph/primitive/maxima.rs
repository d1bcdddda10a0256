//! The gradient of a max pool, and the gradient of that.

use serde::{Deserialize, Serialize};

use super::{Pool, Sweep};
use crate::error::Result;
use crate::graph::{Fact, Primitive, ValueType, operands};
use crate::tensor::Tensor;
use crate::tensor::shape::{for_each_index, offset};

/// `(image, values)`: moves values between the windows of a pool and the places of their maxima
/// in the image. Of equal elements the first counts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AtMaxima {
    /// The windows.
    pub pool: Pool,
    /// Whether each window has a value, which is added at its maximum. If not, each element of the
    /// image has one, and each window picks that of its maximum.
    pub spreads: bool,
}

impl Primitive for AtMaxima {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let [image, values] = operands(inputs)?;
        image.expect_float()?;
        values.expect_like(image)?;
        let pooled = self.pool.infer(&[image])?.remove(0);
        let [from, to] = if self.spreads { [&pooled, &image.ty] } else { [&image.ty, &pooled] };
        values.expect_dims(&from.dims, "the values")?;
        Ok(vec![to.clone()])
    }

    fn eval(&self, inputs: &[&Tensor], results: &[ValueType]) -> Result<Vec<Tensor>> {
        let ([image, values], shape) = (operands(inputs)?, results[0].shape()?);
        let sweeps = self.pool.window.sweeps(image.shape(), &self.pool.taps)?;
        let pixels: usize = sweeps.iter().map(|sweep| sweep.input).product();
        let (dtype, channels) = (image.dtype(), shape[shape.len() - 1]);
        let pooled = if self.spreads { values.shape() } else { &shape };
        let result = Tensor::build(dtype, &shape, |bytes| {
            for_each_index(pooled, |index| {
                let mut best = None;
                Sweep::for_each_tap(&sweeps, &index[1..], |_, pixel| {
                    let at = (index[0] * pixels + pixel) * channels + index[index.len() - 1];
                    if best.is_none_or(|best| image.get(at).rank(image.get(best)).is_gt()) {
                        best = Some(at);
                    }
                });
                if let Some(best) = best {
                    let window = offset(pooled, index);
                    let (from, to) = if self.spreads { (window, best) } else { (best, window) };
                    let sum = dtype.read(bytes, to).float() + values.get(from).float();
                    dtype.write(bytes, to, sum.into());
                }
                Ok(())
            })
        })?;
        Ok(vec![result])
    }
}
