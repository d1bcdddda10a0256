//! Weights, and the values between steps, that are kept in 16 bits.

use odla_kernels::Isa;
use odla_rs::backend::{Options, Precision};
use odla_rs::engine::{Program, Workspace};
use odla_rs::error::Result;
use odla_rs::graph::primitive::{Conv, Padding, Pool, Pooling, Unary, Window};
use odla_rs::graph::{Graph, ValueType};
use odla_rs::ops::{Builder, Layout};
use odla_rs::tensor::{DType, Shape, Tensor};

use crate::case::Case;
use crate::expected::Expected;
use crate::support::{Dice, cpu, run};

/// A matrix product, or for weights of rank 3 a convolution and then a depthwise one.
fn layer(x: &Tensor, weights: Tensor, is_bfloat: bool) -> Result<Graph> {
    let mut b = Builder::default();
    let x = b.input("x", &ValueType::fixed(DType::F32, x.shape()))?;
    let (shape, weights) = (weights.shape().to_vec(), b.constant(weights));
    let y = if shape.len() == 2 {
        b.matmul(x, weights)?
    } else {
        let conv = |groups| Conv { window: Window::dense(1), groups };
        let y = b.conv(conv(1), Layout::ChannelsLast, [x, weights], None)?;
        // Otherwise a unit for bfloat16 would round it, too.
        if is_bfloat {
            b.output("between", y);
        }
        let taps = b.constant(Dice::new(2).tensor(&[shape[0], 1, 3], 1.0));
        b.conv(conv(shape[0]), Layout::ChannelsLast, [y, taps], None)?
    };
    b.output("y", y);
    Ok(b.finish())
}

/// Checks that `weights`, held at `precision`, act as they do after rounding to `dtype`.
fn check(x: Tensor, weights: Tensor, precision: Precision, dtype: DType) -> Result<()> {
    let rounded = |tensor: &Tensor| {
        Tensor::from_scalars(DType::F32, tensor.shape(), tensor.scalars().map(|x| dtype.round(x)))
    };
    // A unit for bfloat16 rounds the values too, and breaks ties in its own way.
    let untied = weights.as_slice::<f32>().unwrap().iter().map(|x| f32::from_bits(x.to_bits() | 1));
    let (weights, inputs) =
        (Tensor::from_slice(weights.shape(), &Vec::from_iter(untied))?, [rounded(&x)?]);
    let is_bfloat = dtype == DType::BF16;
    let expected = Expected::new(&layer(&inputs[0], rounded(&weights)?, is_bfloat)?, &inputs);
    for isa in Isa::available().into_iter().chain(Isa::models()) {
        let options = Options { host: cpu(isa), threads: 2, precision, ..Options::default() };
        let program = Program::compile(layer(&inputs[0], weights.clone(), is_bfloat)?, &options)?;
        let (found, _) = run(&program, &inputs, &mut Workspace::default(), 2)?;
        expected.check(&found, || format!("{precision:?} on {isa:?}"));
    }
    Ok(())
}

#[test]
fn products_and_large_convolutions_use_rounded_weights() -> Result<()> {
    let cases: [[&[usize]; 2]; 4] = [
        [&[1, 800], &[800, 150]],
        [&[3, 21], &[21, 77]],
        [&[13, 40], &[40, 141]],
        [&[1, 3, 250], &[270, 250, 1]],
    ];
    let mut dice = Dice::new(1);
    for [x, weights] in cases {
        for (precision, dtype) in [(Precision::F16, DType::F16), (Precision::BF16, DType::BF16)] {
            check(dice.tensor(x, 1.0), dice.tensor(weights, 1.0), precision, dtype)?;
        }
    }
    Ok(())
}

#[test]
fn weights_that_would_overflow_stay_in_32_bits() -> Result<()> {
    let mut dice = Dice::new(3);
    check(dice.tensor(&[2, 9], 1.0), dice.tensor(&[9, 5], 1e6), Precision::F16, DType::F32)
}

#[test]
fn values_stay_in_bfloat16_from_the_first_layer_to_the_last() -> Result<()> {
    let mut case = Case::new(4);
    let image = case.dice.tensor(&[2, 9, 8, 24], 1.0);
    let image = case.given(image, &[0])?;
    let conv = |case: &mut Case, x, shape: [usize; 4], groups| {
        let pads = Shape::from_elem(shape[2] / 2, 2);
        let window = Window {
            padding: Padding::Explicit { front: pads.clone(), back: pads },
            ..Window::dense(2)
        };
        let weights = case.b.constant(case.dice.tensor(&shape, 0.2));
        case.b.conv(Conv { window, groups }, Layout::ChannelsLast, [x, weights], None)
    };
    let stem = conv(&mut case, image, [64, 24, 2, 2], 1)?;
    let pool = Pool { kind: Pooling::Max, taps: Shape::from_elem(2, 2), window: Window::dense(2) };
    let pooled = case.b.pool(pool, Layout::ChannelsLast, stem)?;
    let depthwise = conv(&mut case, pooled, [64, 1, 3, 3], 64)?;
    let sum = conv(&mut case, depthwise, [64, 64, 1, 1], 1)?;
    let sum = case.b.add(sum, pooled)?;
    let sum = case.b.apply(Unary::RELU, &[sum])?;
    let branch = conv(&mut case, sum, [24, 64, 1, 1], 1)?;
    let joined = case.b.concat(&[branch, sum], -1)?;
    let last = conv(&mut case, joined, [24, 88, 1, 1], 1)?;
    let (graph, inputs) = case.finish(last);
    let outcome = |isa, precision| {
        let options = Options { host: cpu(isa), threads: 1, precision, ..Options::default() };
        run(&Program::compile(graph.clone(), &options)?, &inputs, &mut Workspace::default(), 1)
    };
    let (exact, _) = outcome(Isa::best(), Precision::Exact)?;
    Expected::new(&graph, &inputs).check(&exact, String::new);
    let has_unit = |isa: &Isa| isa.gain(odla_kernels::Precision::BF16) > 1;
    for isa in Isa::available().into_iter().chain(Isa::models()).filter(has_unit) {
        let (found, steps) = outcome(isa, Precision::BF16)?;
        let pairs =
            || found[0].scalars().zip(exact[0].scalars()).map(|(a, b)| (a.float(), b.float()));
        let error = pairs().map(|(a, b)| (a - b).powi(2)).sum::<f64>()
            / pairs().map(|(_, b)| b * b).sum::<f64>();
        assert!(error.sqrt() < 1e-2, "{isa:?}: {}", error.sqrt());
        let expected = [
            "conv direct bf16 to bf16",
            "pool to bf16",
            "conv depthwise to bf16",
            "conv direct bf16+residual+activation to bf16",
            "conv direct bf16 to bf16",
            "copy to bf16",
            "conv direct bf16",
        ];
        assert_eq!(steps, expected, "{isa:?}");
    }
    Ok(())
}
