//! The probabilities of classes, from those within each pair: the second method of Wu, Lin and Weng.

use std::any::Any;

use bytemuck::{cast_slice, cast_slice_mut};
use serde::{Deserialize, Serialize};

use crate::error::{Result, ensure};
use crate::graph::stored::Stored;
use crate::graph::{Dim, Fact, Opaque, Primitive, RowKernel, ValueType, operands};
use crate::tensor::{DType, Tensor};

/// When to stop is part of the result, so these are LIBSVM's.
const MAX_ROUNDS: usize = 100;
const TOLERANCE: f32 = 0.005;

/// `(pairs)`: float32 of [rows, classes]. A row of `pairs` has, for each class and each later one, the
/// chance of the first.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Coupling {
    /// Their number.
    pub classes: u16,
}

impl Coupling {
    /// Each class with each later one.
    pub fn pairs(self) -> impl Iterator<Item = [usize; 2]> + Clone {
        let classes = usize::from(self.classes);
        (0..classes).flat_map(move |i| (i + 1..classes).map(move |j| [i, j]))
    }

    /// The number of those.
    pub fn pair_count(self) -> usize {
        usize::from(self.classes) * usize::from(self.classes.saturating_sub(1)) / 2
    }

    /// Minimises pᵀQp over the p that sum to 1, a coordinate at a time.
    fn solve(q: &[f32], slopes: &mut [f32], p: &mut [f32]) {
        let count = p.len();
        let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
        p.fill(1.0 / count as f32);
        for _ in 0..MAX_ROUNDS {
            slopes.iter_mut().zip(q.chunks(count)).for_each(|(slope, row)| *slope = dot(row, p));
            let mut level = dot(p, slopes);
            if slopes.iter().all(|slope| (slope - level).abs() < TOLERANCE / count as f32) {
                return;
            }
            for (class, row) in q.chunks(count).enumerate() {
                let step = (level - slopes[class]) / row[class];
                let shrink = (1.0 + step).recip();
                level =
                    (level + step * (step * row[class] + 2.0 * slopes[class])) * shrink * shrink;
                p[class] += step;
                p.iter_mut().for_each(|own| *own *= shrink);
                slopes
                    .iter_mut()
                    .zip(row)
                    .for_each(|(slope, own)| *slope = (*slope + step * own) * shrink);
            }
        }
    }
}

impl RowKernel for Coupling {
    fn task(&self) -> [usize; 2] {
        [usize::from(self.classes) * size_of::<f32>(), 64]
    }

    fn scratch_len(&self) -> usize {
        usize::from(self.classes) * (usize::from(self.classes) + 1)
    }

    fn run(
        &self,
        inputs: &[&[u8]],
        first: usize,
        out: &mut [u8],
        scratch: &mut [f32],
    ) -> Result<()> {
        let (count, pairs): (_, &[f32]) = (usize::from(self.classes), cast_slice(inputs[0]));
        let (slopes, q) = scratch[..self.scratch_len()].split_at_mut(count);
        for (row, p) in (first..).zip(cast_slice_mut(out).chunks_mut(count)) {
            q.fill(0.0);
            for ([i, j], &chance) in self.pairs().zip(&pairs[row * self.pair_count()..]) {
                let other = 1.0 - chance;
                (q[i * count + j], q[j * count + i]) = (-chance * other, -chance * other);
                q[i * count + i] += other * other;
                q[j * count + j] += chance * chance;
            }
            Self::solve(q, slopes, p);
        }
        Ok(())
    }
}

impl Primitive for Coupling {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let [pairs] = operands(inputs)?;
        ensure!(pairs.dtype == DType::F32, "expected float32, found {}", pairs.ty);
        pairs.expect_dims(&[Dim::UNKNOWN, self.pair_count().into()], "the pairs")?;
        Ok(vec![ValueType::new(DType::F32, [pairs.dims[0], usize::from(self.classes).into()])])
    }

    fn eval(&self, inputs: &[&Tensor], results: &[ValueType]) -> Result<Vec<Tensor>> {
        self.evaluate(inputs, &results[0])
    }
}

impl Stored for Coupling {
    const TAG: &str = "coupling";
}

impl Opaque for Coupling {
    fn name(&self) -> &'static str {
        "Coupling"
    }

    fn kernel(&self, _: &[&ValueType]) -> Result<Option<Box<dyn Any>>> {
        Ok(Some(self.into_any()))
    }

    fn keeps_apart(&self, axis: usize, _: usize) -> bool {
        axis == 0
    }
}
