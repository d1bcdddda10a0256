//! What the passes and the lowering make of common idioms: the right result, in few steps.

use odla_rs::error::Result;
use odla_rs::graph::primitive::*;
use odla_rs::graph::{Dim, Value, ValueType};
use odla_rs::ops::{Builder, Coordinates, Extent, Interpolation, Layout, Quantization, Resize};
use odla_rs::tensor::{DType, Shape};

use crate::support::{Dice, check};

/// A graph with one input, whose batch size is open.
struct Net {
    b: Builder,
    dice: Dice,
}

impl Net {
    fn weights(&mut self, shape: &[usize]) -> Value {
        self.b.constant(self.dice.tensor(shape, 0.5))
    }

    fn conv(&mut self, x: Value, shape: &[usize]) -> Result<Value> {
        let padding = Padding::Same { extra_in_front: false };
        let conv = Conv { window: Window { padding, ..Window::dense(shape.len() - 2) }, groups: 1 };
        let (weights, bias) = (self.weights(shape), self.weights(&shape[..1]));
        self.b.conv(conv, Layout::ChannelsFirst, [x, weights], Some(bias))
    }

    fn batch_norm(&mut self, x: Value, channels: usize) -> Result<Value> {
        let statistics = [(); 4].map(|()| self.weights(&[channels]));
        self.b.batch_norm(x, Layout::ChannelsFirst, statistics, 1.0)
    }

    fn dense(&mut self, x: Value, k: usize, n: usize) -> Result<Value> {
        let (weights, bias) = (self.weights(&[k, n]), self.weights(&[n]));
        self.b.gemm([(x, false), (weights, false)], Some(bias), [1.0; 2])
    }
}

/// The steps for an input of `shape`, without the names of convolution algorithms.
fn steps(
    shape: &[usize],
    build: impl FnOnce(&mut Net, Value) -> Result<Vec<Value>>,
) -> Vec<String> {
    let mut net = Net { b: Builder::default(), dice: Dice::new(7) };
    let ty = ValueType::fixed(DType::F32, shape).with_dim(0, Dim::UNKNOWN);
    let x = net.b.input("x", &ty).unwrap();
    for output in build(&mut net, x).unwrap() {
        net.b.output("y", output);
    }
    let runs = [vec![net.dice.tensor(shape, 1.0)]];
    let plain = |name: String| match name.strip_prefix("conv ") {
        Some(rest) => format!("conv{}", rest.find('+').map_or("", |at| &rest[at..])),
        None => name,
    };
    check(&net.b.finish(), &runs).into_iter().map(plain).collect()
}

#[test]
fn a_residual_block_is_two_convolutions_between_two_changes_of_layout() {
    let found = steps(&[2, 4, 5, 5], |net, x| {
        let y = net.conv(x, &[4, 4, 3, 3])?;
        let y = net.batch_norm(y, 4)?;
        let y = net.b.apply(Unary::RELU, &[y])?;
        let y = net.conv(y, &[4, 4, 1, 1])?;
        let y = net.batch_norm(y, 4)?;
        let y = net.b.add(x, y)?;
        Ok(vec![net.b.apply(Unary::RELU, &[y])?])
    });
    assert_eq!(found, ["copy", "conv+bias+activation", "conv+bias+residual+activation", "copy"]);
}

#[test]
fn a_value_that_is_also_an_output_is_not_fused_away() {
    let found = steps(&[2, 4], |net, x| {
        let y = net.dense(x, 4, 3)?;
        Ok(vec![y, net.b.apply(Unary::RELU, &[y])?])
    });
    assert_eq!(found, ["matmul+bias", "map"]);
}

#[test]
fn zeros_around_an_image_become_padding_and_other_values_do_not() {
    for (fill, copies) in [(0.0, 0), (0.5, 3)] {
        let found = steps(&[1, 5, 2], |net, x| {
            let (amounts, fill) = (net.b.ints(&[0, 1, 0, 0, 2, 0])?, net.b.scalar_like(x, fill)?);
            let (padded, weights) =
                (net.b.apply(Pad::Constant, &[x, amounts, fill])?, net.weights(&[3, 2, 3]));
            Ok(vec![net.b.apply(Conv { window: Window::dense(1), groups: 1 }, &[padded, weights])?])
        });
        assert_eq!(found, [vec!["copy"; copies], vec!["conv"]].concat());
    }
}

#[test]
fn a_chain_of_elementwise_nodes_is_one_pass() {
    let found = steps(&[2, 3, 5], |net, x| {
        let (row, column) = (net.weights(&[5]), net.weights(&[3, 1]));
        let (a, b) = (net.b.mul(x, row)?, net.b.sub(column, x)?);
        let y = net.b.apply(Binary::Max, &[a, b])?;
        Ok(vec![net.b.apply(Unary::Exp, &[y])?])
    });
    assert_eq!(found, ["map"]);
}

#[test]
fn activations_are_recognised_from_their_pieces() {
    type Pieces = fn(&mut Builder, Value) -> Result<Value>;
    let gelu: Pieces = |b, x| {
        let gate = b.with_scalar(Binary::Div, x, std::f32::consts::SQRT_2)?;
        let gate = b.apply(Unary::Erf, &[gate])?;
        let (gate, half) = (b.with_scalar(Binary::Add, gate, 1.0)?, b.scale(x, 0.5)?);
        b.mul(half, gate)
    };
    let gelu_tanh: Pieces = |b, x| {
        let cube = b.with_scalar(Binary::Pow, x, 3.0)?;
        let cube = b.scale(cube, 0.044_715)?;
        let gate = b.add(x, cube)?;
        let gate = b.scale(gate, 0.797_884_6)?;
        let gate = b.apply(Unary::Tanh, &[gate])?;
        let gate = b.with_scalar(Binary::Add, gate, 1.0)?;
        let product = b.mul(x, gate)?;
        b.scale(product, 0.5)
    };
    let silu: Pieces = |b, x| b.apply(Unary::Sigmoid, &[x]).and_then(|gate| b.mul(gate, x));
    for pieces in [gelu, gelu_tanh, silu] {
        let found = steps(&[3, 4], |net, x| {
            let y = net.dense(x, 4, 9)?;
            Ok(vec![pieces(&mut net.b, y)?])
        });
        assert_eq!(found, ["matmul+bias+activation"]);
    }
}

#[test]
fn an_encoder_layer_needs_no_copy() {
    let found = steps(&[2, 5, 12], |net, x| {
        let dims = net.b.dims(x)?;
        let mut heads = |order: &[usize]| {
            let y = net.dense(x, 12, 12)?;
            let y = net.b.reshape(y, &[dims[0], dims[1], Dim::int(3), Dim::int(-1)])?;
            net.b.transpose(y, order)
        };
        let (q, k, v) = (heads(&[0, 2, 1, 3])?, heads(&[0, 2, 3, 1])?, heads(&[0, 2, 1, 3])?);
        let (mask, scale, offset) = (net.weights(&[5]), net.weights(&[12]), net.weights(&[12]));
        let b = &mut net.b;
        let scores = b.matmul(q, k)?;
        let scores = b.with_scalar(Binary::Div, scores, 2.0)?;
        let scores = b.add(scores, mask)?;
        let weights = b.softmax(scores, -1, false)?;
        let y = b.matmul(weights, v)?;
        let y = b.transpose(y, &[0, 2, 1, 3])?;
        let y = b.reshape(y, &dims)?;
        let y = net.dense(y, 12, 12)?;
        let b = &mut net.b;
        let y = b.add(y, x)?;
        let mean = b.reduce(Reduction::Mean, y, &[-1], true)?;
        let centred = b.sub(y, mean)?;
        let square = b.with_scalar(Binary::Pow, centred, 2.0)?;
        let variance = b.reduce(Reduction::Mean, square, &[-1], true)?;
        let variance = b.with_scalar(Binary::Add, variance, 1e-5)?;
        let deviation = b.apply(Unary::Sqrt, &[variance])?;
        let y = b.div(centred, deviation)?;
        Ok(vec![b.affine(y, Some(scale), Some(offset))?])
    });
    assert_eq!(found, ["matmul+bias", "attention", "matmul+bias+residual", "layer norm"]);
}

#[test]
fn volumes_and_transposed_convolutions_run_on_kernels() {
    let found = steps(&[1, 2, 3, 4, 3], |net, x| {
        let y = net.conv(x, &[3, 2, 3, 2, 3])?;
        let pool =
            Pool { kind: Pooling::Max, taps: Shape::from_elem(2, 3), window: Window::dense(3) };
        let y = net.b.pool(pool, Layout::ChannelsFirst, y)?;
        let (strides, dilations) = (Shape::from_elem(2, 3), Shape::from_elem(1, 3));
        let op = ConvTranspose { strides, dilations, crops: [[1, 0]; 3].into(), groups: 1 };
        let weights = net.weights(&[3, 2, 3, 3, 2]);
        Ok(vec![net.b.conv(op, Layout::ChannelsFirst, [y, weights], None)?])
    });
    assert!(!found.iter().any(|step| step.starts_with("reference")), "{found:?}");
}

#[test]
fn sixteen_bit_floats_are_computed_wide() {
    let found = steps(&[2, 70], |net, x| {
        let weights = net.weights(&[70, 70]);
        let (x, weights) = (net.b.cast(x, DType::F16)?, net.b.cast(weights, DType::F16)?);
        let y = net.b.matmul(x, weights)?;
        Ok(vec![net.b.apply(Unary::Tanh, &[y])?])
    });
    assert_eq!(found, ["cast", "cast", "matmul+activation", "cast"]);
}

#[test]
fn small_branches_run_side_by_side() {
    let found = steps(&[1, 96], |net, x| {
        let mut tower = || {
            let y = net.dense(x, 96, 128)?;
            let y = net.b.apply(Unary::Tanh, &[y])?;
            net.dense(y, 128, 96)
        };
        Ok(vec![tower()?, tower()?, tower()?, tower()?])
    });
    assert_eq!(found, ["4 side by side"; 2]);
}

#[test]
fn an_activation_joins_a_product_across_a_reshape_of_its_rows() {
    let found = steps(&[6, 4], |net, x| {
        let stored = net.weights(&[70, 4]);
        let weights = net.b.transpose(stored, &[1, 0])?;
        let y = net.b.matmul(x, weights)?;
        let y = net.b.reshape(y, &[2, -1, 70].map(Dim::int))?;
        Ok(vec![net.b.apply(Unary::Gelu, &[y])?])
    });
    assert_eq!(found, ["matmul+activation"]);
}

#[test]
fn a_round_trip_through_bytes_joins_the_product_before_it() {
    for (dtype, zero) in [(DType::U8, Some(131)), (DType::I8, Some(0)), (DType::I8, None)] {
        let found = steps(&[3, 4], |net, x| {
            let (y, b) = (net.dense(x, 4, 9)?, &mut net.b);
            let zero_point = zero.map(|zero| b.scalar(dtype, zero)).transpose()?;
            let how =
                Quantization { scale: b.scalar_like(y, 0.004)?, zero_point, axis: 0, block: 0 };
            let bytes = b.quantize(&how, y, dtype)?;
            Ok(vec![b.dequantize(&how, bytes, DType::F32)?])
        });
        assert_eq!(found, ["matmul+bias+activation"]);
    }
}

#[test]
fn a_resize_is_one_step_for_each_axis() {
    for interpolation in [Interpolation::Linear, Interpolation::Cubic { a: -0.75 }] {
        let found = steps(&[2, 3, 5, 4], |net, x| {
            let (coordinates, antialias, exclude_outside) = (Coordinates::HalfPixel, false, false);
            let how = Resize { interpolation, coordinates, antialias, exclude_outside };
            Ok(vec![net.b.resize(&how, x, &[2, 3], &Extent::scales(&[2.5, 3.0]))?])
        });
        assert_eq!(found, ["blend"; 2]);
    }
}

#[test]
fn the_columns_of_a_wide_filter_with_one_output_are_convolved_side_by_side() {
    let found = steps(&[2, 40, 32], |net, x| {
        let padding =
            Padding::Explicit { front: Shape::from_elem(3, 1), back: Shape::from_elem(2, 1) };
        let conv = Conv { window: Window { padding, ..Window::dense(1) }, groups: 1 };
        let weights = net.weights(&[1, 32, 7]);
        Ok(vec![net.b.apply(conv, &[x, weights])?])
    });
    assert_eq!(found, ["conv", "map"]);
}

#[test]
fn projections_that_fill_their_panels_are_packed_side_by_side() {
    for transposed in [false, true] {
        let found = steps(&[3, 10], |net, x| {
            let rows = net.b.dim(x, 0)?;
            let heads = |columns: usize| {
                let shape = if transposed { [columns, 10] } else { [10, columns] };
                let (weights, bias) = (net.weights(&shape), net.weights(&[columns]));
                let y = net.b.gemm([(x, false), (weights, transposed)], Some(bias), [1.0; 2])?;
                net.b.reshape(y, &[rows, Dim::int(4), Dim::int(-1)])
            };
            [64, 192, 128].into_iter().map(heads).collect()
        });
        assert_eq!(found.iter().filter(|name| name.contains("matmul")).count(), 1, "{found:?}");
    }
}

#[test]
fn a_map_of_transposed_values_keeps_their_order() {
    let found = steps(&[2, 9, 20], |net, x| {
        let (y, scales) = (net.b.transpose(x, &[0, 2, 1])?, net.weights(&[20, 1]));
        let y = net.b.mul(y, scales)?;
        let y = net.b.apply(Unary::Tanh, &[y])?;
        let weights = net.weights(&[20, 7]);
        let y = net.b.transpose(y, &[0, 2, 1])?;
        Ok(vec![net.b.matmul(y, weights)?])
    });
    assert_eq!(found, ["map", "matmul"]);
}

#[test]
fn convolutions_write_their_channels_of_a_joined_image() {
    let found = steps(&[2, 16, 9, 8], |net, x| {
        let squeezed = net.conv(x, &[16, 16, 1, 1])?;
        let (narrow, wide) =
            (net.conv(squeezed, &[5, 16, 1, 1])?, net.conv(squeezed, &[20, 16, 3, 3])?);
        let wide = net.b.apply(Unary::Silu, &[wide])?;
        let joined = net.b.concat(&[narrow, squeezed, wide], 1)?;
        Ok(vec![net.conv(joined, &[3, 41, 1, 1])?])
    });
    let convolutions = ["conv+bias", "conv+bias", "conv+bias+activation"];
    assert_eq!(found, [&["copy"], &convolutions[..], &["copy", "conv+bias", "copy"]].concat());
}
