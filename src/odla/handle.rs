//! Handles: numbers that stand for objects, and are never given out twice.

use std::any::Any;
use std::ptr;
use std::sync::Arc;

use slotmap::{DefaultKey, Key, KeyData, SlotMap};

use crate::error::{Result, ensure, invalid};
use crate::sys::Table;

/// Something that a caller can hold a handle to.
pub trait Object: Any + Send + Sync {
    /// What messages call it, such as "a context".
    const KIND: &str;
}

struct Entry {
    kind: &'static str,
    object: Arc<dyn Any + Send + Sync>,
}

/// Every object that has a handle. None is dropped under the lock, since it may own handles.
static OBJECTS: Table<SlotMap<DefaultKey, Entry>> = Table::new();

/// A slot and its generation, or whatever a caller passed as one. No object has the handle 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Handle(pub u64);

impl Handle {
    /// A handle that keeps `object` alive until it is closed.
    pub fn new<T: Object>(object: Arc<T>) -> Self {
        Self::cyclic(|_| object)
    }

    /// Like [`Handle::new`], for an object that knows its own handle. `make` must take no lock.
    pub(super) fn cyclic<T: Object>(make: impl FnOnce(Self) -> Arc<T>) -> Self {
        let of = |key: DefaultKey| Self(key.data().as_ffi());
        of(OBJECTS.write().insert_with_key(|key| Entry { kind: T::KIND, object: make(of(key)) }))
    }

    /// The object, if the handle is a live one of that kind.
    pub fn find<T: Object>(self) -> Option<Arc<T>> {
        let object = OBJECTS.read().get(self.key())?.object.clone();
        object.downcast().ok()
    }

    /// Puts `new` behind the handle, if `old` is still there.
    pub(super) fn replace<T: Object>(self, old: &Arc<T>, new: Arc<T>) -> Result<()> {
        let mut objects = OBJECTS.write();
        let entry = objects.get_mut(self.key()).filter(|own| ptr::addr_eq(&*own.object, &**old));
        let entry = entry.ok_or_else(|| invalid!("another call has just changed {}", T::KIND))?;
        entry.object = new.clone();
        Ok(())
    }

    /// The object, or an error if the handle is NULL, stale or of another kind.
    pub fn get<T: Object>(self) -> Result<Arc<T>> {
        let expected = T::KIND;
        ensure!(self.0 != 0, "expected {expected}, found NULL");
        let entry = OBJECTS.read().get(self.key()).map(|e| (e.kind, e.object.clone()));
        let (found, object) = entry.ok_or_else(|| {
            invalid!("expected {expected}, found a handle that was destroyed or never made")
        })?;
        object.downcast().map_err(|_| invalid!("expected {expected}, found {found}"))
    }

    /// Closes the handle and returns its object. Of two threads that try, one gets an error.
    pub fn take<T: Object>(self) -> Result<Arc<T>> {
        let object = self.get()?;
        ensure!(self.close(), "expected {}, found one that was just destroyed", T::KIND);
        Ok(object)
    }

    /// Makes the handle stale, and says whether it was not so already.
    pub fn close(self) -> bool {
        let entry = OBJECTS.write().remove(self.key());
        entry.is_some()
    }

    fn key(self) -> DefaultKey {
        KeyData::from_ffi(self.0).into()
    }
}

/// A handle that is closed when this is dropped.
pub struct Owned(pub Handle);

impl Owned {
    pub fn new<T: Object>(object: Arc<T>) -> Self {
        Self(Handle::new(object))
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        self.0.close();
    }
}
