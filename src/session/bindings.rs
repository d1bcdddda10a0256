//! What a session has been given for the ports of one side.
//!
//! A session does not know which model it will run, so it keeps each binding under the name that
//! the caller used. Matching those to ports is done once, and not in every run.

use std::cell::RefCell;
use std::mem;
use std::sync::Weak;

use rustc_hash::FxHashMap;

use super::id::Id;
use super::signature::{Port, PortKey};
use super::target::Target;

/// The bindings by id that are kept while no port has their id, since the next model may.
const KEPT_ORPHANS: usize = 256;

/// How a caller names a port.
pub enum Name<'a> {
    Key(&'a PortKey),
    Id(Id<'a>),
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Key<'a> {
    Port(usize),
    Id(Id<'a>),
}

#[derive(Clone, Default)]
struct Binding {
    target: Target,
    /// When it was bound. Of the bindings that name one port, the latest counts.
    time: u64,
    /// The port that it names, among those that were last routed to.
    port: Option<usize>,
    /// Its port's key, if it is kept under that.
    key: Weak<()>,
}

#[derive(Clone, Default)]
pub struct Bindings {
    /// A borrowed id can look one up only through a shared reference.
    all: FxHashMap<Key<'static>, RefCell<Binding>>,
    clock: u64,
    /// What counts for each port. It is emptied when that has to be worked out again.
    pub targets: Vec<Target>,
}

impl Bindings {
    /// Binds or binds again, and says whether that may change the target of a port. Only a name
    /// that is new allocates. `is_in_use` tells whether any live port has an id.
    #[inline]
    pub fn bind(&mut self, name: &Name, target: Target, is_in_use: impl Fn(&Id) -> bool) -> bool {
        self.clock += 1;
        let key = match name {
            Name::Key(key) => Key::Port(key.number()),
            Name::Id(id) => Key::Id(id.borrowed()),
        };
        let all: &FxHashMap<Key, _> = &self.all;
        let Some(mut known) = all.get(&key).map(RefCell::borrow_mut) else {
            self.add(name, target, is_in_use);
            return true;
        };
        (known.time, known.target) = (self.clock, target.clone());
        let routed = known.port.and_then(|port| self.targets.get_mut(port));
        routed.is_none_or(|own| !mem::replace(own, target).is_same(&known.target))
    }

    fn add(&mut self, name: &Name, target: Target, is_in_use: impl Fn(&Id) -> bool) {
        // Before the table grows, it loses the ports that are gone.
        if self.all.len() == self.all.capacity() {
            let is_unused = |key: &Key, own: &mut RefCell<Binding>| match key {
                Key::Port(_) => own.get_mut().key.strong_count() == 0,
                Key::Id(id) => !is_in_use(id),
            };
            let unused = self.all.extract_if(is_unused);
            let mut orphans: Vec<_> = unused.filter(|(key, _)| matches!(key, Key::Id(_))).collect();
            orphans.sort_by_key(|(_, own)| own.borrow().time);
            self.all.extend(orphans.into_iter().rev().take(KEPT_ORPHANS));
            self.all.reserve(self.all.len());
        }
        let (name, key) = match name {
            Name::Key(key) => (Key::Port(key.number()), key.watch()),
            Name::Id(id) => (Key::Id(id.owned()), Weak::new()),
        };
        self.all.insert(name, Binding { target, time: self.clock, port: None, key }.into());
        self.targets.clear();
    }

    /// The ids to which something is bound.
    pub fn ids(&self) -> impl Iterator<Item = &Id<'static>> {
        self.all.iter().filter_map(|(key, own)| match key {
            Key::Id(id) if own.borrow().target.is_bound() => Some(id),
            _ => None,
        })
    }

    /// Matches the bindings to `ports`, unless that is done already.
    #[inline]
    pub fn route(&mut self, ports: &[Port]) {
        if !self.targets.is_empty() {
            return;
        }
        self.all.values_mut().for_each(|binding| binding.get_mut().port = None);
        let all: &FxHashMap<Key, _> = &self.all;
        for (index, port) in ports.iter().enumerate() {
            let keys = port.ids.iter().map(|id| Key::Id(id.borrowed()));
            let own = keys.chain([Key::Port(port.key.number())]).filter_map(|key| all.get(&key));
            let own = own.inspect(|binding| binding.borrow_mut().port = Some(index));
            let latest = own.max_by_key(|binding| binding.borrow().time);
            self.targets.push(latest.map(|own| own.borrow().target.clone()).unwrap_or_default());
        }
    }
}
