//! The check that products and convolutions share: sums, then an epilogue.

use std::fmt::Debug;

use odla_kernels::{Activation, Epilogue, Exec, Isa, Values};

use crate::support::{self, Random};

/// Values between -1 and 1 that depend only on `seed`.
pub fn random(len: usize, seed: u64) -> Vec<f32> {
    Random(seed).floats(len, 1.0)
}

/// The same, rounded so that both 16-bit formats hold them.
pub fn coarse(len: usize, seed: u64) -> Vec<f32> {
    random(len, seed).iter().map(|x| (x * 128.0).round() / 128.0).collect()
}

/// Runs the kernel that `prepare` makes with several epilogues, against the exact `sums`.
pub fn check<K>(
    case: impl Debug,
    sums: &[f64],
    columns: usize,
    prepare: impl Fn(Isa) -> K,
    scratch_len: impl Fn(&K, usize) -> usize,
    run: impl Fn(&K, &mut Exec, Epilogue, &mut [f32]),
) {
    let kernels: Vec<_> = Isa::available().into_iter().map(|isa| (isa, prepare(isa))).collect();
    let kernel = |isa| &kernels.iter().find(|kernel| kernel.0 == isa).unwrap().1;
    let (bias, residual) = (random(columns, 8), random(sums.len(), 9));
    let (bias, residual) = (Some(&bias[..]), Some(Values::of(&residual)));
    let tolerance = 1e-5 * sums.iter().fold(1.0, |most, sum| sum.abs().max(most));
    for epilogue in [
        Epilogue::default(),
        Epilogue { bias, residual, activation: Activation::Clamp { low: -0.5, high: 2.0 } },
        Epilogue { bias, residual: None, activation: Activation::LeakyRelu { alpha: 0.25 } },
    ] {
        let finished =
            sums.iter().enumerate().map(|(at, &sum)| finish(&epilogue, sum, at, columns));
        support::check(
            &case,
            &finished.collect::<Vec<_>>(),
            tolerance,
            |isa, threads| scratch_len(kernel(isa), threads),
            |isa, exec, out| run(kernel(isa), exec, epilogue, out),
        );
    }
}

fn finish(epilogue: &Epilogue, sum: f64, at: usize, columns: usize) -> f64 {
    let term = |values: Option<&[f32]>, at: usize| values.map_or(0.0, |v| f64::from(v[at]));
    let x = sum
        + term(epilogue.bias, at % columns)
        + term(epilogue.residual.map(|own| bytemuck::cast_slice(own.bytes)), at);
    match epilogue.activation {
        Activation::Clamp { low, high } => x.clamp(low.into(), high.into()),
        Activation::LeakyRelu { alpha } if x < 0.0 => x * f64::from(alpha),
        _ => x,
    }
}
