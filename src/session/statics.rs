//! Static arguments, which run as constants do, and the cache of programs for each kind of run.
//!
//! Setting an argument makes a new [`Statics`], and changes none. A request keeps the one that it
//! started with, so none sees half of a change and nothing waits for a request.

use std::sync::{Arc, Weak};

use strum::EnumCount;

use super::id::Id;
use super::signature::{Port, Signature};
use crate::engine::{Memo, Program};
use crate::error::{Result, ensure, invalid};
use crate::formats::Constants;
use crate::graph::ValueType;
use crate::passes::{Capacity, RunMode};
use crate::sys::{Mutex, OnceCell};
use crate::tensor::Tensor;

/// A program for each mode, after the one that still has the work of all. Each is made by the first
/// run that needs it, so setting many arguments in a row packs each once.
type Programs = [OnceCell<Arc<Program>>; 1 + RunMode::COUNT];

/// A program whose state grows in place, and how its ports differ.
pub(super) type Growing = (Arc<Program>, Arc<Capacity>);

/// The static arguments of a model at one moment, and its programs for them.
#[derive(Default)]
pub struct Statics {
    /// By the place of the input. Empty if there are none.
    pub tensors: Vec<Option<Tensor>>,
    whole: Programs,
    /// By the part that computes each output.
    in_parts: Memo<usize, Programs, { usize::MAX }>,
    /// By the pairs of an output and the argument that it is kept for.
    growing: Memo<[usize; 2], OnceCell<Option<Growing>>, { usize::MAX }>,
    /// What each constants array has made of these.
    overlays: Mutex<Vec<(Weak<Constants>, Arc<Self>)>>,
}

/// The input that `id` binds, and its place.
pub(super) fn input<'a>(ports: &'a Signature, id: &Id) -> Result<(usize, &'a Port)> {
    let found = ports.inputs().enumerate().find(|(_, port)| port.ids.iter().any(|own| own == id));
    found.ok_or_else(|| invalid!("no argument has the id {id}"))
}

impl Statics {
    /// Whether an argument is static.
    pub fn has(&self, argument: usize) -> bool {
        matches!(self.tensors.get(argument), Some(Some(_)))
    }

    /// The same arguments, but for those with the indices of `changes`.
    pub(super) fn with(&self, ports: &Signature, changes: Vec<(usize, Tensor)>) -> Result<Self> {
        let mut tensors = self.tensors.clone();
        for (index, tensor) in changes {
            let port = ports
                .inputs()
                .nth(index)
                .ok_or_else(|| invalid!("no argument has the index {index}"));
            let (Port { id, ty, .. }, found) = (port?, ValueType::from(&tensor));
            ensure!(*ty == found, "the static argument {id} is {ty}, found {found}");
            tensors.resize(tensors.len().max(index + 1), None);
            tensors[index] = Some(tensor);
        }
        Ok(Self { tensors, ..Self::default() })
    }

    /// The same arguments, but for those that `array` names. They are packed once for each array.
    pub(super) fn overlay(&self, ports: &Signature, array: &Arc<Constants>) -> Result<Arc<Self>> {
        let is_gone = |(array, _): &mut (Weak<_>, _)| array.strong_count() == 0;
        let _unused: Vec<_> = self.overlays.lock().extract_if(.., is_gone).collect();
        let (mut overlays, key) = (self.overlays.lock(), Arc::downgrade(array));
        if let Some((_, known)) = overlays.iter().find(|(known, _)| known.ptr_eq(&key)) {
            return Ok(known.clone());
        }
        let change =
            |(name, x): (&String, &Tensor)| Ok((input(ports, &Id::of(name))?.0, x.clone()));
        let made = self.with(ports, array.0.iter().map(change).collect::<Result<_>>()?)?;
        Ok(overlays.push_mut((key, made.into())).1.clone())
    }

    /// The program in which the state of these pairs grows in place, given the one for plain runs.
    pub(super) fn growing(&self, plain: &Program, pairs: &[[usize; 2]]) -> Result<Option<Growing>> {
        // A trimmed program has no graph, and runs the shapes that it has plans for.
        let make = || match plain.graph() {
            Ok(_) => Ok(plain.for_capacity(pairs)?.map(|(own, ports)| (own.into(), ports.into()))),
            Err(_) => Ok(None),
        };
        self.growing.cell(pairs).get_or_try_init(make).cloned()
    }

    /// The program for a kind of run, given the model's own. All share their packed weights.
    pub(super) fn program(
        &self,
        own: &Arc<Program>,
        mode: Option<RunMode>,
        cut: Option<&[usize]>,
    ) -> Result<Arc<Program>> {
        let in_parts = cut.map(|cut| self.in_parts.cell(cut));
        let make = || match (mode, cut) {
            (None, None) if self.tensors.is_empty() => Ok(own.clone()),
            (None, None) => own.with_constants(&self.tensors).map(Arc::new),
            _ => self.program(own, None, None)?.derive(mode, cut.unwrap_or_default()).map(Arc::new),
        };
        let programs = in_parts.as_deref().unwrap_or(&self.whole);
        programs[mode.map_or(0, |mode| mode as usize + 1)].get_or_try_init(make).cloned()
    }
}
