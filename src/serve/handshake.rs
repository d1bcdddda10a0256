//! The handshake between the threads of an executor and those that feed and end it.
//!
//! ```text
//! RUNNING --mark_done--> MARK_DONE --the last thread_done--> DONE
//! ```
//!
//! The way into the queue exists only while RUNNING, and is used only under the lock. So a request
//! is either refused or in the queue before that closes, and the threads empty it before they end.
//!
//! tests/handshake.rs checks this file with loom, which is why it imports its locks from `super::sync`.

use std::mem;
use std::sync::PoisonError;
use std::time::Instant;

use super::sync::{Condvar, Mutex, MutexGuard};

/// What a submitter does when the queue is full.
#[derive(Clone, Copy, Debug)]
pub enum Patience {
    /// Waits for room until then, or else without end.
    Until(Option<Instant>),
    /// Goes beyond the capacity: a callback cannot wait for its own thread to make room.
    Overdraw,
}

/// Why a request was not queued.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Full,
    Closed,
}

enum Phase<Q> {
    /// With the way into the queue, which closes it when dropped.
    Running(Q),
    MarkDone,
    Done,
}

struct State<Q, T> {
    phase: Phase<Q>,
    /// The free places in the queue; negative if it is overdrawn.
    room: isize,
    /// The submitters that wait for a place.
    blocked: usize,
    /// The threads that have yet to answer.
    working: usize,
    threads: Vec<T>,
}

/// The state of a queue `Q` and of the threads `T` that serve it.
pub struct Handshake<Q, T> {
    state: Mutex<State<Q, T>>,
    has_room: Condvar,
    is_done: Condvar,
}

impl<Q, T> Handshake<Q, T> {
    pub fn new(queue: Q, capacity: usize) -> Self {
        let (phase, room) = (Phase::Running(queue), capacity.try_into().unwrap_or(isize::MAX));
        let state = Mutex::new(State { phase, room, blocked: 0, working: 0, threads: Vec::new() });
        Self { state, has_room: Condvar::new(), is_done: Condvar::new() }
    }

    fn lock(&self) -> MutexGuard<'_, State<Q, T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds a thread, which must call [`Self::thread_done`] once the queue is closed and empty.
    pub fn enlist(&self, thread: T) {
        let mut state = self.lock();
        state.working += 1;
        state.threads.push(thread);
    }

    /// Takes a place in the queue, and has `send` fill it.
    pub fn admit(&self, patience: Patience, send: impl FnOnce(&Q)) -> Result<(), Refusal> {
        let mut state = self.lock();
        loop {
            let Phase::Running(queue) = &state.phase else { return Err(Refusal::Closed) };
            let (Patience::Until(limit), ..=0) = (patience, state.room) else {
                send(queue);
                state.room -= 1;
                return Ok(());
            };
            let left = limit.map(|limit| limit.saturating_duration_since(Instant::now()));
            if left.is_some_and(|left| left.is_zero()) {
                return Err(Refusal::Full);
            }
            state.blocked += 1;
            state = match left {
                Some(left) => {
                    self.has_room.wait_timeout(state, left).unwrap_or_else(|e| e.into_inner()).0
                }
                None => self.has_room.wait(state).unwrap_or_else(PoisonError::into_inner),
            };
            state.blocked -= 1;
        }
    }

    /// Frees the places of requests that a thread has taken from the queue.
    pub fn taken(&self, count: usize) {
        let mut state = self.lock();
        state.room = state.room.saturating_add_unsigned(count);
        let woken = state.blocked.min(count);
        drop(state);
        (0..woken).for_each(|_| self.has_room.notify_one());
    }

    /// Closes the queue and, if `wait` is set, waits until every thread has answered.
    /// The first caller is given the threads to join.
    pub fn mark_done(&self, wait: bool) -> Vec<T> {
        let mut state = self.lock();
        state.phase = if state.working == 0 { Phase::Done } else { Phase::MarkDone };
        self.has_room.notify_all();
        let threads = mem::take(&mut state.threads);
        while wait && !matches!(state.phase, Phase::Done) {
            state = self.is_done.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
        threads
    }

    /// A thread's answer: it has finished all that it accepted.
    pub fn thread_done(&self) {
        let mut state = self.lock();
        state.working -= 1;
        if state.working == 0 {
            state.phase = Phase::Done;
            self.is_done.notify_all();
            self.has_room.notify_all();
        }
    }
}
