//! Linear models and support vector machines.

use super::super::{Call, Operator, many, one};
use super::{Transform, both_classes, classified, labelled, labels, numbers, row, rows};
use crate::error::{Result, ensure, invalid};
use crate::graph::primitive::{Binary, Reduction, Unary};
use crate::graph::{Value, Values};
use crate::ops::{Builder, Coupling};
use crate::tensor::{DType, Shape};

pub const OPERATORS: &[Operator] = &[
    many("LinearClassifier", |b, n| {
        let count = Some(numbers(n, "intercepts")?.len()).filter(|&count| count > 0);
        let scores = linear(b, n, count.unwrap_or(labels(n)?.len()), "intercepts")?;
        linear_classes(b, n, scores)
    }),
    one("LinearRegressor", |b, n| {
        let scores = linear(b, n, n.or("targets", 1)?, "intercepts")?;
        Transform::of(n)?.apply(b, scores)
    }),
    many("SVMClassifier", svm_classifier),
    one("SVMRegressor", svm_regressor),
];

/// An attribute as a float32 matrix of so many rows.
fn matrix(b: &mut Builder, n: &Call, name: &str, rows: usize) -> Result<Value> {
    let all = numbers(n, name)?;
    let columns =
        all.len().checked_div(rows).filter(|&columns| columns > 0 && columns * rows == all.len());
    let columns =
        columns.ok_or_else(|| invalid!("{} {name} do not make {rows} rows", all.len()))?;
    b.tabulate(DType::F32, &[rows, columns], |at| all[at[0] * columns + at[1]])
}

fn floats(b: &mut Builder, n: &Call) -> Result<Value> {
    rows(b, n).and_then(|x| b.cast(x, DType::F32))
}

fn product(b: &mut Builder, x: Value, rows: Value, bias: Option<Value>) -> Result<Value> {
    b.gemm([(x, false), (rows, true)], bias, [1.0; 2])
}

fn linear(b: &mut Builder, n: &Call, count: usize, offsets: &str) -> Result<Value> {
    let (x, weights) = (floats(b, n)?, matrix(b, n, "coefficients", count)?);
    let offsets = row(b, n, offsets, count.into())?;
    product(b, x, weights, offsets)
}

/// A single score is that of the second of two classes.
fn linear_classes(b: &mut Builder, n: &Call, scores: Value) -> Result<Values> {
    if (b.size(scores, 1)?, labels(n)?.len()) != (1, 2) {
        return classified(b, n, scores);
    }
    let mut results = both_classes(b, scores, 0.0).and_then(|both| classified(b, n, both))?;
    if Transform::of(n)? == Transform::None {
        results[1] = both_classes(b, scores, 1.0)?;
    }
    Ok(results)
}

/// The squared distance of each row of `x` from each of `points`.
pub fn squared_distances(b: &mut Builder, x: Value, points: Value) -> Result<Value> {
    // Far from the origin, the squares would cancel.
    let centre = b.reduce(Reduction::Mean, points, &[0], true)?;
    let (x, points) = (b.sub(x, centre)?, b.sub(points, centre)?);
    let mut squares =
        |own, keep| b.mul(own, own).and_then(|all| b.reduce(Reduction::Sum, all, &[1], keep));
    let (of_rows, of_points) = (squares(x, true)?, squares(points, false)?);
    let doubled = b.scale(points, -2.0)?;
    let sums = product(b, x, doubled, Some(of_points)).and_then(|sums| b.add(sums, of_rows))?;
    b.apply(Unary::RELU, &[sums])
}

/// The kernel of each row with each of so many support vectors.
fn kernels(b: &mut Builder, n: &Call, count: usize) -> Result<Value> {
    let (x, vectors) = (floats(b, n)?, matrix(b, n, "support_vectors", count)?);
    let parameters = n.or::<&[f32]>("kernel_params", &[])?;
    let [gamma, offset, degree] = [0, 1, 2].map(|at| parameters.get(at).copied().unwrap_or(0.0));
    let kind =
        n.choice("kernel_type", &["LINEAR", "POLY", "RBF", "SIGMOID"].map(|kind| (kind, kind)))?;
    if kind == "RBF" {
        let exponents = squared_distances(b, x, vectors).and_then(|own| b.scale(own, -gamma))?;
        return b.apply(Unary::Exp, &[exponents]);
    }
    let products = product(b, x, vectors, None)?;
    let moved = b.scale(products, gamma).and_then(|own| b.with_scalar(Binary::Add, own, offset))?;
    match kind {
        "POLY" => b.with_scalar(Binary::Pow, moved, degree),
        "SIGMOID" => b.apply(Unary::Tanh, &[moved]),
        _ => Ok(products),
    }
}

fn svm_regressor(b: &mut Builder, n: &Call) -> Result<Value> {
    let mut scores = match n.or("n_supports", 0)? {
        0 => linear(b, n, 1, "rho")?,
        count => {
            let (kernels, weights) = (kernels(b, n, count)?, matrix(b, n, "coefficients", 1)?);
            let offset = row(b, n, "rho", 1.into())?;
            product(b, kernels, weights, offset)?
        }
    };
    if n.flag("one_class")? {
        let [zero, inside, outside] = [0, 1, -1].map(|number| b.scalar(DType::F32, number));
        let is_inside = b.apply(Binary::Less, &[zero?, scores])?;
        scores = b.select(is_inside, inside?, outside?)?;
    }
    Transform::of(n)?.apply(b, scores)
}

/// Each pair of classes has a score, and votes for its first class if that is positive.
fn svm_classifier(b: &mut Builder, n: &Call) -> Result<Values> {
    let (counts, classes) = (n.or("vectors_per_class", Shape::new())?, labels(n)?.len());
    if counts.iter().all(|&count| count == 0) {
        let scores = linear(b, n, classes, "rho")?;
        return classified(b, n, scores);
    }
    let fits = counts.len() == classes && (2..=usize::from(u16::MAX)).contains(&classes);
    ensure!(fits, "{classes} labels do not fit the vectors of {} classes", counts.len());
    let coupling = Coupling { classes: classes as u16 };
    let scores = pair_scores(b, n, coupling, &counts)?;
    let pairs: Vec<_> = coupling.pairs().collect();
    let swing =
        |at: &[usize]| i32::from(pairs[at[1]][0] == at[0]) - i32::from(pairs[at[1]][1] == at[0]);
    let (swings, zero) =
        (b.tabulate(DType::F32, &[classes, pairs.len()], swing)?, b.scalar(DType::F32, 0)?);
    let wins = b.apply(Binary::Less, &[zero, scores]).and_then(|wins| b.cast(wins, DType::F32))?;
    let as_second = b.tabulate(DType::F32, &[classes], |at| at[0])?;
    let votes = product(b, wins, swings, Some(as_second))?;
    let scores = match (
        row(b, n, "prob_a", pairs.len().into())?,
        row(b, n, "prob_b", pairs.len().into())?,
    ) {
        (Some(slopes), offsets) => {
            let odds =
                b.affine(scores, Some(slopes), offsets).and_then(|own| b.scale(own, -1.0))?;
            let chances = b.apply(Unary::Sigmoid, &[odds])?;
            let chances = b.apply(Unary::Clamp { low: 1e-7, high: 1.0 - 1e-7 }, &[chances])?;
            b.apply(coupling, &[chances])?
        }
        _ if classes == 2 => both_classes(b, scores, 0.0)?,
        _ => scores,
    };
    let (classes, scores) =
        (b.arg_reduce(votes, 1, true, false, false)?, Transform::of(n)?.apply(b, scores)?);
    labelled(b, n, classes, scores)
}

/// A vector has a coefficient for each class but its own. `counts` has the vectors of each class.
fn pair_scores(b: &mut Builder, n: &Call, coupling: Coupling, counts: &[usize]) -> Result<Value> {
    let total = counts.iter().fold(0_usize, |total, &count| total.saturating_add(count));
    let (kernels, coefficients) = (kernels(b, n, total)?, numbers(n, "coefficients")?);
    let (expected, found) = (total * (counts.len() - 1), coefficients.len());
    ensure!(expected == found, "expected {expected} coefficients, found {found}");
    let (expected, found) = (coupling.pair_count(), numbers(n, "rho")?.len());
    ensure!(
        expected == found,
        "expected a rho for each of {expected} pairs of classes, found {found}"
    );
    let owners =
        counts.iter().enumerate().flat_map(|(class, &count)| std::iter::repeat_n(class, count));
    let (owners, pairs): (Vec<_>, Vec<_>) = (owners.collect(), coupling.pairs().collect());
    let weights = b.tabulate(DType::F32, &[pairs.len(), total], |at| match pairs[at[0]] {
        [first, second] if owners[at[1]] == first => coefficients[(second - 1) * total + at[1]],
        [first, second] if owners[at[1]] == second => coefficients[first * total + at[1]],
        _ => 0.0,
    })?;
    let offsets = row(b, n, "rho", pairs.len().into())?;
    product(b, kernels, weights, offsets)
}
