//! The fork-join pool.
//!
//! A [`Pool`] is a budget of threads and the workers to fill it. A [`Team`] leases workers for one
//! model run and spreads each step over them. No lock is taken, so a fork cannot leave one held.

mod crew;
mod float_mode;
mod job;
mod team;

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::thread::{Builder, JoinHandle};
use std::{io, ptr};

use crew::Crew;
pub use float_mode::{FloatMode, FloatModeGuard};
pub use team::Team;

use crate::os::{self, with_signals_blocked};

/// Starts a worker's thread.
pub type Spawn = fn(Builder, Box<dyn FnOnce() + Send>) -> io::Result<JoinHandle<()>>;

/// A budget of threads, shared by everything that runs on it. Workers start on first use.
#[derive(Debug)]
pub struct Pool {
    threads: usize,
    spawn: Spawn,
    /// From `Arc::into_raw`. A forked child replaces it and leaks the old one.
    crew: AtomicPtr<Crew>,
}

impl Pool {
    /// The size of the largest pool.
    pub const MAX_THREADS: usize = 256;

    /// A pool that keeps up to `threads` threads busy, callers included.
    ///
    /// The count is clamped to between 1 and [`Self::MAX_THREADS`].
    pub fn new(threads: usize) -> Self {
        Self::with_spawn(threads, |builder, body| with_signals_blocked(|| builder.spawn(body)))
    }

    /// Like [`Self::new`], with workers that `spawn` starts.
    pub fn with_spawn(threads: usize, spawn: Spawn) -> Self {
        os::watch_forks();
        let threads = threads.clamp(1, Self::MAX_THREADS);
        let crew = Arc::into_raw(Crew::new(threads, spawn)).cast_mut();
        Self { threads, spawn, crew: AtomicPtr::new(crew) }
    }

    /// The budget.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// A team of at most `max_threads` threads, led by the calling thread.
    pub fn team(&self, max_threads: usize) -> Team<'_> {
        Team::new(self, max_threads.clamp(1, self.threads))
    }

    /// Counts the calling thread against the budget while the result lives.
    ///
    /// A thread counts once, however many seats and teams it holds.
    pub fn seat(&self) -> Seat {
        let crew = self.crew();
        let outer = SEATED.replace(Arc::as_ptr(&crew));
        if outer != Arc::as_ptr(&crew) {
            crew.enter();
        }
        Seat { crew, outer }
    }

    /// The workers of this process: a forked child has none of its parent's threads.
    fn crew(&self) -> Arc<Crew> {
        loop {
            let current = self.crew.load(Ordering::Acquire);
            // SAFETY: the pointer came from `Arc::into_raw`, and only `drop` gives that count up.
            let crew = unsafe {
                Arc::increment_strong_count(current);
                Arc::from_raw(current)
            };
            if crew.is_of_this_process() {
                return crew;
            }
            let fresh = Arc::into_raw(Crew::new(self.threads, self.spawn)).cast_mut();
            let swap =
                self.crew.compare_exchange(current, fresh, Ordering::AcqRel, Ordering::Acquire);
            if swap.is_err() {
                // SAFETY: `fresh` came from `Arc::into_raw` just above and was never shared.
                drop(unsafe { Arc::from_raw(fresh) });
            }
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // SAFETY: the pointer came from `Arc::into_raw` and is not used again.
        unsafe { Arc::from_raw(*self.crew.get_mut()) }.dismiss();
    }
}

thread_local! {
    /// The crew whose budget counts this thread.
    static SEATED: Cell<*const Crew> = const { Cell::new(ptr::null()) };
}

/// One thread's share of a pool's budget; see [`Pool::seat`].
#[derive(Debug)]
#[must_use = "the thread counts only while the seat lives"]
pub struct Seat {
    crew: Arc<Crew>,
    outer: *const Crew,
}

impl Drop for Seat {
    fn drop(&mut self) {
        if self.outer != Arc::as_ptr(&self.crew) {
            SEATED.set(self.outer);
            self.crew.leave();
        }
    }
}
