//! The worker threads, and the count of busy threads that decides whether one can be leased.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU8, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};
use std::{hint, ptr};

use super::job::{Job, Queue};
use super::{FloatMode, Spawn};
use crate::os;

/// How long an idle worker spins: enough to bridge serial steps and back-to-back runs.
const SPIN_TIME: Duration = Duration::from_micros(500);
/// Polls between offers of the core to other threads; some tens of microseconds.
const POLLS: usize = 1024;

// A mailbox goes from IDLE or ASLEEP to POSTED, then either back to IDLE (the caller finished
// first) or through RUNNING to IDLE.
const IDLE: u8 = 0;
const ASLEEP: u8 = 1;
const POSTED: u8 = 2;
const RUNNING: u8 = 3;
const DISMISSED: u8 = 4;

/// The workers of one pool in one process.
#[derive(Debug)]
pub(super) struct Crew {
    generation: usize,
    spawn: Spawn,
    /// Seated callers and leased workers.
    busy: AtomicUsize,
    pub workers: Box<[Worker]>,
}

impl Crew {
    pub fn new(threads: usize, spawn: Spawn) -> Arc<Self> {
        let workers = (1..threads).map(|_| Worker::default()).collect();
        Arc::new(Self { generation: os::generation(), spawn, busy: AtomicUsize::new(0), workers })
    }

    pub fn is_of_this_process(&self) -> bool {
        self.generation == os::generation()
    }

    pub fn enter(&self) {
        self.busy.fetch_add(1, Relaxed);
    }

    pub fn leave(&self) {
        self.busy.fetch_sub(1, Relaxed);
    }

    /// The threads that the budget has room for; negative when it is overdrawn.
    pub fn room(&self) -> isize {
        self.workers.len() as isize + 1 - self.busy.load(Relaxed) as isize
    }

    /// Leases an idle worker, starting its thread if need be.
    pub fn lease(self: &Arc<Self>) -> Option<u8> {
        let index = self.workers.iter().position(|worker| {
            !worker.leased.load(Relaxed) && !worker.leased.swap(true, Acquire)
        })?;
        let worker = &self.workers[index];
        if worker.thread.get().is_none() {
            let crew = Arc::clone(self);
            worker.waker.store(os::processor(), Relaxed);
            let builder = thread::Builder::new().name(format!("odla-worker-{index}"));
            let serve = Box::new(move || crew.workers[index].serve());
            // A worker that cannot start stays marked as leased, so that nobody tries again.
            let handle = (self.spawn)(builder, serve).ok()?;
            worker.thread.get_or_init(|| handle.thread().clone());
        }
        self.enter();
        Some(index as u8)
    }

    pub fn release(&self, index: u8) {
        self.workers[usize::from(index)].leased.store(false, Release);
        self.leave();
    }

    /// Ends the threads. No job may be running.
    pub fn dismiss(&self) {
        self.workers.iter().for_each(|worker| worker.signal(DISMISSED));
    }
}

/// A thread and its mailbox. All that a fork and join touches is in one cache line.
#[derive(Debug, Default)]
#[repr(align(128))]
pub(super) struct Worker {
    state: AtomicU8,
    leased: AtomicBool,
    /// The processor of the thread that last woke it.
    waker: AtomicI32,
    slot: AtomicUsize,
    job: AtomicPtr<()>,
    pub queue: Queue,
    thread: OnceLock<Thread>,
}

impl Worker {
    /// Invites the worker to fill `slot` of `job`.
    ///
    /// # Safety
    /// The caller holds the lease, and calls [`Self::recall`] before `job` moves or ends.
    pub unsafe fn post(&self, job: &Job, slot: usize) {
        self.job.store(ptr::from_ref(job).cast_mut().cast(), Relaxed);
        self.slot.store(slot, Relaxed);
        self.signal(POSTED);
    }

    /// Withdraws the invitation, or waits for the worker if it has accepted.
    pub fn recall(&self) {
        let withdraw = || self.state.compare_exchange(POSTED, IDLE, Relaxed, Relaxed).is_ok();
        if self.state.load(Relaxed) == POSTED && withdraw() {
            return;
        }
        while !poll(|| self.state.load(Acquire) != RUNNING) {}
    }

    fn signal(&self, state: u8) {
        if self.state.swap(state, AcqRel) == ASLEEP
            && let Some(thread) = self.thread.get()
        {
            self.waker.store(os::processor(), Relaxed);
            thread.unpark();
        }
    }

    fn serve(&self) {
        let _mode = FloatMode::IEEE.enter();
        self.step_aside();
        loop {
            self.wait();
            match self.state.compare_exchange(POSTED, RUNNING, Acquire, Relaxed) {
                Ok(_) => {
                    // SAFETY: the poster keeps the job alive until the state leaves RUNNING.
                    let job = unsafe { &*self.job.load(Relaxed).cast::<Job>() };
                    job.work(self.slot.load(Relaxed));
                    self.state.store(IDLE, Release);
                }
                Err(DISMISSED) => return,
                Err(_) => {}
            }
        }
    }

    /// In a virtual machine, Linux often wakes a thread beside its waker although a processor is idle,
    /// and leaves it there for many milliseconds.
    fn step_aside(&self) {
        let own = os::processor();
        if own == self.waker.load(Relaxed) {
            os::leave_processor(own);
        }
    }

    /// Spins, then sleeps, until the mailbox has had news.
    fn wait(&self) {
        let mut idle_since = None;
        while !poll(|| self.state.load(Relaxed) != IDLE) {
            if idle_since.get_or_insert_with(Instant::now).elapsed() > SPIN_TIME {
                if self.state.compare_exchange(IDLE, ASLEEP, Relaxed, Relaxed).is_ok() {
                    while self.state.load(Relaxed) == ASLEEP {
                        thread::park();
                    }
                    self.step_aside();
                }
                return;
            }
        }
    }
}

/// Polls `ready` for a short while. If it stays false, the awaited thread may need this core.
fn poll(ready: impl Fn() -> bool) -> bool {
    for _ in 0..POLLS {
        if ready() {
            return true;
        }
        hint::spin_loop();
    }
    thread::yield_now();
    false
}
