//! Pooling of channels-last images.

use serde::{Deserialize, Serialize};

use super::{Sweep, Window, tabulate};
use crate::error::Result;
use crate::graph::{Dim, Dims, Fact, Primitive, ValueType, operands};
use crate::tensor::{Shape, Tensor};

/// What a pool makes of a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum Pooling {
    /// The greatest element, or NaN if any is. The padding takes no part.
    Max,
    /// The mean.
    Average {
        /// Whether the padding counts as zeros. An overhang beyond it never does.
        count_padding: bool,
    },
}

/// Reduces each window of each channel to one element.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pool {
    /// How.
    pub kind: Pooling,
    /// The size of the window along each spatial axis.
    pub taps: Shape,
    /// How it slides.
    pub window: Window,
}

impl Primitive for Pool {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let [x] = operands(inputs)?;
        x.expect_number()?;
        let taps: Dims = self.taps.iter().map(|&taps| taps.into()).collect();
        Ok(vec![self.window.result(x, &taps, x.dims.last().copied().unwrap_or(Dim::ONE))?])
    }

    fn eval(&self, inputs: &[&Tensor], results: &[ValueType]) -> Result<Vec<Tensor>> {
        let x = inputs[0];
        let sweeps = self.window.sweeps(x.shape(), &self.taps)?;
        let pixels: usize = sweeps.iter().map(|sweep| sweep.input).product();
        let channels = x.shape()[sweeps.len() + 1];
        tabulate(results, |index| {
            let (image, window, channel) = (index[0], &index[1..], index[index.len() - 1]);
            let (mut max, mut sum, mut inside) = (x.dtype().limits().0, 0.0, 0_usize);
            Sweep::for_each_tap(&sweeps, window, |_, pixel| {
                let element = x.get((image * pixels + pixel) * channels + channel);
                max = std::cmp::max_by(max, element, |a, b| a.rank(*b));
                sum += element.float();
                inside += 1;
            });
            let padded = |(sweep, &window): (&Sweep, &usize)| {
                sweep.taps_before(window, sweep.front + sweep.input + sweep.back) as f64
            };
            let count = match self.kind {
                Pooling::Max => return Ok(max),
                Pooling::Average { count_padding: false } => inside as f64,
                Pooling::Average { .. } => sweeps.iter().zip(window).map(padded).product(),
            };
            Ok((sum / count).into())
        })
    }
}
