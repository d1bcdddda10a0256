//! Random numbers, drawn anew in each run.

use std::f64::consts::TAU;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use fastrand::Rng;
use serde::{Deserialize, Serialize};

use super::tabulate;
use crate::error::Result;
use crate::graph::stored::float;
use crate::graph::{Fact, Primitive, Sizing, ValueType, operands};
use crate::tensor::{DType, Tensor};

/// How random numbers are spread.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum Distribution {
    /// Evenly over a range.
    Uniform {
        /// The least number.
        #[serde(with = "float")]
        low: f32,
        /// The end of the range.
        #[serde(with = "float")]
        high: f32,
    },
    /// Normally.
    Normal {
        /// The mean.
        #[serde(with = "float")]
        mean: f32,
        /// The standard deviation.
        #[serde(with = "float")]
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

/// `(sizes)`: a tensor of that shape. Its clones draw from one series.
///
/// Each load of a stored one starts the series again, and starts a new one if there is no seed.
#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "Settings")]
pub struct Random {
    /// How the numbers are spread.
    pub distribution: Distribution,
    /// Their type.
    pub dtype: DType,
    /// What fixes the series, if anything does.
    #[serde(with = "float")]
    pub seed: Option<f32>,
    #[serde(skip)]
    next_seed: Arc<AtomicU64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    distribution: Distribution,
    dtype: DType,
    #[serde(with = "float")]
    seed: Option<f32>,
}

impl From<Settings> for Random {
    fn from(Settings { distribution, dtype, seed }: Settings) -> Self {
        Self::new(distribution, dtype, seed)
    }
}

impl Random {
    /// At the start of its series.
    pub fn new(distribution: Distribution, dtype: DType, seed: Option<f32>) -> Self {
        let first = seed.map_or_else(|| fastrand::u64(..), |seed| seed.to_bits().into());
        Self {
            distribution,
            dtype,
            seed,
            next_seed: Arc::new(Rng::with_seed(first).u64(..).into()),
        }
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

impl PartialEq for Random {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.next_seed, &other.next_seed)
    }
}

impl fmt::Debug for Random {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Random").field(&self.distribution).finish()
    }
}
