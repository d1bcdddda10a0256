//! All that one run needs besides its model: bindings, shapes and working memory.

mod arena;
mod inputs;
mod outputs;
mod parts;

use std::sync::{Arc, Weak};

use inputs::{input, shape_of};
pub(crate) use parts::Part;

use super::bindings::{Bindings, Key};
use super::bounds::Room;
use super::executor::Terms;
use super::memory::Texts;
use super::model::Model;
use super::shapes::Shapes;
use super::signature::{self, Signature};
use super::statics::Snapshot;
use super::{Computation, Handle, Name, Side, Target, Value, process};
use crate::engine::{Job, Listener, Workspace};
use crate::error::{Error, Result, ensure, invalid};
use crate::passes::RunMode;
use crate::plan::{Input, Output, Watcher};
use crate::tensor::{Shape, Tensor};

/// The contents of a context.
#[derive(Default)]
pub(crate) struct Request {
    /// The computation that was current when the context was made. It may run any other.
    home: Handle,
    bindings: [Bindings; 2],
    shapes: Shapes,
    /// The ports of the model that it was last prepared for.
    signature: Option<Arc<Signature>>,
    /// The static arguments of the run, until the context is given back.
    pub(super) statics: Snapshot,
    inputs: Vec<Input>,
    outputs: Vec<Output>,
    /// Whether those two still are what the bindings and the shapes stand for.
    is_prepared: bool,
    workspace: Workspace,
    /// Whether the workspace holds the results of a run, with the shapes that are still set.
    has_results: bool,
    /// The strings of each output, as the caller was given them.
    texts: Vec<Texts>,
    /// The same for the batches before the last, if the buffers hold several.
    earlier_texts: Vec<Texts>,
    pub terms: Terms,
    /// Whether the call that holds it asks for a training step.
    pub is_training: bool,
    /// The part of its model that the call which holds it asks for, if not the whole.
    pub(super) part: Option<Part>,
    /// Each with the output that it waits for.
    listeners: Vec<(Weak<Value>, Listener)>,
}

impl Request {
    pub(super) fn new(home: Handle) -> Self {
        Self { home, ..Self::default() }
    }

    /// Binds an argument or an output.
    pub fn bind(&mut self, side: Side, name: Name, target: Target) -> Result<()> {
        let (key, value) =
            Self::key(side, name, &target).map_err(|error| self.first_cause(error))?;
        self.is_prepared &= !self.bindings[side as usize].bind(side, key, value.as_ref(), target);
        Ok(())
    }

    /// What a binding is kept under, and the value that names it if one does.
    fn key<'a>(
        side: Side,
        name: Name<'a>,
        target: &Target,
    ) -> Result<(Key<'a>, Option<Arc<Value>>)> {
        let (key, may_be_empty, value) = match name {
            Name::Id(id) => {
                let listed = process::read().ports.may_be_empty(side, &id);
                let may_be_empty = listed.ok_or_else(|| invalid!("no {side} has the id {id}"))?;
                (Key::Id(id), may_be_empty, None)
            }
            Name::Value(handle) => {
                let value = handle.get::<Value>()?;
                let place = value.port(side)?;
                Computation::check_if_alive(place.computation)?;
                (Key::Value(value.serial), signature::may_be_empty(&place.ty), Some(value))
            }
        };
        match target {
            Target::Memory(memory) => {
                ensure!(may_be_empty || !memory.is_null(), "expected a buffer, found NULL");
            }
            Target::Partial(partial) => partial.memory.expect_room(partial.count)?,
            Target::Value(value) => drop(value.data()?),
        }
        Ok((key, value))
    }

    /// A client that checks nothing while building needs the error that caused this one.
    fn first_cause(&self, error: Error) -> Error {
        Computation::check_if_alive(self.home).err().unwrap_or(error)
    }

    /// Sets the first size of each argument that leaves it open.
    pub fn set_batch(&mut self, batch: usize) {
        if self.shapes.set_batch(batch) {
            (self.has_results, self.is_prepared) = (false, false);
        }
    }

    /// Sets the shape of an argument.
    pub fn set_shape(&mut self, argument: &Arc<Value>, shape: Shape) -> Result<()> {
        let ty = &argument.port(Side::Argument)?.ty;
        signature::expect_shape(ty, &shape)
            .map_err(|error| blame(Side::Argument, argument, error))?;
        if self.shapes.set(argument, shape) {
            (self.has_results, self.is_prepared) = (false, false);
        }
        Ok(())
    }

    /// Says who is told when an output is ready.
    pub fn listen(&mut self, output: &Arc<Value>, listener: Option<Listener>) -> Result<()> {
        output.port(Side::Output)?;
        self.is_prepared = false;
        self.listeners.retain(|(known, _)| {
            known.upgrade().is_some_and(|known| known.serial != output.serial)
        });
        self.listeners.extend(listener.map(|listener| (Arc::downgrade(output), listener)));
        Ok(())
    }

    /// Whether an executor must run it as it is, and neither merge it nor cut it into stages.
    pub(super) fn runs_alone(&self, model: &Model) -> bool {
        self.part.is_some() || model.trainer_for(self.is_training).is_some()
    }

    /// Runs `model` on the calling thread, on each batch that the buffers hold.
    pub(super) fn execute(&mut self, model: &Model, watcher: &mut dyn Watcher) -> Result<()> {
        self.earlier_texts.clear();
        if let Some(part) = self.part.clone() {
            return self.execute_part(model, &part, watcher);
        }
        for batch in 0..model.policy.batches_in_buffer {
            match batch {
                0 => self.prepare(model)?,
                // A model without steps would otherwise never meet its deadline.
                _ => {
                    watcher.before(None).and_then(|()| self.prepare_next_batch(&model.signature))?
                }
            }
            match model.trainer_for(self.is_training) {
                Some(_) => self.run_with_variables(model, watcher)?,
                None => self.run(model, watcher).and_then(|()| self.deliver(&model.signature))?,
            }
        }
        Ok(())
    }

    /// Runs what was last prepared, as inference without variables.
    pub(super) fn run(&mut self, model: &Model, watcher: &mut dyn Watcher) -> Result<()> {
        let Self { statics, inputs, outputs, workspace, .. } = self;
        model.run_program(statics.program(model)?, Job { inputs, outputs, workspace }, watcher)
    }

    /// Runs what was last prepared, with the model's variables or as a training step.
    fn run_with_variables(&mut self, model: &Model, watcher: &mut dyn Watcher) -> Result<()> {
        let variant = self.variant(model);
        let program = model.program_for(self.is_training, variant)?;
        self.with_variables(model, variant, true, |request| {
            model.run_program(program, request.job(), watcher)?;
            request.deliver(&model.signature)
        })
    }

    /// The kind of run that its mode and its bindings ask for.
    fn variant(&self, model: &Model) -> RunMode {
        let is_bound = |index| self.bindings[Side::Output as usize].target(index).is_some();
        let trainer = model.trainer_for(self.is_training);
        trainer.map_or(RunMode::Inference, |trainer| trainer.variant(self.is_training, is_bound))
    }

    /// Calls `run` while the model's variables follow what was last prepared. A training step that
    /// is `whole` then takes effect.
    fn with_variables(
        &mut self,
        model: &Model,
        variant: RunMode,
        whole: bool,
        run: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let Some(trainer) = model.trainer_for(self.is_training) else { return run(self) };
        self.is_prepared = false;
        let (inputs, outputs) = (self.inputs.len(), self.outputs.len());
        let mut turn = trainer.take_turn(whole && variant == RunMode::Step);
        let outcome = (turn.add_variables(&mut self.inputs, &mut self.outputs))
            .and_then(|()| run(self))
            .map(|()| turn.commit(&self.inputs[inputs..]));
        self.inputs.truncate(inputs);
        self.outputs.truncate(outputs);
        outcome
    }

    /// What was last prepared, for a program to run.
    pub(super) fn job(&mut self) -> Job<'_> {
        Job { inputs: &self.inputs, outputs: &self.outputs, workspace: &mut self.workspace }
    }

    /// Turns the bindings into the inputs and outputs of a run.
    pub(super) fn prepare(&mut self, model: &Model) -> Result<()> {
        self.begin(model);
        if self.is_prepared && self.statics.is_empty() && self.was_for(&model.signature) {
            self.has_results = false;
            return Ok(());
        }
        self.prepare_inputs(&model.signature, input)?;
        self.prepare_outputs(&model.signature)?;
        // Any other input is a copy, whose source may change without a word.
        self.is_prepared = self.inputs.iter().all(|input| matches!(input, Input::Caller { .. }));
        Ok(())
    }

    /// Whether it was last prepared for these ports.
    fn was_for(&self, signature: &Arc<Signature>) -> bool {
        self.signature.as_ref().is_some_and(|last| Arc::ptr_eq(last, signature))
    }

    /// Like [`Request::prepare`], for what follows the last run's elements in each buffer.
    fn prepare_next_batch(&mut self, signature: &Arc<Signature>) -> Result<()> {
        let [arguments, outputs] = &mut self.bindings;
        for (index, (port, input)) in signature.arguments.iter().zip(&self.inputs).enumerate() {
            if self.statics.tensor(index).is_some() {
                continue;
            }
            let skipped = arguments.skip(index, port.ty.dtype, input.shape().iter().product());
            skipped.map_err(|error| blame(Side::Argument, &port.value, error))?;
        }
        for (index, port) in signature.outputs.iter().enumerate() {
            let elements = match port.room {
                Room::AtMost(elements) => elements,
                _ => self.workspace.output_shape(index).map_or(0, |shape| shape.iter().product()),
            };
            let skipped = outputs.skip(index, port.ty.dtype, elements);
            skipped.map_err(|error| blame(Side::Output, &port.value, error))?;
        }
        self.earlier_texts.try_reserve(self.texts.len())?;
        self.earlier_texts.extend(self.texts.drain(..).filter(Texts::are_given));
        self.prepare_inputs(signature, input)?;
        self.prepare_outputs(signature)
    }

    /// Like [`Request::prepare`], with no output bound and zeros for the arguments that are not.
    pub(super) fn prepare_rehearsal(&mut self, model: &Model) -> Result<()> {
        self.begin(model);
        self.outputs.clear();
        self.workspace.listen([]);
        self.prepare_inputs(&model.signature, |port, target, shapes, last| match target {
            Some(_) => input(port, target, shapes, last),
            None => {
                *last = Input::Owned(Tensor::zeros(port.ty.dtype, &shape_of(port, shapes)?)?);
                Ok(())
            }
        })
    }
}

fn blame(side: Side, value: &Value, error: Error) -> Error {
    error.within(format_args!("{side} {}", value.id))
}
