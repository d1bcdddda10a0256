//! A request on its way through an executor.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Deserialize;

use super::counters::Counters;
use super::profiler::Timer;
use super::workers::as_callback;
use crate::engine::StageSplit;
use crate::error::{Result, catching};
use crate::session::{Model, RunOptions, Session};
use crate::sys::FloatMode;

/// Who runs the requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// The caller.
    #[default]
    Sequence,
    /// One thread, which merges those that are waiting.
    Parallel,
    /// A thread for each stage.
    Pipeline,
    /// The same, and a caller who has set a callback does not wait.
    PipelineAsync,
}

impl Mode {
    pub fn is_pipeline(self) -> bool {
        matches!(self, Self::Pipeline | Self::PipelineAsync)
    }
}

/// How an executor runs its model.
#[derive(Clone)]
pub struct Policy {
    pub mode: Mode,
    /// The batches that each bound buffer holds.
    pub batches_in_buffer: usize,
    /// The most requests that may share a run.
    pub merge_limit: usize,
    pub queue_capacity: usize,
    /// The stages, if it is a pipeline.
    pub split: Option<Arc<StageSplit>>,
}

/// All that an executor needs of a caller.
#[derive(Default)]
pub struct Request {
    pub session: Session,
    pub options: RunOptions,
    /// How long a submitter waits for a place in a full queue.
    pub queue_timeout: Option<Duration>,
}

/// Lends a request to an executor.
pub trait Client: Send + 'static {
    fn request(&mut self) -> &mut Request;

    /// Is called once when the request has ended. It may not wait for any executor.
    fn done(self: Box<Self>, outcome: Result<()>);
}

/// A request that was accepted.
pub struct Queued {
    pub client: Box<dyn Client>,
    pub submitted: Instant,
    /// That of the call that made it, in which the caller's own code runs on any thread.
    pub float_mode: FloatMode,
}

/// A request, whoever holds it.
pub trait Member {
    /// Itself, and the floating-point mode of the call that made it.
    fn parts(&mut self) -> (&mut Request, FloatMode);
}

impl Member for Queued {
    fn parts(&mut self) -> (&mut Request, FloatMode) {
        (self.client.request(), self.float_mode)
    }
}

/// What the threads of one executor share.
pub struct Service {
    pub model: Arc<Model>,
    pub policy: Policy,
    pub counters: Counters,
}

impl Service {
    /// Runs a request on the calling thread, and says whether it has ended.
    pub(super) fn run(&self, member: &mut impl Member) -> Result<bool> {
        let (request, mode) = member.parts();
        let _mode = mode.enter();
        catching(|| request.session.run(&self.model, &mut request.options, Timer::start()))
    }

    /// Gives a request back to its client.
    pub(super) fn finish(&self, queued: Queued, outcome: Result<()>) {
        self.counters.finish(queued.submitted.elapsed(), outcome.is_err());
        let _mode = queued.float_mode.enter();
        as_callback(|| queued.client.done(outcome));
    }
}
