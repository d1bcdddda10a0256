//! Variables, their updates, and the layers that act differently in training.
//!
//! All of it is nodes, so a graph carries its training through the passes and into files. Before a
//! graph runs, `passes::RunMode` takes these nodes out.

mod optimisers;

use std::sync::Arc;

pub use optimisers::Optimiser;

use super::term::{less, select, unary};
use super::{Builder, Distribution, Layout};
use crate::error::{Result, ensure};
use crate::graph::Value;
use crate::graph::primitive::{Reduction, Training, Unary, Variable};
use crate::tensor::{DType, Tensor};

impl Builder {
    /// A variable, which starts with the elements of `tensor`.
    pub fn variable(&mut self, id: &str, trainable: bool, tensor: Tensor) -> Result<Value> {
        self.apply(Training::Read(Variable::new(id, trainable, tensor)?.into()), &[])
    }

    /// Declares what each training step leaves in `variable`, in place of any earlier update.
    pub fn update(&mut self, variable: Value, next: Value) -> Result<Value> {
        let (is_variable, found) =
            (Training::variable(self, variable).is_some(), &self[variable].ty);
        ensure!(is_variable, "expected a variable, found another value of type {found}");
        // Its own elements need no copying.
        let operands = &[variable, next][..1 + usize::from(variable != next)];
        self.apply(Training::Update, operands)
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
        self.apply(Training::IsOn, &[])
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
