//! Attention.

use odla_rs::error::Result;
use odla_rs::graph::primitive::Attention;
use odla_rs::tensor::{DType, Tensor};

use super::{Case, assert_each_close, both, spoilt};

const PLAIN: Attention = Attention { scale: 0.3, zero_masked_rows: false, zero_nan_rows: false };

#[test]
#[ignore = "needs a GPU"]
fn heads_of_any_size_are_right() -> Result<()> {
    // The heads, the queries, the keys, and the depths of keys and of values.
    let sizes = [
        [2, 1, 1, 8, 8],
        [3, 17, 150, 64, 64],
        [140, 20, 70, 8, 16],
        [2, 5, 33, 5, 7],
        [1, 9, 40, 128, 80],
        [2, 6, 11, 136, 20],
    ];
    for (seed, [heads, queries, keys, depth, value_depth]) in (0..).zip(sizes) {
        let (mut case, open) = (Case::new(seed), [&[][..], &[2]][seed as usize % 2]);
        let q = case.input(&[1, heads, queries, depth], open)?;
        let (k, v) = (
            case.input(&[1, heads, keys, depth], open)?,
            case.input(&[1, 1, keys, value_depth], open)?,
        );
        let mut operands = vec![q, k, v];
        if seed > 0 {
            operands.push(case.input(&[if seed % 3 == 0 { queries } else { 1 }, keys], &[])?);
        }
        let y = case.b.apply(PLAIN, &operands)?;
        let steps = case.check(y);
        assert_eq!(steps.iter().any(|step| step.starts_with("cuda attention")), depth <= 128);
    }
    Ok(())
}

/// The values are positive, so each result has a relative error.
#[test]
#[ignore = "needs a GPU"]
fn masked_rows_and_special_values_follow_the_definition() -> Result<()> {
    const KEYS: usize = 140;
    for (depth, [zero_masked_rows, zero_nan_rows]) in [
        (8, [false; 2]),
        (8, [true, false]),
        (8, [true; 2]),
        (136, [true, false]),
        (136, [true; 2]),
    ] {
        let mut case = Case::new(0);
        let mask = Tensor::from_fn(DType::F32, &[6, KEYS], |at| match *at {
            [0, _] | [1, ..=130] => Ok(f64::NEG_INFINITY.into()),
            [2, _] | [3, 7..KEYS] => Ok(f32::MIN.into()),
            _ => Ok(0.0.into()),
        })?;
        let q = spoilt(&case.dice.tensor(&[6, depth], 1.0), &[(4 * depth, f64::NAN)]);
        let k = case.dice.tensor(&[KEYS, depth], 1.0);
        let v = Tensor::from_fn(DType::F32, &[KEYS, 8], |at| {
            Ok((1.0 + (at[0] * at[1] % 7) as f64).into())
        })?;
        let tensors = [q, k, spoilt(&v, &[(8 * 135, f64::INFINITY)]), mask];
        let operands = tensors.map(|tensor| case.given(tensor, &[]).unwrap());
        let y = case.b.apply(Attention { zero_masked_rows, zero_nan_rows, ..PLAIN }, &operands)?;
        let (graph, inputs) = case.finish(y);
        let [found, expected] = both(&graph, &inputs);
        assert_each_close(&found, &expected, 4e-6);
    }
    Ok(())
}
