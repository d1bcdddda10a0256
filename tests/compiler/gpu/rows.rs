//! Reductions, softmax and norms, on rows from one element to more than a block takes at once.

use odla_rs::error::Result;
use odla_rs::graph::primitive::{MatMul, Normalize, Reduce, Reduction, Softmax, Unary};
use odla_rs::tensor::Tensor;

use super::{Case, assert_each_close, both, spoilt};

const SHAPES: [[usize; 2]; 6] = [[300, 3], [5, 100], [3, 768], [2, 4099], [2, 70_000], [70_000, 2]];

#[test]
#[ignore = "needs a GPU"]
fn rows_and_columns_of_any_length_are_combined() -> Result<()> {
    for (seed, shape) in (0..).zip(SHAPES) {
        let (mut case, axis) = (Case::new(seed), usize::from(shape[0] < 1000));
        let x = case.input(&shape, [&[][..], &[0, 1]][seed as usize % 2])?;
        let (sizes, weights) =
            (case.b.apply(Unary::Abs, &[x])?, case.b.apply(Softmax { axis, log: false }, &[x])?);
        let mean =
            case.b.apply(Reduce { kind: Reduction::Mean, axes: [axis][..].into() }, &[sizes])?;
        let norm =
            case.b.apply(Normalize { first_axis: axis, centred: true, epsilon: 1e-5 }, &[x])?;
        let y = case.b.mul(weights, mean)?;
        let y = case.b.mul(y, norm)?;
        let (graph, inputs) = case.finish(y);
        let [found, expected] = both(&graph, &inputs);
        assert!(super::relative_error(&found, &expected) < 1e-6, "{shape:?}");
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_norm_takes_values_whose_squares_overflow() -> Result<()> {
    for centred in [false, true] {
        let mut case = Case::new(0);
        let x = spoilt(&case.dice.tensor(&[3, 40], 1.0), &[(3, 1e25), (50, f64::INFINITY)]);
        let x = case.given(x, &[])?;
        let y = case.b.apply(Normalize { first_axis: 1, centred, epsilon: 1e-5 }, &[x])?;
        let (graph, inputs) = case.finish(y);
        let [found, expected] = both(&graph, &inputs);
        assert_each_close(&found, &expected, 1e-4);
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_dense_block_copies_each_concatenation_once() -> Result<()> {
    let mut case = Case::new(7);
    let mut features = vec![case.input(&[5, 8], &[0])?];
    for layer in 1..=8 {
        let (all, weights) = (case.b.concat(&features, 1)?, case.constant(&[8 * layer, 8]));
        let product = case.b.apply(MatMul { transposed: false }, &[all, weights])?;
        let factor = case.b.constant(Tensor::from_slice(&[], &[0.1_f32])?);
        features.push(case.b.mul(product, factor)?);
    }
    let all = case.b.concat(&features, 1)?;
    let steps = case.check(all);
    assert!(steps.len() <= 3 * 8 + 1, "{steps:?}");
    Ok(())
}
