//! Primitives that write at positions which are data: the inverses of the gathers.

use serde::{Deserialize, Serialize};

use super::{Binary, GatherElements, GatherNd};
use crate::error::Result;
use crate::graph::{Fact, Primitive, ValueType, operands};
use crate::tensor::shape::{for_each_index, offset};
use crate::tensor::{DType, Tensor, try_collect};

/// `(x, indices, updates)`: x, with the updates where [`GatherElements`] would read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ScatterElements {
    /// The axis.
    pub axis: usize,
    /// How an update meets the element in its place. Without it, the last update wins.
    pub combine: Option<Binary>,
}

impl Primitive for ScatterElements {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        infer(&GatherElements { axis: self.axis }, self.combine, inputs)
    }

    fn eval(&self, inputs: &[&Tensor], _: &[ValueType]) -> Result<Vec<Tensor>> {
        let [x, indices, updates] = operands(inputs)?;
        let gather = GatherElements { axis: self.axis };
        scatter(x, updates, self.combine, |index| gather.position(x, indices, index))
    }
}

/// `(x, indices, updates)`: x, with the updates where [`GatherNd`] would read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ScatterNd {
    /// How an update meets the element in its place. Without it, the last update wins.
    pub combine: Option<Binary>,
}

impl Primitive for ScatterNd {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        infer(&GatherNd { batch_rank: 0 }, self.combine, inputs)
    }

    fn eval(&self, inputs: &[&Tensor], _: &[ValueType]) -> Result<Vec<Tensor>> {
        let [x, indices, updates] = operands(inputs)?;
        let gather = GatherNd { batch_rank: 0 };
        scatter(x, updates, self.combine, |index| gather.position(x, indices, index))
    }
}

fn infer(
    gather: &dyn Primitive,
    combine: Option<Binary>,
    inputs: &[&Fact],
) -> Result<Vec<ValueType>> {
    let [x, indices, updates] = operands(inputs)?;
    updates.expect_like(x)?;
    if let Some(combine) = combine {
        combine.infer(&[x, x])?[0].expect_like(x)?;
    }
    updates.expect_dims(&gather.infer(&[x, indices])?[0].dims, "the updates")?;
    Ok(vec![x.ty.clone()])
}

fn scatter(
    x: &Tensor,
    updates: &Tensor,
    combine: Option<Binary>,
    position: impl Fn(&[usize]) -> Result<usize>,
) -> Result<Vec<Tensor>> {
    let dtype = x.dtype();
    if dtype == DType::Str {
        let mut strings = try_collect(x.strings().iter().map(Ok))?;
        for_each_index(updates.shape(), |index| {
            strings[position(index)?] = &updates.strings()[offset(updates.shape(), index)];
            Ok(())
        })?;
        return Ok(vec![Tensor::from_strings(x.shape(), strings)?]);
    }
    let result = Tensor::build(dtype, x.shape(), |bytes| {
        bytes.copy_from_slice(x.bytes());
        for_each_index(updates.shape(), |index| {
            let (at, update) = (position(index)?, updates.at(index));
            let new = combine.map_or(Ok(update), |op| op.apply(dtype.read(bytes, at), update))?;
            dtype.write(bytes, at, new);
            Ok(())
        })
    })?;
    Ok(vec![result])
}
