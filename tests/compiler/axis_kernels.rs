//! The kernels that rank, total, gather and scatter along an axis, on data that is full of ties.

use odla_rs::error::Result;
use odla_rs::graph::primitive::*;
use odla_rs::graph::{Dim, Value, ValueType};
use odla_rs::ops::Builder;
use odla_rs::tensor::{DType, Shape, Tensor};

use crate::support::{Dice, check};

/// The last two are long enough to be shared between threads, and to fill a shortlist often.
const SHAPES: [&[usize]; 6] = [&[1], &[5, 1], &[3, 7, 2], &[2, 1, 4, 70], &[33, 9, 40], &[3, 3001]];
const NUMBERS: [f64; 9] =
    [0.0, -0.0, 1.0, -1.0, 2.0, -0.5, f64::INFINITY, -f64::INFINITY, -f64::NAN];

/// A graph, and the inputs of its one run.
struct Case {
    b: Builder,
    dice: Dice,
    inputs: Vec<Tensor>,
}

impl Case {
    /// An input of this shape, whose axes may lie in another order in memory.
    fn input(
        &mut self,
        dtype: DType,
        shape: &[usize],
        mut draw: impl FnMut(&mut Dice) -> f64,
    ) -> Result<Value> {
        let [from, to] = [(); 2].map(|()| self.dice.below(shape.len()));
        let moving = Transpose::moving(shape.len(), from, to);
        let stored: Shape = moving.permute(shape);
        self.inputs.push(Tensor::from_fn(dtype, &stored, |_| Ok(draw(&mut self.dice).into()))?);
        let input = self.b.input("x", &ValueType::fixed(dtype, &stored))?;
        self.b.transpose(input, &moving.inverse().order)
    }

    /// An input with some of the first `variety` numbers.
    fn data(&mut self, dtype: DType, shape: &[usize], variety: usize) -> Result<Value> {
        self.input(dtype, shape, |dice| dice.pick(&NUMBERS[..variety]))
    }

    fn indices(&mut self, shape: &[usize], size: usize) -> Result<Value> {
        let (dtype, from_end) = (self.dice.pick(&[DType::I64, DType::I32]), self.dice.below(2));
        let least = (from_end * size) as f64;
        self.input(dtype, shape, |dice| dice.below((1 + from_end) * size) as f64 - least)
    }
}

/// Compares what `build` makes for each axis of each shape with the reference evaluator.
fn for_each_axis(build: impl Fn(&mut Case, &[usize], usize) -> Result<Vec<Value>>) {
    let axes = SHAPES.iter().flat_map(|&shape| (0..shape.len()).map(move |axis| (shape, axis)));
    for (seed, (shape, axis)) in (0..).zip(axes) {
        let mut case = Case { b: Builder::default(), dice: Dice::new(seed), inputs: Vec::new() };
        for output in build(&mut case, shape, axis).unwrap() {
            case.b.output("y", output);
        }
        let steps = check(&case.b.finish(), &[case.inputs]);
        assert!(!steps.iter().any(|step| step.starts_with("reference")), "{steps:?}");
    }
}

#[test]
fn the_best_elements_are_found_in_the_order_of_their_positions() {
    for_each_axis(|case, shape, axis| {
        let tied = case.data(DType::F32, shape, NUMBERS.len())?;
        let distinct = case.input(DType::F32, shape, |dice| dice.below(1 << 20) as f64 - 5e5)?;
        let mut outputs = Vec::new();
        for (x, greatest) in [(tied, false), (tied, true), (distinct, case.dice.flip())] {
            let (last, k) = (case.dice.flip(), case.dice.pick(&[1, 2, 17, usize::MAX]));
            let k = case.b.scalar(DType::I64, k.min(shape[axis]))?;
            outputs.push(case.b.apply(ArgReduce { axis, greatest, last }, &[x])?);
            outputs.extend(case.b.apply_many(TopK { axis, greatest }, &[x, k])?);
        }
        Ok(outputs)
    });
}

#[test]
fn totals_of_each_common_type_are_right() {
    use Reduction::{Max, Min, Product, Sum};
    for_each_axis(|case, shape, axis| {
        let mut outputs = Vec::new();
        let integers = case.dice.pick(&[DType::I32, DType::I64]);
        for (dtype, kinds) in
            [(DType::F32, &[Sum, Product][..]), (integers, &[Sum, Product, Max, Min])]
        {
            let (x, kind) = (case.data(dtype, shape, 6)?, case.dice.pick(kinds));
            let (exclusive, reverse) = (case.dice.flip(), case.dice.flip());
            outputs.push(case.b.apply(Cumulative { kind, axis, exclusive, reverse }, &[x])?);
            outputs.push(case.b.reduce(kind, x, &[axis as i64], true)?);
        }
        let (bools, kind) = (case.data(DType::Bool, shape, 4)?, case.dice.pick(&[Max, Min]));
        outputs.push(case.b.reduce(kind, bools, &[axis as i64], true)?);
        Ok(outputs)
    });
}

#[test]
fn elements_are_gathered_and_scattered_by_their_own_indices_or_by_repeated_ones() {
    for repeats in [false, true] {
        for_each_axis(|case, shape, axis| {
            let mut places = Shape::from(shape);
            places[axis] = case.dice.pick(&[1, 4]);
            let mut distinct = places.clone();
            distinct[axis + 1..].iter_mut().filter(|_| repeats).for_each(|size| *size = 1);
            let indices = case.indices(&distinct, shape[axis])?;
            let dims: Vec<Dim> = places.iter().map(|&size| size.into()).collect();
            let indices = case.b.broadcast(indices, &dims)?;
            let some = case.b.slice(indices, 0, [0, 2, 1])?;
            let mut outputs = Vec::new();
            let other = case.dice.pick(&[DType::U8, DType::F32, DType::I64]);
            for (dtype, combine) in [(DType::F32, Some(Binary::Add)), (other, None)] {
                let (x, updates) = (case.data(dtype, shape, 6)?, case.data(dtype, &places, 6)?);
                outputs.push(case.b.apply(GatherElements { axis }, &[x, some])?);
                outputs
                    .push(case.b.apply(ScatterElements { axis, combine }, &[x, indices, updates])?);
            }
            Ok(outputs)
        });
    }
}

#[test]
fn of_two_blocks_for_one_place_the_last_wins_or_both_are_added() {
    for_each_axis(|case, shape, axis| {
        let least = shape[..=axis].iter().copied().fold(usize::MAX, usize::min);
        let (indices, blocks) =
            (case.indices(&[5, axis + 1], least)?, [&[5], &shape[axis + 1..]].concat());
        let kinds = [(DType::F32, Some(Binary::Add)), (DType::I16, None)];
        let scatter = |(dtype, combine)| {
            let (x, updates) = (case.data(dtype, shape, 6)?, case.data(dtype, &blocks, 6)?);
            case.b.apply(ScatterNd { combine }, &[x, indices, updates])
        };
        kinds.into_iter().map(scatter).collect()
    });
}
