//! Measures how fast one core can multiply and add, which is the yardstick for the kernels.

use std::hint::black_box;
use std::time::Instant;

use crate::Isa;
use crate::isa::dispatch;
use crate::simd::*;

/// Independent sums: enough to hide the latency of a multiply-add on every CPU we know.
const CHAINS: usize = 12;
const STEPS: usize = 100_000;
const TRIALS: usize = 50;

/// The floating-point operations a second that the calling thread's core reaches with `isa`.
///
/// It takes some ten milliseconds.
pub fn peak_flops(isa: Isa) -> f64 {
    let trial = |_| {
        let start = Instant::now();
        black_box(dispatch!(isa, simd => multiply_and_add(simd)));
        (2 * STEPS * CHAINS * isa.lanes()) as f64 / start.elapsed().as_secs_f64()
    };
    (0..TRIALS).map(trial).fold(0.0, f64::max)
}

#[inline(always)]
fn multiply_and_add<S: Simd>(simd: S) -> f32 {
    let factor = S::f32s::splat(simd, black_box(0.5));
    let mut sums = [factor; CHAINS];
    for sum in &mut sums {
        *sum = S::f32s::splat(simd, black_box(1.0));
    }
    for _ in 0..STEPS {
        for sum in &mut sums {
            *sum = sum.mul_add(factor, factor);
        }
    }
    let mut total = factor;
    for sum in sums {
        total += sum;
    }
    total.reduce_sum()
}
