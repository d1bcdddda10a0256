//! What a caller asks of a context's requests, and what other threads may do to one under way.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::sys::generation;

use super::station::in_callback;
use crate::error::{Error, Result, error};
use crate::plan::{Step, Watcher};
use crate::sys::{Condvar, Mutex};

/// Tells the caller how a request ended. It is given the argument of the context's terms.
pub(crate) type Callback = Arc<dyn Fn(usize, Result<()>) + Send + Sync>;

/// What holds for each request of a context.
#[derive(Default)]
pub(crate) struct Terms {
    pub callback: Option<Callback>,
    pub argument: usize,
    /// How long a submitter waits for a place in a full queue.
    pub queue_timeout: Option<Duration>,
    /// How long a request may take, from the call that makes it.
    pub timeout: Option<Duration>,
}

/// The moment `time` from now. One beyond the clock's range never comes.
pub(super) fn after(time: Option<Duration>) -> Option<Instant> {
    time.and_then(|time| Instant::now().checked_add(time))
}

#[derive(Default)]
struct Status {
    /// While a request runs in the background, the generation of the process that runs it.
    pending: Option<usize>,
    /// Why the last request failed.
    failure: Option<Error>,
    /// The first error of the accepted requests that ended since it was last taken.
    first_failure: Option<Error>,
}

/// The part of a context that can be reached while its request is held.
#[derive(Default)]
pub(crate) struct Flight {
    is_cancelled: AtomicBool,
    status: Mutex<Status>,
    has_ended: Condvar,
}

impl Flight {
    /// Makes the request that is under way, if there is one, end at its next check.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
    }

    /// Forgets a cancellation that came too late for the last request.
    pub(super) fn renew(&self) {
        self.is_cancelled.store(false, Ordering::Relaxed);
    }

    /// Notes that a request goes on in the background.
    pub(super) fn begin(&self) {
        self.status.lock().pending = Some(generation());
    }

    /// Ends that request. Whoever sees the context that `release` frees also sees the outcome.
    pub(super) fn end(&self, outcome: &Result<()>, was_accepted: bool, release: impl FnOnce()) {
        let (mut status, failure) = (self.status.lock(), outcome.clone().err());
        let first_failure =
            status.first_failure.take().or(failure.clone().filter(|_| was_accepted));
        *status = Status { pending: None, failure, first_failure };
        release();
        drop(status);
        self.has_ended.notify_all();
    }

    /// The outcome of the last request in the background, unless it outlasts `timeout`.
    pub fn wait(&self, timeout: Option<Duration>) -> Option<Result<()>> {
        self.wait_and(timeout, |status| status.failure.clone())
    }

    /// Waits for the request in the background, and takes the first error that is left to report.
    pub fn synchronize(&self) -> Option<Result<()>> {
        self.wait_and(None, |status| status.first_failure.take())
    }

    fn wait_and(
        &self,
        timeout: Option<Duration>,
        failure: fn(&mut Status) -> Option<Error>,
    ) -> Option<Result<()>> {
        let status = self.status.lock();
        if status.pending.is_some_and(|born| born != generation()) {
            return Some(Err(error!(
                Failure,
                "the request stayed with the parent of this process"
            )));
        }
        // The request may be queued behind the callback.
        let timeout = if in_callback() { Duration::ZERO } else { timeout.unwrap_or(Duration::MAX) };
        let mut status = self.has_ended.wait_while(status, timeout, |s| s.pending.is_some());
        status.pending.is_none().then(|| failure(&mut status).map_or(Ok(()), Err))
    }
}

/// What may end one request early.
#[derive(Clone, Copy)]
pub(super) struct Limits<'a> {
    pub flight: &'a Flight,
    pub deadline: Option<Instant>,
}

impl Limits<'_> {
    pub fn check(self) -> Result<()> {
        if self.flight.is_cancelled.load(Ordering::Relaxed) {
            return Err(error!(Timeout, "the request was cancelled"));
        }
        match self.deadline.and_then(|deadline| Instant::now().checked_duration_since(deadline)) {
            Some(late) => Err(error!(Timeout, "the request's deadline passed {late:.1?} ago")),
            None => Ok(()),
        }
    }
}

impl Watcher for Limits<'_> {
    fn before(&mut self, _: Option<&Step>) -> Result<()> {
        self.check()
    }
}
