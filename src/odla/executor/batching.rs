//! The executor with one thread. It takes the requests that are waiting, and runs as one batch
//! those that the policy and the model allow.

use std::mem;
use std::sync::Arc;

use super::flight::Limits;
use super::station::{Inbox, Line};
use super::ticket::{Queued, Service};
use crate::engine::{Job, Merger, Program, Workspace};
use crate::error::{Result, error};
use crate::odla::catching;
use crate::odla::model::Model;
use crate::plan::{Input, Step, Watcher};

/// Warming up plans for no more batch sizes than this, so that the plan cache has room for others.
const WARM_BATCHES: usize = 16;

/// Starts the thread.
pub(super) fn staff(
    line: &Arc<Line<Queued>>,
    inbox: Inbox<Queued>,
    service: Service,
) -> Result<()> {
    line.spawn("odla-executor", move || {
        let limit = service.model.policy.merge_limit;
        let (mut batcher, mut requests) =
            (Batcher { service, merger: Merger::default(), statics: 0 }, Vec::new());
        while let Some(first) = inbox.next() {
            requests.push(first);
            inbox.take_waiting(limit - 1, &mut requests);
            let woken = requests.len();
            batcher.serve(&mut requests);
            // Clients that have their answers need a core to ask again. Without one, they stay out
            // of the next batch, and the load settles into two batches of half the size.
            if woken > 1 {
                std::thread::yield_now();
            }
        }
    })
}

struct Batcher {
    service: Service,
    merger: Merger,
    /// The serial number of the static arguments that the merger's proofs are for.
    statics: u64,
}

impl Batcher {
    /// Brings all the requests to their end.
    fn serve(&mut self, requests: &mut Vec<Queued>) {
        requests.iter().for_each(|request| self.service.start(request));
        if requests.len() == 1 {
            return self.run_singly(requests.drain(..));
        }
        let groups = self.sort(requests.drain(..));
        for mut group in groups {
            match self.run_merged(&mut group) {
                Some(outcomes) => group
                    .into_iter()
                    .zip(outcomes)
                    .for_each(|(request, outcome)| self.service.finish(request, outcome)),
                None => self.run_singly(group),
            }
        }
    }

    fn run_singly(&self, requests: impl IntoIterator<Item = Queued>) {
        for mut request in requests {
            let outcome = request.ticket.run(&self.service.model);
            self.service.finish(request, outcome);
        }
    }

    /// Groups the requests whose inputs fit together, and ends those that cannot run.
    fn sort(&self, requests: impl Iterator<Item = Queued>) -> Vec<Vec<Queued>> {
        let (model, mut groups) = (&self.service.model, Vec::<Vec<Queued>>::new());
        for mut request in requests {
            if request.ticket.parts().0.runs_alone(model) {
                self.run_singly([request]);
                continue;
            }
            let place = request.ticket.attempt(|own, _| {
                own.prepare(model)?;
                let (statics, inputs) = (own.statics.serial(), own.job().inputs);
                Ok(groups.iter_mut().position(|group| {
                    group[0].ticket.parts().0.statics.serial() == statics
                        && Merger::fit_together(&model.program, inputs_of(&mut group[0]), inputs)
                }))
            });
            match place {
                Ok(Some(group)) => groups[group].push(request),
                Ok(None) => groups.push(vec![request]),
                Err(error) => self.service.finish(request, Err(error)),
            }
        }
        groups
    }

    /// The outcome of each request of a group, if they could be run as one batch. A batch that
    /// fails does not say whose fault that was, so it gives none.
    fn run_merged(&mut self, group: &mut [Queued]) -> Option<Vec<Result<()>>> {
        let statics = group[0].ticket.parts().0.statics.clone();
        if mem::replace(&mut self.statics, statics.serial()) != statics.serial() {
            self.merger = Merger::default();
        }
        let (model, merger) = (&self.service.model, &mut self.merger);
        let run = || {
            let program = statics.program(model)?;
            if group.len() == 1 || !merger.can_merge(program, inputs_of(&mut group[0])) {
                return Ok(None);
            }
            let parts = group.iter_mut().map(|request| request.ticket.parts());
            let (mut jobs, limits): (Vec<_>, _) =
                parts.map(|(request, limits)| (request.job(), limits)).unzip();
            Model::work(model.policy.threads, &mut WhileWanted(limits), |watcher| {
                merger.run(program, &mut jobs, watcher).map(Some)
            })
        };
        let outcomes = catching(run).ok()??;
        self.service.counters.merge(group.len());
        let deliver = |(request, outcome): (&mut Queued, Result<()>)| {
            outcome?;
            request.ticket.attempt(|request, _| request.deliver(&model.signature))
        };
        Some(group.iter_mut().zip(outcomes).map(deliver).collect())
    }
}

fn inputs_of(request: &mut Queued) -> &[Input] {
    request.ticket.parts().0.job().inputs
}

/// Ends a batch when none of its requests is wanted any more.
struct WhileWanted<'a>(Vec<Limits<'a>>);

impl Watcher for WhileWanted<'_> {
    fn before(&mut self, _: Option<&Step>) -> Result<()> {
        // Each that has expired is dropped, so that its error is not made again at every step.
        while let [.., last] = self.0[..]
            && let Err(error) = last.check()
        {
            self.0.pop();
            if self.0.is_empty() {
                return Err(error);
            }
        }
        Ok(())
    }
}

/// Makes the plans for batches of requests like one with these inputs.
pub(super) fn plan_batches(model: &Model, program: &Program, inputs: &[Input]) {
    /// A run has its plan when it comes to its first step.
    struct Halt;
    impl Watcher for Halt {
        fn before(&mut self, _: Option<&Step>) -> Result<()> {
            Err(error!(Failure, "only the plan was wanted"))
        }
    }

    let (limit, mut merger) = (model.policy.merge_limit.min(WARM_BATCHES), Merger::default());
    if limit > 1 && merger.can_merge(program, inputs) {
        let mut workspaces: Vec<_> = (0..limit).map(|_| Workspace::default()).collect();
        let job = |workspace| Job { inputs, outputs: &[], workspace };
        let mut jobs: Vec<_> = workspaces.iter_mut().map(job).collect();
        for count in 2..=limit {
            drop(merger.run(program, &mut jobs[..count], &mut Halt));
        }
    }
}
