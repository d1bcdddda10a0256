//! Integer products and quantisation.

use odla_kernels::{
    Activation, ByteMap, Epilogue, Exec, Form, Grid, IntegerMatmul, Left, Map, MapInput, MapStep,
    Operand, PackedBytes, PoolingAxis, Quantized, Quantizing, Requantizing, Sums, Target, Unary,
    Values, Windows,
};

use crate::conv::{convolve, random_geometry};
use crate::forms::through;
use crate::support::{POOL, Random, check, check_on, sigmoid, with_models};

/// The parts of a [`Quantized`]. Half of the operands hold only extremes, which would saturate.
fn operand(random: &mut Random, len: usize, lines: usize) -> (Vec<u8>, bool, Vec<u8>) {
    let (is_extreme, zero_points) = (random.flip(), random.pick(&[1, lines]));
    let [bytes, zero_points] = [len, zero_points].map(|len| {
        let mut byte =
            || if is_extreme { random.pick(&[0, 127, 128, 255]) } else { random.within(0..=255) };
        (0..len).map(|_| byte() as u8).collect()
    });
    (bytes, random.flip(), zero_points)
}

fn distance(operand: Quantized, at: usize, line: usize) -> i32 {
    let value = |byte: u8| if operand.signed { byte.cast_signed().into() } else { i32::from(byte) };
    value(operand.bytes[at]) - value(operand.zero_points[line % operand.zero_points.len()])
}

#[test]
fn sums_are_exact_and_scaled_sums_are_close() {
    let random = &mut Random(9);
    let empty = [[0, 4, 4], [4, 0, 4], [4, 4, 0]];
    let shapes = [
        [1, 1, 1],
        [1, 700, 150],
        [7, 13, 33],
        [19, 130, 70],
        [300, 9, 20],
        [37, 4100, 5],
        [49, 260, 33],
    ];
    for [m, k, n] in empty.into_iter().chain(shapes.repeat(5)) {
        let mut operands = [operand(random, m * k, m), operand(random, k * n, n)];
        if random.flip() {
            // As trained weights are, with no zero point and a few extremes that meet.
            let (bytes, signed, zero_points) = &mut operands[1];
            let is_extreme = |at: usize| at / n % 64 < 2 && at % n < 9;
            let mut weight = |at| match is_extreme(at) {
                true => random.pick(&[127, 128]),
                false => (random.within(0..=128) as u8).wrapping_sub(64),
            };
            (*bytes, *signed, *zero_points) =
                ((0..k * n).map(&mut weight).collect(), true, vec![0]);
        }
        let [left, right] = operands.each_ref().map(|(bytes, signed, zero_points)| Quantized {
            bytes,
            signed: *signed,
            zero_points,
        });
        let term = |i, j, at| distance(left, i * k + at, i) * distance(right, at * n + j, j);
        let exact: Vec<i32> =
            (0..m * n).map(|x| (0..k).map(|at| term(x / n, x % n, at)).sum()).collect();
        let kernel = IntegerMatmul { windows: Windows::of_rows(m, k, k) };
        let pack = |isa| PackedBytes::pack(isa, right, [1, k], n).unwrap();
        for weights in with_models().into_iter().map(pack) {
            let (mut found, mut unpacked) = (vec![7; m * n], vec![7; k * n]);
            let scratch = &mut vec![f32::NAN; kernel.scratch_len(&weights, 2)];
            kernel.run(
                &mut Exec { team: &POOL.team(2), scratch },
                Left::Bytes(left),
                &weights,
                Sums::Exact(&mut found),
            );
            weights.unpack(right.signed, &mut unpacked);
            assert!(found == exact && unpacked == right.bytes, "{m}x{k}x{n} on {weights:?}");
        }

        let scales = random.pick(&[1, n]);
        let [scales, bias, residual] =
            [(scales, 1e-5), (n, 1.0), (m * n, 1.0)].map(|(len, size)| random.floats(len, size));
        let finish = |at: usize| {
            let scaled = f64::from(exact[at]) * f64::from(scales[at % scales.len()]);
            sigmoid(scaled + f64::from(bias[at % n]) + f64::from(residual[at]))
        };
        let expected: Vec<f64> = (0..m * n).map(finish).collect();
        let epilogue = Epilogue {
            bias: Some(&bias),
            residual: Some(Values::of(&residual)),
            activation: Activation::Sigmoid,
        };
        let scratch_len = |isa, threads| kernel.scratch_len(&pack(isa), threads);
        check([m, k, n], &expected, 1e-6, scratch_len, |isa, exec, out| {
            kernel.run(
                exec,
                Left::Bytes(left),
                &pack(isa),
                Sums::Scaled { scales: &scales, epilogue, out },
            );
        });
    }
}

#[test]
fn the_windows_of_an_image_are_multiplied_exactly() {
    let random = &mut Random(10);
    for _ in 0..50 {
        let (channels, n) = (random.pick(&[3, 8, 20, 64]), random.pick(&[5, 24, 70]));
        let (filter, conv) = random_geometry(random, [channels, n, 1]);
        let (taps, len) = (
            filter.kernel[0] * filter.kernel[1],
            conv.batch * conv.size[0] * conv.size[1] * channels,
        );
        let mut operands = [operand(random, len, 1), operand(random, taps * channels * n, n)];
        if random.flip() {
            let (bytes, signed, zero_points) = &mut operands[1];
            bytes.iter_mut().for_each(|byte| *byte = (byte.cast_signed() / 2).cast_unsigned());
            (*signed, *zero_points) = (true, vec![0]);
        }
        let [image, right] = operands.each_ref().map(|(bytes, signed, zero_points)| Quantized {
            bytes,
            signed: *signed,
            zero_points,
        });
        let floats: Vec<f32> = (0..len).map(|at| distance(image, at, 0) as f32).collect();
        let weight = |at: usize| {
            let (output, channel, tap) = (at / taps / channels, at / taps % channels, at % taps);
            distance(right, (tap * channels + channel) * n + output, output) as f32
        };
        let expected = convolve(
            &filter,
            &conv,
            &floats,
            &Vec::from_iter((0..filter.weights_len()).map(weight)),
        );
        let axes = [0, 1].map(|axis| PoolingAxis {
            input: conv.size[axis],
            output: conv.output_size(&filter)[axis],
            kernel: filter.kernel[axis],
            stride: filter.strides[axis],
            dilation: filter.dilations[axis],
            padding: [conv.pads_before[axis], conv.pads_after[axis]],
        });
        let windows = Windows { images: conv.batch, axes, channels, pixel_stride: channels };
        let quantizing = Quantizing {
            floats: &floats,
            step: 1.0,
            signed: image.signed,
            zero_point: image.zero_points[0],
        };
        let (kernel, left) = (
            IntegerMatmul { windows },
            random.pick(&[Left::Bytes(image), Left::Floats(quantizing)]),
        );
        for isa in with_models() {
            let weights = PackedBytes::pack(isa, right, windows.lines(), n).unwrap();
            let mut unpacked = vec![7; right.bytes.len()];
            weights.unpack(right.signed, &mut unpacked);
            assert!(unpacked == right.bytes, "{windows:?} on {isa:?}");
            check_on(
                isa,
                windows,
                &expected,
                0.0,
                |threads| kernel.scratch_len(&weights, threads),
                |exec, out| {
                    kernel.run(
                        exec,
                        left,
                        &weights,
                        Sums::Scaled { scales: &[1.0], epilogue: Epilogue::default(), out },
                    );
                },
            );
        }
    }
}

#[test]
fn floats_are_quantised_on_the_way_with_ties_to_even() {
    let random = &mut Random(11);
    for [m, k, n] in [[1, 1, 1], [5, 31, 7], [9, 64, 70], [70, 333, 40]].repeat(3) {
        let (bytes, signed, zero_points) = &operand(random, k * n, n);
        let right = Quantized { bytes, signed: *signed, zero_points };
        // Half of these are ties, and some saturate.
        let floats: Vec<f32> =
            (0..m * k).map(|_| random.within(0..=1200) as f32 / 8.0 - 75.0).collect();
        let (signed, zero_point) = (random.flip(), random.within(0..=255) as u8);
        let (zero, low) = if signed {
            (zero_point.cast_signed().into(), -128.0)
        } else {
            (f64::from(zero_point), 0.0)
        };
        let steps = |at: usize| {
            ((f64::from(floats[at]) * 4.0).round_ties_even() + zero).clamp(low, low + 255.0) - zero
        };
        let term = |i, j, at| steps(i * k + at) * f64::from(distance(right, at * n + j, j));
        let expected: Vec<f64> =
            (0..m * n).map(|x| (0..k).map(|at| term(x / n, x % n, at)).sum()).collect();
        let left = Left::Floats(Quantizing { floats: &floats, step: 0.25, signed, zero_point });
        let (kernel, pack) = (IntegerMatmul { windows: Windows::of_rows(m, k, k) }, |isa| {
            PackedBytes::pack(isa, right, [1, k], n).unwrap()
        });
        let scratch_len = |isa, threads| kernel.scratch_len(&pack(isa), threads);
        check([m, k, n], &expected, 0.0, scratch_len, |isa, exec, out| {
            let sums = Sums::Scaled { scales: &[1.0], epilogue: Epilogue::default(), out };
            kernel.run(exec, left, &pack(isa), sums);
        });
    }
}

#[test]
fn sums_are_requantised_with_any_residual_to_floats_or_bytes() {
    let random = &mut Random(12);
    // With powers of two, floats make no error on the way, and many results are ties.
    let grids = [(0.25, -100.0), (0.125, 0.0), (0.5, -7.0)];
    let [own, other, total] = grids
        .map(|(step, low)| Grid::of(Activation::Snap { step, low, high: low + 255.0 }).unwrap());
    let snap = |x: f64, (step, low): (f32, f32)| {
        let (step, low) = (f64::from(step), f64::from(low));
        (x / step).round_ties_even().clamp(low, low + 255.0) * step
    };
    for [m, k, n] in [[1, 1, 1], [9, 20, 24], [35, 16, 150]] {
        let [left, right, bytes] = [m * k, k * n, m * n]
            .map(|len| Vec::from_iter((0..len).map(|_| random.within(0..=255) as u8)));
        let [left, right] =
            [&left, &right].map(|bytes| Quantized { bytes, signed: true, zero_points: &[3] });
        let (scales, bias) = (&[1.0 / 1024.0], crate::sums::coarse(n, 1));
        let floats: Vec<f32> = bytes.iter().map(|&byte| f32::from(byte) * 0.125).collect();
        let sum = |x: usize| {
            (0..k)
                .map(|at| distance(left, x / n * k + at, 0) * distance(right, at * n + x % n, 0))
                .sum::<i32>()
        };
        for residual in [
            None,
            Some(Values::of(&floats)),
            Some(Values { form: Form::Bytes(other), bytes: &bytes }),
        ] {
            let finish = |at: usize| {
                let product = snap(f64::from(sum(at)) / 1024.0 + f64::from(bias[at % n]), grids[0]);
                residual.map_or(product, |_| snap(product + f64::from(floats[at]), grids[2]))
            };
            let (expected, kernel) = (
                Vec::from_iter((0..m * n).map(finish)),
                IntegerMatmul { windows: Windows::of_rows(m, k, k) },
            );
            let last = residual.map_or(own, |_| total);
            let how = Requantizing {
                scales,
                bias: Some(&bias),
                is_bias_first: false,
                grid: own,
                residual: residual.map(|values| (values, total)),
            };
            for isa in with_models() {
                let weights = PackedBytes::pack(isa, right, [1, k], n).unwrap();
                let scratch_len = |threads| kernel.scratch_len(&weights, threads);
                let run = |exec: &mut Exec, out: Target| {
                    kernel.run(exec, Left::Bytes(left), &weights, Sums::Requantized(how, out))
                };
                for form in [Form::Floats, Form::Bytes(last)] {
                    check_on(isa, [m, k, n], &expected, 0.0, scratch_len, |exec, out| {
                        through(form, out, |out| run(exec, out))
                    });
                }
            }
        }
    }
}

#[test]
fn maps_to_bytes_round_towards_zero() {
    for len in [0, 1, 31, 64, 77, 30_001] {
        let mut input: Vec<f32> = Random(10).floats(len, 191.0).iter().map(|x| x + 63.5).collect();
        input.iter_mut().step_by(29).for_each(|x| *x = f32::NAN);
        let expected: Vec<f64> = input.iter().map(|&x| (x as i32 as u8).into()).collect();
        let copy = MapStep::Unary(Unary::Activation(Activation::None), Operand::Input(0));
        let map = ByteMap::from(Map::new(&[len], &[[1]], &[copy]));
        check(
            len,
            &expected,
            0.0,
            |_, threads| map.scratch_len(threads),
            |isa, exec, out| {
                let mut bytes = vec![7; len];
                map.run(isa, exec, &[MapInput::Floats(&input)], &mut bytes);
                out.iter_mut().zip(bytes).for_each(|(to, byte)| *to = byte.into());
            },
        );
    }
}
