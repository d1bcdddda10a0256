//! Layer and root-mean-square normalisation.

use crate::axes::element_count;
use crate::exec::{ROW_GROUP, pieces_per_task, rows_per_group};
use crate::isa::dispatch;
use crate::simd::*;
use crate::vector::{self, for_spans, inlined};
use crate::{Exec, Isa, math};

/// Values that are summed in single precision before the sum moves to double.
const BLOCK: usize = 4096;

/// Normalisation of each row of a dense matrix.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Norm {
    /// The number of rows.
    pub rows: usize,
    /// Values in a row.
    pub len: usize,
    /// What is added to the variance, under the root.
    pub epsilon: f32,
    /// Whether the mean is subtracted first: true for layer norm, false for RMS norm.
    pub centered: bool,
}

impl Norm {
    /// Fills `output` with `normalised * scale + bias`. Both have a value for each column.
    pub fn run(
        &self,
        isa: Isa,
        exec: &mut Exec,
        input: &[f32],
        scale: Option<&[f32]>,
        bias: Option<&[f32]>,
        output: &mut [f32],
    ) {
        let len = element_count([self.rows, self.len]);
        assert_eq!((input.len(), output.len()), (len, len));
        assert!([scale, bias].iter().flatten().all(|values| values.len() == self.len));
        let chunk_len = pieces_per_task(self.len) * self.len;
        exec.for_each_chunk(output, chunk_len, 0, |task, output, _| {
            let group_len = rows_per_group(self.len) * self.len;
            let groups =
                input[task * chunk_len..].chunks(group_len).zip(output.chunks_mut(group_len));
            dispatch!(isa, simd => for (input, output) in groups {
                self.group(simd, &input[..output.len()], scale, bias, output);
            });
        });
    }

    /// Normalises a few rows. A pass of its own for the variance keeps a large mean from cancelling.
    #[inline(always)]
    fn group<S: Simd>(
        &self,
        simd: S,
        input: &[f32],
        scale: Option<&[f32]>,
        bias: Option<&[f32]>,
        output: &mut [f32],
    ) {
        let (rows, share) = (input.chunks_exact(self.len), (self.len as f64).recip());
        let (mut means, mut factors) = ([0.0; ROW_GROUP], [0.0; ROW_GROUP]);
        if self.centered {
            for (row, mean) in rows.clone().zip(&mut means) {
                *mean = (sum(simd, row, 0.0, inlined!(|sum, x| sum + x)) * share) as f32;
            }
        }
        for ((row, mean), variance) in rows.clone().zip(means).zip(&mut factors) {
            let add_square = inlined!(|sum, x: S::f32s| (x - mean).mul_add(x - mean, sum));
            *variance = (sum(simd, row, mean, add_square) * share) as f32;
        }
        for factor in &mut factors {
            *factor = (*factor + self.epsilon).sqrt().recip();
        }
        for (index, (row, output)) in rows.zip(output.chunks_exact_mut(self.len)).enumerate() {
            let (mean, factor) =
                (math::splat(simd, means[index]), math::splat(simd, factors[index]));
            match (scale, bias) {
                (Some(scale), Some(bias)) => {
                    let (scale, bias) = (&scale[..row.len()], &bias[..row.len()]);
                    for_spans!(simd, span in 0..row.len() => {
                        let x = (span.load(row) - mean) * factor;
                        span.store(x.mul_add(span.load(scale), span.load(bias)), output);
                    });
                }
                _ => for_spans!(simd, span in 0..row.len() => {
                    let mut x = (span.load(row) - mean) * factor;
                    if let Some(scale) = scale {
                        x *= span.load(scale);
                    }
                    if let Some(bias) = bias {
                        x += span.load(bias);
                    }
                    span.store(x, output);
                }),
            }
        }
    }
}

/// The sum of what `step` adds for each value. It must add nothing for `neutral`.
#[inline(always)]
fn sum<S: Simd>(
    simd: S,
    row: &[f32],
    neutral: f32,
    step: impl Fn(S::f32s, S::f32s) -> S::f32s + Copy,
) -> f64 {
    let mut sum = 0.0;
    for block in row.chunks(BLOCK) {
        sum += f64::from(vector::total(simd, vector::fold(simd, block, (0.0, neutral), step)));
    }
    sum
}
