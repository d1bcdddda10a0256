//! A lock that is held for a moment, and a way to wait for what it guards.

#![expect(unsafe_code, reason = "waits on a futex")]

use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{self, PoisonError};
use std::time::{Duration, Instant};
use std::{fmt, ptr};

use super::fork::Pass;

/// A mutex that a forked child finds free, since a fork waits for it.
///
/// So its holder must not call the host's code, nor wait for anything but another `Mutex`; that
/// takes a [`Lock`](super::Lock). A panic does not poison it, so that one fault fails one call.
#[derive(Default)]
pub struct Mutex<T>(sync::Mutex<T>);

/// Holds a [`Mutex`], to whose value it dereferences.
pub struct MutexGuard<'a, T> {
    guard: sync::MutexGuard<'a, T>,
    mutex: &'a Mutex<T>,
    /// It is dropped after the guard.
    _pass: Pass,
}

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self(sync::Mutex::new(value))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        let _pass = Pass::new();
        let guard = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        MutexGuard { guard, mutex: self, _pass }
    }
}

impl<T: fmt::Debug> fmt::Debug for Mutex<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lock().fmt(f)
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.guard
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.guard
    }
}

/// A condition variable whose waiters do not hold up a fork. It counts its notifications.
#[derive(Default)]
pub struct Condvar(AtomicU32);

impl Condvar {
    pub const fn new() -> Self {
        Self(AtomicU32::new(0))
    }

    /// Unlocks until it is notified or `timeout` has passed. It may return sooner.
    pub fn wait<'a, T>(&self, guard: MutexGuard<'a, T>, timeout: Duration) -> MutexGuard<'a, T> {
        let (seen, mutex) = (self.0.load(Relaxed), guard.mutex);
        drop(guard);
        let tv_sec = timeout.as_secs().try_into().unwrap_or(libc::time_t::MAX);
        let timeout = libc::timespec { tv_sec, tv_nsec: timeout.subsec_nanos().into() };
        self.futex(libc::FUTEX_WAIT, seen, Some(&timeout));
        mutex.lock()
    }

    /// Waits for as long as `condition` holds, and at most for `timeout`.
    pub fn wait_while<'a, T>(
        &self,
        mut guard: MutexGuard<'a, T>,
        timeout: Duration,
        condition: impl Fn(&T) -> bool,
    ) -> MutexGuard<'a, T> {
        let start = Instant::now();
        while condition(&guard)
            && let Some(left) = timeout.checked_sub(start.elapsed())
        {
            guard = self.wait(guard, left);
        }
        guard
    }

    pub fn notify_all(&self) {
        self.0.fetch_add(1, Relaxed);
        self.futex(libc::FUTEX_WAKE, i32::MAX as u32, None);
    }

    fn futex(&self, operation: libc::c_int, value: u32, timeout: Option<&libc::timespec>) {
        let operation = operation | libc::FUTEX_PRIVATE_FLAG;
        let timeout = timeout.map_or(ptr::null(), ptr::from_ref);
        // SAFETY: the system only reads the word and the timeout, which outlive the call.
        unsafe { libc::syscall(libc::SYS_futex, self.0.as_ptr(), operation, value, timeout) };
    }
}
