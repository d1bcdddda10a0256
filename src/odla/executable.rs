//! An executable: a compiled computation with a life of its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::context::Held;
use super::directory::Listing;
use super::handle::{Handle, Object, Owned};
use super::model::Model;
use super::{Context, Executor, Part, Side, variables};
use crate::error::{Result, invalid};

/// What an `odla_executable` stands for. It shares its model with the computation it came from.
pub(crate) struct Executable {
    pub model: Arc<Model>,
    pub executor: Executor,
    /// The part of the model that it runs, if not the whole.
    pub part: Option<Part>,
    /// Handles of its own to the arguments and to the outputs.
    ports: [Vec<Owned>; 2],
    variables: Vec<Owned>,
    _listings: Vec<Listing>,
    /// How often it must be released before its handle ends.
    owners: AtomicU64,
}

impl Object for Executable {
    const KIND: &str = "an executable";
}

impl Executable {
    pub fn new(model: Arc<Model>) -> Self {
        let mut listings = Vec::new();
        let ports = [Side::Argument, Side::Output].map(|side| {
            let ports = model.signature.ports(side);
            listings.extend(ports.iter().flat_map(|port| Listing::all(side, port)));
            ports.iter().map(|port| Owned(Handle::new(port.value.clone()))).collect()
        });
        // A trimmed model has no variables.
        let graph = model.graph().unwrap_or_default();
        let variables = variables::values_of(&graph).map(|v| Owned(Handle::new(v))).collect();
        Self {
            model,
            executor: Executor::default(),
            part: None,
            ports,
            variables,
            _listings: listings,
            owners: 1.into(),
        }
    }

    /// The handle of each variable.
    pub fn variables(&self) -> Vec<Handle> {
        self.variables.iter().map(|owned| owned.0).collect()
    }

    /// Adds an owner.
    pub fn retain(&self) -> Result<()> {
        self.count_owners(|owners| owners + 1).map(drop)
    }

    /// Takes an owner away. After the last, it closes `handle` and waits for the queued requests.
    pub fn release(handle: Handle) -> Result<()> {
        if handle.get::<Self>()?.count_owners(|owners| owners - 1)? == 1 {
            handle.take::<Self>()?.executor.shut_down();
        }
        Ok(())
    }

    /// Changes the number of owners unless it is 0, and gives what it was.
    fn count_owners(&self, change: fn(u64) -> u64) -> Result<u64> {
        let change = |owners| (owners > 0).then(|| change(owners));
        let before = self.owners.try_update(Ordering::AcqRel, Ordering::Acquire, change);
        before.map_err(|_| invalid!("expected an executable, found one that was just destroyed"))
    }

    /// Takes a context's request, for a run of this executable.
    pub fn hold(&self, context: Handle) -> Result<Held> {
        let mut held = Context::hold(context)?;
        held.part.clone_from(&self.part);
        Ok(held)
    }

    /// The batches that each bound buffer must hold, which a loaded file decides.
    pub fn batches_in_buffer(&self) -> u64 {
        self.model.policy.batches_in_buffer as u64
    }

    /// The number of arguments or outputs.
    pub fn port_count(&self, side: Side) -> usize {
        self.ports[side as usize].len()
    }

    /// The handle of each argument that a run needs a binding for, by its index among those.
    pub fn input(&self, index: usize) -> Option<Handle> {
        let (statics, all) = (self.model.statics.snapshot(), 0..self.port_count(Side::Argument));
        self.port(Side::Argument, all.filter(|&at| statics.tensor(at).is_none()).nth(index)?)
    }

    /// The handle of an argument or output, in the order of creation.
    pub fn port(&self, side: Side, index: usize) -> Option<Handle> {
        self.ports[side as usize].get(index).map(|owned| owned.0)
    }
}
