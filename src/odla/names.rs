//! The ids of the values that hold data: those of interpret mode, and of `odla_CreateValue`.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use super::handle::Handle;
use super::value::{Source, Value};
use crate::session::Id;
use crate::sys::Table;
use crate::tensor::Tensor;

/// The values that threads last gave one id to, oldest first.
type Holders = Vec<(Weak<()>, Handle)>;

/// A thread replaces only its own values and those of threads that have ended, so that several can
/// run the same generated code.
static NAMES: Table<HashMap<Id<'static>, Holders>> = Table::new();

/// Lives as long as the calling thread.
fn presence() -> Weak<()> {
    thread_local!(static PRESENCE: Arc<()> = Arc::default());
    PRESENCE.try_with(Arc::downgrade).unwrap_or_default()
}

/// Gives data a handle, and releases the value that had its id before.
pub fn define(id: &Id, tensor: Tensor, source: Source) -> Handle {
    let (handle, me) = (Handle::new(Value::with_data(id, tensor, source)), presence());
    if !id.name().is_empty() {
        let mut names = NAMES.write();
        let holders = names.entry(id.owned()).or_default();
        let is_old =
            |(thread, _): &mut (Weak<()>, _)| thread.ptr_eq(&me) || thread.strong_count() == 0;
        let replaced: Holders = holders.extract_if(.., is_old).collect();
        holders.push((me, handle));
        drop(names);
        replaced.into_iter().for_each(|(_, earlier)| _ = earlier.close());
    }
    handle
}

/// The calling thread's value with this id, or else the latest of any thread.
pub fn find(id: &Id) -> Option<Handle> {
    let (me, names) = (presence(), NAMES.read());
    let holders = names.get(&id.owned())?;
    holders.iter().find(|(thread, _)| thread.ptr_eq(&me)).or(holders.last()).map(|held| held.1)
}

/// Forgets the id of a value that has been released.
pub fn forget(id: &Id<'static>, released: Handle) {
    let mut names = NAMES.write();
    let Some(holders) = names.get_mut(id) else { return };
    holders.retain(|(_, handle)| *handle != released);
    if holders.is_empty() {
        names.remove(id);
    }
}
