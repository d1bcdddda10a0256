//! What other threads can learn of a context's requests in the background.

use std::time::Duration;

use crate::error::{Error, Result, error};
use crate::serve::in_callback;
use crate::sys::{Condvar, Mutex, generation};

#[derive(Default)]
struct State {
    /// While a request runs in the background, the generation of the process that runs it.
    pending: Option<usize>,
    /// Why the last request failed.
    failure: Option<Error>,
    /// The first error of the requests that were accepted, until a wait has reported it.
    unreported: Option<Error>,
}

#[derive(Default)]
pub struct RequestStatus {
    state: Mutex<State>,
    has_ended: Condvar,
}

impl RequestStatus {
    /// Notes that a request goes on in the background.
    pub(super) fn begin(&self) {
        self.state.lock().pending = Some(generation());
    }

    /// Ends that request. Whoever sees the context that `release` frees also sees the outcome.
    pub(super) fn end(&self, failure: Option<Error>, was_accepted: bool, release: impl FnOnce()) {
        let mut state = self.state.lock();
        let unreported = state.unreported.take().or(failure.clone().filter(|_| was_accepted));
        *state = State { pending: None, failure, unreported };
        release();
        drop(state);
        self.has_ended.notify_all();
    }

    /// Waits for the request, unless it outlasts `timeout`. The outcome is the first error that is
    /// yet to be reported, or else that of the last request.
    pub fn wait(&self, timeout: Duration) -> Option<Result<()>> {
        let state = self.state.lock();
        if state.pending.is_some_and(|born| born != generation()) {
            return Some(Err(error!(
                Failure,
                "the request stayed with the parent of this process"
            )));
        }
        // The request may be queued behind the callback.
        let timeout = if in_callback() { Duration::ZERO } else { timeout };
        let mut state = self.has_ended.wait_while(state, timeout, |state| state.pending.is_some());
        let has_ended = state.pending.is_none();
        has_ended.then(|| state.unreported.take().or(state.failure.clone()).map_or(Ok(()), Err))
    }
}
