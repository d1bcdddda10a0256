//! The executor with a thread for each stage.
//!
//! A request's values lie in its context, so handing it on moves a few words. One that has failed
//! or finished early still passes every stage: requests end in their order, on the last thread.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicUsize};

use super::cuts::{Cuts, Share, cost};
use super::station::{Inbox, Line};
use super::ticket::{Queued, Service};
use crate::backend::cpu;
use crate::engine::Progress;
use crate::error::Result;
use crate::odla::model::Model;
use crate::plan::{Step, Watcher};

/// The requests that may wait between two stages: enough to even out their pace, and few enough
/// that a slow stage soon holds up the queue.
const BETWEEN_STAGES: usize = 2;

/// A request between stages.
struct Passing {
    request: Queued,
    progress: Progress,
    /// The cost of its steps so far.
    spent: Cell<i64>,
    /// Its outcome, once that is known.
    outcome: Option<Result<()>>,
}

/// What the stages share.
struct Pipeline {
    service: Service,
    cuts: Arc<Cuts>,
    /// The stages that are at work.
    busy: AtomicUsize,
    /// The cost of the last request, if a run is more than one plan.
    expected: AtomicI64,
}

/// Starts the threads. When the queue closes, each ends after the one before it.
pub(super) fn staff(
    line: &Arc<Line<Queued>>,
    inbox: Inbox<Queued>,
    service: Service,
    cuts: Arc<Cuts>,
) -> Result<()> {
    let (last, entrance) = (cuts.count() - 1, service.clone());
    let pipeline = Arc::new(Pipeline { service, cuts, busy: 0.into(), expected: 0.into() });
    let enter = move || {
        let request = inbox.next().inspect(|request| entrance.start(request))?;
        Some(Passing { request, progress: Progress::default(), spent: Cell::new(0), outcome: None })
    };
    let mut arrivals: Box<dyn Iterator<Item = Passing> + Send> =
        Box::new(std::iter::from_fn(enter));
    for stage in 0..last {
        let (next, waiting) = crossbeam_channel::bounded(BETWEEN_STAGES);
        // The next stage takes requests for as long as this one lives.
        pipeline.spawn(line, stage, arrivals, move |_, passing| drop(next.send(passing)))?;
        arrivals = Box::new(waiting.into_iter());
    }
    pipeline.spawn(line, last, arrivals, Pipeline::finish)
}

impl Pipeline {
    fn spawn(
        self: &Arc<Self>,
        line: &Arc<Line<Queued>>,
        stage: usize,
        arrivals: impl Iterator<Item = Passing> + Send + 'static,
        pass_on: impl Fn(&Self, Passing) + Send + 'static,
    ) -> Result<()> {
        let pipeline = self.clone();
        line.spawn(&format!("odla-stage-{stage}"), move || {
            for mut passing in arrivals {
                if passing.outcome.is_none() {
                    passing.outcome = pipeline.advance(stage, &mut passing).transpose();
                }
                pass_on(&pipeline, passing);
            }
        })
    }

    /// Runs one stage of a request, and gives `Some` if that was all that was left of it.
    fn advance(&self, stage: usize, passing: &mut Passing) -> Result<Option<()>> {
        let Passing { request, progress, spent, .. } = passing;
        let (model, expected) = (&self.service.model, self.expected.load(Relaxed));
        let _seat = cpu::seat();
        let threads = self.threads_for_one_of(self.busy.fetch_add(1, Relaxed) + 1);
        let advanced = request.ticket.attempt(|request, limits| {
            if request.runs_alone(model) {
                return request.execute(model, &mut { limits }).map(Some);
            }
            if stage == 0 {
                request.prepare(model)?;
            }
            let statics = request.statics.clone();
            let program = statics.program(model)?;
            let mut share = Share { cuts: &self.cuts, stage, spent, expected };
            let is_done = Model::work(threads, &mut (limits, Meter(spent)), |watcher| {
                program.resume(request.job(), watcher, Some((progress, &mut share)))
            })?;
            is_done.then(|| request.deliver(&model.signature)).transpose()
        });
        self.busy.fetch_sub(1, Relaxed);
        advanced
    }

    /// The most threads for one of the `busy` stages that are at work.
    fn threads_for_one_of(&self, busy: usize) -> usize {
        match self.service.model.policy.threads {
            // The pool's budget holds the stages to its size. So one more thread than its share
            // lets a stage stand in for another that runs out of requests.
            all if all == cpu::threads() => all.min(all / busy + 1),
            capped => (capped / self.cuts.count()).max(1),
        }
    }

    fn finish(&self, Passing { request, spent, outcome, .. }: Passing) {
        let outcome = outcome.expect("the last stage takes all that is left");
        if outcome.is_ok() && !self.service.model.program.is_one_plan() {
            self.expected.store(spent.get(), Relaxed);
        }
        self.service.finish(request, outcome);
    }
}

/// Adds up the cost of the steps that run, those inside loops too.
struct Meter<'a>(&'a Cell<i64>);

impl Watcher for Meter<'_> {
    fn after(&mut self, step: &Step) {
        self.0.update(|spent| spent.saturating_add(cost(step)));
    }
}
