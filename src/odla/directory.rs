//! The ids of all live arguments and outputs, so that binding an id that none has fails at once.

use rustc_hash::FxHashMap;

use crate::session::{Id, Port, Side};
use crate::sys::Table;

/// For each side and id, how many ports have it: of those that need data, and of those that may
/// be empty.
static COUNTS: Table<FxHashMap<(usize, Id<'static>), [usize; 2]>> = Table::new();

/// Whether there is a port with this id, and if so, whether some such port may be empty.
pub fn may_be_empty(side: Side, id: &Id) -> Option<bool> {
    let counts: &FxHashMap<(_, Id), _> = &COUNTS.read();
    counts.get(&(side as usize, id.borrowed())).map(|counts| counts[1] > 0)
}

/// An id's entry in the directory, which lasts until this is dropped.
pub struct Listing((usize, Id<'static>), usize);

impl Listing {
    /// Lists each id that binds `port`.
    pub fn all(side: Side, port: &Port) -> impl Iterator<Item = Self> {
        port.ids.iter().map(move |id| {
            let listing = Self((side as usize, id.clone()), port.ty.may_be_empty().into());
            COUNTS.write().entry(listing.0.clone()).or_default()[listing.1] += 1;
            listing
        })
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        let mut all = COUNTS.write();
        all.entry(self.0.clone()).and_modify(|counts| counts[self.1] -= 1);
        if all.get(&self.0) == Some(&[0; 2]) {
            all.remove(&self.0);
        }
    }
}
