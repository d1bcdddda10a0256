//! Primitives that rescale each line of a tensor by its own statistics.

use serde::{Deserialize, Serialize};

use super::reduce::lines;
use crate::error::{Result, ensure};
use crate::graph::stored::float;
use crate::graph::{Fact, Primitive, ValueType, operands};
use crate::tensor::{Tensor, try_with_capacity};

/// `x`, seen in the shape `shape`, with `rescale` applied to each line along `axis`.
fn map_lines(
    x: &Tensor,
    shape: &[usize],
    axis: usize,
    rescale: impl Fn(&mut [f64]),
) -> Result<Vec<Tensor>> {
    let result = Tensor::build(x.dtype(), x.shape(), |bytes| {
        let mut values = try_with_capacity(shape[axis].min(x.len()))?;
        for line in lines(shape, axis) {
            values.clear();
            values.extend(line.clone().map(|position| x.get(position).float()));
            rescale(&mut values);
            line.zip(&values).for_each(|(at, &value)| x.dtype().write(bytes, at, value.into()));
        }
        Ok(())
    })?;
    Ok(vec![result])
}

/// The softmax along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Softmax {
    /// The axis.
    pub axis: usize,
    /// Whether to give its logarithm.
    pub log: bool,
}

impl Softmax {
    pub(super) fn rescale(values: &mut [f64], log: bool) {
        let max = values.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        // The sum less the 1 of a greatest value, beside which the others might be lost.
        let first = values.iter().position(|value| value - max == 0.0);
        let others = values.iter().enumerate().filter(|(at, _)| Some(*at) != first);
        let rest: f64 = others.map(|(_, value)| (value - max).exp()).sum();
        for value in values {
            *value =
                if log { *value - max - rest.ln_1p() } else { (*value - max).exp() / (1.0 + rest) };
        }
    }
}

impl Primitive for Softmax {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let [x] = operands(inputs)?;
        x.expect_float()?;
        x.expect_axis(self.axis)?;
        Ok(vec![x.ty.clone()])
    }

    fn eval(&self, inputs: &[&Tensor], _: &[ValueType]) -> Result<Vec<Tensor>> {
        map_lines(inputs[0], inputs[0].shape(), self.axis, |line| Self::rescale(line, self.log))
    }
}

/// Layer or RMS normalisation over the last axes. A scale and an offset are nodes of their own.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Normalize {
    /// The first of the axes.
    pub first_axis: usize,
    /// Whether the mean is subtracted, as it is not in RMS normalisation.
    pub centred: bool,
    /// Added to the variance.
    #[serde(with = "float")]
    pub epsilon: f32,
}

impl Primitive for Normalize {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let [x] = operands(inputs)?;
        x.expect_float()?;
        ensure!(self.first_axis <= x.rank(), "axis {} is out of range", self.first_axis);
        Ok(vec![x.ty.clone()])
    }

    fn eval(&self, inputs: &[&Tensor], _: &[ValueType]) -> Result<Vec<Tensor>> {
        let (rows, columns) = inputs[0].shape().split_at(self.first_axis);
        map_lines(inputs[0], &[rows.iter().product(), columns.iter().product()], 1, |line| {
            let count = line.len() as f64;
            let mean = if self.centred { line.iter().sum::<f64>() / count } else { 0.0 };
            let variance = line.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / count;
            let deviation = (variance + f64::from(self.epsilon)).sqrt();
            line.iter_mut().for_each(|value| *value = (*value - mean) / deviation);
        })
    }
}
