//! Attention one query at a time, as in decoding: vectors run along the depth.

use super::{Group, tail};
use crate::isa::dispatch;
use crate::simd::*;
use crate::vector::{for_spans, load, store};
use crate::{Isa, math, softmax};

/// `scores` has a place for each key.
pub(super) fn attend(isa: Isa, group: &Group, scores: &mut [f32]) {
    dispatch!(isa, simd => for query in 0..group.queries {
        score(simd, group, query, scores);
        let peak = softmax::peak(simd, scores).max(f32::MIN);
        let total = softmax::exponentiate(simd, scores, peak);
        group.write_row(query, total, #[inline(always)] |factor, output| mix(simd, group, scores, factor, output));
    });
}

#[inline(always)]
fn score<S: Simd>(simd: S, group: &Group, query: usize, scores: &mut [f32]) {
    let Group { shape, inputs, .. } = group;
    let q = &tail(inputs.query, query * shape.query.row)[..shape.depth];
    for (key, score) in scores.iter_mut().enumerate() {
        let k = &tail(inputs.key, key * shape.key.row)[..q.len()];
        let mut sum = math::splat(simd, 0.0);
        for_spans!(simd, span in 0..q.len() => sum = span.load(q).mul_add(span.load(k), sum));
        *score = sum.reduce_sum() * shape.scale;
        if let Some(mask) = shape.mask {
            *score += inputs.mask[query * mask.rows.row + key * mask.column];
        }
    }
}

/// Sets `output` to `factor` times the weighted sum of the rows of V.
#[inline(always)]
fn mix<S: Simd>(simd: S, group: &Group, weights: &[f32], factor: f32, output: &mut [f32]) {
    let (values, stride, lanes) = (group.inputs.value, group.shape.value.row, S::f32s::LEN);
    let grouped = output.len() - output.len() % (4 * lanes);
    for start in (0..grouped).step_by(4 * lanes) {
        let mut sums = [math::splat(simd, 0.0); 4];
        for (key, &weight) in weights.iter().enumerate() {
            let row = &values[key * stride + start..][..4 * lanes];
            for (index, sum) in sums.iter_mut().enumerate() {
                *sum = load(simd, row, index * lanes).mul_add(weight, *sum);
            }
        }
        for (index, sum) in sums.into_iter().enumerate() {
            store(simd, sum * factor, output, start + index * lanes);
        }
    }
    for_spans!(simd, span in grouped..output.len() => {
        let mut sum = math::splat(simd, 0.0);
        for (key, &weight) in weights.iter().enumerate() {
            sum = span.load(&values[key * stride..]).mul_add(weight, sum);
        }
        span.store(sum * factor, output);
    });
}
