//! Keeps a fork from leaving a lock held by a thread that the child does not have.
//!
//! There is one gate, which threads share and a fork takes alone. Every [`Mutex`] is locked inside
//! it, and whatever is held for longer is built on a `Mutex` and knows its holder.

#![expect(unsafe_code, reason = "only libc can watch forks")]

use std::any::Any;
use std::cell::Cell;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{PoisonError, RwLock, RwLockReadGuard};

use crossbeam_utils::CachePadded;

use super::Mutex;

/// A fork takes all its shards and a thread one, so that threads seldom share a cache line.
static GATE: [CachePadded<RwLock<()>>; 16] = [const { CachePadded::new(RwLock::new(())) }; _];

/// Locks a table for writing, and gives the guard.
type Hold = &'static (dyn Fn() -> Box<dyn Any> + Sync);

static TABLES: Mutex<Vec<Hold>> = Mutex::new(Vec::new());

static NEXT_THREAD: AtomicU64 = AtomicU64::new(1);
/// The threads below this number began in an ancestor of this process.
static FIRST_THREAD: AtomicU64 = AtomicU64::new(0);
/// The one of those that made the last fork.
static FORKING_THREAD: AtomicU64 = AtomicU64::new(0);

/// It has no destructor, so exit handlers can still use it.
type Kept<T> = Cell<Option<ManuallyDrop<T>>>;

thread_local! {
    static DEPTH: Cell<usize> = const { Cell::new(0) };
    static SHARE: Kept<RwLockReadGuard<'static, ()>> = const { Cell::new(None) };
    static HELD: Kept<Vec<Box<dyn Any>>> = const { Cell::new(None) };
}

/// A stay inside the gate. One thread's stays may overlap, and end in any order.
pub(super) struct Pass(PhantomData<*const ()>);

impl Pass {
    pub fn new() -> Self {
        if DEPTH.replace(DEPTH.get() + 1) == 0 {
            let share = GATE[this_thread() as usize % GATE.len()].read();
            SHARE.set(Some(ManuallyDrop::new(share.unwrap_or_else(PoisonError::into_inner))));
        }
        Self(PhantomData)
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        if DEPTH.replace(DEPTH.get() - 1) == 1 {
            drop(SHARE.take().map(ManuallyDrop::into_inner));
        }
    }
}

/// Calls `work`, of which a child sees all or nothing. The rules of a [`Mutex`] hold for it.
pub fn without_forks<T>(work: impl FnOnce() -> T) -> T {
    let _pass = Pass::new();
    work()
}

/// Has each fork take the lock of a table, which lives for ever.
pub(super) fn held_across_forks<T: Send + Sync>(table: T) -> &'static RwLock<T> {
    let table = &*Box::leak(Box::new(RwLock::new(table)));
    TABLES.lock().push(Box::leak(Box::new(move || Box::new(table.write()) as Box<dyn Any>)));
    table
}

/// A number above 0 that tells the calling thread from all others, past and present.
pub fn this_thread() -> u64 {
    thread_local!(static NUMBER: u64 = NEXT_THREAD.fetch_add(1, Relaxed));
    NUMBER.with(|number| *number)
}

/// Whether no fork has left the thread with this number behind.
pub(super) fn has_survived(thread: u64) -> bool {
    thread >= FIRST_THREAD.load(Relaxed) || thread == FORKING_THREAD.load(Relaxed)
}

super::at_load!(watch);

extern "C" fn watch() {
    // SAFETY: the handlers are plain functions, in a library that is never unloaded.
    unsafe { libc::pthread_atfork(Some(before), Some(after), Some(in_child)) };
}

extern "C" fn before() {
    let mut held: Vec<Box<dyn Any>> = vec![Box::new(GATE.each_ref().map(|shard| shard.write()))];
    // This thread has the gate to itself, and so is inside it.
    DEPTH.set(1);
    held.extend(TABLES.lock().iter().map(|hold| hold()));
    DEPTH.set(0);
    HELD.set(Some(ManuallyDrop::new(held)));
}

extern "C" fn after() {
    drop(HELD.take().map(ManuallyDrop::into_inner));
}

extern "C" fn in_child() {
    FORKING_THREAD.store(this_thread(), Relaxed);
    FIRST_THREAD.store(NEXT_THREAD.load(Relaxed), Relaxed);
    after();
}
