//! The sequences that an instance serves, each with its state in a context of its own.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use odla_rs::{Context, Executable, Tensor};

use crate::config::Config;
use crate::error::{Result, invalid};
use crate::request::SequenceId;

pub struct Sequences {
    executable: Executable,
    /// The input for which each output is kept.
    pairs: BTreeMap<String, String>,
    /// Each with the time of its last request.
    live: HashMap<SequenceId, (Context, Instant)>,
    /// That of the last sequence to end, whose memory the next one uses.
    spare: Option<Context>,
    limits: (usize, Duration),
    /// Whether the first size of each input is one that the server keeps at 1.
    is_batched: bool,
}

impl Sequences {
    /// If the model keeps state.
    pub fn new(executable: &Executable, config: &Config) -> Result<Option<Self>> {
        let (pairs, is_batched) = (config.state()?, config.max_batch_size > 0);
        let Some(limits) = config.sequence_limits().filter(|_| !pairs.is_empty()) else {
            return Ok(None);
        };
        let mut own = Self {
            executable: executable.clone(),
            pairs,
            live: HashMap::new(),
            spare: None,
            limits,
            is_batched,
        };
        own.spare = Some(own.new_context()?);
        Ok(Some(own))
    }

    /// A state of a fixed shape starts as zeros, unless the first request has it.
    fn new_context(&self) -> Result<Context> {
        let mut context = self.executable.context();
        for (output, input) in &self.pairs {
            context.keep_state(output, input)?;
        }
        for port in self.executable.inputs().iter().filter(|port| self.is_state(port.name())) {
            let size = |(axis, size): (usize, Option<usize>)| {
                size.or((axis == 0 && self.is_batched).then_some(1))
            };
            if let Some(shape) = port.ty().shape().and_then(|sizes| {
                sizes.into_iter().enumerate().map(size).collect::<Option<Vec<_>>>()
            }) {
                context.bind(port.name(), &Tensor::zeros(port.ty().element_type(), &shape)?)?;
            }
        }
        Ok(context)
    }

    pub fn is_state(&self, input: &str) -> bool {
        self.pairs.values().any(|own| own == input)
    }

    /// The context of a sequence, which is a new one if it `starts`.
    pub fn take(&mut self, id: &SequenceId, starts: bool) -> Result<Context> {
        let known = self.live.remove(id).map(|(context, _)| context);
        if !starts {
            return known.ok_or_else(|| {
                invalid!(
                    "the sequence has no state, since its first request failed: start it again"
                )
            });
        }
        let mut context =
            known.or_else(|| self.spare.take()).map_or_else(|| self.new_context(), Ok)?;
        context.reset_state();
        Ok(context)
    }

    /// Keeps a context for the next request of its sequence, or of none.
    pub fn put_back(&mut self, id: Option<SequenceId>, context: Context) {
        let Some(id) = id else { return self.spare = Some(context) };
        self.live.insert(id, (context, Instant::now()));
        // The server does not say when it gives up on a sequence. It has, if there are more than it
        // keeps at once, and then on those that have been silent for longest.
        let (most, patience) = self.limits;
        while self.live.len() > most
            && let Some((id, (_, last))) = self.live.iter().min_by_key(|(_, (_, last))| *last)
            && last.elapsed() > patience
        {
            self.live.remove(&id.clone());
        }
    }
}
