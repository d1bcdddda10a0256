//! Executors: what takes a request to its model, on the caller's thread or on threads of its own.
//!
//! ```text
//! caller --Ticket--> Station: queue + Handshake --> batching | pipeline --> caller or callback
//! ```
//!
//! docs/executors.md describes the modes.

mod batching;
mod counters;
mod cuts;
mod flight;
mod handshake;
mod pipeline;
mod station;
mod tasks;
#[cfg(test)]
mod tests;
mod ticket;

use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Instant;

use counters::Counters;
use crossbeam_channel::Sender;
pub(super) use cuts::Cuts;
pub(crate) use flight::{Flight, Terms};
use handshake::{Patience, Refusal};
pub(super) use station::Leaving;
pub(crate) use station::as_callback;
use station::{Line, Station, in_callback};
pub(crate) use tasks::Tasks;
use ticket::{Queued, Service, Ticket};

use super::config::Mode;
use super::context::Held;
use super::model::Model;
use crate::error::{Error, Result, error, invalid};

/// The executor of one computation or executable. It is always given the same model.
#[derive(Default)]
pub(crate) struct Executor {
    station: Station<Queued>,
    pub counters: Arc<Counters>,
}

impl Executor {
    /// Carries out a request as the model's mode says, and waits for it unless that is
    /// `pipeline_async` and the context has a callback.
    pub fn execute(&self, model: &Arc<Model>, held: Held) -> Result<()> {
        match model.policy.mode {
            Mode::PipelineAsync if held.terms.callback.is_some() => self.submit(model, held),
            // A callback would wait for its own thread.
            mode if mode == Mode::Sequence || in_callback() => Ticket::new(held).run(model),
            _ => {
                let (caller, outcome) = crossbeam_channel::bounded(1);
                self.queue(model, Ticket::new(held), Some(caller)).map_err(|(_, error)| error)?;
                outcome.recv().unwrap_or_else(|_| Err(error!(Internal, "the request was lost")))
            }
        }
    }

    /// Starts a request in the background. If that succeeds, its callback is called once.
    pub fn submit(&self, model: &Arc<Model>, held: Held) -> Result<()> {
        held.context().flight.begin();
        self.queue(model, Ticket::new(held), None).map_err(|(ticket, error)| {
            ticket.release(&Err(error.clone()));
            error
        })
    }

    /// Tells a context's callback that its computation cannot run, as clients of odla_popart
    /// expect. A callback is not told again, since it may resubmit each time.
    pub fn reject(held: Held, error: Error) -> Error {
        if !in_callback() {
            Ticket::new(held).call_back(Err(error.clone()));
        }
        error
    }

    /// Queues a request, or gives it back with the reason.
    fn queue(
        &self,
        model: &Arc<Model>,
        mut ticket: Ticket,
        caller: Option<Sender<Result<()>>>,
    ) -> Result<(), (Ticket, Error)> {
        let line = match self.line(model) {
            Ok(line) => line,
            Err(error) => return Err((ticket, error)),
        };
        let give_up = flight::after(ticket.parts().0.terms.queue_timeout);
        let patience = match in_callback() {
            true => Patience::Overdraw,
            false => Patience::Until(give_up.into_iter().chain(ticket.deadline).min()),
        };
        self.counters.submit();
        let sent = line.send(Queued { ticket, submitted: Instant::now(), caller }, patience);
        sent.map_err(|(Queued { mut ticket, .. }, refusal)| {
            self.counters.refuse();
            let error = match refusal {
                Refusal::Closed => closed(),
                Refusal::Full => ticket.parts().1.check().err().unwrap_or_else(|| {
                    error!(Busy, "the queue is full: it holds {}", model.policy.queue_capacity)
                }),
            };
            (ticket, error)
        })
    }

    fn line(&self, model: &Arc<Model>) -> Result<Arc<Line<Queued>>> {
        let line = self.station.line(model.policy.queue_capacity, |line, inbox| {
            let service = Service { model: model.clone(), counters: self.counters.clone() };
            match &model.policy.cuts {
                Some(cuts) => pipeline::staff(line, inbox, service, cuts.clone()),
                None => batching::staff(line, inbox, service),
            }
        });
        line?.ok_or_else(closed)
    }

    /// Does beforehand what would slow down the first request with the context's shapes: starts the
    /// threads, makes the plans and touches the memory. No bound output is written.
    pub fn warm_up(&self, model: &Arc<Model>, held: Held) -> Result<()> {
        if model.policy.mode != Mode::Sequence {
            self.line(model)?;
        }
        Ticket::new(held).attempt(|request, mut limits| {
            if request.part.is_some() {
                return request.rehearse(model, &mut limits);
            }
            request.prepare_rehearsal(model)?;
            request.run(model, &mut limits)?;
            let statics = request.statics.clone();
            batching::plan_batches(model, statics.program(model)?, request.job().inputs);
            Ok(())
        })
    }

    /// Refuses further requests, and waits for those accepted and for their callbacks. From a
    /// callback it does not wait.
    pub fn shut_down(&self) {
        self.station.close();
    }
}

fn closed() -> Error {
    invalid!("the request came too late: what it was to run is being destroyed")
}
