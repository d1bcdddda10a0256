//! Tables of the process that are read too often to pay for a [`Mutex`](super::Mutex).

use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::Lazy;
use super::fork::held_across_forks;

/// A static behind a lock that each fork takes too. No other lock may be taken under it.
pub struct Table<T: 'static>(Lazy<&'static RwLock<T>>);

impl<T: Default + Send + Sync> Table<T> {
    pub const fn new() -> Self {
        Self(Lazy::new(|| held_across_forks(T::default())))
    }

    #[inline]
    pub fn read(&self) -> RwLockReadGuard<'static, T> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn write(&self) -> RwLockWriteGuard<'static, T> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}
