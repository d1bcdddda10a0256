//! The buffers that a context has been given for one side of a computation.
//!
//! A context does not know which computation it will run, so it keeps each binding under the id or
//! value that the caller used. Matching those to ports is done once, and not in every run.

use std::cmp::Reverse;
use std::mem;
use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;

use super::signature::Port;
use super::{CallerMemory, Handle, Id, Partial, Side, Value, process};
use crate::error::{Result, invalid};
use crate::tensor::DType;

/// The bindings by id that are kept while no port has their id, since the next computation may.
const KEPT_ORPHANS: usize = 256;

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
    /// The slot of each key, and the value if the key is that of one.
    index: FxHashMap<Key<'static>, (usize, Weak<Value>)>,
    slots: Vec<Slot>,
    clock: u64,
    /// For each port, the slot that counts. Empty when it has to be worked out again.
    routes: Vec<Option<usize>>,
    /// Whether some slot may have a `start`.
    has_skipped: bool,
}

impl Bindings {
    /// Binds or binds again, and says whether that may change the target of a port. Only a key that
    /// is new allocates. `value` is the one that the key is of, if any.
    pub fn bind(
        &mut self,
        side: Side,
        key: Key,
        value: Option<&Arc<Value>>,
        target: Target,
    ) -> bool {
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
        if self.slots.len() == self.slots.capacity() {
            self.sweep(side);
        }
        self.index.insert(key, (self.slots.len(), value.map(Arc::downgrade).unwrap_or_default()));
        self.slots.push(slot);
        self.forget_routes();
        true
    }

    /// Drops the bindings of ports that are gone, and leaves room for as many as remain.
    fn sweep(&mut self, side: Side) {
        let mut slots: Vec<_> = self.slots.drain(..).map(Some).collect();
        let mut bindings: Vec<_> = (self.index.drain())
            .filter_map(|(key, (slot, value))| Some((key, value, slots[slot].take()?)))
            .collect();
        bindings.sort_by_key(|(.., slot)| Reverse(slot.time));
        let mut orphans = 0;
        for (key, value, slot) in bindings {
            let stays = match &key {
                Key::Value(_) => value.strong_count() > 0,
                Key::Id(id) if process::read().ports.may_be_empty(side, id).is_some() => true,
                Key::Id(_) => {
                    orphans += 1;
                    orphans <= KEPT_ORPHANS
                }
            };
            if stays {
                self.index.insert(key, (self.slots.len(), value));
                self.slots.push(slot);
            }
        }
        self.slots.reserve(self.slots.len());
    }

    fn slot(&self, key: &Key) -> Option<usize> {
        let index: &FxHashMap<Key, _> = &self.index;
        index.get(key).map(|&(slot, _)| slot)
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
