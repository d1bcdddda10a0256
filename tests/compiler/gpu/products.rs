//! Matrix products and convolutions.

use std::sync::Arc;

use odla_rs::backend::{Journal, Options, Position, Precision, Tuner, Winners};
use odla_rs::error::Result;
use odla_rs::graph::primitive::{Conv, MatMul, Normalize, Padding, Unary, Window};
use odla_rs::tensor::{DType, Tensor};

use super::{Case, assert_each_close, both, program, relative_error, run_twice, spoilt};
use crate::support::compile_for_gpu;

#[test]
#[ignore = "needs a GPU"]
fn products_with_an_epilogue_are_one_kernel_at_any_size() -> Result<()> {
    for (seed, [m, k, n]) in
        (0..).zip([[1, 1, 1], [1, 1000, 37], [70, 13, 18], [33, 520, 72], [130, 64, 136]])
    {
        let mut case = Case::new(seed);
        let open = case.dice.pick(&[&[][..], &[0]]);
        let (x, residual) = (case.input(&[m, k], open)?, case.input(&[m, n], open)?);
        let (weights, bias) = (case.constant(&[k, n]), case.constant(&[n]));
        let mut y = case.b.matmul(x, weights)?;
        for term in [bias, residual] {
            y = case.b.add(y, term)?;
        }
        let y = case.b.apply(Unary::LeakyRelu { alpha: 0.5 }, &[y])?;
        let steps = case.check(y);
        assert_eq!(steps.last().unwrap(), "cuda matmul f16 + add + add + leakyrelu");
        assert_eq!(steps.len(), 2, "{steps:?}");
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn batches_of_two_variables_broadcast() -> Result<()> {
    let shapes: [[&[usize]; 2]; 4] = [
        [&[3, 17, 40], &[3, 40, 9]],
        [&[2, 1, 5, 7], &[3, 7, 24]],
        [&[6, 300], &[2, 300, 16]],
        [&[2, 20, 16], &[16, 20]],
    ];
    for (seed, [left, right]) in (0..).zip(shapes) {
        let mut case = Case::new(seed);
        let open = |shape: &[usize]| Vec::from_iter((0..shape.len()).filter(|_| seed % 2 == 0));
        let (a, b) = (case.input(left, &open(left))?, case.input(right, &open(right))?);
        let y = case.b.apply(MatMul { transposed: false }, &[a, b])?;
        case.check(y);
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn convolutions_of_every_kind_are_right() -> Result<()> {
    // The channels in and out, the groups, the taps, the stride and the dilation.
    let layers = [
        [3, 16, 1, 7, 2, 1],
        [20, 10, 1, 3, 1, 2],
        [32, 48, 2, 3, 2, 1],
        [24, 24, 24, 5, 1, 1],
        [12, 18, 3, 3, 1, 1],
        [64, 8, 1, 1, 2, 1],
    ];
    for (seed, [inputs, outputs, groups, taps, stride, dilation]) in (0..).zip(layers) {
        let mut case = Case::new(seed);
        let x = case.input(&[2, 9, 11, inputs], [&[][..], &[0], &[0, 1, 2]][seed as usize % 3])?;
        let shape = [outputs, inputs / groups, taps, taps];
        let weights =
            if seed == 2 || seed == 4 { case.input(&shape, &[])? } else { case.constant(&shape) };
        let (strides, dilations) = ([stride; 2][..].into(), [dilation; 2][..].into());
        let window = Window {
            strides,
            dilations,
            padding: Padding::Same { extra_in_front: false },
            ceil: false,
        };
        let y = case.b.apply(Conv { window, groups }, &[x, weights])?;
        case.check(y);
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_norm_adds_the_parts_of_a_split_product() -> Result<()> {
    let mut case = Case::new(0);
    let (x, weights, bias) =
        (case.input(&[5, 2048], &[])?, case.constant(&[2048, 40]), case.constant(&[40]));
    let y = case.b.matmul(x, weights)?;
    let y = case.b.add(y, bias)?;
    let y = case.b.apply(Normalize { first_axis: 1, centred: true, epsilon: 1e-5 }, &[y])?;
    let steps = case.check(y);
    assert!(
        steps[1] == "cuda matmul f16" && steps[2].starts_with("cuda layer norm + add + add"),
        "{steps:?}"
    );
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn many_rows_are_right_with_or_without_cublas() -> Result<()> {
    let mut case = Case::new(0);
    let (x, weights, bias) =
        (case.input(&[2, 140, 24], &[0])?, case.constant(&[24, 16]), case.constant(&[16]));
    let y = case.b.matmul(x, weights)?;
    let y = case.b.add(y, bias)?;
    let y = case.b.apply(Unary::Abs, &[y])?;
    case.check(y);
    Ok(())
}

/// The terms of each sum are positive, so it has a relative error however small it is.
#[test]
#[ignore = "needs a GPU"]
fn values_beyond_the_range_of_float16_are_as_exact_as_any() -> Result<()> {
    const DEPTH: usize = 1024;
    let (infinity, row) = (f64::INFINITY, |index: usize| index * DEPTH);
    let scales = [1.0, 1e-7, 1e-12, 1e-25, 1e7, 1e25, 0.0, 1.0, 1.0, 1.0];
    let x = Tensor::from_fn(DType::F32, &[scales.len(), DEPTH], |at| {
        Ok((scales[at[0]] * (1.0 + at[1] as f64 / 77.0)).into())
    })?;
    let x = spoilt(
        &x,
        &[(row(7) + 5, infinity), (row(8) + 900, f64::NAN), (row(9), 1e-12), (row(9) + 1, 1e30)],
    );
    // Beside plain columns: one that picks an element, one of zeros, and one with a tiny weight.
    let weight = |tiny: f64| {
        move |at: &[usize]| match (at[1], at[0]) {
            (0, 0) | (2, 0) => 1.0,
            (2, 1) => tiny,
            (0..=2, _) => 0.0,
            (column, k) => (1.0 + (k * column) as f64 / 999.0) * 1e-3,
        }
    };
    for tiny in [0.0, 1e-20, infinity] {
        let mut case = Case::new(0);
        let weights = Tensor::from_fn(DType::F32, &[DEPTH, 12], |at| Ok(weight(tiny)(at).into()))?;
        let (x, weights) = (case.given(x.clone(), &[])?, case.b.constant(weights));
        let y = case.b.matmul(x, weights)?;
        let (graph, inputs) = case.finish(y);
        let [found, expected] = both(&graph, &inputs);
        assert_each_close(&found, &expected, 4e-6);
        assert_each_close(
            &run_twice(&program(&graph, Precision::High), &inputs).0,
            &expected,
            3e-5,
        );
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_pixel_shows_only_where_its_window_is() -> Result<()> {
    let mut case = Case::new(0);
    let ones = Tensor::from_fn(DType::F32, &[1, 8, 8, 3], |_| Ok(1.0.into()))?;
    let x = case.given(spoilt(&ones, &[(40, f64::INFINITY), (150, 1e9)]), &[])?;
    let weights = case.b.constant(Tensor::from_fn(DType::F32, &[8, 3, 3, 3], |at| {
        Ok((1.0 + at[0] as f64).into())
    })?);
    let window = Window {
        strides: [2, 2][..].into(),
        padding: Padding::Same { extra_in_front: true },
        ..Window::dense(2)
    };
    let y = case.b.apply(Conv { window, groups: 1 }, &[x, weights])?;
    let (graph, inputs) = case.finish(y);
    let [found, expected] = both(&graph, &inputs);
    assert_each_close(&found, &expected, 1e-6);
    assert_each_close(&run_twice(&program(&graph, Precision::BF16), &inputs).0, &expected, 8e-3);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn the_tuner_times_tiles_and_its_winner_is_right() -> Result<()> {
    struct Silent;
    impl Journal for Silent {
        fn begin(&self, _: Position) {}
        fn record(&self, _: &str, _: &str) {}
    }
    let mut case = Case::new(0);
    let (x, weights) = (case.input(&[40, 512], &[])?, case.constant(&[512, 48]));
    let y = case.b.matmul(x, weights)?;
    let (graph, inputs) = case.finish(y);
    let tuner = Arc::new(Tuner::new(Winners::new(), Some(Box::new(Silent))));
    let program =
        compile_for_gpu(&graph, Options { tuner: Some(tuner.clone()), ..Options::default() });
    let (found, _) = run_twice(&program.unwrap(), &inputs);
    assert!(relative_error(&found, &graph.evaluate(&inputs)?[0]) < 1e-6);
    assert_eq!(tuner.timed(), 12);
    Ok(())
}
