//! Products, windows, norms, recurrent layers and control flow.

use odla_rs::graph::primitive::*;
use odla_rs::graph::{Dim, ValueType, Values};
use odla_rs::ops::{Builder, Late};
use odla_rs::tensor::DType;

use super::{check, graph, ints};
use crate::support::{self, Dice};

#[test]
fn products_and_attention() {
    check("one matrix", &[&[2, 3, 4], &[4, 2]], &|b, x| b.matmul(x[0], x[1]));
    check("stacks", &[&[2, 1, 3, 4], &[2, 4, 2]], &|b, x| b.matmul(x[0], x[1]));
    for weights in [&[2, 4][..], &[1, 2, 4]] {
        check("transposed", &[&[2, 3, 4], weights], &|b, x| {
            b.apply(MatMul { transposed: true }, x)
        });
    }
    let op = Attention { scale: 0.7, zero_masked_rows: true, zero_nan_rows: false };
    check("self-attention", &[&[2, 3, 4]], &|b, x| b.apply(op, &[x[0]; 3]));
    check("a masked row", &[&[2, 2, 4], &[1, 3, 4], &[2, 3, 2], &[2, 3]], &|b, x| {
        let hidden = |at: &[usize]| if at[0] == 0 || at[1] == 1 { f64::NEG_INFINITY } else { 0.0 };
        let hidden = b.tabulate(b[x[0]].dtype, &[2, 3], hidden)?;
        let mask = b.add(x[3], hidden)?;
        b.apply(op, &[x[0], x[1], x[2], mask])
    });
}

#[test]
fn norms_and_transforms() {
    for flag in [false, true] {
        check("softmax", &[&[2, 3, 4]], &|b, x| b.softmax(x[0], 1, flag));
        check("norm", &[&[2, 3, 2]], &|b, x| b.normalize(x[0], 1, flag, 0.01));
        check("fourier", &[&[2, 3, 2]], &|b, x| b.fourier(x[0], flag));
        check("elimination", &[&[2, 3, 3]], &|b, x| {
            let diagonal =
                b.tabulate(b[x[0]].dtype, &[3, 3], |at| if at[0] == at[1] { 2 } else { 0 })?;
            let regular = b.add(x[0], diagonal)?;
            if flag { b.inverse(regular) } else { b.determinant(regular) }
        });
    }
}

fn window(strides: &[usize], dilations: &[usize], front: &[usize], back: &[usize]) -> Window {
    let padding = Padding::Explicit { front: front.into(), back: back.into() };
    Window { strides: strides.into(), dilations: dilations.into(), padding, ceil: false }
}

fn windows() -> [Window; 6] {
    let strided = window(&[2, 3], &[1, 1], &[1, 0], &[1, 1]);
    [
        window(&[1, 1], &[1, 1], &[1, 1], &[1, 0]),
        window(&[1, 1], &[2, 1], &[0, 1], &[1, 1]),
        window(&[2, 1], &[2, 2], &[0, 0], &[0, 0]),
        Window { padding: Padding::Same { extra_in_front: true }, ..strided.clone() },
        Window { ceil: true, ..strided.clone() },
        strided,
    ]
}

#[test]
fn convolutions() {
    for (at, window) in windows().into_iter().enumerate() {
        let op = Conv { window, groups: 1 + at % 2 };
        check(&op, &[&[2, 6, 4, 2], &[2, 2 / op.groups, 3, 2]], &|b, x| b.apply(op.clone(), x));
    }
    let others: [(Window, &[usize], &[usize]); 4] = [
        (window(&[2, 2], &[1, 1], &[0, 0], &[0, 0]), &[2, 4, 4, 3], &[2, 3, 1, 1]),
        (window(&[2], &[1], &[3], &[3]), &[2, 5, 2], &[3, 2, 2]),
        (window(&[1], &[1], &[2], &[0]), &[1, 5, 2], &[3, 2, 1]),
        (window(&[1, 2, 1], &[1; 3], &[0, 1, 0], &[0; 3]), &[1, 3, 3, 2, 2], &[1, 2, 2, 2, 1]),
    ];
    for (window, image, weights) in others {
        let op = Conv { window, groups: 1 };
        check(&op, &[image, weights], &|b, x| b.apply(op.clone(), x));
    }
}

/// Sizes at which the kernels cut their work into blocks, parts and panels with tails.
#[test]
fn large_convolutions_and_pools() {
    let dice = &mut Dice::new(1);
    let cases: [(usize, usize, &[usize], &[usize]); 5] = [
        (1, 1, &[1, 5, 4, 18], &[17, 18, 3, 3]),
        (2, 1, &[1, 5, 5, 70], &[2, 70, 3, 3]),
        (1, 1, &[1, 3, 3, 3], &[99, 3, 1, 1]),
        (1, 1, &[2, 19, 12, 3], &[2, 3, 2, 7]),
        (2, 11, &[1, 6, 5, 11], &[11, 1, 3, 3]),
    ];
    for (stride, groups, image, weights) in cases {
        let window = window(
            &[stride; 2],
            &[1, 1],
            &[weights[2] / 2, weights[3] / 2],
            &[weights[2] / 3, weights[3] / 2],
        );
        let graph = graph(DType::F32, &[image, weights], false, 1, &|b, x| {
            let y = b.apply(Conv { window: window.clone(), groups }, x)?;
            let window = self::window(&[2, 2], &[1, 1], &[1, 1], &[1, 1]);
            b.apply(Pool { kind: Pooling::Max, taps: [3, 3][..].into(), window }, &[y])
        });
        let inputs = vec![dice.tensor(image, 1.0), dice.tensor(weights, 0.3)];
        let steps = support::check(&graph.unwrap(), &[inputs]);
        assert!(steps.iter().all(|step| !step.contains("reference")), "{steps:?}");
    }
}

#[test]
fn transposed_convolutions() {
    for (strides, dilations, groups) in
        [([1, 1], [2, 1], 1), ([2, 3], [1, 1], 2), ([2, 1], [2, 2], 1)]
    {
        let (strides, dilations) = (strides[..].into(), dilations[..].into());
        let op = ConvTranspose { strides, dilations, crops: [[1, -1], [0, 1]][..].into(), groups };
        check(&op, &[&[2, 2, 3, 2], &[2, 2, 3, 2]], &|b, x| b.apply(op.clone(), x));
    }
}

#[test]
fn pools() {
    for (at, window) in windows().into_iter().enumerate() {
        for kind in [Pooling::Max, Pooling::Average { count_padding: at % 2 == 0 }] {
            let op = Pool { kind, taps: [3, 2][..].into(), window: window.clone() };
            check(&op, &[&[2, 6, 4, 2]], &|b, x| b.apply(op.clone(), x));
        }
    }
}

#[test]
fn recurrent_layers() {
    let cells = [
        Cell::Plain,
        Cell::Gru { linear_before_reset: false },
        Cell::Gru { linear_before_reset: true },
        Cell::Lstm { coupled: true },
        Cell::Lstm { coupled: false },
    ];
    for (at, cell) in cells.into_iter().enumerate() {
        let (activations, clip) = (cell.activations().into(), [f32::INFINITY, 1.0][at % 2]);
        let (op, rows) =
            (Recurrent { cell, reverse: at % 2 == 0, activations, clip }, 2 * cell.gates());
        let shapes: [&[usize]; 7] =
            [&[3, 2, 1], &[rows, 1], &[rows, 2], &[2 * rows], &[2, 2], &[2, 2], &[6]];
        check(&op, &shapes[..op.fixed_operands()], &|b, x| {
            let lengths = ints(b, &[2], &[3, 1])?;
            let results =
                b.apply_many(op.clone(), &[x, &[lengths][..usize::from(at > 1)]].concat())?;
            results[1..].iter().try_fold(results[0], |sum, &last| b.add(sum, last))
        });
    }
}

#[test]
fn branches() {
    for bound in [-9, 9] {
        check(bound, &[&[2, 3], &[3], &[]], &|b, x| {
            let (condition, mark) = (b.with_scalar(Binary::Less, x[2], bound)?, b.mark());
            let (product, bent) = (b.mul(x[0], x[1])?, b.apply(Unary::Tanh, &x[..1])?);
            let results = b.branch(mark, condition, [&[product, x[1]], &[bent, x[1]]])?;
            b.mul(results[0], results[1])
        });
    }
}

#[test]
fn loops() {
    for trips in [0, 2] {
        check(trips, &[&[3, 2], &[2], &[2]], &|b, x| {
            let start = [b.scalar(DType::I64, trips)?, b.scalar(DType::Bool, true)?, x[1]];
            let results = Builder::loop_with(b, &start, &|b, given| {
                let row = b.gather(x[0], given[0], 0)?;
                let sum = b.affine(given[2], Some(x[2]), Some(row))?;
                let (next, whole) = (b.apply(Unary::Tanh, &[sum])?, b.mul(x[0], sum)?);
                Ok(Values::from_slice(&[given[1], next, whole]))
            })?;
            let stacked = b.reshape(results[1], &[Dim::int(3 * trips), Dim::int(2)])?;
            let last = b.unsqueeze(results[0], &[0])?;
            b.concat(&[stacked, last], 0)
        });
    }
}

#[test]
fn an_operator_that_is_built_in_each_run() {
    check("deferred", &[&[2, 3]], &|b, x| {
        let (squares, repeats) = (b.mul(x[0], x[0])?, b.ints(&[2, 1])?);
        let tiled = vec![ValueType::new(b[x[0]].dtype, [Dim::UNKNOWN; 2])];
        Ok(b.defer(&[squares, repeats], |at| at == 1, tiled, Late::Tile)?[0])
    });
}
