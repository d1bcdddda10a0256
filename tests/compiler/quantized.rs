//! Quantised arithmetic, written as the importer writes it: exact results on integer kernels.

use odla_rs::error::Result;
use odla_rs::graph::Value;
use odla_rs::graph::primitive::{Conv, MatMul, Padding, Pool, Pooling, Unary, Window};
use odla_rs::ops::{Layout, Quantization};
use odla_rs::tensor::{DType, Scalar, Shape, Tensor};

use crate::case::Case;
use crate::support::{Dice, check};

impl Case {
    /// An input whose first size is open.
    fn batched(&mut self, tensor: Tensor) -> Result<Value> {
        let open: &[usize] = if tensor.shape().len() > 1 { &[0] } else { &[] };
        self.given(tensor, open)
    }

    /// Random bytes less random zero points, in `i32`.
    fn centred(&mut self, shape: &[usize], zero_shape: &[usize], constant: bool) -> Result<Value> {
        let dtype = self.dice.pick(&[DType::U8, DType::I8]);
        let [bytes, zero] = [shape, zero_shape].map(|shape| {
            let tensor =
                Tensor::from_fn(dtype, shape, |_| Ok(Scalar::Int(self.dice.below(256) as i128)))?;
            let value = if constant { self.b.constant(tensor) } else { self.batched(tensor)? };
            self.b.cast(value, DType::I32)
        });
        self.b.sub(bytes?, zero?)
    }

    /// `x` quantised and dequantised, with random zero points and steps of up to `size`.
    fn round_trip(&mut self, x: Value, shape: &[usize], axis: usize, size: f64) -> Result<Value> {
        let dtype = self.dice.pick(&[DType::U8, DType::I8]);
        let mut random = |dtype, number: &dyn Fn(usize) -> Scalar| {
            let tensor = Tensor::from_fn(dtype, shape, |_| Ok(number(self.dice.below(256))));
            tensor.map(|tensor| self.b.constant(tensor))
        };
        let scale = random(DType::F32, &|n| (size * (n + 256) as f64 / 512.0).into())?;
        let zero_point = Some(random(dtype, &|n| Scalar::Int(n as i128))?);
        let how = Quantization { scale, zero_point, axis: axis as i64, block: 0 };
        let bytes = self.b.quantize(&how, x, dtype)?;
        self.b.dequantize(&how, bytes, DType::F32)
    }

    /// Weights that the model quantises itself, as a whole or for each output.
    fn weights(&mut self, shape: &[usize], outputs: usize) -> Result<Value> {
        let floats = self.b.constant(self.dice.tensor(shape, 1.0));
        let parameters = self.dice.pick(&[&[][..], &shape[outputs..=outputs]]);
        self.round_trip(floats, parameters, outputs, 1.0 / 100.0)
    }

    fn steps(self, output: Value) -> Vec<String> {
        let (graph, inputs) = self.finish(output);
        let steps = check(&graph, &[inputs]);
        steps.into_iter().filter(|name| name != "copy").collect()
    }
}

/// Random paddings of 0 or 1, and strides and dilations of up to `most`.
fn window(dice: &mut Dice, most: usize) -> Window {
    let mut pair = |least, count| Shape::from_iter([(); 2].map(|()| least + dice.below(count)));
    let padding = Padding::Explicit { front: pair(0, 2), back: pair(0, 2) };
    Window { strides: pair(1, most), dilations: pair(1, most), padding, ceil: false }
}

#[test]
fn products_with_constant_weights_are_one_exact_step() -> Result<()> {
    for (seed, zeros) in (0..).zip([[&[][..], &[]], [&[], &[37]], [&[], &[1]]]) {
        let mut case = Case::new(seed);
        let x = case.centred(&[2, 5, 300], zeros[0], false)?;
        let weights = case.centred(&[300, 37], zeros[1], true)?;
        let sums = case.b.matmul(x, weights)?;
        assert_eq!(case.steps(sums), ["int8 matmul"]);
    }
    Ok(())
}

#[test]
fn scales_a_bias_and_an_activation_join_the_product() -> Result<()> {
    let mut case = Case::new(3);
    let (x, weights) = (case.centred(&[5, 70], &[], false)?, case.centred(&[70, 19], &[19], true)?);
    let (scales, bias) = (case.dice.tensor(&[19], 1e-4), case.dice.tensor(&[19], 1.0));
    let (scales, bias) = (case.batched(scales)?, case.b.constant(bias));
    let y = case.b.matmul(x, weights)?;
    let y = case.b.cast(y, DType::F32)?;
    let y = case.b.affine(y, Some(scales), Some(bias))?;
    let y = case.b.apply(Unary::RELU, &[y])?;
    assert_eq!(case.steps(y), ["int8 matmul+scale+bias+activation"]);
    Ok(())
}

#[test]
fn short_products_of_two_variables_are_exact_in_floats() -> Result<()> {
    let mut case = Case::new(4);
    let (a, b) = (case.centred(&[2, 3, 258], &[], false)?, case.centred(&[2, 258, 4], &[], false)?);
    let sums = case.b.matmul(a, b)?;
    assert!(case.steps(sums).contains(&"batched matmul".into()));
    Ok(())
}

#[test]
fn long_products_of_two_variables_are_exact_in_integers() -> Result<()> {
    let stacks = [[&[2, 3, 300][..], &[2, 300, 5], &[5]], [&[2, 1, 3, 999], &[3, 999, 4], &[]]];
    for (seed, [left, right, zero]) in (0..).zip(stacks) {
        let mut case = Case::new(seed);
        let (a, b) = (case.centred(left, &[], false)?, case.centred(right, zero, seed == 1)?);
        let sums = case.b.matmul(a, b)?;
        assert!(case.steps(sums).contains(&"int8 matmul unpacked".into()));
    }
    Ok(())
}

#[test]
fn grouped_convolutions_with_long_sums_are_a_product_for_each_group() -> Result<()> {
    let mut case = Case::new(6);
    let x = case.centred(&[1, 96, 4, 5], &[], false)?;
    let weights = case.centred(&[15, 32, 3, 3], &[15, 1, 1, 1], true)?;
    let conv = Conv { window: window(&mut case.dice, 1), groups: 3 };
    let sums = case.b.conv(conv, Layout::ChannelsFirst, [x, weights], None)?;
    assert_eq!(case.steps(sums), ["int8 conv"; 3]);
    Ok(())
}

#[test]
fn layers_between_quantisations_run_on_bytes() -> Result<()> {
    for seed in 0..12 {
        let mut case = Case::new(seed);
        let x = case.dice.tensor(&[2, 70, 6, 5], 3.0);
        let x = case.batched(x)?;
        let x = case.round_trip(x, &[], 0, 1.0 / 50.0)?;
        let (taps, transposed) = (1 + seed as usize % 3, case.dice.flip());
        let (y, last) = if seed < 8 {
            let weights = case.weights(&[19, 70, taps, taps], 0)?;
            let conv = Conv { window: window(&mut case.dice, 2), groups: 1 };
            let overlaps = conv.window.strides.iter().any(|&stride| stride < taps);
            let y = case.b.conv(conv, Layout::ChannelsFirst, [x, weights], None)?;
            (
                y,
                match taps {
                    1 => "quantize+int8 matmul+scale",
                    _ if overlaps => "int8 conv+scale",
                    _ => "quantize+int8 conv+scale",
                },
            )
        } else {
            let shape = if transposed { [19, 70] } else { [70, 19] };
            let weights = case.weights(&shape, usize::from(!transposed))?;
            let x = case.b.move_axis(x, 1, -1)?;
            (case.b.apply(MatMul { transposed }, &[x, weights])?, "quantize+int8 matmul+scale")
        };
        let steps = case.steps(y);
        assert_eq!(steps.last().unwrap(), last, "{steps:?}");
    }
    Ok(())
}

#[test]
fn dynamic_quantisation_joins_the_product() -> Result<()> {
    let mut case = Case::new(7);
    let x = case.dice.tensor(&[5, 70], 2.0);
    let x = case.batched(x)?;
    let [bytes, step, zero] = case.b.dynamic_quantize(x)?;
    let (bytes, zero) = (case.b.cast(bytes, DType::I32)?, case.b.cast(zero, DType::I32)?);
    let (x, weights) = (case.b.sub(bytes, zero)?, case.centred(&[70, 19], &[19], true)?);
    let sums = case.b.matmul(x, weights)?;
    let sums = case.b.cast(sums, DType::F32)?;
    let y = case.b.mul(sums, step)?;
    assert_eq!(case.steps(y).last().unwrap(), "quantize+int8 matmul+scale");
    Ok(())
}

#[test]
fn convolutions_are_exact_and_pad_with_the_zero_point() -> Result<()> {
    for seed in 0..8 {
        let mut case = Case::new(seed);
        let (window, taps) = (window(&mut case.dice, 2), [(); 2].map(|()| 2 + case.dice.below(2)));
        let groups = case.dice.pick(&[1, 1, 12]);
        let x = case.centred(&[2, 12, 7, 6], &[], false)?;
        let weights = case.centred(&[72, 12 / groups, taps[0], taps[1]], &[72, 1, 1, 1], true)?;
        let sums =
            case.b.conv(Conv { window, groups }, Layout::ChannelsFirst, [x, weights], None)?;
        let steps = case.steps(sums);
        let kernel = if groups == 1 { "int8 conv" } else { "conv" };
        assert!(steps.iter().any(|name| name.starts_with(kernel)), "{steps:?}");
    }
    Ok(())
}

#[test]
fn quantising_is_one_pass_with_or_without_dequantising() -> Result<()> {
    for (dtype, and_back) in [(DType::U8, false), (DType::I8, false), (DType::I8, true)] {
        let mut case = Case::new(5);
        let x = case.dice.tensor(&[3, 77], 3.0);
        let (x, scale) = (case.batched(x)?, case.b.scalar(DType::F32, 1.0 / 64.0)?);
        let how =
            Quantization { scale, zero_point: Some(case.b.scalar(dtype, 9)?), axis: 0, block: 0 };
        let y = case.b.quantize(&how, x, dtype)?;
        let y = if and_back { case.b.dequantize(&how, y, DType::F32)? } else { y };
        assert_eq!(case.steps(y), [if and_back { "map" } else { "map to bytes" }]);
    }
    Ok(())
}

impl Case {
    /// A round trip with a step that is a power of two, so that floats make no error.
    fn snapped(&mut self, x: Value, step: f64, zero: i128, dtype: DType) -> Result<Value> {
        let (scale, zero) =
            (self.b.scalar(DType::F32, step)?, self.b.scalar(dtype, Scalar::Int(zero))?);
        let how = Quantization { scale, zero_point: Some(zero), axis: 0, block: 0 };
        let bytes = self.b.quantize(&how, x, dtype)?;
        self.b.dequantize(&how, bytes, DType::F32)
    }

    fn pointwise(&mut self, x: Value, stride: usize) -> Result<Value> {
        let weights = self.b.constant(self.dice.tensor(&[70, 70, 1, 1], 0.25));
        let weights = self.snapped(weights, 1.0 / 256.0, 0, DType::I8)?;
        let window = Window { strides: Shape::from_elem(stride, 2), ..Window::dense(2) };
        self.b.conv(Conv { window, groups: 1 }, Layout::ChannelsFirst, [x, weights], None)
    }

    /// A layer, plus `shortcut`, and a ReLU.
    fn block(&mut self, [x, shortcut]: [Value; 2], stride: usize) -> Result<Value> {
        let y = self.pointwise(x, stride)?;
        let y = self.snapped(y, 1.0 / 16.0, -9, DType::I8)?;
        let y = self.b.add(shortcut, y)?;
        let y = self.b.apply(Unary::RELU, &[y])?;
        self.snapped(y, 1.0 / 8.0, 0, DType::U8)
    }
}

#[test]
fn values_stay_bytes_between_layers_and_through_residuals() -> Result<()> {
    let mut case = Case::new(1);
    let x = case.dice.tensor(&[2, 70, 6, 5], 3.0);
    let x = case.batched(x)?;
    let x = case.snapped(x, 1.0 / 32.0, 120, DType::U8)?;
    let x = case.block([x, x], 1)?;
    let x = case.block([x, x], 1)?;
    let shortcut = case.pointwise(x, 2)?;
    let shortcut = case.snapped(shortcut, 1.0 / 4.0, 100, DType::U8)?;
    let y = case.block([x, shortcut], 2)?;
    let steps = case.steps(y);
    let expected = [
        "quantize+int8 matmul+scale+residual+requantize to bytes",
        "int8 matmul+scale+residual+requantize to bytes",
        "int8 matmul+scale+requantize to bytes",
        "int8 matmul+scale+residual+requantize",
    ];
    assert_eq!(Vec::from_iter(steps.iter().filter(|step| *step != "map")), expected);
    Ok(())
}

#[test]
fn bytes_pass_through_stems_pools_depthwise_layers_and_concatenations() -> Result<()> {
    let mut case = Case::new(3);
    let layer = |case: &mut Case, x, shape: [usize; 4], [groups, stride]: [usize; 2], step| {
        let weights = case.b.constant(case.dice.tensor(&shape, 0.25));
        let weights = case.snapped(weights, 1.0 / 256.0, 0, DType::I8)?;
        let window = Window { strides: Shape::from_elem(stride, 2), ..window(&mut case.dice, 1) };
        let y = case.b.conv(Conv { window, groups }, Layout::ChannelsFirst, [x, weights], None)?;
        let y = case.b.apply(Unary::RELU, &[y])?;
        case.snapped(y, step, 0, DType::U8)
    };
    let x = case.dice.tensor(&[2, 3, 19, 17], 3.0);
    let x = case.batched(x)?;
    let x = case.snapped(x, 1.0 / 32.0, 120, DType::U8)?;
    let x = layer(&mut case, x, [70, 3, 3, 3], [1, 2], 1.0 / 64.0)?;
    let pool = Pool { kind: Pooling::Max, taps: Shape::from_elem(2, 2), window: Window::dense(2) };
    let x = case.b.pool(pool, Layout::ChannelsFirst, x)?;
    let x = case.snapped(x, 1.0 / 64.0, 0, DType::U8)?;
    let x = layer(&mut case, x, [70, 1, 3, 3], [70, 1], 1.0 / 128.0)?;
    let branch = case.pointwise(x, 1)?;
    let branch = case.snapped(branch, 1.0 / 16.0, 100, DType::U8)?;
    let x = case.b.concat(&[x, branch], 1)?;
    let x = case.snapped(x, 1.0 / 32.0, -3, DType::I8)?;
    let y = layer(&mut case, x, [9, 140, 2, 2], [1, 1], 1.0 / 8.0)?;
    let expected = [
        "copy to bytes",
        "int8 conv+scale+requantize to bytes",
        "pool+activation to bytes",
        "conv depthwise+activation to bytes",
        "copy to bytes",
        "int8 matmul+scale+requantize to bytes",
        "copy to bytes",
        "int8 conv+scale+requantize",
    ];
    assert_eq!(Vec::from_iter(case.steps(y).iter().filter(|step| *step != "map")), expected);
    Ok(())
}

#[test]
fn a_sum_of_bytes_with_themselves_is_looked_up() -> Result<()> {
    let mut case = Case::new(2);
    let x = case.dice.tensor(&[1, 70, 3, 3], 3.0);
    let x = case.batched(x)?;
    let x = case.snapped(x, 1.0 / 32.0, 120, DType::U8)?;
    let y = case.pointwise(x, 1)?;
    let y = case.snapped(y, 1.0 / 16.0, 77, DType::U8)?;
    let twice = case.b.add(y, y)?;
    let twice = case.snapped(twice, 1.0 / 4.0, 3, DType::I8)?;
    assert!(case.steps(twice).contains(&"lookup".into()));
    Ok(())
}
