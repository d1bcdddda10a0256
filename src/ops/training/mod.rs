//! Variables, their updates, and the layers that act differently in training.
//!
//! All of it is nodes, so a graph carries its training through the passes and into files. Before a
//! graph runs, `passes::RunMode` takes these nodes out.

mod optimisers;
mod variable;

use std::any::Any;
use std::sync::Arc;

pub use optimisers::Optimiser;
use rustc_hash::FxHashMap;
pub use variable::Variable;

use super::term::{less, select, unary};
use super::{Builder, Distribution, Layout};
use crate::error::{Result, ensure, invalid};
use crate::graph::primitive::{Reduction, Unary};
use crate::graph::{Fact, Graph, Op, Primitive, Value, ValueType, operands};
use crate::tensor::{DType, Tensor};

/// The primitives that tie a graph to its training. Evaluated, they act as in inference.
#[derive(Clone, Debug)]
pub enum Training {
    /// The elements of a variable. A graph has one such node for each.
    Read(Arc<Variable>),
    /// `(variable, next)` or `(variable)`: what a training step leaves in the variable.
    Update,
    /// A bool that says whether the run is a training step.
    IsOn,
    /// `(x)`: x, as an output that inference need not compute.
    Gradient,
}

impl Training {
    /// The primitive, if `op` is one of these.
    pub fn of(op: &Op) -> Option<&Self> {
        let Op::Other(other) = op else { return None };
        (&**other as &dyn Any).downcast_ref()
    }

    /// The primitive that computes `value` and its operands, if that is one of these.
    pub fn behind(graph: &Graph, value: Value) -> Option<(&Self, &[Value])> {
        graph.producer(value).and_then(|node| Some((Self::of(&node.op)?, &node.inputs[..])))
    }

    /// The variable that `value` is.
    pub fn variable(graph: &Graph, value: Value) -> Option<&Arc<Variable>> {
        match Self::behind(graph, value)? {
            (Self::Read(variable), _) => Some(variable),
            _ => None,
        }
    }

    /// Each variable and its value, in the order of the nodes.
    pub fn variables(graph: &Graph) -> impl Iterator<Item = (&Arc<Variable>, Value)> {
        graph.nodes().iter().filter_map(|node| match Self::of(&node.op)? {
            Self::Read(variable) => Some((variable, node.outputs[0])),
            _ => None,
        })
    }

    /// For each variable that has an update, the result of the last that was declared.
    fn updates(graph: &Graph) -> FxHashMap<Value, Value> {
        let nodes = graph.nodes().iter();
        let updates = nodes.filter(|node| matches!(Self::of(&node.op), Some(Self::Update)));
        updates.map(|node| (node.inputs[0], node.outputs[0])).collect()
    }

    /// How many outputs at the end of a graph are updates.
    pub fn sealed_updates(graph: &Graph) -> usize {
        let behind = graph.outputs().iter().rev().map(|port| Self::behind(graph, port.value));
        behind.take_while(|found| matches!(found, Some((Self::Update, _)))).count()
    }

    /// Appends an output for each variable, its update, so that no pass drops either.
    pub fn seal(graph: &mut Graph) -> Result<()> {
        let variables: Vec<Value> = Self::variables(graph).map(|(_, value)| value).collect();
        if !variables.is_empty() && Self::sealed_updates(graph) == 0 {
            let updates = Self::updates(graph);
            for variable in variables {
                let update = match updates.get(&variable) {
                    Some(&update) => update,
                    None => graph.apply(Op::other(Self::Update), &[variable])?,
                };
                graph.output("", update);
            }
        }
        Ok(())
    }
}

impl Primitive for Training {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        Ok(vec![match (self, inputs) {
            (Self::Read(variable), []) => (&variable.get()).into(),
            (Self::IsOn, []) => ValueType::fixed(DType::Bool, &[]),
            (Self::Update, [variable, next]) => {
                let (expected, found) = (&variable.ty, &next.ty);
                ensure!(
                    expected.may_equal(found),
                    "expected an update of {expected}, found {found}"
                );
                expected.clone()
            }
            (Self::Update | Self::Gradient, _) => operands::<_, 1>(inputs)?[0].ty.clone(),
            _ => return Err(invalid!("expected 0 operands, found {}", inputs.len())),
        }])
    }

    fn eval(&self, inputs: &[&Tensor], _: &[ValueType]) -> Result<Vec<Tensor>> {
        Ok(vec![match self {
            Self::Read(variable) => variable.get(),
            Self::IsOn => Tensor::zeros(DType::Bool, &[])?,
            Self::Update | Self::Gradient => inputs[inputs.len() - 1].clone(),
        }])
    }

    fn is_pure(&self) -> bool {
        false
    }
}

impl Builder {
    /// A variable, which starts with the elements of `tensor`.
    pub fn variable(&mut self, id: &str, trainable: bool, tensor: Tensor) -> Result<Value> {
        self.apply(Op::other(Training::Read(Variable::new(id, trainable, tensor)?)), &[])
    }

    /// Declares what each training step leaves in `variable`, in place of any earlier update.
    pub fn update(&mut self, variable: Value, next: Value) -> Result<Value> {
        let (is_variable, found) =
            (Training::variable(self, variable).is_some(), &self[variable].ty);
        ensure!(is_variable, "expected a variable, found another value of type {found}");
        // Its own elements need no copying.
        let operands = &[variable, next][..1 + usize::from(variable != next)];
        self.apply(Op::other(Training::Update), operands)
    }

    /// The variables of floats that are not the state of an optimiser, with their ids.
    pub fn trainable_variables(&self) -> Vec<(Arc<str>, Value)> {
        Training::variables(self)
            .filter(|&(variable, value)| variable.trainable && self[value].dtype.is_float())
            .map(|(variable, value)| (variable.id.clone(), value))
            .collect()
    }

    /// A bool that says whether the run is a training step.
    pub fn is_training(&mut self) -> Result<Value> {
        self.apply(Op::other(Training::IsOn), &[])
    }

    /// In training, `x` with each element zeroed by this chance and the others scaled to make up
    /// for it. In inference, `x`. The second result says which elements are kept.
    pub fn dropout(&mut self, x: Value, chance: f32, seed: Option<f32>) -> Result<[Value; 2]> {
        ensure!(
            (0.0..=1.0).contains(&chance),
            "expected a probability from 0 to 1, found {chance}"
        );
        let all = self.scalar(DType::Bool, true)?;
        if chance == 0.0 || !self[x].dtype.is_float() || !self[x].ranked {
            return Ok([x, all]);
        }
        let kept = 1.0 - f64::from(chance);
        // Each dropout has its own series, which is the same whenever the graph is built.
        let seed = seed.or(Some(self.value_count() as f32));
        let unit = Distribution::Uniform { low: 0.0, high: 1.0 };
        let numbers = self.random(unit, DType::F32, &self.dims(x)?, seed)?;
        let factor = if kept > 0.0 { kept.recip() } else { 0.0 };
        let mask = self.compute(unary(Unary::Floor, numbers + kept) * factor, numbers)?;
        let (mask, is_training) = (self.cast(mask, self[x].dtype)?, self.is_training()?);
        let result = self.compute(select(is_training, x * mask, x), x)?;
        Ok([result, self.compute(select(is_training, less(0.0, mask), all), x)?])
    }

    /// A [`Builder::batch_norm`] whose mean and variance are variables. Training uses those of the
    /// batch instead, and moves the variables towards them, keeping the share `momentum`.
    pub fn running_batch_norm(
        &mut self,
        x: Value,
        layout: Layout,
        [mean, variance, scale, offset]: [Value; 4],
        [epsilon, momentum]: [f32; 2],
    ) -> Result<Value> {
        ensure!(
            (0.0..=1.0).contains(&momentum),
            "expected a momentum from 0 to 1, found {momentum}"
        );
        self[x].expect_float()?;
        let (channels, _) = self.channel_axis(x, layout)?;
        let axes: Vec<i64> = (0..self.rank(x)? as i64).filter(|&axis| axis != channels).collect();
        let is_training = self.is_training()?;
        let choose = |b: &mut Self, running: Value, elements: Value, what: &str| {
            let current = b.reduce(Reduction::Mean, elements, &axes, true)?;
            let like = b.reshape(current, &b.dims(running)?)?;
            let (like, kept) = (b.cast(like, b[running].dtype)?, f64::from(momentum));
            let next = b.compute(running * kept + like * (1.0 - kept), running)?;
            b.update(running, next).map_err(|error| error.within(what))?;
            let running = b.cast(running, b[x].dtype)?;
            let running = b.reshape(running, &b.dims(current)?)?;
            b.select(is_training, current, running)
        };
        let mean = choose(self, mean, x, "the mean")?;
        let centred = self.sub(x, mean)?;
        let squares = self.mul(centred, centred)?;
        let variance = choose(self, variance, squares, "the variance")?;
        let [scale, offset] =
            [(scale, "the scale"), (offset, "the offset")].map(|(vector, what)| {
                let vector = self.cast(vector, self[x].dtype)?;
                self.per_channel(vector, x, layout, what)
            });
        let factor = scale? * unary(Unary::Rsqrt, variance + f64::from(epsilon));
        self.compute(centred * factor + offset?, x)
    }
}
