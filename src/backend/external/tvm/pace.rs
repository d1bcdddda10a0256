//! Finds the kernels that are too short to share between threads.
//!
//! TVM makes a loop parallel however short it is, and a module does not say how much work a kernel
//! has. So its first calls are timed. The number of tasks has no effect on the results.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use odla_kernels::Team;

/// Below these nanoseconds on one thread, a fork and join costs about what it saves.
const WORTH_A_FORK: u32 = 4_000;
/// A kernel that takes a team longer than this is never tried on one thread.
const WORTH_A_TRY: u32 = 10 * WORTH_A_FORK;
/// The calls that are timed each way. The fastest counts, since the first finds everything cold.
const TRIES: u32 = 4;

/// What the first calls of one kernel took.
#[derive(Debug)]
pub(super) struct Pace {
    calls: AtomicU32,
    /// In nanoseconds.
    shared: AtomicU32,
    alone: AtomicU32,
}

/// A call that is being timed.
#[derive(Clone, Copy)]
struct Trial {
    is_alone: bool,
    start: Instant,
}

impl Pace {
    pub fn new() -> Self {
        Self { calls: 0.into(), shared: u32::MAX.into(), alone: u32::MAX.into() }
    }

    /// Calls `kernel` with `team`, or with none if it is better left on this thread.
    #[inline]
    pub fn run<T>(&self, team: &Team, kernel: impl FnOnce(Option<&Team>) -> T) -> T {
        let is_settled = self.calls.load(Relaxed) >= 2 * TRIES || team.threads() == 1;
        let trial = (!is_settled).then(|| self.begin());
        let is_short = || self.alone.load(Relaxed) < WORTH_A_FORK;
        let is_alone = trial.map_or_else(is_short, |trial| trial.is_alone);
        let result = kernel((!is_alone).then_some(team));
        if let Some(trial) = trial {
            self.end(trial);
        }
        result
    }

    #[cold]
    fn begin(&self) -> Trial {
        let calls = self.calls.fetch_add(1, Relaxed);
        let is_alone = calls >= TRIES && self.shared.load(Relaxed) < WORTH_A_TRY;
        Trial { is_alone, start: Instant::now() }
    }

    #[cold]
    fn end(&self, Trial { is_alone, start }: Trial) {
        let time = start.elapsed().as_nanos().try_into().unwrap_or(u32::MAX);
        if is_alone { &self.alone } else { &self.shared }.fetch_min(time, Relaxed);
    }
}
