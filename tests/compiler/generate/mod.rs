//! Random graphs, made of the layers and idioms that the passes look for, and of near misses.
//!
//! A layer is drawn among those that suit its operand, so one that cannot be built is a fault.

mod images;
mod layers;

use std::collections::HashMap;
use std::ops::RangeInclusive;

use odla_rs::error::Result;
use odla_rs::graph::{Dim, Graph, Value, ValueType};
use odla_rs::ops::Builder;
use odla_rs::tensor::{DType, Shape, Tensor};

use crate::support::Dice;

/// Channel counts around every vector width.
const WIDTHS: [usize; 8] = [1, 2, 3, 4, 8, 12, 13, 18];
const DENORMAL: f64 = 3e-40;

type Layer = fn(&mut Generator, Value) -> Result<Value>;

/// What a layer asks of its operand.
struct Needs {
    rank: RangeInclusive<usize>,
    /// The axes whose size must be the same in both runs.
    steady: &'static [i64],
    elements: bool,
}

const ANY: Needs = Needs { rank: 1..=usize::MAX, steady: &[], elements: false };
const ELEMENTS: Needs = Needs { elements: true, ..ANY };
const ROWS: Needs = Needs { rank: 2..=usize::MAX, steady: &[-1], elements: false };
const IMAGE: Needs = Needs { rank: 3..=5, steady: &[1, -1], elements: true };
const PLANE: Needs = Needs { rank: 4..=4, ..IMAGE };
const SEQUENCE: Needs = Needs { rank: 3..=3, steady: &[1, 2], elements: false };

const LAYERS: &[(Needs, Layer)] = &[
    (IMAGE, Generator::conv),
    (IMAGE, Generator::conv),
    (PLANE, Generator::wide_convs),
    (IMAGE, Generator::expanded_conv),
    (IMAGE, Generator::conv_transpose),
    (IMAGE, Generator::pool),
    (IMAGE, Generator::batch_norm),
    (ROWS, Generator::heads),
    (ROWS, Generator::dense),
    (ROWS, Generator::norm),
    (ROWS, Generator::attention),
    (SEQUENCE, Generator::recurrent),
    (ANY, Generator::unary),
    (ANY, Generator::binary),
    (ANY, Generator::binary),
    (ANY, Generator::gelu),
    (ANY, Generator::guarded_log),
    (ANY, Generator::round_trip),
    (ANY, Generator::reduce),
    (ANY, Generator::view),
    (ELEMENTS, Generator::reshape),
    (ANY, Generator::concat),
    (ANY, Generator::pad),
    (ELEMENTS, Generator::gather),
    (ANY, Generator::select),
    (ANY, Generator::branch),
];

/// `x` with one or two elements that are NaN, infinite, denormal or huge.
pub fn with_outliers(x: &Tensor, dice: &mut Dice) -> Tensor {
    let mut numbers = x.to_floats().unwrap();
    for _ in 0..numbers.len().min(1 + dice.below(2)) {
        let at = dice.below(numbers.len());
        numbers[at] =
            dice.pick(&[f64::NAN, f64::INFINITY, DENORMAL, 1e6, 1e9]) * dice.pick(&[1.0, -1.0]);
    }
    Tensor::from_scalars(x.dtype(), x.shape(), numbers).unwrap()
}

pub struct Generator {
    dice: Dice,
    b: Builder,
    /// What a layer may read.
    values: Vec<Value>,
    /// Values in each of two runs, whose batch sizes differ if the graph leaves them open.
    known: HashMap<Value, [Tensor; 2]>,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        let mut dice = Dice::new(seed);
        let mut shape: Shape =
            (0..dice.pick(&[2, 3, 3, 4, 4, 4, 5])).map(|_| 1 + dice.below(6)).collect();
        shape[1] = dice.pick(&WIDTHS);
        let (mut ty, open) = (ValueType::fixed(DType::F32, &shape), dice.flip());
        let first = dice.tensor(&shape, 1.0);
        if open {
            (ty.dims[0], shape[0]) = (Dim::UNKNOWN, 1 + dice.below(3));
        }
        if shape.len() > 2 && dice.below(3) == 0 {
            ty.dims[2] = Dim::UNKNOWN;
        }
        let mut b = Builder::default();
        let x = b.input("x", &ty).unwrap();
        let known = [(x, [first, dice.tensor(&shape, 1.0)])].into();
        Self { dice, b, values: vec![x], known }
    }

    /// The graph and its inputs. No layer reads a result that is large, in its size or its numbers.
    pub fn grow(mut self, layers: usize) -> (Graph, [Vec<Tensor>; 2]) {
        for _ in 0..layers {
            let x = if self.dice.below(4) == 0 {
                self.earlier()
            } else {
                self.values[self.values.len() - 1]
            };
            let suited: Vec<_> = LAYERS.iter().filter(|(needs, _)| self.meets(x, needs)).collect();
            let built = self.dice.pick(&suited).1(&mut self, x);
            let y = built.unwrap_or_else(|error| panic!("{error}\n{:?}", self.b));
            let tame = |y: &Tensor| y.len() < 1500 && y.scalars().all(|y| y.float().abs() < 20.0);
            if self.tensors(y).iter().all(tame) && self.b[y].rank() > 0 {
                self.values.push(y);
            }
        }
        let outputs = [self.values[self.values.len() - 1], self.earlier(), self.earlier()];
        for value in &outputs[..1 + self.dice.below(3)] {
            self.b.output("y", *value);
        }
        let inputs = |run: usize| {
            self.b.inputs().iter().map(|port| self.known[&port.value][run].clone()).collect()
        };
        let runs = [0, 1].map(inputs);
        (self.b.finish(), runs)
    }

    /// What `x` is in each run.
    fn tensors(&mut self, x: Value) -> [Tensor; 2] {
        if let Some(constant) = self.b[x].constant() {
            return [constant.clone(), constant.clone()];
        }
        if !self.known.contains_key(&x) {
            let node = self.b.producer(x).unwrap().clone();
            let operands: Vec<_> = node.inputs.iter().map(|&x| self.tensors(x)).collect();
            let [first, second] = [0, 1].map(|run| {
                let results =
                    node.op.evaluate(&operands.iter().map(|x| &x[run]).collect::<Vec<_>>());
                results.unwrap_or_else(|error| panic!("{error}\n{:?}", self.b))
            });
            self.known.extend(
                node.outputs.into_iter().zip(first.into_iter().zip(second).map(<[_; 2]>::from)),
            );
        }
        self.known[&x].clone()
    }

    /// The size of each axis in each run.
    fn sizes(&mut self, x: Value) -> Vec<[usize; 2]> {
        let [first, second] = self.tensors(x);
        first.shape().iter().zip(second.shape()).map(|(&a, &b)| [a, b]).collect()
    }

    /// The least size of each axis.
    fn least(&mut self, x: Value) -> Shape {
        self.sizes(x).into_iter().map(|[a, b]| a.min(b)).collect()
    }

    /// The size of an axis, if it is the same in both runs.
    fn steady(&mut self, x: Value, axis: i64) -> Option<usize> {
        let [first, second] = self.sizes(x)[self.b.axis(x, axis).unwrap()];
        (first == second).then_some(first)
    }

    /// The size of an axis that the layer needs to be steady.
    fn size(&mut self, x: Value, axis: i64) -> usize {
        self.steady(x, axis).unwrap()
    }

    fn meets(&mut self, x: Value, needs: &Needs) -> bool {
        needs.rank.contains(&self.b[x].rank())
            && needs.steady.iter().all(|&axis| self.steady(x, axis).is_some())
            && !(needs.elements && self.least(x).contains(&0))
    }

    fn earlier(&mut self) -> Value {
        self.dice.pick(&self.values)
    }

    fn axis(&mut self, x: Value) -> usize {
        self.dice.below(self.b[x].rank())
    }

    fn list(&mut self, len: usize, options: &[usize]) -> Shape {
        (0..len).map(|_| self.dice.pick(options)).collect()
    }

    fn weights(&mut self, shape: &[usize], size: f64) -> Result<Value> {
        self.named_weights("w", shape, size)
    }

    /// A constant, or now and then an input. Some have denormals.
    fn named_weights(&mut self, name: &str, shape: &[usize], size: f64) -> Result<Value> {
        let (has_denormals, dice) = (self.dice.below(8) == 0, &mut self.dice);
        let draw = |_: &[usize]| {
            let size = if has_denormals && dice.below(4) == 0 { DENORMAL } else { size };
            Ok(dice.number(size).into())
        };
        let tensor = Tensor::from_fn(DType::F32, shape, draw)?;
        if self.dice.below(6) > 0 {
            return Ok(self.b.constant(tensor));
        }
        let input = self.b.input(name, &(&tensor).into())?;
        self.known.insert(input, [tensor.clone(), tensor]);
        Ok(input)
    }
}
