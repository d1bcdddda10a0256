//! The executor with a thread for each stage.
//!
//! A request's values lie in its session, so handing it on moves a few words. One that has failed
//! or finished early still passes every stage: requests end in their order, on the last thread.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicUsize};

use crossbeam_channel::Receiver;

use super::request::{Queued, Service};
use super::workers::Queue;
use crate::backend::cpu;
use crate::engine::{Progress, StageSplit};
use crate::error::Result;

/// The requests that may wait between two stages: enough to even out their pace, and few enough
/// that a slow stage soon holds up the queue.
const BETWEEN_STAGES: usize = 2;

/// A request between stages, with whether it has ended.
type Passing = (Queued, Result<bool>);

/// What the stages share.
struct Pipeline {
    service: Arc<Service>,
    split: Arc<StageSplit>,
    /// The stages that are at work.
    busy: AtomicUsize,
    /// The cost of the last request, if a run is more than one plan.
    expected: AtomicI64,
}

/// Starts the threads. When the queue closes, each ends after the one before it.
pub fn spawn(
    queue: &Arc<Queue<Queued>>,
    service: Arc<Service>,
    split: Arc<StageSplit>,
) -> Result<()> {
    let (count, mut earlier) = (split.count, None::<Receiver<Passing>>);
    let pipeline = Arc::new(Pipeline { service, split, busy: 0.into(), expected: 0.into() });
    (0..count).try_for_each(|stage| {
        let (next, waiting) = crossbeam_channel::bounded(BETWEEN_STAGES);
        let (pipeline, earlier) = (pipeline.clone(), earlier.replace(waiting));
        queue.spawn(&format!("odla-stage-{stage}"), move |queue| {
            let arrival = || match &earlier {
                Some(earlier) => earlier.recv().ok(),
                None => queue.next().map(|request| pipeline.enter(request)),
            };
            while let Some((mut request, mut outcome)) = arrival() {
                if outcome == Ok(false) {
                    outcome = pipeline.advance(&mut request);
                }
                match stage + 1 < count {
                    // The next stage takes requests for as long as this one lives.
                    true => drop(next.send((request, outcome))),
                    false => pipeline.finish(request, outcome.map(drop)),
                }
            }
        })
    })
}

impl Pipeline {
    fn enter(&self, mut request: Queued) -> Passing {
        self.service.counters.start(request.submitted.elapsed());
        let options = &mut request.client.request().options;
        let start = || Progress::new(self.split.clone(), self.expected.load(Relaxed));
        options.progress = (!options.runs_alone()).then(start);
        (request, Ok(false))
    }

    /// Runs one stage of a request.
    fn advance(&self, request: &mut Queued) -> Result<bool> {
        let (_seat, busy) = (cpu::seat(), self.busy.fetch_add(1, Relaxed) + 1);
        let options = &mut request.client.request().options;
        options.threads =
            options.progress.as_ref().map(|_| match self.service.model.program.options().threads {
                // The pool's budget holds the stages to its size. So one more thread than its share
                // lets a stage stand in for another that runs out of requests.
                all if all == cpu::threads() => all / busy + 1,
                capped => (capped / self.split.count).max(1),
            });
        let outcome = self.service.run(request);
        self.busy.fetch_sub(1, Relaxed);
        outcome
    }

    fn finish(&self, mut request: Queued, outcome: Result<()>) {
        let options = &mut request.client.request().options;
        options.threads = None;
        if let (Some(progress), Ok(())) = (options.progress.take(), &outcome)
            && !self.service.model.program.is_one_plan()
        {
            self.expected.store(progress.spent, Relaxed);
        }
        self.service.finish(request, outcome);
    }
}
