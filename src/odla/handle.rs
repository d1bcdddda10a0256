//! Handles: numbers that stand for objects, and are never given out twice.

use std::any::Any;
use std::sync::Arc;

use slotmap::{DefaultKey, Key, KeyData, SlotMap};

use super::process;
use crate::error::{Result, ensure, invalid};

/// Something that a caller can hold a handle to.
pub(crate) trait Object: Any + Send + Sync {
    /// What messages call it, such as "a context".
    const KIND: &str;
}

pub(super) struct Entry {
    kind: &'static str,
    object: Arc<dyn Any + Send + Sync>,
}

/// Every object that has a handle.
pub(super) type Objects = SlotMap<DefaultKey, Entry>;

/// A slot and its generation, or whatever a caller passed as one. No object has the handle 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Handle(pub u64);

impl Handle {
    /// A handle that keeps `object` alive until it is closed.
    pub fn new<T: Object>(object: Arc<T>) -> Self {
        Self::insert(&mut process::write().objects, |_| object)
    }

    /// Like [`Handle::new`], under the lock, for an object that knows its own handle.
    pub(super) fn insert<T: Object>(all: &mut Objects, make: impl FnOnce(Self) -> Arc<T>) -> Self {
        let of = |key: DefaultKey| Self(key.data().as_ffi());
        of(all.insert_with_key(|key| Entry { kind: T::KIND, object: make(of(key)) }))
    }

    /// The object, if the handle is a live one of that kind.
    pub(super) fn find<T: Object>(self, all: &Objects) -> Option<Arc<T>> {
        all.get(self.key())?.object.clone().downcast().ok()
    }

    /// The object, or an error if the handle is NULL, stale or of another kind.
    pub fn get<T: Object>(self) -> Result<Arc<T>> {
        let expected = T::KIND;
        ensure!(self.0 != 0, "expected {expected}, found NULL");
        let entry = process::read().objects.get(self.key()).map(|e| (e.kind, e.object.clone()));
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
        let entry = process::write().objects.remove(self.key());
        entry.is_some()
    }

    fn key(self) -> DefaultKey {
        KeyData::from_ffi(self.0).into()
    }
}

/// A handle that is closed when this is dropped.
pub(super) struct Owned(pub Handle);

impl Drop for Owned {
    fn drop(&mut self) {
        self.0.close();
    }
}
