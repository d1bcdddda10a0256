//! Random numbers, drawn anew in each run.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::cast_slice_mut;
use fastrand::Rng;
use serde::{Deserialize, Serialize};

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
    /// Fills `out` with the numbers that follow from a seed, rounded down for an integer type.
    pub fn fill(self, seed: u64, dtype: DType, out: &mut [u8]) {
        let mut draw = self.numbers(seed);
        match dtype {
            _ if out.is_empty() => {}
            DType::F32 => cast_slice_mut(out).fill_with(|| draw() as f32),
            DType::F64 => cast_slice_mut(out).fill_with(draw),
            _ => {
                let round = if dtype.is_integer() { f64::floor } else { std::convert::identity };
                (0..out.len() / dtype.size())
                    .for_each(|at| dtype.write(out, at, round(draw()).into()));
            }
        }
    }

    fn numbers(self, seed: u64) -> impl FnMut() -> f64 {
        // Forking hashes the seed, so that neighbouring seeds give unrelated numbers.
        let (mut rng, mut spare) = (Rng::with_seed(seed).fork(), None);
        move || match self {
            Self::Uniform { low, high } => {
                f64::from(low) + (f64::from(high) - f64::from(low)) * rng.f64()
            }
            Self::Normal { mean, deviation } => {
                let standard = spare.take().unwrap_or_else(|| {
                    let [first, second] = normal_pair(&mut rng);
                    spare = Some(second);
                    first
                });
                f64::from(mean) + f64::from(deviation) * standard
            }
        }
    }
}

/// Two independent numbers of the standard normal distribution, by Marsaglia's polar method.
fn normal_pair(rng: &mut Rng) -> [f64; 2] {
    loop {
        let [x, y] = [(); 2].map(|()| rng.i64(..) as f64 / i64::MAX as f64);
        let square = x * x + y * y;
        if square > 0.0 && square < 1.0 {
            let factor = (-2.0 * square.ln() / square).sqrt();
            return [x * factor, y * factor];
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
        let fill = |out: &mut [u8]| {
            self.distribution.fill(self.next_seed(), self.dtype, out);
            Ok(())
        };
        Ok(vec![Tensor::build(self.dtype, &results[0].shape()?, fill)?])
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
