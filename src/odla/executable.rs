//! An executable: a compiled computation with a life of its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::compiled::Compiled;
use super::directory::Listing;
use super::handle::{Handle, Object, Owned};
use super::value::{Place, Value};
use crate::error::{Result, invalid};
use crate::ops::Training;
use crate::session::{Id, Port, PortKey, Side};

/// What an `odla_executable` stands for. It shares its model with the computation it came from.
pub struct Executable {
    pub compiled: Compiled,
    /// These stay when configuring puts another executable behind the handle.
    pub values: Arc<Values>,
}

impl Object for Executable {
    const KIND: &str = "an executable";
}

/// Handles of an executable's own to its values.
#[derive(Default)]
pub struct Values {
    /// The arguments and the outputs.
    pub ports: [Vec<Owned>; 2],
    pub variables: Vec<Owned>,
    listings: Vec<Listing>,
    /// How often it must be released before its handle ends.
    owners: AtomicU64,
}

impl Executable {
    pub fn publish(compiled: Compiled) -> Handle {
        let (model, mut values) =
            (compiled.model(), Values { owners: 1.into(), ..Values::default() });
        let place = |ty| Place { model: Arc::downgrade(model), ..Place::new(ty) };
        for side in [Side::Argument, Side::Output] {
            for port @ Port { key, id, ty, .. } in model.signature.ports(side) {
                let place = place(ty.clone());
                for any in [Side::Argument, Side::Output] {
                    place.mark(any, any == side || model.signature.index(any, key).is_some());
                }
                values.listings.extend(Listing::all(side, port));
                values.ports[side as usize].push(Owned::new(Value::at(id, key.clone(), place)));
            }
        }
        let defaults = model.signature.defaults.iter();
        values.listings.extend(defaults.flat_map(|port| Listing::all(Side::Argument, port)));
        // A trimmed model has no variables.
        let graph = model.program.graph().unwrap_or_default();
        for (variable, own) in Training::variables(&graph) {
            let (id, ty) = (Id::of_any(&variable.id), graph[own].ty.clone());
            let value = Value::at(&id, PortKey::default(), place(ty));
            value.variable.get_or_init(|| variable.clone());
            values.variables.push(Owned::new(value));
        }
        Handle::new(Arc::new(Self { compiled, values: values.into() }))
    }

    /// Gives the executable another executor. The one that it had finishes what it has accepted.
    pub fn configure(handle: Handle, json: &[u8]) -> Result<()> {
        let old = handle.get::<Self>()?;
        let new = Self { compiled: old.compiled.configured(json)?, values: old.values.clone() };
        handle.replace(&old, Arc::new(new)).map(|()| old.compiled.executor.shut_down())
    }

    /// Adds an owner.
    pub fn retain(&self) -> Result<()> {
        self.count_owners(|owners| owners + 1).map(drop)
    }

    /// Takes an owner away. After the last, it closes `handle` and waits for the queued requests.
    pub fn release(handle: Handle) -> Result<()> {
        if handle.get::<Self>()?.count_owners(|owners| owners - 1)? == 1 {
            handle.take::<Self>()?.compiled.executor.shut_down();
        }
        Ok(())
    }

    /// Changes the number of owners unless it is 0, and gives what it was.
    fn count_owners(&self, change: fn(u64) -> u64) -> Result<u64> {
        let change = |owners| (owners > 0).then(|| change(owners));
        let before = self.values.owners.try_update(Ordering::AcqRel, Ordering::Acquire, change);
        before.map_err(|_| invalid!("expected an executable, found one that was just destroyed"))
    }
}
