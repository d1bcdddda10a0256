//! Runs a model that has variables or dropout.
//!
//! A run takes the variables as they are at one moment. A training step writes their next elements
//! to a second set of tensors, which changes places with the first once the step has succeeded. So
//! inference never waits for a step, and never sees half of one.

#![expect(unsafe_code, reason = "a step writes straight into the spare tensors")]

use std::mem;
use std::ptr::NonNull;
use std::sync::Arc;

use crate::engine::Program;
use crate::error::{Result, invalid};
use crate::ops::{Training, Variable};
use crate::passes::{RunMode, knows_training};
use crate::plan::{CallerBuffer, Input, Output};
use crate::sys::{Lock, LockGuard, Mutex, OnceCell};
use crate::tensor::Tensor;

/// The variables of a model, and its program for each kind of run.
pub(super) struct Trainer {
    /// It still has the nodes of training, and never runs.
    whole: Program,
    /// By [`RunMode`], each made when it is first needed.
    programs: [OnceCell<Program>; 4],
    variables: Vec<Arc<Variable>>,
    /// For each output, whether it is the gradient of a variable.
    gradients: Vec<bool>,
    /// The index of each variable that a step changes.
    updated: Vec<usize>,
    /// Steps take turns by holding this.
    spares: Lock<Spares>,
    /// Held while the variables change, and by whoever keeps them from that for long.
    pause: Lock<()>,
    /// Held while they change, and while a run takes them.
    moment: Mutex<()>,
}

/// For each variable that a step changes, the tensor for its next elements.
type Spares = Vec<Option<Tensor>>;

/// One run's use of the variables.
pub(super) struct Turn<'a> {
    trainer: &'a Trainer,
    /// If the run updates them.
    spares: Option<LockGuard<'a, Spares>>,
}

impl Trainer {
    /// The program for inference, and a trainer if the graph needs one.
    pub fn split(whole: Program) -> Result<(Program, Option<Self>)> {
        let graph = &*whole.graph()?;
        if !knows_training(graph) {
            return Ok((whole, None));
        }
        let (variables, values): (Vec<_>, Vec<_>) =
            Training::variables(graph).map(|(variable, value)| (variable.clone(), value)).unzip();
        let own = graph.outputs().len() - Training::sealed_updates(graph);
        let mut behind = graph.outputs().iter().map(|port| Training::behind(graph, port.value));
        let is_gradient = |found| matches!(found, Some((&Training::Gradient, _)));
        let gradients = behind.by_ref().take(own).map(is_gradient).collect();
        let updated = behind.flatten().filter(|(_, operands)| operands.len() == 2);
        let index = |(_, operands): (_, &[_])| {
            let index = values.binary_search(&operands[0]);
            index.map_err(|_| invalid!("an update is not that of a variable"))
        };
        let updated = updated.map(index).collect::<Result<_>>()?;
        let (programs, spares, pause, moment) = Default::default();
        let program = whole.variant(RunMode::Inference)?;
        Ok((
            program,
            Some(Self { whole, programs, variables, gradients, updated, spares, pause, moment }),
        ))
    }

    /// Whether a run needs the trainer. Inference without variables does not.
    pub fn takes(&self, is_training: bool) -> bool {
        is_training || !self.variables.is_empty()
    }

    /// What a run computes, given whether each output is bound. With none bound, the caller may
    /// read any afterwards.
    pub fn variant(&self, is_training: bool, is_bound: impl Fn(usize) -> bool) -> RunMode {
        let any_bound =
            |kind| (0..self.gradients.len()).any(|at| self.gradients[at] == kind && is_bound(at));
        match is_training {
            true => RunMode::Step,
            false if self.gradients.contains(&true) && (any_bound(true) || !any_bound(false)) => {
                RunMode::Gradients
            }
            false => RunMode::Forward,
        }
    }

    /// Keeps steps from changing the variables.
    pub fn pause(&self) -> LockGuard<'_, ()> {
        self.pause.lock()
    }

    /// The program that has the work of every kind of run.
    pub fn whole(&self) -> &Program {
        &self.whole
    }

    /// The program for one kind of run.
    pub fn program(&self, variant: RunMode) -> Result<&Program> {
        self.programs[variant as usize].get_or_try_init(|| self.whole.variant(variant))
    }

    /// Begins a run. One that `updates` the variables waits for any other that does.
    pub fn take_turn(&self, updates: bool) -> Turn<'_> {
        let spares = (updates && !self.variables.is_empty()).then(|| self.spares.lock());
        Turn { trainer: self, spares }
    }
}

impl Turn<'_> {
    /// Appends the variables to the inputs of the run, and room for their updates to its outputs.
    pub fn add_variables(
        &mut self,
        inputs: &mut Vec<Input>,
        outputs: &mut Vec<Output>,
    ) -> Result<()> {
        let (variables, moment) = (&self.trainer.variables, self.trainer.moment.lock());
        inputs.extend(variables.iter().map(|variable| Input::Owned(variable.get())));
        drop(moment);
        let Some(spares) = &mut self.spares else { return Ok(()) };
        spares.resize(self.trainer.updated.len(), None);
        for (index, spare) in self.trainer.updated.iter().zip(spares.iter_mut()) {
            outputs.push(output_into(spare, &variables[*index].get())?);
        }
        Ok(())
    }

    /// Makes the updates of a run that succeeded take effect, given the variables that it `read`.
    pub fn commit(self, read: &[Input]) {
        let Some(mut spares) = self.spares.filter(|spares| !spares.is_empty()) else { return };
        let _pause = self.trainer.pause();
        let _moment = self.trainer.moment.lock();
        for (index, spare) in self.trainer.updated.iter().zip(spares.iter_mut()) {
            let mut current = self.trainer.variables[*index].lock();
            // A variable that was set during the step counts as set after it.
            if let (Some(next), Input::Owned(read)) = (spare, &read[*index])
                && read.bytes().as_ptr() == current.bytes().as_ptr()
            {
                mem::swap(&mut *current, next);
            }
        }
    }
}

/// Makes `spare` a tensor of the type of `like` that nothing shares, and an output that fills it.
fn output_into(spare: &mut Option<Tensor>, like: &Tensor) -> Result<Output> {
    let bytes = spare.get_or_insert_with(|| like.clone()).overwrite(like.dtype(), like.shape())?;
    // SAFETY: the bytes have room for the elements, and only the step that holds the spares uses
    // them until it ends.
    let buffer = unsafe { CallerBuffer::new(NonNull::from(bytes).cast()) };
    Ok(Output::Caller { buffer, capacity: like.len() })
}
