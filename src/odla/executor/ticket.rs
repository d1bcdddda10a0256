//! A request on its way through an executor.

use std::sync::Arc;
use std::time::Instant;

use crate::sys::FloatMode;
use crossbeam_channel::Sender;

use super::Counters;
use super::flight::{Limits, after};
use super::station::as_callback;
use crate::error::Result;
use crate::odla::catching;
use crate::odla::context::Held;
use crate::odla::model::Model;
use crate::odla::request::Request;

/// A context's request, from the call that makes it to its end.
pub(super) struct Ticket {
    held: Held,
    pub deadline: Option<Instant>,
    /// Whether the call that made it has succeeded, and so could not return its error.
    was_accepted: bool,
    /// That of the call, in which the caller's own code runs on any thread.
    mode: FloatMode,
}

impl Ticket {
    /// Starts the request's time.
    pub fn new(held: Held) -> Self {
        held.context().flight.renew();
        Self {
            deadline: after(held.terms.timeout),
            held,
            was_accepted: false,
            mode: FloatMode::of_host(),
        }
    }

    pub fn parts(&mut self) -> (&mut Request, Limits<'_>) {
        let (request, flight) = self.held.parts();
        (request, Limits { flight, deadline: self.deadline })
    }

    /// Does some of the request's work, unless it is too late for that. A panic fails it alone.
    pub fn attempt<T>(
        &mut self,
        work: impl FnOnce(&mut Request, Limits) -> Result<T>,
    ) -> Result<T> {
        let _mode = self.mode.enter();
        let (request, limits) = self.parts();
        limits.check()?;
        catching(|| work(request, limits))
    }

    /// Runs the whole request on the calling thread.
    pub fn run(&mut self, model: &Model) -> Result<()> {
        self.attempt(|request, mut limits| request.execute(model, &mut limits))
    }

    /// Ends a request that its caller does not wait for, and frees its context.
    pub fn release(self, outcome: &Result<()>) {
        self.held.context().clone().flight.end(outcome, self.was_accepted, || drop(self));
    }

    /// Like [`Ticket::release`], and then calls the context's callback.
    pub fn call_back(self, outcome: Result<()>) {
        let (callback, argument) = (self.held.terms.callback.clone(), self.held.terms.argument);
        let _mode = self.mode.enter();
        self.release(&outcome);
        if let Some(callback) = callback {
            as_callback(|| callback(argument, outcome));
        }
    }
}

/// A ticket in a queue.
pub(super) struct Queued {
    pub ticket: Ticket,
    pub submitted: Instant,
    /// The way back to a caller that waits.
    pub caller: Option<Sender<Result<()>>>,
}

/// What the threads of one executor share.
#[derive(Clone)]
pub(super) struct Service {
    pub model: Arc<Model>,
    pub counters: Arc<Counters>,
}

impl Service {
    /// Notes that a request has left the queue.
    pub fn start(&self, request: &Queued) {
        self.counters.start(request.submitted.elapsed());
    }

    /// Frees a request's context, and tells its caller.
    pub fn finish(&self, Queued { ticket, submitted, caller }: Queued, outcome: Result<()>) {
        self.counters.finish(submitted.elapsed(), outcome.is_err());
        match caller {
            Some(caller) => {
                drop(ticket);
                // The caller does not leave before it is told.
                drop(caller.send(outcome));
            }
            None => Ticket { was_accepted: true, ..ticket }.call_back(outcome),
        }
    }
}
