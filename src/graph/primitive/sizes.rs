//! Primitives that make numbers out of sizes.

use serde::{Deserialize, Serialize};

use super::{Binary, tabulate};
use crate::error::{Result, ensure};
use crate::graph::{Dim, Fact, Primitive, Sizing, ValueType, operands};
use crate::tensor::{DType, Scalar, Tensor};

/// An integer times some sizes of a node's operands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SizeProduct {
    /// The integer.
    pub factor: i64,
    /// The operand and axis of each size.
    pub sizes: Vec<(usize, usize)>,
}

/// An int64 tensor computed from the shapes of the operands, whose elements are not read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sizes {
    /// The elements of the result.
    pub products: Vec<SizeProduct>,
}

impl Sizes {
    /// The elements, given the `size` of each operand along each axis.
    pub fn of(&self, size: impl Fn(usize, usize) -> Dim) -> Vec<Dim> {
        let value = |SizeProduct { factor, sizes }: &SizeProduct| {
            Dim::int(*factor) * sizes.iter().map(|&(operand, axis)| size(operand, axis)).product()
        };
        self.products.iter().map(value).collect()
    }
}

impl Primitive for Sizes {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        for &(operand, axis) in self.products.iter().flat_map(|product| &product.sizes) {
            ensure!(operand < inputs.len(), "operand {operand} is missing");
            inputs[operand].expect_axis(axis)?;
        }
        Ok(vec![ValueType::fixed(DType::I64, &[self.products.len()])])
    }

    fn eval(&self, inputs: &[&Tensor], results: &[ValueType]) -> Result<Vec<Tensor>> {
        let elements = self.of(|operand, axis| inputs[operand].shape()[axis].into());
        tabulate(results, |index| Ok(elements[index[0]].factor().into()))
    }
}

/// `(start, limit, step)`: the numbers from the start up to, but not including, the limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Range;

impl Range {
    fn count([start, limit, step]: [Scalar; 3]) -> Result<usize> {
        ensure!(step.is_true(), "the step of a range cannot be 0");
        Ok(match (Binary::Sub.apply(limit, start)?, step) {
            (Scalar::Int(distance), Scalar::Int(step)) => {
                let distance = (distance * step.signum()).max(0).unsigned_abs();
                distance.div_ceil(step.unsigned_abs()).try_into().unwrap_or(usize::MAX)
            }
            (distance, step) => (distance.float() / step.float()).ceil() as usize,
        })
    }
}

impl Primitive for Range {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let bounds @ [start, limit, _] = operands(inputs)?;
        start.expect_number()?;
        for bound in bounds {
            bound.expect_like(start)?;
            bound.expect_single("each bound of a range")?;
        }
        let count = match bounds.map(|bound| bound.constant().map(|tensor| tensor.get(0))) {
            [Some(start), Some(limit), Some(step)] => Self::count([start, limit, step])?.into(),
            [Some(Scalar::ZERO), None, Some(Scalar::Int(1))] => {
                Some(limit.integer("the limit")?).filter(|n| n.factor() > 0).unwrap_or(Dim::UNKNOWN)
            }
            _ => Dim::UNKNOWN,
        };
        Ok(vec![ValueType::new(start.dtype, [count])])
    }

    fn eval(&self, inputs: &[&Tensor], results: &[ValueType]) -> Result<Vec<Tensor>> {
        let (start, step) = (inputs[0].get(0), inputs[2].get(0));
        tabulate(results, |index| {
            Binary::Add.apply(start, Binary::Mul.apply(index[0].into(), step)?)
        })
    }

    fn sizing(&self) -> Sizing {
        Sizing::Operands(&[0, 1, 2])
    }
}
