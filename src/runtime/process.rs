//! What all threads share, behind one lock that a fork cannot leave held.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard, Weak};

use once_cell::sync::Lazy;

use super::directory::Directory;
use super::executor::Leaving;
use super::handle::{Handle, Objects};
use super::interpreter::Names;
use super::profiler::Event;
use crate::plan::SharedArena;

/// The tables of the process.
///
/// The lock is held for one look-up or change. No other lock is taken under it, and nothing that
/// owns a handle is dropped under it.
#[derive(Default)]
pub(crate) struct Process {
    pub(super) objects: Objects,
    /// The singleton.
    pub(super) current: Handle,
    pub(super) ports: Directory,
    pub(super) interpreted: Names,
    /// What the profiler has gathered.
    pub(super) events: Vec<Event>,
    /// The threads that were told to end, and have not been joined.
    pub(super) leaving: Vec<Leaving>,
    /// The arenas that computations share, by name.
    pub(super) arenas: HashMap<String, Weak<SharedArena>>,
    /// The addresses of the blocks that callers have allocated and not freed.
    pub(crate) allocations: HashSet<usize>,
}

static PROCESS: Lazy<RwLock<Process>> = Lazy::new(|| {
    hold_across_forks();
    RwLock::default()
});

pub(crate) fn read() -> RwLockReadGuard<'static, Process> {
    PROCESS.read().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn write() -> RwLockWriteGuard<'static, Process> {
    PROCESS.write().unwrap_or_else(PoisonError::into_inner)
}

/// Makes a forking thread take the lock, so that the child gets whole tables and a free lock.
#[expect(unsafe_code, reason = "only libc can watch forks")]
fn hold_across_forks() {
    thread_local! {
        static HELD: Cell<Option<RwLockWriteGuard<'static, Process>>> = const { Cell::new(None) };
    }
    extern "C" fn before() {
        let _ = HELD.try_with(|held| held.set(Some(write())));
    }
    extern "C" fn after() {
        let _ = HELD.try_with(Cell::take);
    }
    // SAFETY: the handlers are plain functions, in a library that is never unloaded.
    unsafe { libc::pthread_atfork(Some(before), Some(after), Some(after)) };
}
