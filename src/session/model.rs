//! A compiled graph with its ports, its variables and its static arguments.

use std::mem;
use std::sync::{Arc, Weak};

use super::bindings::Bindings;
use super::defaults::{Compile, Defaults};
use super::id::Id;
use super::memory::CallerMemory;
use super::signature::{Port, Room, Side, Signature};
use super::statics::{self, Statics};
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
    defaults: OnceCell<Defaults>,
    /// The variants that have been given static arguments, for as long as those are in use.
    variants: Mutex<Vec<(Weak<Statics>, Arc<Self>)>>,
}

impl Model {
    pub fn new(signature: Signature, program: Program) -> Result<Self> {
        Self::of(signature.into(), program.into())
    }

    fn of(signature: Arc<Signature>, program: Arc<Program>) -> Result<Self> {
        let graph = program.graph()?;
        Ok(Self {
            signature,
            program,
            variables: knows_training(&graph).then(|| Variables::of(&graph)).transpose()?,
            no_statics: Arc::default(),
            latest: OnceCell::new(),
            defaults: OnceCell::new(),
            variants: Mutex::default(),
        })
    }

    /// Says how to compile the variants in which defaults are arguments.
    pub fn compile_variants_with(&self, compile: Compile) {
        self.defaults.get_or_init(|| Defaults::new(&self.signature, compile));
    }

    /// The defaults that are bound or static, in ascending order.
    #[inline]
    pub(super) fn replaced(&self, bound: &Bindings, statics: Option<&Arc<Statics>>) -> Vec<usize> {
        let Some(Defaults { places, .. }) = self.defaults.get() else { return Vec::new() };
        let statics = statics.cloned().or_else(|| self.latest_statics());
        let fixed =
            statics.iter().flat_map(|own| &own.tensors).skip(self.signature.arguments.len());
        let fixed = fixed.enumerate().filter_map(|(at, tensor)| tensor.as_ref().map(|_| at));
        let mut all: Vec<_> =
            bound.ids().filter_map(|id| places.get(id).copied()).chain(fixed).collect();
        all.sort_unstable();
        all.dedup();
        all
    }

    /// The model to run in place of this one, if any default is bound or static.
    #[inline]
    pub(super) fn variant(
        &self,
        bound: &Bindings,
        statics: Option<&Arc<Statics>>,
    ) -> Result<Option<Arc<Self>>> {
        let Some(defaults) = self.defaults.get() else { return Ok(None) };
        let statics = statics.cloned().or_else(|| self.latest_statics());
        let replaced = self.replaced(bound, statics.as_ref());
        if replaced.is_empty() {
            return Ok(None);
        }
        let (signature, program) = defaults.variant(&self.signature, &replaced)?;
        let Some(statics) = statics else { return Ok(Some(Self::of(signature, program)?.into())) };
        let (mut all, key) = (self.variants.lock(), Arc::downgrade(&statics));
        all.retain(|(statics, _)| statics.strong_count() > 0);
        let is_it = |(own, model): &&(Weak<_>, Arc<Self>)| {
            own.ptr_eq(&key) && Arc::ptr_eq(&model.program, &program)
        };
        if let Some((_, known)) = all.iter().find(is_it) {
            return Ok(Some(known.clone()));
        }
        let model = Self::of(signature, program)?;
        let fixed = self.signature.inputs().zip(&statics.tensors).filter_map(|(port, tensor)| {
            Some((model.signature.index(Side::Argument, &port.key)?, tensor.clone()?))
        });
        model.set_statics(fixed.collect())?;
        Ok(Some(all.push_mut((key, model.into())).1.clone()))
    }

    /// Itself or, if any default is static, the variant that has that as a static argument.
    pub fn with_static_defaults(self: &Arc<Self>) -> Result<Arc<Self>> {
        Ok(self.variant(&Bindings::default(), None)?.unwrap_or_else(|| self.clone()))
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
        self.statics().overlay(&self.signature, constants)
    }

    /// Makes an argument static, with a copy of `elements`, for the requests that start later.
    pub fn set_static(&self, id: &Id, elements: CallerMemory) -> Result<()> {
        // A trimmed model cannot be compiled for other elements.
        self.program.graph()?;
        let (index, port @ Port { ty, .. }) = statics::input(&self.signature, id)?;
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
        let next = Arc::new(latest.with(&self.signature, changes)?);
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
