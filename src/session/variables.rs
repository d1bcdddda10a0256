//! The variables of a model, and the mode of each run of one that knows training.
//!
//! A run takes the variables as they are at one moment. A training step writes their next elements
//! to a second set of tensors, which changes places with the first once the step has succeeded. So
//! inference never waits for a step, and never sees half of one.

#![expect(unsafe_code, reason = "a step writes straight into the spare tensors")]

use std::mem;
use std::ptr::NonNull;
use std::sync::Arc;

use super::options::RunOptions;
use super::target::Target;
use crate::error::{Result, invalid};
use crate::graph::Graph;
use crate::ops::{Training, Variable};
use crate::passes::RunMode;
use crate::plan::{CallerBuffer, Input, Output};
use crate::sys::{Lock, LockGuard, Mutex};
use crate::tensor::Tensor;

#[derive(Default)]
pub struct Variables {
    all: Vec<Arc<Variable>>,
    /// For each output, whether it is the gradient of a variable.
    gradients: Vec<bool>,
    /// The index of each variable that a step changes.
    updated: Vec<usize>,
    /// For each of those, the tensor for its next elements. Steps take turns by holding this.
    spares: Lock<Vec<Tensor>>,
    /// Held while the variables change, and by whoever keeps them from that for long.
    pub pause: Lock<()>,
    /// Held while they change, and while a run takes them.
    moment: Mutex<()>,
}

/// One training step's right to change the variables.
pub struct Update<'a>(&'a Variables, LockGuard<'a, Vec<Tensor>>);

impl Variables {
    pub fn of(graph: &Graph) -> Result<Self> {
        let (all, values): (Vec<_>, Vec<_>) =
            Training::variables(graph).map(|(variable, value)| (variable.clone(), value)).unzip();
        let own = graph.outputs().len() - Training::sealed_updates(graph);
        let mut behind = graph.outputs().iter().map(|port| Training::behind(graph, port.value));
        let is_gradient = |found| matches!(found, Some((&Training::Gradient, _)));
        let gradients = behind.by_ref().take(own).map(is_gradient).collect();
        let updated = behind.flatten().filter(|(_, operands)| operands.len() == 2);
        let updated = updated.map(|(_, operands)| values.binary_search(&operands[0]).ok());
        let updated = updated.collect::<Option<_>>();
        let updated = updated.ok_or_else(|| invalid!("an update is not that of a variable"))?;
        Ok(Self { all, gradients, updated, ..Self::default() })
    }

    /// What a run computes. With no output bound, the caller may read any afterwards.
    pub fn mode(&self, options: &RunOptions, outputs: &[Target]) -> RunMode {
        let bound = || outputs.iter().zip(&self.gradients).filter(|(own, _)| own.is_bound());
        let wants_gradients = bound().any(|(_, &is_gradient)| is_gradient)
            || (self.gradients.contains(&true) && bound().next().is_none());
        match options.is_training {
            true => RunMode::Step,
            false if self.all.is_empty() => RunMode::Inference,
            false if wants_gradients || options.part.is_some() => RunMode::Gradients,
            false => RunMode::Forward,
        }
    }

    /// Appends the variables, as they are now, to the inputs of a run.
    pub fn add_inputs(&self, inputs: &mut Vec<Input>) {
        let _moment = self.moment.lock();
        inputs.extend(self.all.iter().map(|variable| Input::Owned(variable.get())));
    }

    /// Waits for any other step, if a run with these options changes variables.
    pub fn begin_update(&self, options: &RunOptions) -> Option<Update<'_>> {
        let updates = options.is_training && options.is_last_part() && !options.is_rehearsal;
        (updates && !self.updated.is_empty()).then(|| Update(self, self.spares.lock()))
    }
}

impl Update<'_> {
    /// Appends room for the next elements to the outputs of the step.
    pub fn add_outputs(&mut self, inputs: &[Input], outputs: &mut Vec<Output>) -> Result<()> {
        let Self(Variables { all, updated, .. }, spares) = self;
        let (read, spares) = (&inputs[inputs.len() - all.len()..], &mut **spares);
        for (at, &index) in updated.iter().enumerate() {
            let Input::Owned(like) = &read[index] else { unreachable!("a variable is a tensor") };
            if spares.len() == at {
                spares.push(like.clone());
            }
            let bytes = spares[at].overwrite(like.dtype(), like.shape())?;
            // SAFETY: nothing shares the bytes, and only this step uses them until it ends.
            let buffer = unsafe { CallerBuffer::new(NonNull::from(bytes).cast()) };
            outputs.push(Output::Caller { buffer, capacity: like.len(), location: None });
        }
        Ok(())
    }

    /// Makes a step that succeeded take effect, given its inputs.
    pub fn commit(self, inputs: &[Input]) {
        let Self(Variables { all, updated, pause, moment, .. }, mut spares) = self;
        let (_pause, _moment) = (pause.lock(), moment.lock());
        let read = &inputs[inputs.len() - all.len()..];
        for (&index, next) in updated.iter().zip(spares.iter_mut()) {
            let mut current = all[index].lock();
            // A variable that was set during the step counts as set after it.
            if matches!(&read[index], Input::Owned(read) if read.is_clone_of(&current)) {
                mem::swap(&mut *current, next);
            }
        }
    }
}
