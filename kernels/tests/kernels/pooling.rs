//! Max and average pooling, and the gradient of the first.

use odla_kernels::{Epilogue, Pooling, PoolingAxis, PoolingKind};

use crate::forms::{held, random_operands, through, tolerance};
use crate::support::{Random, check, maximum};

fn random_axis(random: &mut Random) -> PoolingAxis {
    let [kernel, stride, dilation] = [4, 3, 2].map(|most| random.within(1..=most));
    let (input, padding) = (random.within(1..=19), [(); 2].map(|()| random.within(0..=2)));
    let room = (input + padding[0] + padding[1]).saturating_sub((kernel - 1) * dilation + 1);
    let output = if random.flip() { room.div_ceil(stride) } else { room / stride } + 1;
    PoolingAxis { input, output, kernel, stride, dilation, padding }
}

/// The taps of a window that do not overhang; `None` is on the padding.
fn taps(axis: PoolingAxis, window: usize) -> impl Iterator<Item = Option<usize>> {
    let padded = (0..axis.kernel).map(move |tap| window * axis.stride + tap * axis.dilation);
    padded
        .filter(move |&at| at < axis.input + axis.padding[0] + axis.padding[1])
        .map(move |at| at.checked_sub(axis.padding[0]).filter(|&at| at < axis.input))
}

/// The positions in the input of the window of output `flat`; `None` is on the padding.
fn window(kernel: Pooling, flat: usize) -> Vec<Option<usize>> {
    let Pooling { height, width, channels, .. } = kernel;
    let (pixel, channel) = (flat / channels, flat % channels);
    let (row, column) = (pixel / width.output, pixel % width.output);
    let top = row / height.output * height.input;
    let at = |y: Option<usize>, x: Option<usize>| {
        Some(((top + y?) * width.input + x?) * channels + channel)
    };
    let line = |y| taps(width, column).map(move |x| at(y, x));
    taps(height, row % height.output).flat_map(line).collect()
}

fn reference(kernel: Pooling, input: &[f32], flat: usize) -> f64 {
    let window = window(kernel, flat);
    let values = window.iter().flatten().map(|&at| f64::from(input[at]));
    match kernel.kind {
        PoolingKind::Max => values.fold(f64::NEG_INFINITY, maximum),
        PoolingKind::Average { count_padding } => {
            let count = if count_padding { window.len() } else { values.clone().count() };
            values.sum::<f64>() / count as f64
        }
    }
}

#[test]
fn random_windows_match_the_reference() {
    let random = &mut Random(4);
    for _ in 0..150 {
        let average = PoolingKind::Average { count_padding: random.flip() };
        let kind = random.pick(&[PoolingKind::Max, average]);
        let [height, width] = [(); 2].map(|()| random_axis(random));
        let (batch, channels) = (random.within(1..=2), random.pick(&[0, 1, 3, 13, 32, 77]));
        let kernel = Pooling { kind, batch, height, width, channels };
        let mut input = random.floats(batch * height.input * width.input * channels, 1.0);
        input.iter_mut().skip(50).step_by(301).for_each(|x| *x = f32::NAN);
        let len = batch * height.output * width.output * channels;
        let expected: Vec<f64> = (0..len).map(|flat| reference(kernel, &input, flat)).collect();
        check(
            kernel,
            &expected,
            1e-6,
            |_, _| 0,
            |isa, exec, out| kernel.run(isa, exec, &input, out),
        );
    }
}

#[test]
fn planes_are_pooled_as_they_lie() {
    let (random, mut count) = (&mut Random(6), 0);
    for _ in 0..300 {
        let average = PoolingKind::Average { count_padding: random.flip() };
        let kind = random.pick(&[PoolingKind::Max, average]);
        let [height, mut width] = [(); 2].map(|()| random_axis(random));
        let more = random.within(6..=40);
        (width.input, width.output) = (width.input + more * width.stride, width.output + more);
        let kernel = Pooling {
            kind,
            batch: random.pick(&[1, 2]),
            height,
            width,
            channels: random.pick(&[1, 11]),
        };
        if !kernel.suits_planes() {
            continue;
        }
        let planes = Pooling { batch: kernel.batch * kernel.channels, channels: 1, ..kernel };
        let mut input = random.floats(planes.batch * height.input * width.input, 1.0);
        input.iter_mut().skip(50).step_by(301).for_each(|x| *x = f32::NAN);
        let len = planes.batch * height.output * width.output;
        let expected: Vec<f64> = (0..len).map(|flat| reference(planes, &input, flat)).collect();
        let scratch_len = |_, threads| kernel.planar_scratch_len(threads);
        check(kernel, &expected, 1e-6, scratch_len, |isa, exec, out| {
            kernel.run_planar(isa, exec, &input, out)
        });
        count += 1;
    }
    assert!(count > 100);
}

#[test]
fn maxima_are_taken_in_every_form() {
    let random = &mut Random(5);
    for _ in 0..60 {
        let [height, width] = [(); 2].map(|()| random_axis(random));
        let (batch, channels) = (random.within(1..=2), random.pick(&[0, 1, 13, 32, 77]));
        let kernel = Pooling { kind: PoolingKind::Max, batch, height, width, channels };
        let lens = [height.input * width.input, height.output * width.output]
            .map(|len| batch * len * channels);
        let ([input, residual], form) = random_operands(random, lens);
        let (numbers, terms) = (input.numbers(), residual.numbers());
        let number = |flat| held(form, reference(kernel, &numbers, flat) + f64::from(terms[flat]));
        let epilogue = Epilogue { residual: Some(residual.values()), ..Epilogue::default() };
        let scratch_len = |_, threads| kernel.staged_scratch_len(threads);
        check(
            kernel,
            &Vec::from_iter((0..lens[1]).map(number)),
            tolerance(form),
            scratch_len,
            |isa, exec, out| {
                through(form, out, |out| {
                    kernel.run_staged(isa, exec, input.values(), epilogue, out)
                });
            },
        );
    }
}

#[test]
fn a_gradient_goes_to_the_first_maximum_of_its_window() {
    let random = &mut Random(12);
    for _ in 0..60 {
        let [height, width] = [(); 2].map(|()| random_axis(random));
        let (batch, channels) = (random.within(1..=3), random.pick(&[0, 1, 13, 35]));
        let kernel = Pooling { kind: PoolingKind::Max, batch, height, width, channels };
        // Whole numbers, so that there are ties.
        let mut input = random.floats(batch * height.input * width.input * channels, 3.0);
        input.iter_mut().for_each(|x| *x = x.round());
        let gradient = random.floats(batch * height.output * width.output * channels, 1.0);
        let mut expected = vec![0.0; input.len()];
        for (flat, &term) in gradient.iter().enumerate() {
            let higher = |best: usize, at: usize| if input[at] > input[best] { at } else { best };
            if let Some(best) = window(kernel, flat).into_iter().flatten().reduce(higher) {
                expected[best] += f64::from(term);
            }
        }
        check(
            kernel,
            &expected,
            1e-6,
            |_, _| 0,
            |isa, exec, out| kernel.spread_to_maxima(isa, exec, [&input, &gradient], out),
        );
    }
}
