//! Static arguments, which run as constants do, and the cache of programs for each kind of run.
//!
//! Setting an argument makes a new [`Statics`], and changes none. A request keeps the one that it
//! started with, so none sees half of a change and nothing waits for a request.

use std::sync::{Arc, Weak};

use super::id::Id;
use super::signature::Port;
use crate::engine::Program;
use crate::error::{Result, ensure, invalid};
use crate::formats::Constants;
use crate::graph::ValueType;
use crate::passes::RunMode;
use crate::sys::{Mutex, OnceCell};
use crate::tensor::Tensor;

/// A kind of run: its mode if the model knows training, and the part of each output if it is cut.
pub(super) type Kind = (Option<RunMode>, Option<Arc<[usize]>>);

/// It is filled by the first run that needs it, so setting many arguments in a row packs each once.
type Slot = Arc<OnceCell<Arc<Program>>>;

/// The static arguments of a model at one moment, and its programs for them.
#[derive(Default)]
pub struct Statics {
    /// By the index of the argument. Empty if there are none.
    pub tensors: Vec<Option<Tensor>>,
    programs: Mutex<Vec<(Kind, Slot)>>,
    /// What each constants array has made of these.
    overlays: Mutex<Vec<(Weak<Constants>, Arc<Self>)>>,
}

/// The place of the argument that `id` binds.
pub(super) fn argument_index(arguments: &[Port], id: &Id) -> Result<usize> {
    let index = arguments.iter().position(|port| port.ids.iter().any(|own| own == id));
    index.ok_or_else(|| invalid!("no argument has the id {id}"))
}

impl Statics {
    /// Whether an argument is static.
    pub fn has(&self, argument: usize) -> bool {
        matches!(self.tensors.get(argument), Some(Some(_)))
    }

    /// The same arguments, but for the one at `index`.
    pub(super) fn with(&self, arguments: &[Port], index: usize, tensor: Tensor) -> Result<Self> {
        let Port { id, ty, .. } =
            arguments.get(index).ok_or_else(|| invalid!("no argument has the index {index}"))?;
        let found = ValueType::from(&tensor);
        ensure!(*ty == found, "the static argument {id} is {ty}, found {found}");
        let mut tensors = self.tensors.clone();
        tensors.resize(arguments.len(), None);
        tensors[index] = Some(tensor);
        Ok(Self { tensors, ..Self::default() })
    }

    /// The same arguments, but for those that `constants` names. They are packed once for each array.
    pub(super) fn overlay(
        self: Arc<Self>,
        arguments: &[Port],
        constants: &Arc<Constants>,
    ) -> Result<Arc<Self>> {
        let (_unused, array): (Vec<_>, _);
        array = Arc::downgrade(constants);
        let mut overlays = self.overlays.lock();
        _unused = overlays.extract_if(.., |(array, _)| array.strong_count() == 0).collect();
        if let Some((_, known)) = overlays.iter().find(|(known, _)| known.ptr_eq(&array)) {
            return Ok(known.clone());
        }
        let mut made = self.clone();
        for (name, tensor) in &constants.0 {
            let index = argument_index(arguments, &Id::of(name))?;
            made = Arc::new(made.with(arguments, index, tensor.clone())?);
        }
        overlays.extend((!constants.0.is_empty()).then(|| (array, made.clone())));
        Ok(made)
    }

    /// The program for a kind of run, given the model's own. All share their packed weights.
    pub(super) fn program(&self, own: &Arc<Program>, kind: Kind) -> Result<Arc<Program>> {
        let mut programs = self.programs.lock();
        let slot = match programs.iter().find(|(known, _)| *known == kind) {
            Some((_, slot)) => slot.clone(),
            None => programs.push_mut((kind.clone(), Slot::default())).1.clone(),
        };
        drop(programs);
        let make = || match kind {
            (None, None) if self.tensors.is_empty() => Ok(own.clone()),
            (None, None) => own.with_constants(&self.tensors).map(Arc::new),
            (mode, cut) => self
                .program(own, (None, None))?
                .derive(mode, &cut.unwrap_or_default())
                .map(Arc::new),
        };
        slot.get_or_try_init(make).cloned()
    }
}
