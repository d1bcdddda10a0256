//! Merged runs against single ones.

use odla_kernels::Isa;
use odla_rs::engine::Merger;
use odla_rs::error::Result;
use odla_rs::graph::primitive::*;
use odla_rs::graph::{Dim, Graph, Value, ValueType};
use odla_rs::ops::Builder;
use odla_rs::tensor::{DType, Tensor};

use crate::expected::Expected;
use crate::generate::{Generator, with_outliers};
use crate::support::{Dice, compile, results_of, workspace_of};

/// Merges the runs if that is allowed, and checks that each gets the results it would get alone.
fn merges(graph: &Graph, runs: &[Vec<Tensor>]) -> bool {
    let (program, mut merger) = (compile(graph, Isa::best()), Merger::default());
    let mut workspaces: Vec<_> = runs.iter().map(|run| workspace_of(run)).collect();
    let fit = workspaces.iter().all(|other| Merger::fit_together(&program, &workspaces[0], other));
    if !fit || merger.proof(&program, &workspaces[0]).is_none() {
        return false;
    }
    let outcomes = merger.run(&program, &mut Vec::from_iter(&mut workspaces), &mut ()).unwrap();
    assert!(outcomes.iter().all(Result::is_ok));
    for (run, workspace) in runs.iter().zip(&workspaces) {
        Expected::new(graph, run).check(&results_of(workspace), String::new);
    }
    true
}

#[test]
fn random_graphs_are_merged_only_if_that_changes_no_result() {
    let merged = (0..300).filter(|&seed| {
        let (graph, [a, b]) = Generator::new(seed).grow(1 + seed as usize % 6);
        let mut spoilt = a.clone();
        spoilt[0] = with_outliers(&a[0], &mut Dice::new(seed));
        merges(&graph, &[a, spoilt, b])
    });
    assert!(merged.count() > 50);
}

type Body = fn(&mut Builder, Value) -> Result<Value>;

/// Whether `body` is merged for an argument of [batch, 4, 4]. One batch has 4 rows too.
fn merges_layer(body: Body) -> bool {
    let mut builder = Builder::default();
    let ty = ValueType::new(DType::F32, [Dim::UNKNOWN, 4.into(), 4.into()]);
    let x = builder.input("x", &ty).unwrap();
    let y = body(&mut builder, x).unwrap();
    builder.output("y", y);
    let mut dice = Dice::new(1);
    merges(&builder.finish(), &[1, 2, 1].map(|rows| vec![dice.tensor(&[rows, 4, 4], 1.0)]))
}

fn reshape(b: &mut Builder, x: Value, sizes: &[i64]) -> Result<Value> {
    let sizes = b.ints(sizes)?;
    b.apply(Reshape { zero_copies: false }, &[x, sizes])
}

fn softmax(b: &mut Builder, x: Value, axis: usize) -> Result<Value> {
    b.apply(Softmax { axis, log: false }, &[x])
}

fn sum(b: &mut Builder, x: Value, axis: usize) -> Result<Value> {
    b.apply(Reduce { kind: Reduction::Sum, axes: [axis][..].into() }, &[x])
}

#[test]
fn rows_are_followed_through_other_layouts() {
    let bodies: [Body; 4] = [
        |b, x| softmax(b, x, 1),
        |b, x| b.apply(MatMul { transposed: true }, &[x, x]),
        |b, x| reshape(b, x, &[-1, 2]).and_then(|x| sum(b, x, 1)),
        |b, x| {
            let steps_first = b.transpose(x, &[1, 0, 2])?;
            reshape(b, steps_first, &[-1, 4]).and_then(|x| softmax(b, x, 1))
        },
    ];
    assert_eq!(bodies.map(merges_layer), [true; 4]);
}

#[test]
fn what_mixes_rows_or_counts_them_is_not_merged() {
    let bodies: [Body; 8] = [
        |b, x| softmax(b, x, 0),
        |b, x| sum(b, x, 0).and_then(|total| b.apply(Binary::Sub, &[x, total])),
        |b, x| reshape(b, x, &[4, -1]),
        |b, x| b.apply(Concat { axis: 0 }, &[x, x]),
        |b, x| {
            let across = b.transpose(x, &[1, 0, 2])?;
            b.apply(Binary::Add, &[x, across])
        },
        |b, x| {
            let (amounts, fill) = (b.ints(&[1, 0, 0, -1, 0, 0])?, b.ints(&[0])?);
            let fill = b.apply(Cast { to: DType::F32 }, &[fill])?;
            b.apply(Pad::Constant, &[x, amounts, fill])
        },
        |b, x| {
            let products = vec![SizeProduct { factor: 1, sizes: vec![(0, 0)] }];
            let rows = b.apply(Sizes { products }, &[x])?;
            let rows = b.apply(Cast { to: DType::F32 }, &[rows])?;
            b.apply(Binary::Div, &[x, rows])
        },
        |b, x| {
            let kind = Reduction::Sum;
            b.apply(Cumulative { kind, axis: 0, exclusive: false, reverse: false }, &[x])
        },
    ];
    assert_eq!(bodies.map(merges_layer), [false; 8]);
}
