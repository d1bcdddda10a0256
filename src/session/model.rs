//! A compiled graph with its ports, its variables and its static arguments.

use std::mem;
use std::sync::Arc;

use super::id::Id;
use super::memory::CallerMemory;
use super::signature::{Port, Room, Side, Signature};
use super::statics::{Statics, argument_index};
use super::variables::Variables;
use crate::engine::Program;
use crate::error::{Result, error, invalid};
use crate::formats::Constants;
use crate::passes::{RunMode, knows_training};
use crate::sys::{Mutex, OnceCell};
use crate::tensor::{Shape, Tensor};

/// What sessions run. Any number may run it at once.
pub struct Model {
    /// Sessions keep this, and so do not keep the weights alive.
    pub signature: Arc<Signature>,
    /// It has the work of every kind of run. Only a plain model runs it as it is.
    pub program: Arc<Program>,
    /// If there are variables or dropout.
    pub(super) variables: Option<Variables>,
    pub(super) no_statics: Arc<Statics>,
    /// Until an argument is made static, a run takes no lock.
    latest: OnceCell<Mutex<Arc<Statics>>>,
}

impl Model {
    pub fn new(signature: Signature, program: Program) -> Result<Self> {
        let (graph, signature, program) = (program.graph()?, signature.into(), program.into());
        let variables = knows_training(&graph).then(|| Variables::of(&graph)).transpose()?;
        Ok(Self {
            signature,
            program,
            variables,
            no_statics: Arc::default(),
            latest: OnceCell::new(),
        })
    }

    /// Whether it neither knows training nor has static arguments.
    #[inline]
    pub(super) fn is_plain(&self) -> bool {
        self.variables.is_none() && self.latest.get().is_none()
    }

    pub(super) fn latest_statics(&self) -> Option<Arc<Statics>> {
        self.latest.get().map(|latest| latest.lock().clone())
    }

    /// The latest static arguments.
    pub fn statics(&self) -> Arc<Statics> {
        self.latest_statics().unwrap_or_else(|| self.no_statics.clone())
    }

    /// The same, but for the arguments that `constants` names.
    pub fn statics_with(&self, constants: &Arc<Constants>) -> Result<Arc<Statics>> {
        self.statics().overlay(&self.signature.arguments, constants)
    }

    /// Makes an argument static, with a copy of `elements`, for the requests that start later.
    pub fn set_static(&self, id: &Id, elements: CallerMemory) -> Result<()> {
        // A trimmed model cannot be compiled for other elements.
        self.program.graph()?;
        let index = argument_index(&self.signature.arguments, id)?;
        let port @ Port { ty, .. } = &self.signature.arguments[index];
        let shape = ty.known_shape().ok_or_else(|| invalid!("expected a fixed shape, found {ty}"));
        let tensor = shape.and_then(|shape| elements.read(ty.dtype, &shape));
        self.set_statics(vec![(index, tensor.map_err(|error| port.blame(Side::Argument, error))?)])
    }

    /// Makes the arguments with these indices static.
    pub fn set_statics(&self, changes: Vec<(usize, Tensor)>) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        let mut latest = self.latest.get_or_init(|| Mutex::new(self.no_statics.clone())).lock();
        let next = Arc::new(latest.with(&self.signature.arguments, changes)?);
        let _earlier = mem::replace(&mut *latest, next);
        // Freeing its weights takes time, which runs need not wait for.
        drop(latest);
        Ok(())
    }

    /// The program for inference, with the latest static arguments.
    pub fn inference(&self) -> Result<Arc<Program>> {
        let mode = self.variables.as_ref().map(|_| RunMode::Inference);
        self.statics().program(&self.program, mode, None)
    }

    /// The room for an output whose size may depend on data, if the shapes of the arguments settle it.
    pub(super) fn room(&self, output: usize, shapes: &[Option<Shape>]) -> Room {
        let count = self
            .program
            .output_types(shapes)
            .ok()
            .and_then(|types| types[output].known_shape().map(|shape| shape.iter().product()));
        count.map_or(Room::Unknown, Room::AtMost)
    }

    /// Calls `read` while no training step can change the variables.
    pub fn between_steps<T>(&self, read: impl FnOnce() -> T) -> T {
        let _pause = self.variables.as_ref().map(|variables| variables.pause.lock());
        read()
    }

    /// Frees what only compiling and planning need.
    pub fn trim(&self) -> Result<()> {
        if self.variables.is_some() {
            return Err(error!(Failure, "a model with variables or dropout needs its graph"));
        }
        self.inference()?.trim(true).and_then(|()| self.program.trim(false))
    }
}
