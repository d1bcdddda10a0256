//! The parallel loops of TVM's kernels, and the barrier between their tasks.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::{hint, thread};

use odla_kernels::{FloatMode, Pool};

use super::host::{self, fail};
use super::workspace::Loan;
use crate::error::{Error, error, invalid};
use crate::sys::as_library;

/// Polls at the barrier between offers of the core to other threads.
const POLLS: usize = 256;

/// `FTVMParallelLambda`.
pub type Task = unsafe extern "C" fn(c_int, *mut Environment, *mut c_void) -> c_int;

/// `TVMParallelGroupEnv`.
#[repr(C)]
pub struct Environment {
    launch: *const Launch,
    task_count: c_int,
}

struct Launch {
    task: Task,
    data: *mut c_void,
    /// That of the kernel, which its tasks share.
    mode: FloatMode,
    /// The tasks that wait at the barrier.
    waiting: AtomicUsize,
    /// How often the barrier has opened.
    round: AtomicUsize,
    /// Whether a task has ended, after which the barrier cannot open again.
    is_short: AtomicBool,
    failure: OnceLock<Error>,
}

// SAFETY: a kernel launches its tasks for them to share its data.
unsafe impl Sync for Launch {}

impl Launch {
    fn run(&self, index: usize, count: usize) {
        let (_loan, _mode) = (Loan::begin(), self.mode.enter());
        let mut environment = Environment { launch: self, task_count: count as c_int };
        // SAFETY: `launch` was promised that the task takes this data.
        let task = || unsafe { (self.task)(index as c_int, &mut environment, self.data) };
        // The team is busy, so a launch within a task stays on its thread.
        self.end(host::serve(None, task).err());
    }

    fn end(&self, failure: Option<Error>) {
        if let Some(failure) = failure {
            self.failure.get_or_init(|| failure);
        }
        self.is_short.store(true, Release);
    }

    /// Runs task 0, and those from `first` on, which the team has no threads for, on new ones.
    /// Code that TVM generates never asks for so many: it leaves the number to us.
    fn run_with_extra_threads(&self, first: usize, count: usize) {
        thread::scope(|scope| {
            for index in first..count {
                let work = move || self.run(index, count);
                let builder = thread::Builder::new().name("odla-tvm-task".into());
                if let Err(cause) = as_library(|| builder.spawn_scoped(scope, work)) {
                    self.end(Some(error!(Failure, "cannot start task {index}: {cause}")));
                }
            }
            self.run(0, count);
        });
    }

    /// Waits until all `count` tasks do, and says whether they did.
    fn meet(&self, count: usize) -> bool {
        let round = self.round.load(Acquire);
        if self.waiting.fetch_add(1, AcqRel) + 1 == count {
            self.waiting.store(0, Relaxed);
            self.round.fetch_add(1, Release);
            return true;
        }
        loop {
            for _ in 0..POLLS {
                // In this order, since a task may end as soon as it has passed.
                let is_short = self.is_short.load(Acquire);
                let has_opened = self.round.load(Acquire) != round;
                if has_opened || is_short {
                    return has_opened;
                }
                hint::spin_loop();
            }
            thread::yield_now();
        }
    }
}

/// `TVMBackendParallelLaunch`. If `count` is 0, there is a task for each thread that is free.
///
/// # Safety
/// `task` takes `data`, on several threads at once.
pub unsafe extern "C" fn launch(task: Option<Task>, data: *mut c_void, count: c_int) -> c_int {
    const MOST: usize = Pool::MAX_THREADS;
    let (Some(task), Ok(asked @ ..=MOST)) = (task, usize::try_from(count)) else {
        return fail(invalid!(
            "expected a function and 0 to {MOST} tasks to launch, found {count}"
        ));
    };
    let (waiting, round, is_short, failure) = Default::default();
    let launch =
        Launch { task, data, mode: FloatMode::current(), waiting, round, is_short, failure };
    let work = |index, threads| match asked.max(threads) {
        count if index == 0 && count > threads => launch.run_with_extra_threads(threads, count),
        count => launch.run(index, count),
    };
    host::with_team(|team| team.together(if asked == 0 { MOST } else { asked }, work));
    launch.failure.into_inner().map_or(0, fail)
}

/// `TVMBackendParallelBarrier`. If a task ends while others wait, they go on and the launch fails.
///
/// # Safety
/// `environment` is null, or the one that the calling task was given.
pub unsafe extern "C" fn barrier(_: c_int, environment: *const Environment) -> c_int {
    // SAFETY: the caller's contract. A launch outlives its tasks.
    let found =
        unsafe { environment.as_ref().and_then(|e| Some((e.launch.as_ref()?, e.task_count))) };
    let Some((launch, count)) = found else { return fail(invalid!("a barrier needs a launch")) };
    if launch.meet(count as usize) {
        return 0;
    }
    let early = || error!(Failure, "a task ended while others waited at the barrier");
    fail(launch.failure.get_or_init(early).clone())
}
