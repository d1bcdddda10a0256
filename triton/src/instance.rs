//! An instance of a model: it runs the requests that the server has gathered.

use std::collections::HashSet;
use std::iter::zip;

use odla_rs::{Batcher, Context, Executable};

use crate::config::Config;
use crate::error::{Result, invalid};
use crate::request::{Input, Request};
use crate::sequences::Sequences;
use crate::sys;

/// What came of a request: whether it succeeded, and its rows.
pub type Served = (bool, usize);

pub struct Instance {
    executable: Executable,
    batcher: Batcher,
    /// One for each request of the largest batch so far.
    contexts: Vec<Context>,
    sequences: Option<Sequences>,
    scalars: HashSet<String>,
    is_batched: bool,
}

impl Instance {
    pub fn new(executable: Executable, config: &Config) -> Result<Self> {
        let (batcher, sequences) =
            (Batcher::new(&executable), Sequences::new(&executable, config)?);
        let inputs = executable.inputs().iter().chain(executable.defaults());
        let scalars = inputs.filter(|port| port.ty().shape() == Some(Vec::new()));
        let scalars = scalars.map(|port| port.name().into()).collect();
        Ok(Self {
            scalars,
            executable,
            batcher,
            contexts: Vec::new(),
            sequences,
            is_batched: config.max_batch_size > 0,
        })
    }

    /// Answers each request, and calls `computed` once they have all run.
    pub fn serve(&mut self, requests: &[Request], computed: impl FnOnce()) -> Vec<Served> {
        let inputs: Vec<_> = requests
            .iter()
            .map(|own| own.expect_wanted().and_then(|()| own.inputs(&self.scalars)))
            .collect();
        let sent: Vec<_> = if let Some(sequences) = &mut self.sequences {
            let sent =
                zip(requests, &inputs).map(|(own, inputs)| step(sequences, own, inputs)).collect();
            computed();
            sent
        } else {
            let outcomes = self.run_together(&inputs);
            computed();
            let results =
                zip(outcomes, &self.contexts).map(|(outcome, own)| outcome.map(|()| Some(own)));
            zip(requests, results).map(|(request, result)| request.respond(result)).collect()
        };
        let served = |(sent, inputs): (Result<bool>, Result<Vec<Input>>)| {
            let first = inputs.ok().and_then(|own| own.first()?.shape.first().copied());
            let sent =
                sent.inspect_err(|error| log::error!("a response could not be sent: {error}"));
            (sent.unwrap_or(false), first.filter(|_| self.is_batched).unwrap_or(1))
        };
        zip(sent, inputs).map(served).collect()
    }

    fn run_together(&mut self, inputs: &[Result<Vec<Input>>]) -> Vec<Result<()>> {
        let count = self.contexts.len().max(inputs.len());
        self.contexts.resize_with(count, || self.executable.context());
        let mut runs = Vec::new();
        let begun = zip(&mut self.contexts, inputs)
            .map(|(own, inputs)| lend(own, inputs).map(|run| runs.push(run)));
        let mut outcomes: Vec<_> = begun.collect();
        for (outcome, end) in
            zip(outcomes.iter_mut().filter(|own| own.is_ok()), self.batcher.run(runs))
        {
            *outcome = end.map_err(Into::into);
        }
        outcomes
    }
}

fn lend<'a>(
    context: &'a mut Context,
    inputs: &'a Result<Vec<Input>>,
) -> Result<odla_rs::Request<'a>> {
    let inputs = inputs.as_ref().map_err(Clone::clone)?;
    inputs.iter().try_fold(context.request(), |run, input| input.lend_to(run))
}

/// Runs and answers one request of a sequence. If it fails, the state stays as it was.
fn step(sequences: &mut Sequences, request: &Request, inputs: &Result<Vec<Input>>) -> Result<bool> {
    let found = request.flags().and_then(|flags| {
        let starts = flags & sys::SEQUENCE_START != 0;
        let context =
            |id| Ok((sequences.take(&id, starts)?, id, starts, flags & sys::SEQUENCE_END != 0));
        request.sequence()?.map(context).transpose()
    });
    let Ok(Some((mut context, id, starts, ends))) = found else {
        return request.respond(found.map(|_| None));
    };
    let outcome = match inputs.iter().flatten().find(|own| !starts && sequences.is_state(own.name))
    {
        Some(own) => Err(invalid!(
            "input {:?} is state, which only a sequence's first request can have",
            own.name
        )),
        None => lend(&mut context, inputs).and_then(|run| Ok(run.run()?)),
    };
    let goes_on = !ends && (outcome.is_ok() || !starts);
    let sent = request.respond(outcome.map(|()| Some(&context)));
    sequences.put_back(goes_on.then_some(id), context);
    sent
}
