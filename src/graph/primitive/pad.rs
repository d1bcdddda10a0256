//! Primitives that make a tensor longer.

use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use super::rearrange;
use crate::error::{Result, ensure, invalid};
use crate::graph::{Dim, Fact, Primitive, Sizing, ValueType, operands};
use crate::tensor::shape::offset;
use crate::tensor::{Shape, Tensor};

/// Joins any number of operands along an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Concat {
    /// The axis.
    pub axis: usize,
}

impl Primitive for Concat {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let (first, rest) = inputs.split_first().ok_or_else(|| invalid!("nothing to join"))?;
        first.expect_axis(self.axis)?;
        let mut joined = first.ty.clone();
        for part in rest {
            part.expect_like(first)?;
            part.expect_rank(first.rank(), "each part")?;
            for (axis, (dim, &size)) in joined.dims.iter_mut().zip(&part.dims).enumerate() {
                *dim = match axis == self.axis {
                    true => *dim + size,
                    false => dim.unify(size, "the parts' sizes along the other axes")?,
                };
            }
        }
        Ok(vec![joined])
    }

    fn eval(&self, inputs: &[&Tensor], results: &[ValueType]) -> Result<Vec<Tensor>> {
        let mut ends: Vec<usize> = inputs.iter().map(|part| part.shape()[self.axis]).collect();
        (1..ends.len()).for_each(|part| ends[part] += ends[part - 1]);
        rearrange(results, |index| {
            let which = ends.partition_point(|&end| end <= index[self.axis]);
            let (part, mut source) = (inputs[which], Shape::from(index));
            source[self.axis] -= ends[which] - part.shape()[self.axis];
            Ok((part, offset(part.shape(), &source)))
        })
    }
}

/// `(x, amounts, fill)`: adds elements around x. The amounts are those in front of each axis, then
/// those behind; a negative one removes elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
pub enum Pad {
    /// With the single element of `fill`.
    Constant,
    /// With the nearest element.
    Edge,
    /// With the mirror image, which does not repeat the edge.
    Reflect,
    /// With the elements from the far side.
    Wrap,
}

impl Pad {
    /// Where along an axis of `size` the result's element at `index` comes from, unless it is the fill.
    pub fn origin(self, index: usize, size: usize, [front, back]: [i64; 2]) -> Option<usize> {
        let kept = size as i64 + front.min(0) + back.min(0);
        Some((self.source(index as i64 - front.max(0), kept)? - front.min(0)) as usize)
    }

    /// Where in `0..size` the element at `position` comes from.
    fn source(self, position: i64, size: i64) -> Option<i64> {
        match self {
            _ if (0..size).contains(&position) => Some(position),
            Self::Constant => None,
            _ if size <= 0 => None,
            Self::Edge => Some(position.clamp(0, size - 1)),
            Self::Wrap => Some(position.rem_euclid(size)),
            Self::Reflect => {
                let period = (2 * size - 2).max(1);
                let phase = position.rem_euclid(period);
                Some(phase.min(period - phase))
            }
        }
    }
}

impl Primitive for Pad {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let [x, amounts, fill] = operands(inputs)?;
        fill.expect_like(x)?;
        fill.expect_single("the fill value")?;
        let amounts = amounts.integers("the list of paddings")?;
        let (expected, found) = (2 * x.rank(), amounts.len());
        ensure!(expected == found, "expected {expected} paddings, found {found}");
        let absurd = |amount: &Dim| amount.factor().unsigned_abs() > 1 << 60;
        ensure!(!amounts.iter().any(absurd), "the paddings {amounts:?} are too large");
        let padded = |axis: usize| x.dims[axis] + amounts[axis] + amounts[x.rank() + axis];
        Ok(vec![ValueType::new(x.dtype, (0..x.rank()).map(padded))])
    }

    fn eval(&self, inputs: &[&Tensor], results: &[ValueType]) -> Result<Vec<Tensor>> {
        let [x, amounts, fill] = operands(inputs)?;
        rearrange(results, |index| {
            let source = |axis: usize| {
                let amounts = [axis, index.len() + axis].map(|at| amounts.get(at).to_i64());
                self.origin(index[axis], x.shape()[axis], amounts)
            };
            let source: Option<Shape> = (0..index.len()).map(source).collect();
            Ok(source.map_or((fill, 0), |source| (x, offset(x.shape(), &source))))
        })
    }

    fn sizing(&self) -> Sizing {
        Sizing::Operands(&[1])
    }
}
