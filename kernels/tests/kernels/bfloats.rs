//! Float products on the units for bfloat16, real and modelled, against sums in `f64`.

use std::sync::Arc;

use odla_kernels::{
    Activation, Algorithm, Blocks, Buffer, Epilogue, Exec, Form, Isa, Matmul, Memory, PackedFilter,
    PackedMatrix, Parts, Precision, Target, Team, Values,
};

use crate::conv::{convolve, random_geometry};
use crate::forms::{Stored, through, tolerance};
use crate::sums::{coarse, random};
use crate::support::{Guarded, POOL, Random, check_on, with_models};

/// Each set that has a unit for a precision, with the error that this allows a product.
fn units() -> Vec<(Isa, Precision, f64)> {
    let precisions = [(Precision::BF16, 8e-3), (Precision::High, 6e-5)];
    let all =
        with_models().into_iter().flat_map(|isa| precisions.map(|(own, limit)| (isa, own, limit)));
    let units: Vec<_> = all.filter(|&(isa, precision, _)| isa.gain(precision) > 1).collect();
    assert!(units.len() >= 4, "{units:?}");
    units
}

fn pack(isa: Isa, precision: Precision, right: &[f32], [k, n]: [usize; 2]) -> PackedMatrix {
    let mut weights = PackedMatrix::pack(isa, &Team::solo(), &[(right, n)], k, false).unwrap();
    weights.narrow(precision).unwrap();
    weights
}

fn multiply(left: &[f32], weights: &PackedMatrix) -> Vec<f32> {
    let matmul =
        Matmul { m: left.len() / weights.k(), row_stride: weights.k(), blocks: Blocks::default() };
    let mut scratch = Guarded::new(matmul.scratch_len(weights, 1));
    let mut out = vec![0.0; matmul.m * weights.n()];
    let exec = &mut Exec { team: &POOL.team(1), scratch: &mut scratch };
    matmul.run(exec, Values::of(left), weights, Epilogue::default(), Target::of(&mut out));
    out
}

fn product(left: &[f32], stride: usize, right: &[f32], [m, k, n]: [usize; 3]) -> Vec<f64> {
    let term = |i: usize, j: usize, d: usize| {
        f64::from(left[i * stride + d]) * f64::from(right[d * n + j])
    };
    (0..m * n).map(|at| (0..k).map(|d| term(at / n, at % n, d)).sum()).collect()
}

#[test]
fn every_tile_and_block_is_right() {
    let tiles = (0..20).chain([31, 32, 33, 49]).map(|m| [m, 11 + m, [1, 8, 31, 33, 70][m % 5]]);
    for [m, k, n] in tiles.chain([[3, 900, 130], [40, 420, 20], [300, 9, 20]]) {
        let (left, right) = (coarse(m * (k + 3), 1), coarse(k * n, 2));
        let (bias, residual) = (random(n, 3), random(m * n, 4));
        let finish =
            |(at, sum): (usize, f64)| (sum + f64::from(bias[at % n] + residual[at])).max(0.0);
        let sums = product(&left, k + 3, &right, [m, k, n]);
        let expected: Vec<_> = sums.into_iter().enumerate().map(finish).collect();
        let epilogue = Epilogue {
            bias: Some(&bias),
            residual: Some(Values::of(&residual)),
            activation: Activation::RELU,
        };
        let matmul = Matmul { m, row_stride: k + 3, blocks: Blocks::default() };
        for (isa, precision, _) in units() {
            let weights = pack(isa, precision, &right, [k, n]);
            assert_eq!(weights.arithmetic(), Some(precision));
            let scratch_len = |threads| matmul.scratch_len(&weights, threads);
            check_on(isa, (precision, m, k, n), &expected, 5e-5, scratch_len, |exec, out| {
                matmul.run(exec, Values::of(&left), &weights, epilogue, Target::of(out));
            });
        }
    }
}

#[test]
fn the_relative_error_is_within_the_precision() {
    let [m, k, n] = [20, 300, 40];
    let (left, right) = (random(m * k, 1), random(k * n, 2));
    let expected = product(&left, k, &right, [m, k, n]);
    for (isa, precision, _) in units() {
        let found = multiply(&left, &pack(isa, precision, &right, [k, n]));
        let error: f64 =
            found.iter().zip(&expected).map(|(&x, y)| (f64::from(x) - y).powi(2)).sum();
        let error = (error / expected.iter().map(|y| y * y).sum::<f64>()).sqrt();
        let limit = if precision == Precision::High { 1e-5 } else { 3e-3 };
        assert!(error < limit, "{isa:?} {precision:?}: {error:e}");
    }
}

#[test]
fn special_values_give_what_floats_would() {
    let quiet_in_low_bits = f32::from_bits(0x7f80_0001);
    let values = [
        f32::INFINITY,
        f32::NEG_INFINITY,
        f32::NAN,
        quiet_in_low_bits,
        f32::from_bits(!0),
        3e38,
        1e-25,
        -0.0,
    ];
    let weights = [0.0, 0.5, -0.25, 0.3, -0.7, 0.999_99, 1e-5];
    for (isa, precision, limit) in units() {
        let found = multiply(&values, &pack(isa, precision, &weights, [1, weights.len()]));
        for (at, found) in found.into_iter().enumerate() {
            let expected = values[at / weights.len()] * weights[at % weights.len()];
            let is_close = f64::from((found - expected).abs()) <= limit * f64::from(expected.abs());
            let is_right = match expected.is_finite() {
                true => is_close,
                false => found == expected || found.is_nan() && expected.is_nan(),
            };
            assert!(is_right, "{isa:?} {precision:?}: {found} for {expected}");
        }
        if precision == Precision::High {
            let largest = multiply(&[f32::MAX], &pack(isa, precision, &[0.5], [1, 1]))[0];
            assert!((largest / f32::MAX - 0.5).abs() < 1e-5, "{largest}");
            assert_eq!(pack(isa, precision, &[f32::INFINITY], [1, 1]).arithmetic(), None);
        }
    }
}

#[test]
fn weights_unpack_and_are_restored() {
    let [k, n] = [75, 70];
    let (left, right) = (random(3 * k, 1), random(k * n, 2));
    for (isa, precision, limit) in units() {
        let (weights, mut unpacked) = (pack(isa, precision, &right, [k, n]), vec![0.0; k * n]);
        weights.unpack(&mut unpacked);
        assert!(
            unpacked.iter().zip(&right).all(|(a, b)| f64::from((a - b).abs() / b.abs()) < limit)
        );
        let mut saved = Parts::default();
        weights.save(&mut saved);
        let copy = |bytes: &&[u8]| {
            let memory: Memory = Arc::new(Buffer::from_slice(bytes).unwrap());
            Buffer::view(&memory, 0..bytes.len()).unwrap()
        };
        let parts = || Parts {
            choices: saved.choices.clone(),
            buffers: saved.buffers.iter().map(copy).collect(),
        };
        let restored = PackedMatrix::restore(isa, k, n, &mut parts()).unwrap();
        assert_eq!(multiply(&left, &restored), multiply(&left, &weights));
        assert!(PackedMatrix::restore(isa, 2 * k, n, &mut parts()).is_none());
        assert!(PackedMatrix::restore(Isa::available()[0], k, n, &mut parts()).is_none());
    }
}

#[test]
fn convolutions_of_every_kind_are_right_in_both_forms() {
    let seeds = &mut Random(3);
    for _ in 0..40 {
        let groups = seeds.pick(&[1, 1, 1, 2]);
        let channels = [seeds.pick(&[3, 20, 32, 32]), seeds.pick(&[5, 24, 70])].map(|n| n * groups);
        let (filter, conv) = random_geometry(seeds, [channels[0], channels[1], groups]);
        let pixels = conv.batch * conv.size[0] * conv.size[1];
        let (mut input, weights) =
            (coarse(pixels * channels[0], 1), coarse(filter.weights_len(), 2));
        // It must not reach the sums of a window that only lies next to it.
        input[pixels / 2 * channels[0]] = f32::NAN;
        let sums = convolve(&filter, &conv, &input, &weights);
        let (bias, residual) = (random(channels[1], 3), coarse(sums.len(), 4));
        let (activation, slope) =
            seeds.pick(&[(Activation::RELU, 0.0), (Activation::LeakyRelu { alpha: 0.5 }, 0.5)]);
        let finish = |(at, sum): (usize, f64)| {
            let x = sum + f64::from(bias[at % channels[1]]) + f64::from(residual[at]);
            if x < 0.0 { x * slope } else { x }
        };
        let expected: Vec<_> = sums.into_iter().enumerate().map(finish).collect();
        for (isa, precision, _) in units() {
            let mut packed =
                PackedFilter::pack(isa, &Team::solo(), &weights, &filter, Algorithm::Direct)
                    .unwrap();
            let mut unpacked = vec![0.0; weights.len()];
            packed.narrow(precision).unwrap();
            packed.unpack(&mut unpacked);
            assert_eq!((packed.arithmetic(), &unpacked), (Some(precision), &weights));
            assert_eq!(packed.takes(Form::Bfloats), precision == Precision::BF16);
            let narrowest = if precision == Precision::BF16 { Form::Bfloats } else { Form::Floats };
            let forms = [(); 3].map(|()| seeds.pick(&[Form::Floats, narrowest]));
            let (input, residual) =
                (Stored::new(forms[0], &input), Stored::new(forms[1], &residual));
            let epilogue =
                Epilogue { bias: Some(&bias), residual: Some(residual.values()), activation };
            let scratch_len = |threads| conv.scratch_len(&packed, threads);
            check_on(
                isa,
                (precision, filter, conv, forms),
                &expected,
                tolerance(forms[2]),
                scratch_len,
                |exec, out| {
                    through(forms[2], out, |out| {
                        conv.run(exec, input.values(), &packed, epilogue, out)
                    });
                },
            );
        }
    }
}

#[test]
fn rows_of_bfloats_are_multiplied_where_they_lie_or_copied() {
    for [m, k, n, stride] in
        [[32, 64, 40, 64], [300, 32, 9, 34], [17, 32, 33, 35], [5, 1024, 3, 1024]]
    {
        let (left, right) = (coarse((m - 1) * stride + k, 1), coarse(k * n, 2));
        let (expected, left) =
            (product(&left, stride, &right, [m, k, n]), Stored::new(Form::Bfloats, &left));
        let matmul = Matmul { m, row_stride: stride, blocks: Blocks::default() };
        for (isa, precision, _) in units().into_iter().filter(|own| own.1 == Precision::BF16) {
            let weights = pack(isa, precision, &right, [k, n]);
            let scratch_len = |threads| matmul.scratch_len(&weights, threads);
            check_on(isa, [m, k, n], &expected, 5e-5, scratch_len, |exec, out| {
                matmul.run(exec, left.values(), &weights, Epilogue::default(), Target::of(out));
            });
        }
    }
}
