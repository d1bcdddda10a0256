//! What all threads share, behind one lock that a fork cannot leave held.

use std::collections::{HashMap, HashSet};
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard, Weak};

use super::directory::Directory;
use super::executor::Leaving;
use super::handle::{Handle, Objects};
use super::interpreter::Names;
use super::profiler::Event;
use crate::plan::SharedArena;
use crate::sys::{Lazy, held_across_forks};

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

static PROCESS: Lazy<&RwLock<Process>> = Lazy::new(|| held_across_forks(Process::default()));

pub(crate) fn read() -> RwLockReadGuard<'static, Process> {
    PROCESS.read().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn write() -> RwLockWriteGuard<'static, Process> {
    PROCESS.write().unwrap_or_else(PoisonError::into_inner)
}
