//! Weights that are kept in 16 bits.

use odla_kernels::Isa;
use odla_rs::backend::{Options, Precision};
use odla_rs::engine::{Program, Workspace};
use odla_rs::error::Result;
use odla_rs::graph::primitive::{Conv, Window};
use odla_rs::graph::{Graph, ValueType};
use odla_rs::ops::{Builder, Layout};
use odla_rs::tensor::{DType, Tensor};

use crate::expected::Expected;
use crate::support::{Dice, cpu, run};

/// A matrix product, or for weights of rank 3 a convolution and then a depthwise one.
fn layer(x: &Tensor, weights: Tensor) -> Result<Graph> {
    let mut b = Builder::default();
    let x = b.input("x", &ValueType::fixed(DType::F32, x.shape()))?;
    let (shape, weights) = (weights.shape().to_vec(), b.constant(weights));
    let y = if shape.len() == 2 {
        b.matmul(x, weights)?
    } else {
        let conv = |groups| Conv { window: Window::dense(1), groups };
        let y = b.conv(conv(1), Layout::ChannelsLast, [x, weights], None)?;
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
    let expected = Expected::new(&layer(&inputs[0], rounded(&weights)?)?, &inputs);
    for isa in Isa::available().into_iter().chain(Isa::models()) {
        let options = Options { host: cpu(isa), threads: 2, precision, ..Options::default() };
        let program = Program::compile(layer(&inputs[0], weights.clone())?, &options)?;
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
