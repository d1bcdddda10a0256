//! A session: one caller's bindings, shapes and working memory, for whichever model it runs.

use std::sync::{Arc, Weak};

use super::bindings::{Bindings, Name};
use super::id::Id;
use super::memory::CallerMemory;
use super::model::Model;
use super::options::RunOptions;
use super::shapes::Shapes;
use super::signature::{Port, PortKey, Room, Side, Signature};
use super::state::State;
use super::statics::Statics;
use super::target::Target;
use crate::engine::{Extent, Listener, Program, Workspace};
use crate::error::{Result, catch_panic, ensure, error, invalid};
use crate::graph::ValueType;
use crate::plan::{Input, Watcher};
use crate::tensor::{DType, Shape, Tensor};

#[derive(Default)]
pub struct Session {
    bindings: [Bindings; 2],
    /// Tells whether any live model has a port with an id. Without it, all bindings by id are kept.
    pub has_port: Option<fn(Side, &Id) -> bool>,
    shapes: Shapes,
    state: State,
    /// Each with the key of the output that it waits for.
    listeners: Vec<(Weak<()>, Listener)>,
    /// The ports of the model that it last ran.
    signature: Option<Arc<Signature>>,
    /// The static arguments and the program of a run that has begun, unless its model is plain.
    statics: Option<Arc<Statics>>,
    program: Option<Arc<Program>>,
    /// What a run that has begun runs, if it replaces defaults.
    variant: Option<Arc<Model>>,
    pub workspace: Workspace,
    /// That of each output, for the shapes that were prepared for.
    rooms: Vec<Room>,
    /// Whether the workspace's operands still are what the bindings and the shapes stand for.
    is_prepared: bool,
    /// Whether it holds the results of a run, with the shapes that are still set.
    has_results: bool,
    /// The strings of the last run, in all its batches, to which the caller may have pointers.
    strings: Vec<Tensor>,
}

impl Session {
    #[inline]
    pub fn bind(&mut self, side: Side, name: &Name, target: Target) {
        let is_in_use = |id: &Id| self.has_port.is_none_or(|has_port| has_port(side, id));
        self.is_prepared &= !self.bindings[side as usize].bind(name, target, is_in_use);
    }

    /// Sets the first size of each argument that leaves it open.
    pub fn set_batch(&mut self, batch: usize) {
        if self.shapes.set_batch(batch) {
            (self.has_results, self.is_prepared) = (false, false);
        }
    }

    /// Sets the shape of the argument with this key and type.
    pub fn set_shape(&mut self, key: &PortKey, ty: &ValueType, shape: Shape) -> Result<()> {
        ensure!(ty.admits(&shape), "expected the shape of {ty}, found {:?}", &*shape);
        if self.shapes.set(key, ty, shape) {
            (self.has_results, self.is_prepared) = (false, false);
        }
        Ok(())
    }

    /// The shape that the argument with this key and type has in the next run, if that is known.
    pub fn next_shape(&self, key: &PortKey, ty: &ValueType) -> Option<Shape> {
        self.state.of(key).map(|own| own.shape().into()).or_else(|| self.shapes.of(key, ty))
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    /// Has each run that succeeds leave an output as the next one's argument.
    pub fn keep_state(&mut self, output: &Port, argument: &Port) -> Result<()> {
        self.state.keep(output, argument).map(|()| self.is_prepared = false)
    }

    /// Has the next run read what is bound, in place of the state.
    pub fn reset_state(&mut self) {
        self.state.reset();
    }

    /// Cuts the state back to a length along its growing axis.
    pub fn truncate_state(&mut self, length: usize) -> Result<()> {
        self.state.truncate(length)
    }

    /// Says who is told when an output is ready.
    pub fn listen(&mut self, output: &PortKey, listener: Option<Listener>) {
        self.listeners.retain(|(key, _)| key.strong_count() > 0 && !key.ptr_eq(&output.watch()));
        self.listeners.extend(listener.map(|listener| (output.watch(), listener)));
        self.is_prepared = false;
    }

    /// A session with the same bindings and shapes, and memory of its own.
    pub(super) fn sibling(&self) -> Self {
        let (bindings, shapes, state) =
            (self.bindings.clone(), self.shapes.clone(), self.state.clone());
        Self { bindings, shapes, state, workspace: self.workspace.fresh(), ..Self::default() }
    }

    /// Runs `model` on the calling thread. It gives `false` if a stage of a pipeline is left to run.
    /// A panic fails this run alone. The thread must be in the library's floating-point mode.
    pub fn run(
        &mut self,
        model: &Model,
        options: &mut RunOptions,
        mut watcher: impl Watcher,
    ) -> Result<bool> {
        if options.is_first_stage() {
            self.has_results = false;
            self.variant = model.variant(&self.bindings[0], options.statics.as_ref())?;
        }
        let variant = self.variant.clone();
        let model = variant.as_deref().unwrap_or(model);
        let outcome = catch_panic(|| {
            for batch in 0..=options.further_batches {
                options.limits.check()?;
                let mut update = model.variables.as_ref().and_then(|all| all.begin_update(options));
                if options.is_first_stage() {
                    self.begin(model, options, batch)?;
                }
                if let Some(update) = &mut update {
                    let (inputs, outputs) = self.workspace.operands();
                    update.add_outputs(inputs, outputs)?;
                }
                let (part, threads) = (options.part_index(), options.threads.unwrap_or(usize::MAX));
                let extent = Extent { part, progress: options.progress.as_mut(), threads };
                let (program, workspace) = self.prepared(model);
                if !program.run(workspace, extent, &mut (&options.limits, &mut watcher))? {
                    return Ok(false);
                }
                self.deliver(model, options)?;
                if let Some(update) = update {
                    update.commit(self.workspace.inputs());
                }
            }
            Ok(true)
        });
        if !matches!(outcome, Ok(false)) {
            self.end(model, options);
            self.variant = None;
        }
        outcome
    }

    /// Whether its next run of `model` can share a batch with no other.
    pub fn runs_alone(&self, model: &Model, options: &RunOptions) -> bool {
        let replaced = model.replaced(&self.bindings[0], options.statics.as_ref());
        options.runs_alone() || !self.state.is_empty() || !replaced.is_empty()
    }

    /// The program and the workspace of a run that has begun.
    #[inline]
    pub fn prepared<'a>(&'a mut self, model: &'a Model) -> (&'a Program, &'a mut Workspace) {
        (self.program.as_ref().unwrap_or(&model.program), &mut self.workspace)
    }

    /// Chooses the program, and turns the bindings into its operands for one batch.
    #[inline]
    pub fn begin(&mut self, model: &Model, options: &RunOptions, batch: usize) -> Result<()> {
        let is_known =
            self.signature.as_ref().is_some_and(|own| Arc::ptr_eq(own, &model.signature));
        let is_special =
            options.part.is_some() || options.statics.is_some() || options.is_rehearsal;
        let is_plain = model.is_plain()
            && !is_special
            && options.further_batches == 0
            && self.state.is_empty();
        self.has_results = false;
        if !(self.is_prepared && is_plain && is_known) {
            self.is_prepared = false;
            if !is_known {
                (self.signature, self.statics) = (Some(model.signature.clone()), None);
                self.workspace = self.workspace.fresh();
                self.state.forget_model();
                self.bindings.iter_mut().for_each(|side| side.targets.clear());
            }
            self.bindings[0].route(&model.signature.arguments);
            self.bindings[1].route(&model.signature.outputs);
            match batch {
                0 if is_plain => (self.statics, self.program) = (None, None),
                0 => self.choose_program(model, options)?,
                _ => self.skip_batch(&model.signature)?,
            }
            let has_state =
                !self.state.is_empty() && !self.state.route(&model.signature)?.is_empty();
            self.is_prepared = self.prepare(model, options, has_state)? && is_plain;
            if has_state {
                self.lend_state(model, options)?;
            }
        }
        // The caller may have given them as arguments, which are copied by now.
        self.strings.truncate(if batch == 0 { 0 } else { usize::MAX });
        Ok(())
    }

    fn choose_program(&mut self, model: &Model, options: &RunOptions) -> Result<()> {
        let earlier = self.statics.take().filter(|_| options.part_index() > 0);
        // A variant has those of the call as its own.
        let given = options.statics.clone().filter(|_| self.variant.is_none());
        self.statics = given.or(earlier).or_else(|| model.latest_statics());
        let mode = model.variables.as_ref().map(|all| all.mode(options, &self.bindings[1].targets));
        let cut = options.part.as_ref().map(|part| &*part.cut);
        let statics = self.statics.as_ref().unwrap_or(&model.no_statics);
        self.program = Some(statics.program(&model.program, mode, cut)?);
        Ok(())
    }

    /// Has the state grow in place where it can, and puts it among the operands.
    fn lend_state(&mut self, model: &Model, options: &RunOptions) -> Result<()> {
        ensure!(
            options.further_batches == 0,
            "a context that keeps state runs one batch at a time"
        );
        let (pairs, statics) = (
            self.state.route(&model.signature)?,
            self.statics.as_ref().unwrap_or(&model.no_statics),
        );
        if let Some(&[_, argument]) = pairs.iter().find(|&&[_, argument]| statics.has(argument)) {
            return Err(model.signature.arguments[argument]
                .blame(Side::Argument, invalid!("it is static, and cannot be state")));
        }
        let program = self.program.as_ref().unwrap_or(&model.program);
        let is_whole = model.variables.is_none() && options.part.is_none();
        let growing = if is_whole { statics.growing(program, pairs)? } else { None };
        // Whoever wants an output itself needs all its rows.
        let is_wanted = |output: usize| {
            self.bindings[1].targets[output].is_bound()
                || self.workspace.listeners.iter().any(|(own, _)| *own == output)
        };
        let growing = growing.filter(|(_, own)| {
            self.state.suits(own, self.workspace.inputs())
                && !own.states.iter().any(|state| is_wanted(state.output))
        });
        let (program, capacity) =
            growing.map_or((program.clone(), None), |(own, ports)| (own, Some(ports)));
        self.state.lend(
            (self.program.insert(program), capacity),
            &model.signature.arguments,
            &mut self.workspace,
        )
    }

    /// Moves each buffer on, past the elements of the last run.
    fn skip_batch(&mut self, Signature { arguments, outputs, .. }: &Signature) -> Result<()> {
        let count = |shape: &[usize]| shape.iter().product();
        let read = arguments.iter().zip(self.workspace.inputs()).zip(&mut self.bindings[0].targets);
        for ((port, input), target) in read.filter(|((_, x), _)| !matches!(x, Input::Absent)) {
            let skipped = target.skip(port.ty.dtype, count(input.shape()));
            skipped.map_err(|error| port.blame(Side::Argument, error))?;
        }
        for (index, target) in self.bindings[1].targets.iter_mut().enumerate() {
            let (port, found) =
                (&outputs[index], self.workspace.result_shape(index).map_or(0, count));
            let elements = if let Room::AtMost(most) = port.room { most } else { found };
            target.skip(port.ty.dtype, elements).map_err(|e| port.blame(Side::Output, e))?;
        }
        Ok(())
    }

    /// Fills in the operands, and says whether they can serve the next run too.
    fn prepare(&mut self, model: &Model, options: &RunOptions, has_state: bool) -> Result<bool> {
        let Self { bindings: [read, written], shapes, statics, program, workspace, .. } = self;
        let Signature { arguments, outputs: ports, .. } = &*model.signature;
        shapes.expect_batch_applies(arguments)?;
        workspace.listeners.clear();
        for (key, listener) in self.listeners.iter().filter(|_| !options.is_rehearsal) {
            let index = ports.iter().position(|port| port.key.watch().ptr_eq(key));
            workspace.listeners.extend(index.map(|index| (index, listener.clone())));
        }
        let ((inputs, outputs), mut is_lasting) = (workspace.operands(), true);
        inputs.resize(arguments.len(), Input::Absent);
        for (index, (port, target)) in arguments.iter().zip(&read.targets).enumerate() {
            let part = options.part.as_ref().zip(program.as_ref());
            let is_read = part.is_none_or(|(part, program)| program.reads(part.index, index));
            let blame = |error| port.blame(Side::Argument, error);
            let is_held = has_state && self.state.held(index).is_some();
            if !is_read || is_held || statics.as_ref().is_some_and(|statics| statics.has(index)) {
                inputs[index] = Input::Absent;
            } else if options.is_rehearsal && !target.is_bound() {
                let shape = shapes.next(port).map_err(blame)?;
                inputs[index] = Input::Owned(Tensor::zeros(port.ty.dtype, &shape)?);
            } else {
                is_lasting &= target.read(port, shapes, &mut inputs[index]).map_err(blame)?;
            }
        }
        model.variables.iter().for_each(|variables| variables.add_inputs(inputs));
        outputs.clear();
        self.rooms.clear();
        for (port, target) in ports.iter().zip(&written.targets).filter(|_| !options.is_rehearsal) {
            let next = |(index, port)| {
                self.state
                    .held(index)
                    .map(|own| own.shape().into())
                    .or_else(|| shapes.next(port).ok())
            };
            let room = match (port.room, target) {
                (Room::Unknown, Target::Memory(_, None)) => model.room(
                    outputs.len(),
                    &arguments.iter().enumerate().map(next).collect::<Vec<_>>(),
                ),
                (room, _) => room,
            };
            outputs.push(
                target
                    .output(port, *self.rooms.push_mut(room))
                    .map_err(|error| port.blame(Side::Output, error))?,
            );
        }
        Ok(is_lasting)
    }

    /// Copies out the results that a run could not write in place.
    #[inline]
    pub fn deliver(&mut self, model: &Model, options: &RunOptions) -> Result<()> {
        let left = if self.workspace.is_repeatable() { &[] } else { self.workspace.outputs() };
        let ports = model.signature.outputs.iter().zip(left);
        for (index, ((port, output), target)) in ports.zip(&self.bindings[1].targets).enumerate() {
            if let Some(own) = self.workspace.result(index).filter(|own| own.dtype() == DType::Str)
            {
                self.strings.try_reserve(1).map(|()| self.strings.push(own.clone()))?;
            }
            let is_own = || options.part.as_ref().is_none_or(|part| part.cut[index] == part.index);
            if !output.is_bound() && target.is_bound() && is_own() {
                let written = target.write(self.rooms[index], self.result(index)?);
                written.map_err(|error| port.blame(Side::Output, error))?;
            }
        }
        if !self.state.is_empty() && !options.is_rehearsal && options.is_last_part() {
            let program = self.program.as_ref().unwrap_or(&model.program);
            self.state.commit(program, &model.signature, &mut self.workspace)?;
        }
        self.has_results = !options.is_rehearsal;
        Ok(())
    }

    /// Lets go of what belongs to the model, so that an idle session keeps no weights alive. Only
    /// static arguments stay for a part that is yet to come.
    #[inline]
    pub fn end(&mut self, model: &Model, options: &RunOptions) {
        if self.program.take().is_some() {
            self.statics.take_if(|_| options.is_last_part());
            self.workspace.operands().0.truncate(model.signature.arguments.len());
        }
        if options.further_batches > 0 {
            self.bindings.iter_mut().for_each(|side| side.targets.clear());
        }
    }

    /// The ports of the model that it last ran.
    pub fn signature(&self) -> Option<&Signature> {
        self.signature.as_deref()
    }

    /// An output that a successful run left unbound.
    pub fn result(&self, index: usize) -> Result<&Tensor> {
        self.workspace.result(index).ok_or_else(|| error!(Internal, "the run lost output {index}"))
    }

    /// The place of an output among those of the last run, and its shape, if its result is here.
    pub fn find_result(&self, key: &PortKey) -> Result<(usize, &[usize]), &'static str> {
        if self.state.keeps(key) {
            return Err(" since its state was reset");
        }
        let signature = self.signature().filter(|_| self.has_results);
        let found = signature.and_then(|own| Some((own.index(Side::Output, key)?, own)));
        let (index, signature) = found.ok_or(" since it last failed or was given a shape")?;
        let Port { ty, .. } = &signature.outputs[index];
        // A gradient that inference skipped is an empty tensor of another type.
        let is_real = self.workspace.result(index).is_none_or(|tensor| tensor.dtype() == ty.dtype);
        let shape = self.workspace.result_shape(index).filter(|_| is_real);
        Ok((index, shape.ok_or(": bind it, or run in training")?))
    }

    /// Copies out a state, or an output that the last run left unbound.
    pub fn read(&self, key: &PortKey, id: &Id, memory: CallerMemory) -> Result<()> {
        if let Some(state) = self.state.of(key) {
            return memory.write(&state.to_tensor()?);
        }
        let missing = |why| invalid!("the context has not computed {id}{why}");
        let (index, _) = self.find_result(key).map_err(missing)?;
        let is_unbound = !self.workspace.outputs()[index].is_bound();
        ensure!(is_unbound, "the output {id} was bound, so its elements are in that buffer alone");
        memory.write(self.result(index)?)
    }
}
