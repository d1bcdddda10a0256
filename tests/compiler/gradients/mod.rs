//! Gradients against finite differences in `f64`, and their plans against the reference evaluator.

mod layers;
mod primitives;

use odla_rs::error::Result;
use odla_rs::graph::primitive::{Reduction, Unary};
use odla_rs::graph::{Dim, Graph, Value, ValueType};
use odla_rs::ops::Builder;
use odla_rs::tensor::{DType, Tensor};

use crate::support::{self, Dice};

const STEP: f64 = 1e-6;

type Build<'a> = &'a dyn Fn(&mut Builder, &[Value]) -> Result<Value>;

/// A sum in which each element of `y` has its own weight, and a second derivative.
fn score(b: &mut Builder, y: Value) -> Result<Value> {
    let flat = b.ravel(y)?;
    let places = b.positions(b[flat].dims[0], 0)?;
    let places = b.cast(places, b[y].dtype)?;
    let shifted = b.add(flat, places)?;
    let terms = b.apply(Unary::Sin, &[shifted])?;
    b.reduce(Reduction::Sum, terms, &[0], false)
}

/// The gradient of `y` for each of `xs`.
fn gradients(b: &mut Builder, y: Value, xs: &[Value]) -> Result<Vec<Value>> {
    let found = b.gradients(y, xs)?.into_iter().zip(xs);
    found.map(|(gradient, &x)| b.or_zeros(gradient, x)).collect()
}

/// A graph whose outputs are a score and its gradients. With `open`, only a run tells the sizes of
/// the first input, its last aside. The score of `order` 2 is one of the first gradients.
fn graph(
    dtype: DType,
    shapes: &[&[usize]],
    open: bool,
    order: usize,
    build: Build,
) -> Result<Graph> {
    let (mut b, mut xs) = (Builder::default(), Vec::new());
    for shape in shapes {
        let is_open = |axis: usize| open && xs.is_empty() && axis + 1 < shape.len();
        let dim =
            |(axis, &size): (usize, &usize)| if is_open(axis) { Dim::UNKNOWN } else { size.into() };
        let ty = ValueType::new(dtype, shape.iter().enumerate().map(dim));
        xs.push(b.input("", &ty)?);
    }
    let y = build(&mut b, &xs)?;
    let mut total = score(&mut b, y)?;
    if order == 2 {
        let scores = gradients(&mut b, total, &xs)?.into_iter().map(|g| score(&mut b, g));
        let scores = scores.collect::<Result<Vec<_>>>()?;
        total = b.mean(&scores)?;
    }
    let gradients = gradients(&mut b, total, &xs)?;
    [total].into_iter().chain(gradients).for_each(|value| b.output("", value));
    Ok(b.finish())
}

/// Compares each gradient with the slope of the score along a random direction.
fn compare_with_slopes(graph: &Graph, inputs: &[Tensor], dice: &mut Dice, case: &str) {
    let gradients = graph.evaluate(inputs).unwrap_or_else(|error| panic!("{case}: {error}"));
    let mut forward = graph.clone();
    let score = forward.take_outputs()[0].value;
    forward.output("", score);
    for (at, (x, gradient)) in inputs.iter().zip(&gradients[1..]).enumerate() {
        assert_eq!(x.shape(), gradient.shape(), "{case}");
        let direction = dice.tensor(x.shape(), 1.0);
        let [ahead, behind] = [STEP, -STEP].map(|step| {
            let moved =
                x.scalars().zip(direction.scalars()).map(|(x, d)| x.float() + step * d.float());
            let mut inputs = inputs.to_vec();
            inputs[at] = Tensor::from_scalars(DType::F64, x.shape(), moved).unwrap();
            forward.evaluate(&inputs).unwrap()[0].get(0).float()
        });
        let terms = gradient.scalars().zip(direction.scalars()).map(|(g, d)| g.float() * d.float());
        let (found, slope) = (terms.sum::<f64>(), (ahead - behind) / (2.0 * STEP));
        assert!(
            (found - slope).abs() < 1e-6 * slope.abs().max(1.0),
            "{case}, operand {at}: {found} for {slope}"
        );
    }
}

/// Checks the first and second gradients of what `build` makes of inputs between -1 and 1.
fn check(name: impl std::fmt::Debug, shapes: &[&[usize]], build: Build) {
    let mut dice = Dice::new(shapes.concat().iter().sum::<usize>() as u64);
    let narrow: Vec<Tensor> = shapes.iter().map(|shape| dice.tensor(shape, 1.0)).collect();
    let widen = |x: &Tensor| Tensor::from_scalars(DType::F64, x.shape(), x.scalars()).unwrap();
    let wide: Vec<Tensor> = narrow.iter().map(widen).collect();
    for (open, order) in [(false, 1), (true, 1), (false, 2)] {
        let case = format!("{name:?} of {shapes:?}, open: {open}, order {order}");
        let graph = |dtype| {
            graph(dtype, shapes, open, order, build).unwrap_or_else(|e| panic!("{case}: {e}"))
        };
        compare_with_slopes(&graph(DType::F64), &wide, &mut dice, &case);
        if order == 1 {
            support::check(&graph(DType::F32), std::slice::from_ref(&narrow));
        }
    }
}

fn ints(b: &mut Builder, shape: &[usize], values: &[i64]) -> Result<Value> {
    Ok(b.constant(Tensor::from_slice(shape, values)?))
}
