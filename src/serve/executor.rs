//! The front of an executor: it runs a request at once, or queues it.

#![expect(unsafe_code, reason = "lends the request of a caller who waits to another thread")]

use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use crossbeam_channel::Sender;

use super::counters::Counter;
use super::handshake::{Patience, Refusal};
use super::interrupt::Interrupt;
use super::profiler::Timer;
use super::request::{Client, Mode, Policy, Queued, Request, Service};
use super::workers::{Queue, Workers, in_callback};
use super::{batching, pipeline};
use crate::engine::Merger;
use crate::error::{Error, Result, error, invalid};
use crate::session::{Limits, Model};
use crate::sys::FloatMode;

/// Warming up plans for no more batch sizes than this, so that the plan cache has room for others.
const WARM_BATCHES: usize = 16;

/// Takes requests to one model. Its threads start with the first that is queued.
pub struct Executor {
    service: Arc<Service>,
    workers: Workers<Queued>,
}

/// The client for a caller who waits, and lends its request until this is dropped.
struct Waiting(NonNull<Request>, Sender<Result<()>>);

// SAFETY: a request can be sent, and the caller leaves it alone meanwhile.
unsafe impl Send for Waiting {}

impl Client for Waiting {
    fn request(&mut self) -> &mut Request {
        // SAFETY: the caller's `recv` does not return while the sender is here and unused.
        unsafe { self.0.as_mut() }
    }

    fn done(self: Box<Self>, outcome: Result<()>) {
        drop(self.1.send(outcome));
    }
}

impl Executor {
    pub fn new(model: Arc<Model>, policy: Policy) -> Self {
        let service = Arc::new(Service { model, policy, counters: Default::default() });
        Self { service, workers: Workers::default() }
    }

    /// Carries out a request as the mode says, and waits for it. Meanwhile `stop` is asked now and
    /// then, on this thread, whether to cancel it.
    #[inline]
    pub fn run(&self, request: &mut Request, stop: Option<&mut dyn FnMut() -> bool>) -> Result<()> {
        let mut stop = stop.map(Interrupt::new);
        // A callback would wait for its own thread.
        if self.policy.mode == Mode::Sequence || in_callback() {
            let Request { session, options, .. } = request;
            return session.run(&self.model, options, (stop, Timer::start())).map(drop);
        }
        let flag = stop
            .as_ref()
            .map(|_| request.options.limits.is_cancelled.insert(Arc::default()).clone());
        let (caller, reply) = crossbeam_channel::bounded(1);
        let submitted = self.submit(Waiting(request.into(), caller)).map_err(|(_, error)| error);
        let outcome = submitted.and_then(|()| {
            while let (Some(stop), Some(flag)) = (&mut stop, &flag) {
                match reply.recv_timeout(Interrupt::INTERVAL) {
                    Ok(outcome) => return outcome,
                    Err(error) if error.is_timeout() && !stop.is_wanted() => continue,
                    Err(_) => flag.store(true, Ordering::Relaxed),
                }
                break;
            }
            reply.recv().unwrap_or_else(|_| Err(error!(Internal, "the request was lost")))
        });
        request.options.limits.is_cancelled.take_if(|_| flag.is_some());
        outcome
    }

    /// Starts a request in the background, or gives its client back with the reason.
    pub fn submit<C: Client>(&self, mut client: C) -> Result<(), (C, Error)> {
        let queue = match self.queue() {
            Ok(queue) => queue,
            Err(error) => return Err((client, error)),
        };
        let (submitted, float_mode) = (Instant::now(), FloatMode::of_host());
        let Request { queue_timeout, options, .. } = client.request();
        let give_up = queue_timeout.and_then(|time| submitted.checked_add(time));
        let give_up = give_up.into_iter().chain(options.limits.deadline).min();
        let patience = if in_callback() { Patience::Overdraw } else { Patience::Until(give_up) };
        self.counters.add(Counter::Waiting, 1);
        let accept = |client| Queued { client: Box::new(client), submitted, float_mode };
        queue.send(client, accept, patience).map_err(|(mut client, refusal)| {
            self.counters.shift(Counter::Waiting, Counter::Refused);
            let error = match (refusal, client.request().options.limits.check()) {
                (Refusal::Closed, _) => closed(),
                (_, Err(late)) => late,
                _ => error!(Busy, "the queue is full: it holds {}", self.policy.queue_capacity),
            };
            (client, error)
        })
    }

    fn queue(&self) -> Result<Arc<Queue<Queued>>> {
        let spawn = |queue: &_| match &self.policy.split {
            Some(split) => pipeline::spawn(queue, self.service.clone(), split.clone()),
            None => batching::spawn(queue, self.service.clone()),
        };
        self.workers.queue(self.policy.queue_capacity, spawn)?.ok_or_else(closed)
    }

    /// Does beforehand what would slow down the first request with the session's shapes: starts the
    /// threads, makes the plans and touches the memory. No bound output is written.
    pub fn warm_up(&self, Request { session, options, .. }: &mut Request) -> Result<()> {
        if self.policy.mode != Mode::Sequence {
            self.queue()?;
        }
        session.rehearse(&self.model, options, Timer::start())?;
        let most = self.policy.merge_limit.min(WARM_BATCHES);
        if most > 1 && !session.runs_alone(&self.model, options) {
            session.begin(&self.model, options, 0)?;
            let (program, workspace) = session.prepared(&self.model);
            // A run that is overdue has its plan, and ends before its first step.
            let overdue = Limits { is_cancelled: None, deadline: Some(Instant::now()) };
            Merger::rehearse(program, workspace, most, &mut &overdue);
            session.end(&self.model, options);
        }
        Ok(())
    }

    /// Refuses further requests, and waits for those accepted and for their clients. From a
    /// callback it does not wait. Dropping it does the same.
    pub fn shut_down(&self) {
        self.workers.close();
    }
}

/// A clone has the same model and policy, and a queue of its own.
impl Clone for Executor {
    fn clone(&self) -> Self {
        Self::new(self.model.clone(), self.policy.clone())
    }
}

impl Deref for Executor {
    type Target = Service;

    fn deref(&self) -> &Service {
        &self.service
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        self.shut_down();
    }
}

fn closed() -> Error {
    invalid!("the request came too late: what it was to run is being destroyed or configured")
}
