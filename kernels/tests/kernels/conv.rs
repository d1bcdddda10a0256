//! Convolutions against a naive one in `f64`.

use odla_kernels::{
    Activation, Algorithm, Blocks, Convolution, Epilogue, Expansion, Filter, FilterGradient, Isa,
    LooseConvolution, PackedFilter, PlanarConvolution, Target, Values,
};

use crate::sums::{check, random};
use crate::support::{self, POOL, Random};

pub fn filter([in_channels, out_channels, groups]: [usize; 3], kernel: [usize; 2]) -> Filter {
    Filter { in_channels, out_channels, groups, kernel, strides: [1, 1], dilations: [1, 1] }
}

pub fn images(
    batch: usize,
    size: [usize; 2],
    [top, left, bottom, right]: [usize; 4],
) -> Convolution {
    Convolution {
        batch,
        size,
        pads_before: [top, left],
        pads_after: [bottom, right],
        gap: 0,
        blocks: Blocks::default(),
    }
}

/// A filter with these channels and groups, and images that it fits.
pub fn random_geometry(random: &mut Random, channels: [usize; 3]) -> (Filter, Convolution) {
    let mut pair = |choices: &[usize]| [(); 2].map(|()| random.pick(choices));
    let [kernel, strides, dilations] =
        [&[1, 2, 3, 3], &[1, 1, 2, 3], &[1, 1, 1, 2]].map(|own| pair(own));
    let (size, [top, left], [bottom, right]) =
        (pair(&[5, 6, 15, 29]), pair(&[0, 1, 1, 4]), pair(&[0, 1, 3]));
    let filter = Filter { strides, dilations, ..filter(channels, kernel) };
    (filter, images(random.pick(&[1, 1, 2]), size, [top, left, bottom, right]))
}

pub fn convolve(filter: &Filter, conv: &Convolution, input: &[f32], weights: &[f32]) -> Vec<f64> {
    let [height, width] = conv.output_size(filter);
    let (inputs, taps) = (filter.in_channels / filter.groups, filter.kernel[0] * filter.kernel[1]);
    let source = |axis: usize, at: usize, tap: usize| {
        let padded = at * filter.strides[axis] + tap * filter.dilations[axis];
        padded.checked_sub(conv.pads_before[axis]).filter(|&at| at < conv.size[axis])
    };
    let mut sums = vec![0.0; conv.batch * height * width * filter.out_channels];
    for (pixel, sums) in sums.chunks_mut(filter.out_channels).enumerate() {
        for tap in 0..taps {
            let y = source(0, pixel / width % height, tap / filter.kernel[1]);
            let Some((y, x)) = y.zip(source(1, pixel % width, tap % filter.kernel[1])) else {
                continue;
            };
            let at = (pixel / width / height * conv.size[0] + y) * conv.size[1] + x;
            for (output, sum) in sums.iter_mut().enumerate() {
                let group = output / (filter.out_channels / filter.groups);
                for channel in 0..inputs {
                    *sum += f64::from(input[at * filter.in_channels + group * inputs + channel])
                        * f64::from(weights[(output * inputs + channel) * taps + tap]);
                }
            }
        }
    }
    sums
}

/// Checks `filter`, packed for a large image, on `conv`.
fn check_conv(algorithm: &str, filter: &Filter, conv: &Convolution) {
    let input = random(conv.batch * conv.size[0] * conv.size[1] * filter.in_channels, 1);
    let weights = random(filter.weights_len(), 2);
    check(
        (filter, conv),
        &convolve(filter, conv, &input, &weights),
        filter.out_channels,
        |isa| pack(isa, algorithm, filter, &weights),
        |packed, threads| conv.scratch_len(packed, threads),
        |packed, exec, epilogue, out| {
            conv.run(exec, Values::of(&input), packed, epilogue, Target::of(out))
        },
    );
}

/// Packs `weights`, and checks the choice of algorithm, if named, and that nothing is lost.
fn pack(isa: Isa, algorithm: &str, filter: &Filter, weights: &[f32]) -> PackedFilter {
    let usual = Algorithm::usual(isa, filter, None);
    let packed = PackedFilter::pack(isa, &POOL.team(2), weights, filter, usual).unwrap();
    assert!(packed.algorithm().name().contains(algorithm), "{filter:?} with {isa:?}");
    let mut unpacked = vec![0.0; weights.len()];
    packed.unpack(&mut unpacked);
    assert_eq!(unpacked, weights, "{filter:?} with {isa:?}");
    packed
}

/// Checks `filter` with several strides, dilations, paddings and image sizes.
fn check_geometries(algorithm: &str, filter: Filter) {
    for (strides, dilations) in [([1, 1], [1, 1]), ([2, 2], [1, 1]), ([3, 1], [2, 3])] {
        for conv in [
            images(2, [9, 17], [0; 4]),
            images(1, [14, 12], [1; 4]),
            images(3, [2, 1], [3, 8, 0, 2]),
            images(1, [3, 0], [2; 4]),
            images(0, [8, 8], [0; 4]),
        ] {
            check_conv(algorithm, &Filter { strides, dilations, ..filter }, &conv);
        }
    }
}

#[test]
fn direct_convolutions_are_right() {
    check_geometries("direct", filter([13, 24, 1], [1, 1]));
    check_geometries("direct", filter([3, 20, 1], [7, 7]));
    check_geometries("direct", filter([1, 33, 1], [3, 3]));
    check_geometries("direct", filter([90, 9, 1], [2, 5]));
    check_geometries("direct", filter([0, 5, 1], [3, 3]));
}

#[test]
fn convolutions_with_one_output_channel_are_right() {
    for (inputs, kernel) in [(1, [1, 41]), (16, [1, 1]), (5, [3, 3]), (70, [2, 5])] {
        let filter = filter([inputs, 1, 1], kernel);
        check_geometries("", filter);
        let strided = Filter { strides: [2, kernel[1].min(3)], ..filter };
        check_conv("", &strided, &images(2, [3, 4501], [1, 20, 0, 23]));
    }
}

#[test]
fn patches_that_overlap_in_long_lines_are_right() {
    for (channels, kernel, strides, dilations) in [
        ([3, 20, 1], [7, 7], [2, 2], [1, 1]),
        ([1, 33, 1], [3, 3], [3, 1], [2, 1]),
        ([17, 8, 1], [1, 5], [1, 4], [1, 1]),
        ([0, 5, 1], [3, 3], [1, 1], [1, 1]),
    ] {
        let filter = Filter { strides, dilations, ..filter(channels, kernel) };
        for conv in [
            images(2, [8, 101], [0; 4]),
            images(1, [3, 1100], [5, 3, 1, 2]),
            images(1, [2, 0], [3, 70, 3, 40]),
        ] {
            check_conv("direct", &filter, &conv);
        }
    }
    for [rows, depth] in [[7, 0], [0, 16]] {
        let blocks = Blocks { tile: 0, rows, depth };
        let conv = Convolution { blocks, ..images(2, [4, 40], [1; 4]) };
        check_conv("direct", &filter([5, 24, 1], [2, 5]), &conv);
    }
}

#[test]
fn grouped_convolutions_are_right() {
    check_geometries("direct", filter([57, 15, 3], [3, 3]));
    check_geometries("direct", filter([40, 36, 2], [1, 1]));
    check_geometries("direct", filter([14, 21, 7], [3, 3]));
    check_geometries("depthwise", filter([36, 36, 9], [3, 3]));
    check_geometries("depthwise", filter([22, 22, 11], [2, 3]));
    check_geometries("", filter([40, 40, 5], [3, 3]));
    check_conv("depthwise", &filter([36, 36, 9], [3, 3]), &images(1, [70, 40], [0, 1, 2, 0]));
}

#[test]
fn depthwise_convolutions_are_right() {
    for kernel in [[3, 3], [5, 5], [7, 7], [1, 4]] {
        check_geometries("depthwise", filter([21, 21, 21], kernel));
    }
    check_geometries("depthwise", filter([128, 128, 128], [3, 3]));
    check_geometries("depthwise", filter([6, 18, 6], [3, 3]));
}

#[test]
fn winograd_convolutions_are_right_at_any_size() {
    for channels in [[32, 16, 1], [21, 35, 1], [150, 24, 1], [270, 75, 1], [70, 42, 2], [96, 96, 3]]
    {
        for conv in [
            images(1, [7, 7], [1; 4]),
            images(2, [7, 7], [1; 4]),
            images(1, [4, 10], [1; 4]),
            images(1, [13, 18], [0, 2, 3, 1]),
            images(3, [2, 2], [1; 4]),
            images(1, [1, 9], [1; 4]),
            images(1, [2, 9], [0; 4]),
        ] {
            check_conv("winograd", &filter(channels, [3, 3]), &conv);
        }
    }
    check_conv("winograd", &filter([16, 16, 1], [3, 3]), &images(1, [50, 45], [1; 4]));
}

#[test]
fn a_pixel_reaches_only_the_outputs_whose_window_holds_it() {
    let dice = &mut support::Random(17);
    for case in 0..120 {
        let filter =
            filter(dice.pick(&[[16, 16, 1], [21, 35, 1], [100, 8, 1], [70, 42, 2]]), [3, 3]);
        let size = [dice.within(1..=9), dice.pick(&[1, 2, 3, 5, 7, 8, 10, 41])];
        let pads = [(); 4].map(|()| dice.pick(&[1, 1, 1, 0, 2, 4]));
        let blocks = Blocks { tile: dice.pick(&[2, 4]), ..Blocks::default() };
        let conv = Convolution { blocks, ..images(2, size, pads) };
        let mut input = dice.floats(2 * size[0] * size[1] * filter.in_channels, 1.0);
        let odd = dice.pick(&[1e4, 1e6, 1e30, f32::INFINITY, f32::NAN]);
        for index in 0..dice.pick(&[1, 1, 2, 40]) {
            let at = dice.within(0..=input.len() - 1);
            input[at] = if index % 2 == 0 { odd } else { -odd };
        }
        let weights = dice.floats(filter.weights_len(), 0.1);
        let absolute: Vec<f32> = input.iter().map(|x| x.abs()).collect();
        let sums = convolve(&filter, &conv, &input, &weights);
        let sizes = convolve(&filter, &conv, &absolute, &vec![0.1; weights.len()]);
        let packed = |isa| {
            PackedFilter::pack(isa, &POOL.team(1), &weights, &filter, Algorithm::Winograd).unwrap()
        };
        let activation = Activation::LeakyRelu { alpha: 0.5 };
        support::check_each(
            (case, odd, filter, conv),
            sums.len(),
            |at, found| {
                let expected = sums[at].max(sums[at] / 2.0);
                support::is_close(found, expected, 1e-5, sizes[at]).then_some(()).ok_or(expected)
            },
            |isa, threads| conv.scratch_len(&packed(isa), threads),
            |isa, exec, out| {
                conv.run(
                    exec,
                    Values::of(&input),
                    &packed(isa),
                    Epilogue { activation, ..Epilogue::default() },
                    Target::of(out),
                );
            },
        );
    }
}

#[test]
fn any_blocks_are_right() {
    let most = usize::MAX;
    for [tile, rows, depth] in [[1, 1, 1], [2, 7, 33], [4, 5, 17], [most, most, most]] {
        let conv =
            Convolution { blocks: Blocks { tile, rows, depth }, ..images(2, [9, 11], [1; 4]) };
        check_conv("direct", &filter([13, 24, 1], [2, 3]), &conv);
        check_conv("depthwise", &filter([21, 21, 21], [3, 3]), &conv);
        check_conv("winograd", &filter([50, 35, 1], [3, 3]), &conv);
    }
}

#[test]
fn gaps_between_the_pixels_are_left_alone() {
    let activation = Activation::LeakyRelu { alpha: 0.5 };
    for (algorithm, filter) in [
        ("direct", filter([13, 21, 1], [1, 1])),
        ("direct", filter([3, 21, 1], [2, 5])),
        ("direct", filter([57, 21, 3], [3, 1])),
        ("depthwise", filter([21, 21, 21], [3, 3])),
        ("winograd", filter([32, 21, 1], [3, 3])),
    ] {
        let conv = Convolution { gap: 6, ..images(2, [5, 30], [1; 4]) };
        let (input, weights) =
            (random(300 * filter.in_channels, 1), random(filter.weights_len(), 2));
        let sums = convolve(&filter, &conv, &input, &weights);
        let pixels: Vec<Vec<f64>> =
            sums.chunks(21).map(|sums| sums.iter().map(|x| x.max(x / 2.0)).collect()).collect();
        let packed = |isa| pack(isa, algorithm, &filter, &weights);
        let scratch_len = |isa, threads| conv.scratch_len(&packed(isa), threads);
        support::check(
            filter,
            &pixels.join(&[-7.0; 6][..]),
            3e-4,
            scratch_len,
            |isa, exec, out| {
                out.fill(-7.0);
                conv.run(
                    exec,
                    Values::of(&input),
                    &packed(isa),
                    Epilogue { activation, ..Epilogue::default() },
                    Target::of(out),
                );
            },
        );
    }
}

#[test]
fn an_expansion_is_not_applied_to_the_padding() {
    let (pointwise, second) = (filter([13, 70, 1], [1, 1]), filter([70, 70, 70], [3, 3]));
    let stem = Filter { strides: [2, 2], ..filter([3, 70, 1], [3, 3]) };
    for (first, padding, size, stride, activation, slope) in [
        (pointwise, 0, [5, 6], 1, Activation::RELU, 0.0),
        (pointwise, 0, [90, 27], 2, Activation::RELU, 0.0),
        (pointwise, 0, [9, 30], 1, Activation::LeakyRelu { alpha: 0.5 }, 0.5),
        (pointwise, 1, [4, 5], 1, Activation::RELU, 0.0),
        (stem, 1, [9, 12], 1, Activation::RELU, 0.0),
        (stem, 1, [150, 61], 2, Activation::LeakyRelu { alpha: 0.5 }, 0.5),
    ] {
        let (weights, bias) = ([random(first.weights_len(), 2), random(70 * 9, 3)], random(70, 4));
        let before = images(2, size, [padding; 4]);
        let conv = images(2, before.output_size(&first), [1; 4]);
        let second = Filter { strides: [stride; 2], ..second };
        let input = random(2 * size[0] * size[1] * first.in_channels, 1);
        let expanded = convolve(&first, &before, &input, &weights[0]);
        let biased = expanded.iter().zip(bias.iter().cycle()).map(|(&sum, bias)| sum as f32 + bias);
        let expanded: Vec<f32> = biased.map(|x| x.max(x * slope)).collect();
        let sums = convolve(&second, &conv, &expanded, &weights[1]);
        check(
            conv,
            &sums,
            70,
            |isa| {
                [
                    pack(isa, "direct", &first, &weights[0]),
                    pack(isa, "depthwise", &second, &weights[1]),
                ]
            },
            |[filter, second], threads| {
                let expansion = Expansion { filter, images: before, bias: None, activation };
                conv.expanded_scratch_len(expansion, second, threads)
            },
            |[filter, second], exec, epilogue, out| {
                let expansion = Expansion { filter, images: before, bias: Some(&bias), activation };
                conv.run_expanded(exec, &input, expansion, second, epilogue, Target::of(out));
            },
        );
    }
}

/// A convolution whose weights lie as they are given to `pack`, or else backwards.
fn loose(isa: Isa, filter: Filter, images: Convolution, backwards: bool) -> LooseConvolution {
    let [height, width] = filter.kernel;
    let dense = [filter.weights_len() / filter.out_channels, height * width, width, 1];
    let (offset, sign) = if backwards { (filter.weights_len() - 1, -1) } else { (0, 1) };
    LooseConvolution {
        isa,
        filter,
        images,
        offset,
        strides: dense.map(|step| step as isize * sign),
    }
}

#[test]
fn weights_that_each_run_packs_are_right() {
    let conv = images(2, [14, 13], [1, 0, 2, 1]);
    for (filter, algorithm) in [
        (filter([13, 70, 1], [2, 3]), Algorithm::Direct),
        (filter([57, 15, 3], [3, 1]), Algorithm::Direct),
        (filter([21, 21, 21], [3, 3]), Algorithm::Depthwise),
        (filter([36, 36, 9], [2, 3]), Algorithm::Depthwise),
        (filter([21, 70, 1], [3, 3]), Algorithm::Winograd),
        (filter([66, 140, 2], [3, 3]), Algorithm::Winograd),
    ] {
        let input = random(2 * 14 * 13 * filter.in_channels, 1);
        let mut weights = random(filter.weights_len(), 2);
        let sums = convolve(&filter, &conv, &input, &weights);
        for backwards in [false, true] {
            check(
                (filter, backwards),
                &sums,
                filter.out_channels,
                |isa| loose(isa, filter, conv, backwards),
                LooseConvolution::scratch_len,
                |kernel, exec, epilogue, out| {
                    assert_eq!(kernel.algorithm(), algorithm);
                    kernel.run(exec, [&input, &weights], epilogue, out);
                },
            );
            weights.reverse();
        }
    }
}

#[test]
fn a_stage_that_no_memory_can_hold_is_avoided_and_never_seems_small() {
    // The floats of its stage are a multiple of 2^64.
    let far = 1 << 30;
    let filter =
        Filter { strides: [far, 1], dilations: [far - 1, far - 7], ..filter([2, 2, 2], [2, 2]) };
    let conv = images(1, [1, 1], [far, far - 7, 0, 0]);
    let forced =
        PackedFilter::pack(Isa::best(), &POOL.team(1), &[1.0; 8], &filter, Algorithm::Depthwise);
    assert_eq!(conv.scratch_len(&forced.unwrap(), 2), usize::MAX);
    check_conv("direct", &filter, &images(1, [2, 3], [far - 1, far - 7, 0, 0]));
}

#[test]
fn filter_gradients_are_right() {
    let spread = Filter { strides: [2, 1], dilations: [1, 2], ..filter([5, 7, 1], [2, 3]) };
    for (filter, conv) in [
        (filter([1, 1, 1], [1, 1]), images(1, [1, 1], [0; 4])),
        (filter([3, 100, 1], [3, 3]), images(2, [5, 4], [1; 4])),
        (filter([70, 9, 1], [3, 3]), images(1, [4, 6], [0, 2, 1, 0])),
        (spread, images(3, [31, 17], [2, 3, 0, 1])),
    ] {
        let output @ [height, width] = conv.output_size(&filter);
        let input = random(conv.batch * conv.size[0] * conv.size[1] * filter.in_channels, 1);
        let gradient = random(conv.batch * height * width * filter.out_channels, 2);
        // A filter that has a single 1 gives what its weight is multiplied by.
        let single = Filter { out_channels: 1, ..filter };
        let factors = |at| {
            let weights: Vec<f32> = (0..single.weights_len()).map(|x| f32::from(x == at)).collect();
            convolve(&single, &conv, &input, &weights)
        };
        let factors: Vec<_> = (0..single.weights_len()).map(factors).collect();
        let sum = |at: usize| {
            let own = gradient[at / factors.len()..].iter().step_by(filter.out_channels);
            own.zip(&factors[at % factors.len()]).map(|(&g, x)| f64::from(g) * x).sum()
        };
        let expected: Vec<f64> = (0..filter.weights_len()).map(sum).collect();
        let kernel = |isa| FilterGradient { isa, filter, images: conv, output };
        let scratch_len = |isa, threads| kernel(isa).scratch_len(threads);
        support::check((filter, conv), &expected, 5e-5, scratch_len, |isa, exec, out| {
            kernel(isa).run(exec, [&input, &gradient], out);
        });
    }
}

#[test]
fn planes_are_convolved_as_they_lie() {
    let draw = &mut Random(9);
    for _ in 0..60 {
        let (filter, conv) = random_geometry(draw, [3; 3]);
        let filter = Filter { strides: [filter.strides[0], draw.pick(&[1, 2])], ..filter };
        let conv = Convolution { size: [draw.pick(&[5, 90]), draw.within(37..=140)], ..conv };
        let ([height, width], pixels) = (conv.output_size(&filter), conv.size[0] * conv.size[1]);
        let (input, weights) =
            (random(conv.batch * pixels * 3, 1), random(filter.weights_len(), 2));
        let expected = planes(&convolve(&filter, &conv, &input, &weights), height * width, 3);
        let (kernel, input) =
            (PlanarConvolution::new(filter, conv).unwrap(), planes(&input, pixels, 3));
        let scratch_len = |_, threads| kernel.scratch_len(threads);
        support::check(&kernel, &expected, 1e-5, scratch_len, |isa, exec, out| {
            kernel.run(isa, exec, &input, &weights, out);
        });
    }
}

/// Channels-last images with their channels first.
fn planes<T: Copy>(images: &[T], pixels: usize, channels: usize) -> Vec<T> {
    let planes =
        images.chunks(pixels * channels).flat_map(|image| (0..channels).map(|at| &image[at..]));
    planes.flat_map(|plane| plane.iter().step_by(channels)).copied().collect()
}
