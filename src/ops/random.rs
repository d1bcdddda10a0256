//! Random numbers, drawn anew in each run.

use std::f64::consts::TAU;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};

use fastrand::Rng;

use super::Builder;
use crate::error::Result;
use crate::graph::primitive::tabulate;
use crate::graph::{Dim, Fact, Op, Primitive, Sizing, Value, ValueType, operands};
use crate::tensor::{DType, Tensor};

/// How random numbers are spread.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Distribution {
    /// Evenly over a range.
    Uniform {
        /// The least number.
        low: f32,
        /// The end of the range.
        high: f32,
    },
    /// Normally.
    Normal {
        /// The mean.
        mean: f32,
        /// The standard deviation.
        deviation: f32,
    },
}

impl Distribution {
    /// The numbers that follow from a seed, rounded down for an integer type.
    pub fn numbers(self, seed: u64, dtype: DType) -> impl FnMut() -> f64 {
        // Forking hashes the seed, so that neighbouring seeds give unrelated numbers.
        let (mut rng, is_integer) = (Rng::with_seed(seed).fork(), dtype.is_integer());
        move || {
            let number = self.draw(&mut rng);
            if is_integer { number.floor() } else { number }
        }
    }

    fn draw(self, rng: &mut Rng) -> f64 {
        match self {
            Self::Uniform { low, high } => {
                f64::from(low) + (f64::from(high) - f64::from(low)) * rng.f64()
            }
            // The Box-Muller transform.
            Self::Normal { mean, deviation } => {
                let radius = (-2.0 * (1.0 - rng.f64()).ln()).sqrt();
                f64::from(mean) + f64::from(deviation) * radius * (TAU * rng.f64()).cos()
            }
        }
    }
}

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
        self.apply(Op::other(Random::new(distribution, dtype, seed)), &[sizes])
    }
}

/// `(sizes)`: a tensor of that shape.
pub struct Random {
    /// How the numbers are spread.
    pub distribution: Distribution,
    /// Their type.
    pub dtype: DType,
    /// What fixes the series, if anything does.
    pub seed: Option<f32>,
    next_seed: AtomicU64,
}

impl Random {
    /// At the start of its series.
    pub fn new(distribution: Distribution, dtype: DType, seed: Option<f32>) -> Self {
        let first = seed.map_or_else(|| fastrand::u64(..), |seed| seed.to_bits().into());
        Self { distribution, dtype, seed, next_seed: Rng::with_seed(first).u64(..).into() }
    }

    /// The seed of the next run's numbers. Each call gives another.
    pub fn next_seed(&self) -> u64 {
        self.next_seed.fetch_add(1, Ordering::Relaxed)
    }
}

impl Primitive for Random {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let [sizes] = operands(inputs)?;
        let result = ValueType::new(self.dtype, sizes.integers("the shape")?);
        result.expect_number()?;
        Ok(vec![result])
    }

    fn eval(&self, _: &[&Tensor], results: &[ValueType]) -> Result<Vec<Tensor>> {
        let mut draw = self.distribution.numbers(self.next_seed(), self.dtype);
        tabulate(results, |_| Ok(draw().into()))
    }

    fn sizing(&self) -> Sizing {
        Sizing::Operands(&[0])
    }

    fn is_pure(&self) -> bool {
        false
    }
}

impl fmt::Debug for Random {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Random").field(&self.distribution).finish()
    }
}
