//! Random numbers, drawn anew in each run.

use super::Builder;
use crate::error::Result;
use crate::graph::primitive::{Distribution, Random};
use crate::graph::{Dim, Value};
use crate::tensor::DType;

impl Builder {
    /// Random numbers, rounded down for an integer type. A seed fixes the whole series of runs.
    pub fn random(
        &mut self,
        distribution: Distribution,
        dtype: DType,
        dims: &[Dim],
        seed: Option<f32>,
    ) -> Result<Value> {
        let sizes = self.sizes(dims)?;
        self.apply(Random::new(distribution, dtype, seed), &[sizes])
    }
}
