//! The buffers that a context has been given for one side of a computation.
//!
//! A context does not know which computation it will run, so it keeps each binding under the id or
//! value that the caller used. Matching those to ports is done once, and not in every run.

use std::mem;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::signature::Port;
use super::{CallerMemory, Handle, Id, Partial, Value};
use crate::error::{Result, invalid};
use crate::tensor::DType;

/// Where an argument's elements are, or where an output's go.
pub(crate) enum Target {
    Memory(CallerMemory),
    /// The first elements of an argument.
    Partial(Partial),
    /// A value that holds data.
    Value(Arc<Value>),
}

/// How a caller names a port.
pub(crate) enum Name<'a> {
    Value(Handle),
    Id(Id<'a>),
}

/// What a binding is kept under.
#[derive(PartialEq, Eq, Hash)]
pub(super) enum Key<'a> {
    /// The serial number of its value.
    Value(u64),
    Id(Id<'a>),
}

struct Slot {
    target: Target,
    /// When it was bound. Of the bindings that name one port, the latest counts.
    time: u64,
    /// Whether a later binding of the same port was found to count.
    is_overruled: bool,
    /// The buffer as it was bound, while the target is a later batch in it.
    start: Option<CallerMemory>,
}

#[derive(Default)]
pub(super) struct Bindings {
    index: FxHashMap<Key<'static>, usize>,
    slots: Vec<Slot>,
    clock: u64,
    /// For each port, the slot that counts. Empty when it has to be worked out again.
    routes: Vec<Option<usize>>,
    /// Whether some slot may have a `start`.
    has_skipped: bool,
}

impl Bindings {
    /// Binds or binds again, and says whether that may change the target of a port. Only a key that
    /// is new allocates.
    pub fn bind(&mut self, key: Key, target: Target) -> bool {
        self.clock += 1;
        let slot = Slot { target, time: self.clock, is_overruled: false, start: None };
        if let Some(known) = self.slot(&key) {
            let old = mem::replace(&mut self.slots[known], slot);
            if old.is_overruled {
                self.forget_routes();
            }
            let targets = (&old.target, &self.slots[known].target);
            return old.is_overruled
                || !matches!(targets, (Target::Memory(a), Target::Memory(b)) if a == b);
        }
        let key = match key {
            Key::Value(serial) => Key::Value(serial),
            Key::Id(id) => Key::Id(id.owned()),
        };
        self.index.insert(key, self.slots.len());
        self.slots.push(slot);
        self.forget_routes();
        true
    }

    fn slot(&self, key: &Key) -> Option<usize> {
        let index: &FxHashMap<Key, _> = &self.index;
        index.get(key).copied()
    }

    /// Must be called before routing to other ports than the last time.
    pub fn forget_routes(&mut self) {
        self.routes.clear();
    }

    /// Matches the bindings to `ports`, unless that is done already.
    #[inline]
    pub fn route(&mut self, ports: &[Port]) {
        if self.routes.is_empty() {
            ports.iter().for_each(|port| self.add_route(port));
        }
    }

    fn add_route(&mut self, port: &Port) {
        let ids = port.ids.iter().map(|id| Key::Id(id.borrowed()));
        let mut latest = None;
        for key in ids.chain([Key::Value(port.value.serial)]) {
            let Some(slot) = self.slot(&key) else { continue };
            if let Some(other) = latest.replace(slot) {
                let mut rivals = [slot, other];
                rivals.sort_by_key(|&slot| self.slots[slot].time);
                self.slots[rivals[0]].is_overruled = true;
                latest = Some(rivals[1]);
            }
        }
        self.routes.push(latest);
    }

    /// What is bound to a port of those that were last routed to.
    #[inline]
    pub fn target(&self, port: usize) -> Option<&Target> {
        self.routes[port].map(|slot| &self.slots[slot].target)
    }

    /// Moves a port's buffer on to its next batch, until [`Bindings::rewind`].
    pub fn skip(&mut self, port: usize, dtype: DType, elements: usize) -> Result<()> {
        let Some(slot) = self.routes[port] else { return Ok(()) };
        let Slot { target: Target::Memory(memory), start, .. } = &mut self.slots[slot] else {
            return Err(invalid!(
                "its binding holds one batch: ODLA_BATCHES_PER_STEP needs a buffer"
            ));
        };
        self.has_skipped = true;
        start.get_or_insert(*memory);
        *memory = memory.after(dtype, elements);
        Ok(())
    }

    /// Makes each buffer start where it was bound.
    #[inline]
    pub fn rewind(&mut self) {
        if !mem::take(&mut self.has_skipped) {
            return;
        }
        for slot in &mut self.slots {
            if let Some(start) = slot.start.take() {
                slot.target = Target::Memory(start);
            }
        }
    }
}
