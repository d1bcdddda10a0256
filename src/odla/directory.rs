//! The ids of all live arguments and outputs, so that binding an id that none has fails at once.

use rustc_hash::FxHashMap;

use super::signature::Port;
use super::{Id, Side, process};

/// For each id and side, how many ports have it: of those that need data, and of those that may
/// be empty.
#[derive(Default)]
pub(super) struct Directory(FxHashMap<Id<'static>, [[usize; 2]; 2]>);

impl Directory {
    /// Whether there is a port with this id, and if so, whether some such port may be empty.
    pub fn may_be_empty(&self, side: Side, id: &Id) -> Option<bool> {
        let counts: &FxHashMap<Id, _> = &self.0;
        let [full, maybe_empty] = counts.get(id)?[side as usize];
        (full + maybe_empty > 0).then_some(maybe_empty > 0)
    }
}

/// An id's entry in the directory, which lasts until this is dropped.
pub(super) struct Listing {
    id: Id<'static>,
    side: usize,
    kind: usize,
}

impl Listing {
    /// Lists each id that binds `port`.
    pub fn all(side: Side, port: &Port) -> impl Iterator<Item = Self> {
        let (side, kind) = (side as usize, usize::from(super::signature::may_be_empty(&port.ty)));
        port.ids.iter().map(move |id| {
            process::write().ports.0.entry(id.clone()).or_default()[side][kind] += 1;
            Self { id: id.clone(), side, kind }
        })
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        let Directory(all) = &mut process::write().ports;
        if let Some(counts) = all.get_mut(&self.id) {
            counts[self.side][self.kind] -= 1;
            if *counts == [[0; 2]; 2] {
                all.remove(&self.id);
            }
        }
    }
}
