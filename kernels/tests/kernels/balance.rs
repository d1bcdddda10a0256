//! How evenly the layers of the benchmark's models load many threads. Work is counted, not timed.

use odla_kernels::{
    Activation, Algorithm, Blocks, Convolution, Epilogue, Exec, Expansion, Filter, Isa, Load,
    Matmul, PackedFilter, PackedMatrix, Target, Team, Values,
};

use crate::conv::{filter, images};
use crate::sums::random;
use crate::support::{Guarded, POOL};

const THREADS: [usize; 3] = [8, 16, 64];

/// The loads of one step, for each of [`THREADS`].
type Step = [Load; 3];

fn layer(
    isa: Isa,
    side: usize,
    channels: [usize; 3],
    taps: usize,
    stride: usize,
) -> (PackedFilter, Convolution) {
    let filter = Filter { strides: [stride; 2], ..filter(channels, [taps; 2]) };
    let conv = images(1, [side; 2], [taps / 2; 4]);
    let (weights, algorithm) =
        (random(filter.weights_len(), 1), Algorithm::usual(isa, &filter, Some(&conv)));
    (PackedFilter::pack(isa, &Team::solo(), &weights, &filter, algorithm).unwrap(), conv)
}

fn conv(isa: Isa, side: usize, [inputs, outputs]: [usize; 2], taps: usize, stride: usize) -> Step {
    let (filter, conv) = layer(isa, side, [inputs, outputs, 1], taps, stride);
    THREADS.map(|threads| conv.load(None, &filter, threads))
}

/// Each stage has so many blocks, which are bottlenecks if they widen.
fn resnet(isa: Isa, blocks: [usize; 4], widening: usize) -> Vec<Step> {
    let (mut steps, mut side, mut inputs) = (vec![conv(isa, 224, [3, 64], 7, 2)], 56, 64);
    for (stage, count) in blocks.into_iter().enumerate() {
        let (width, stride) = (64 << stage, 1 + stage.min(1));
        let (outputs, after) = (widening * width, side / stride);
        let block = |side, inputs, stride| match widening {
            1 => vec![
                conv(isa, side, [inputs, width], 3, stride),
                conv(isa, after, [width; 2], 3, 1),
            ],
            _ => vec![
                conv(isa, side, [inputs, width], 1, 1),
                conv(isa, side, [width; 2], 3, stride),
                conv(isa, after, [width, outputs], 1, 1),
            ],
        };
        steps.extend(block(side, inputs, stride));
        steps.extend((inputs != outputs).then(|| conv(isa, side, [inputs, outputs], 1, stride)));
        steps.extend(block(after, outputs, 1).repeat(count - 1));
        (side, inputs) = (after, outputs);
    }
    steps
}

fn mobilenet(isa: Isa) -> Vec<Step> {
    let expanded = |(first, images): (PackedFilter, Convolution), stride| {
        let (channels, side) = (first.filter().out_channels, images.output_size(first.filter())[0]);
        let (filter, conv) = layer(isa, side, [channels; 3], 3, stride);
        let expansion =
            Expansion { filter: &first, images, bias: None, activation: Activation::None };
        THREADS.map(|threads| conv.load(Some(expansion), &filter, threads))
    };
    let mut steps =
        vec![expanded(layer(isa, 224, [3, 32, 1], 3, 2), 1), conv(isa, 112, [32, 16], 1, 1)];
    let (mut side, mut inputs) = (112, 16);
    for [outputs, count, stride] in
        [[24, 2, 2], [32, 3, 2], [64, 4, 2], [96, 3, 1], [160, 3, 2], [320, 1, 1]]
    {
        for stride in [stride].into_iter().chain(vec![1; count - 1]) {
            steps.push(expanded(layer(isa, side, [inputs, 6 * inputs, 1], 1, 1), stride));
            steps.push(conv(isa, side / stride, [6 * inputs, outputs], 1, 1));
            (side, inputs) = (side / stride, outputs);
        }
    }
    [steps, vec![conv(isa, 7, [320, 1280], 1, 1)]].concat()
}

/// The products of one layer, which are 94% of its multiply-adds or more.
fn transformer(isa: Isa, m: usize, width: usize) -> Vec<Step> {
    let product = |[k, n]: [usize; 2]| {
        let (k, n) = (k * width, n * width);
        let weights =
            PackedMatrix::pack(isa, &Team::solo(), &[(&vec![0.0; k * n], n)], k, false).unwrap();
        THREADS.map(|threads| {
            Matmul { m, row_stride: k, blocks: Blocks::default() }.load(&weights, threads)
        })
    };
    [[1, 3], [1, 1], [1, 4], [4, 1]].map(product).into()
}

/// The busiest thread's share over an even one, in the worst of the steps that are 90% of the work.
fn imbalance(steps: &[Step], which: usize) -> f64 {
    let ratio =
        |step: &Step| (step[which].busiest * THREADS[which]) as f64 / step[which].alone as f64;
    let (mut steps, mut rest) =
        (steps.to_vec(), steps.iter().map(|step| step[0].alone).sum::<usize>() / 10 * 9);
    steps.sort_by(|a, b| ratio(a).total_cmp(&ratio(b)));
    let last = steps.iter().find(|step| {
        rest = rest.saturating_sub(step[0].alone);
        rest == 0
    });
    ratio(last.unwrap())
}

#[test]
fn the_busiest_thread_has_little_more_than_its_share() {
    // Each limit is that of the instruction set whose panels cut the work most coarsely.
    let isa = Isa::best();
    let mut report = String::new();
    for (model, steps, limits) in [
        ("resnet18", resnet(isa, [2; 4], 1), [1.3, 1.25, 2.5]),
        ("resnet50", resnet(isa, [3, 4, 6, 3], 4), [1.2, 1.2, 2.2]),
        ("mobilenetv2", mobilenet(isa), [1.65, 1.45, 2.25]),
        ("minilm", transformer(isa, 128, 384), [1.1; 3]),
        ("bert-base", transformer(isa, 128, 768), [1.1; 3]),
        ("vit-base", transformer(isa, 197, 768), [1.1; 3]),
    ] {
        let found = [0, 1, 2].map(|which| imbalance(&steps, which));
        if found.iter().zip(limits).any(|(&found, limit)| found > limit) {
            report += &format!("{model}: {found:.2?} on {THREADS:?} threads\n");
        }
    }
    assert!(report.is_empty(), "{isa:?}\n{report}");
}

#[test]
fn threads_that_share_the_transforms_of_a_small_image_give_the_same_bits() {
    for (side, channels) in
        [(7, [144, 192, 1]), (14, [70, 160, 1]), (19, [64, 112, 1]), (9, [128, 256, 2])]
    {
        // One pixel is so large that its tiles are computed again.
        let mut input = random(side * side * channels[0], 2);
        input[5 * side * channels[0]] = 1e9;
        for isa in Isa::available() {
            let (filter, conv) = layer(isa, side, channels, 3, 1);
            assert_eq!(filter.algorithm(), Algorithm::Winograd);
            let run = |threads| {
                let (mut scratch, mut out) = (
                    Guarded::new(conv.scratch_len(&filter, threads)),
                    Guarded::new(side * side * channels[1]),
                );
                let exec = &mut Exec { team: &POOL.team(threads), scratch: &mut scratch };
                conv.run(
                    exec,
                    Values::of(&input),
                    &filter,
                    Epilogue::default(),
                    Target::of(&mut out),
                );
                out.to_vec()
            };
            let alone = run(1);
            assert!(
                [4, 7, 16].into_iter().all(|threads| run(threads) == alone),
                "{isa:?}, {channels:?}"
            );
        }
    }
}
