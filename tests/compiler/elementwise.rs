//! Elementwise loops on every element type, over broadcasts and on several threads.

use std::fmt::Debug;

use odla_kernels::Isa;
use odla_rs::engine::Workspace;
use odla_rs::error::Result;
use odla_rs::graph::primitive::{Binary, Unary};
use odla_rs::graph::{Graph, Value, ValueType};
use odla_rs::ops::Builder;
use odla_rs::tensor::DType::{self, *};
use odla_rs::tensor::{Scalar, Tensor};

use crate::support::{Dice, check, compile, compile_for_device, run};

const TYPES: [DType; 11] = [Bool, U8, I8, I16, I32, U32, I64, U64, F16, F32, F64];

/// The limits of `dtype`, and numbers at the edges of other types. Zero is last.
fn edges(dtype: DType) -> Vec<Scalar> {
    let floats = [
        f64::NAN,
        f64::INFINITY,
        1e-310,
        3e-40,
        1e30,
        -1e30,
        2_f64.powi(63),
        -2_f64.powi(63),
        3e9,
        300.7,
        -1.5,
        0.5,
    ];
    let floats = floats.into_iter().filter(|_| dtype.is_float()).map(Scalar::Float);
    let ints = [1, -1, 7, -7, 3, (1 << 31) + 5, (1 << 53) + 1].map(Scalar::Int);
    let all = floats.chain(ints).chain(<[_; 2]>::from(dtype.limits()));
    all.filter(|&x| dtype.round(x).is_true()).chain([Scalar::ZERO]).collect()
}

fn cycled(dtype: DType, shape: &[usize], values: &[Scalar]) -> Tensor {
    let mut values = values.iter().cycle();
    Tensor::from_fn(dtype, shape, |_| Ok(*values.next().unwrap())).unwrap()
}

fn graph(
    inputs: &[Tensor],
    build: impl FnOnce(&mut Builder, &[Value]) -> Vec<Result<Value>>,
) -> Graph {
    let mut b = Builder::default();
    let input = |(at, x): (usize, &Tensor)| {
        b.input(format!("x{at}"), &ValueType::fixed(x.dtype(), x.shape())).unwrap()
    };
    let values: Vec<Value> = inputs.iter().enumerate().map(input).collect();
    for output in build(&mut b, &values) {
        b.output("y", output.unwrap());
    }
    b.finish()
}

fn outputs(graph: &Graph, inputs: &[Tensor], threads: usize) -> Result<Vec<Tensor>> {
    Ok(run(&compile_for_device(graph), inputs, &mut Workspace::default(), threads)?.0)
}

fn check_exactly(
    inputs: &[Tensor],
    build: impl FnOnce(&mut Builder, &[Value]) -> Vec<Result<Value>>,
) {
    let graph = graph(inputs, build);
    let found = outputs(&graph, inputs, 3).unwrap();
    let expected = graph.evaluate(inputs).unwrap();
    assert!(!found.is_empty() && found.len() == expected.len());
    for (output, (found, expected)) in found.iter().zip(&expected).enumerate() {
        assert_same(found, expected, (output, &graph));
    }
}

fn assert_same(found: &Tensor, expected: &Tensor, case: impl Debug) {
    assert_eq!((found.dtype(), found.shape()), (expected.dtype(), expected.shape()));
    for (at, (a, b)) in found.scalars().zip(expected.scalars()).enumerate() {
        assert!(a == b || a.is_nan() && b.is_nan(), "element {at} is {a:?}, not {b:?}: {case:?}");
    }
}

#[test]
fn operators_and_casts_are_exact_at_the_edges_of_each_type() {
    use Binary::*;
    for dtype in TYPES {
        let edges = edges(dtype);
        let (len, nonzero) = (edges.len(), &edges[..edges.len() - 1]);
        let inputs = [
            cycled(dtype, &[len, 1], &edges),
            cycled(dtype, &[37], &edges),
            cycled(dtype, &[37], nonzero),
        ];
        let casts = graph(&inputs, |b, x| TYPES.map(|to| b.cast(x[1], to)).into());
        for (found, to) in outputs(&casts, &inputs, 1).unwrap().iter().zip(TYPES) {
            let expected = Tensor::from_fn(to, &[37], |index| Ok(inputs[1].at(index))).unwrap();
            assert_same(found, &expected, (dtype, to));
        }
        if matches!(dtype, F16 | F32) {
            continue;
        }
        check_exactly(&inputs, |b, x| {
            let clamp = Unary::Clamp { low: -2.0, high: 5.0 };
            let (mut total, mut partial, mut unary) =
                (vec![Equal, Max, Min, Less, LessOrEqual], vec![], vec![]);
            if dtype == Bool {
                unary.push(Unary::Not);
            } else {
                total.extend([Add, Sub, Mul]);
                partial.extend([Div, Rem, Mod]);
                unary.extend([Unary::Abs, Unary::Neg, Unary::Sign, Unary::RELU, clamp]);
            }
            if !dtype.is_float() {
                total.extend([And, Or, Xor]);
            }
            let mut results: Vec<_> =
                total.into_iter().map(|op| b.apply(op, &[x[0], x[1]])).collect();
            results.extend(partial.into_iter().map(|op| b.apply(op, &[x[0], x[2]])));
            results.extend(unary.into_iter().map(|op| b.apply(op, &[x[1]])));
            results
        });
    }
}

#[test]
fn floats_of_every_size_round_towards_zero_as_in_rust() {
    let near = |x: f32| [x.next_down(), x, x.next_up(), x + 0.5, x - 0.5, x * 1.3];
    let sizes = (-40..1000).flat_map(|step| near(2_f32.powf(step as f32 / 16.0)));
    let floats: Vec<f32> = sizes.flat_map(|x| [x, -x]).collect();
    let inputs = [Tensor::from_slice(&[floats.len()], &floats).unwrap()];
    let graph = graph(&inputs, |b, x| [I64, U8].map(|to| b.cast(x[0], to)).into());
    let found = outputs(&graph, &inputs, 1).unwrap();
    for (at, x) in floats.into_iter().enumerate() {
        let expected = [x as i64, (x as i64).rem_euclid(256)];
        assert_eq!([0, 1].map(|to| found[to].get(at).to_i64()), expected, "{x}");
    }
}

#[test]
fn integers_are_clamped_by_bounds_of_any_size() {
    let bounds = [f32::NEG_INFINITY, -1e19, -2.5, 5.0, 2_f32.powi(63), 1e19];
    let pairs = || bounds.into_iter().flat_map(|low| bounds.map(|high| (low, high)));
    for dtype in [I32, I64, U64] {
        let inputs = [cycled(dtype, &[19], &edges(dtype))];
        let graph = graph(&inputs, |b, x| {
            pairs().map(|(low, high)| b.apply(Unary::Clamp { low, high }, x)).collect()
        });
        for (found, (low, high)) in outputs(&graph, &inputs, 1).unwrap().iter().zip(pairs()) {
            let clamp = |n: Scalar| Scalar::Int(n.int().max(low as i128).min(high as i128));
            let expected = Tensor::from_fn(dtype, &[19], |at| Ok(clamp(inputs[0].at(at))));
            assert_same(found, &expected.unwrap(), (dtype, low, high));
        }
    }
}

#[test]
fn integers_divide_as_in_rust() {
    let edges: Vec<i64> = edges(I64).into_iter().map(Scalar::to_i64).collect();
    let pairs = edges.iter().flat_map(|&a| edges.iter().map(move |&b| (a, b)));
    let (a, b): (Vec<_>, Vec<_>) = pairs.filter(|&(_, b)| b != 0).unzip();
    let inputs = [&a, &b].map(|x| Tensor::from_slice(&[x.len()], x).unwrap());
    let graph = graph(&inputs, |b, x| {
        [Binary::Div, Binary::Rem, Binary::Mod].map(|op| b.apply(op, x)).into()
    });
    let found = outputs(&graph, &inputs, 1).unwrap();
    for (at, (a, b)) in a.into_iter().zip(b).enumerate() {
        let (wide_a, wide_b) = (i128::from(a), i128::from(b));
        let expected =
            [a.wrapping_div(b), a.wrapping_rem(b), ((wide_a % wide_b + wide_b) % wide_b) as i64];
        assert_eq!([0, 1, 2].map(|op| found[op].get(at).to_i64()), expected, "{a} by {b}");
    }
}

#[test]
fn broadcast_and_transposed_operands_line_up_across_chunks_and_tasks() {
    let dice = &mut Dice::new(5);
    let numbers: Vec<Scalar> = (0..1009).map(|_| dice.below(100).into()).collect();
    let flags: Vec<Scalar> = (0..1013).map(|_| dice.flip().into()).collect();
    let shapes = [[1, 1, 1], [3, 5, 2], [300, 2, 3], [2, 3, 700], [5, 61, 59]];
    for shape in shapes.into_iter().cycle().take(20) {
        let dtype = dice.pick(&[U8, I16, I32, I64]);
        let [a, b, c] = [(); 3].map(|()| shape.map(|len| dice.pick(&[len, len, 1])));
        let inputs = [
            cycled(dtype, &a, &numbers),
            cycled(dtype, &[b[2], b[0], b[1]], &numbers),
            cycled(Bool, &c, &flags),
            cycled(dtype, &[], &numbers),
        ];
        check_exactly(&inputs, |b, x| {
            let turned = b.transpose(x[1], &[1, 2, 0]).unwrap();
            let difference = b.apply(Binary::Sub, &[x[0], turned]).unwrap();
            let chosen = b.select(x[2], difference, x[3]).unwrap();
            vec![b.cast(chosen, F64)]
        });
    }
}

#[test]
fn the_first_division_by_zero_is_named_on_any_number_of_threads() {
    let dividends: Vec<i64> = (0..100_000).collect();
    let divisors: Vec<i64> = dividends.iter().map(|&at| (at < 32_000).into()).collect();
    let inputs = [dividends, divisors].map(|x| Tensor::from_slice(&[x.len()], &x).unwrap());
    let graph = graph(&inputs, |b, x| vec![b.apply(Binary::Div, x)]);
    for threads in 1..=3 {
        let run = run(&compile(&graph, Isa::best()), &inputs, &mut Workspace::default(), threads);
        let error = run.unwrap_err().to_string();
        assert!(error.contains("integer division of 32000 by zero"), "{error}");
    }
}

#[test]
fn only_powers_of_floats_by_floats_take_the_vector_kernel() {
    let numbers = [2, 3, 5].map(Scalar::Int);
    for dtypes in [[I32, F32], [F32, I64], [F64, F32], [F32, F32]] {
        let inputs = dtypes.map(|dtype| cycled(dtype, &[19], &numbers));
        check_exactly(&inputs, |b, x| vec![b.apply(Binary::Pow, x)]);
    }
}

#[test]
fn series_and_tests_for_nan_join_one_map() {
    let inputs = vec![Dice::new(1).tensor(&[7, 19], 3.0)];
    let chain = |b: &mut Builder, x: Value| {
        let elu = Unary::Elu { alpha: 0.5 };
        let ops = [Unary::Sin, elu, Unary::Softsign, Unary::Atan, Unary::Cos, Unary::Softplus];
        let y = ops.into_iter().try_fold(x, |y, op| b.apply(op, &[y]))?;
        let (power, sign) = (b.apply(Binary::Pow, &[x, y])?, b.apply(Unary::Sign, &[x])?);
        let is_nan = b.apply(Unary::IsNan, &[power])?;
        b.select(is_nan, x, sign)
    };
    let graph = graph(&inputs, |b, x| vec![chain(b, x[0])]);
    assert_eq!(check(&graph, &[inputs]).len(), 1);
}

#[test]
fn a_number_just_past_a_tie_rounds_up_to_16_bits() {
    for (dtype, ulp) in [(F16, 1.0 / 1024.0), (BF16, 1.0 / 128.0)] {
        let tie = 1.0_f32 + ulp / 2.0;
        let inputs = [Tensor::from_slice(&[2], &[tie, tie.next_up()]).unwrap()];
        let found = outputs(&graph(&inputs, |b, x| vec![b.cast(x[0], dtype)]), &inputs, 1);
        assert_eq!(found.unwrap()[0].to_floats().unwrap(), [1.0, 1.0 + f64::from(ulp)]);
    }
}
