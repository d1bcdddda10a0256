//! The executor with one thread, and dynamic batching. It takes the requests that are waiting, and
//! runs as one batch those that the policy and the model allow.

use std::iter::zip;
use std::sync::Arc;
use std::{ptr, thread};

use super::counters::Counter;
use super::profiler::Timer;
use super::request::{Member, Queued, Request, Service};
use super::workers::Queue;
use crate::engine::Merger;
use crate::error::{Result, catching};
use crate::plan::{Step, Watcher};
use crate::session::Limits;

/// Starts the thread.
pub fn spawn(queue: &Arc<Queue<Queued>>, service: Arc<Service>) -> Result<()> {
    queue.spawn("odla-executor", move |queue| {
        let (mut merger, mut requests) = (Merger::default(), Vec::new());
        while queue.next_batch(service.policy.merge_limit, &mut requests) {
            requests.iter().for_each(|own| service.counters.start(own.submitted.elapsed()));
            let finish = &mut |request, outcome| service.finish(request, outcome);
            if requests.len() == 1 {
                run_singly(&service, requests.drain(..), finish);
                continue;
            }
            run_all(&service, &mut merger, requests.drain(..), finish);
            // Clients that have their answers need a core to ask again. Without one, they stay out
            // of the next batch, and the load settles into two batches of half the size.
            thread::yield_now();
        }
    })
}

/// Runs requests on this thread in as few batches as it can, and gives each to `finish` at its end.
pub fn run_all<M: Member>(
    service: &Service,
    merger: &mut Merger,
    requests: impl Iterator<Item = M>,
    finish: &mut impl FnMut(M, Result<()>),
) {
    for mut group in sort(service, requests, finish) {
        // A batch that fails does not say whose fault that was.
        match catching(|| run_merged(service, merger, &mut group)) {
            Ok(Some(ends)) => zip(group, ends).for_each(|(own, end)| finish(own, end)),
            _ => run_singly(service, group, finish),
        }
    }
}

fn run_singly<M: Member>(
    service: &Service,
    requests: impl IntoIterator<Item = M>,
    finish: &mut impl FnMut(M, Result<()>),
) {
    for mut request in requests {
        let outcome = service.run(&mut request);
        finish(request, outcome.map(drop));
    }
}

/// Groups the requests that fit together, and runs on its own each that cannot even begin.
fn sort<M: Member>(
    service: &Service,
    requests: impl Iterator<Item = M>,
    finish: &mut impl FnMut(M, Result<()>),
) -> Vec<Vec<M>> {
    let (model, mut groups) = (&*service.model, Vec::<Vec<M>>::new());
    for mut queued in requests {
        let Request { session, options, .. } = queued.parts().0;
        let is_alone = session.runs_alone(model, options);
        let mut begin = || options.limits.check().and_then(|()| session.begin(model, options, 0));
        if is_alone || catching(&mut begin).is_err() {
            run_singly(service, [queued], finish);
            continue;
        }
        let (program, own) = session.prepared(model);
        let fits = |group: &mut Vec<M>| {
            let (other, first) = group[0].parts().0.session.prepared(model);
            ptr::eq(program, other) && Merger::fit_together(program, first, own)
        };
        match groups.iter_mut().position(fits) {
            Some(group) => groups[group].push(queued),
            None => groups.push(vec![queued]),
        }
    }
    groups
}

/// The outcome of each request of a group, if they could be run as one batch.
type Outcomes = Option<Vec<Result<()>>>;

fn run_merged<M: Member>(
    service: &Service,
    merger: &mut Merger,
    group: &mut [M],
) -> Result<Outcomes> {
    let (model, _mode) = (&*service.model, group[0].parts().1.enter());
    let (mut programs, mut runs, mut limits) = (Vec::new(), Vec::new(), Vec::new());
    for Request { session, options, .. } in group.iter_mut().map(|own| own.parts().0) {
        let (program, workspace) = session.prepared(model);
        programs.push(program);
        runs.push(workspace);
        limits.push(&options.limits);
    }
    if runs.len() == 1 || merger.proof(programs[0], runs[0]).is_none() {
        return Ok(None);
    }
    let watcher = &mut (WhileWanted(limits), Timer::start());
    let outcomes = catching(|| merger.run(programs[0], &mut runs, watcher))?;
    service.counters.add(Counter::Merged, outcomes.len() as u64);
    let deliver = |(queued, outcome): (&mut M, Result<()>)| {
        let Request { session, options, .. } = queued.parts().0;
        let outcome =
            outcome.and(options.limits.check()).and_then(|()| session.deliver(model, options));
        session.end(model, options);
        outcome
    };
    Ok(Some(group.iter_mut().zip(outcomes).map(deliver).collect()))
}

/// Ends a batch when none of its requests is wanted any more.
struct WhileWanted<'a>(Vec<&'a Limits>);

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
