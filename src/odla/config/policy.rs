//! What a configuration and a computation's items come to.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::values::{Count, Whole};
use super::{Config, Mode};
use crate::backend::Hints;
use crate::backend::cpu;
use crate::error::{Result, ensure, invalid};
use crate::graph::Graph;
use crate::odla::executor::Cuts;

/// Each stage is a thread, and more than this would only wait for one another.
const MAX_STAGES: usize = 64;
const DEFAULT_QUEUE_CAPACITY: usize = 1 << 20;

/// The items that have a key in the configuration too.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Items {
    pub batches_per_step: Option<usize>,
    pub processors: Option<usize>,
}

/// How a compiled computation is run.
pub(crate) struct Policy {
    pub(in crate::odla) mode: Mode,
    /// The most threads that work on one request.
    pub threads: usize,
    /// The batches that each bound buffer holds.
    pub batches_in_buffer: usize,
    /// The most requests that may share a run.
    pub merge_limit: usize,
    pub queue_capacity: usize,
    /// The stages, if it is a pipeline.
    pub(in crate::odla) cuts: Option<Arc<Cuts>>,
}

/// The stage of each id, if a map gives them.
type Stages = Option<BTreeMap<Arc<str>, usize>>;

impl Policy {
    pub(in crate::odla) fn stages(&self) -> Stages {
        Some(self.cuts.as_ref()?.map()?.clone().into_iter().collect())
    }
}

impl Config {
    /// The policy for a stored graph, which has lost some ids, and so brings its `stages` along.
    pub(in crate::odla) fn stored_policy(&self, items: Items, stages: Stages) -> Result<Policy> {
        ensure!(![items.batches_per_step, items.processors].contains(&Some(0)), "an item is 0");
        let mut policy = self.policy(items, &Graph::default())?;
        if let Some((cuts, stages)) = policy.cuts.as_mut().zip(stages) {
            *cuts = Arc::new(Cuts::mapped(stages.into_iter().collect(), MAX_STAGES));
        }
        Ok(policy)
    }

    /// The policy for `graph`, whose nodes must still have the caller's ids.
    pub(in crate::odla) fn policy(&self, items: Items, graph: &Graph) -> Result<Policy> {
        let in_mode = |mode, count: Option<usize>| count.filter(|_| self.mode == mode).unwrap_or(1);
        let own = self.batches_per_step.or(self.batch_per_step);
        if let Some((id, _)) = self.staged_nodes().next().filter(|_| !self.mode.is_pipeline()) {
            let error = invalid!("a \"stage\" needs a pipeline as the \"execution_mode\"");
            return Err(Hints::blame(id, error));
        }
        Ok(Policy {
            mode: self.mode,
            threads: cpu::threads().min(self.threads.map_or(usize::MAX, Whole::get)),
            batches_in_buffer: in_mode(Mode::Sequence, self.batches_in_buffer(items)),
            merge_limit: in_mode(Mode::Parallel, self.choose(items.batches_per_step, own)),
            queue_capacity: self.queue_capacity.map_or(DEFAULT_QUEUE_CAPACITY, Count::get),
            cuts: self
                .mode
                .is_pipeline()
                .then(|| self.cuts(items, graph))
                .transpose()?
                .map(Arc::new),
        })
    }

    /// An item counts before its key, unless `debug` is set.
    fn choose(&self, item: Option<usize>, key: Option<Count>) -> Option<usize> {
        let key = key.map(Count::get);
        if self.debug { key.or(item) } else { item.or(key) }
    }

    /// The caller sized the buffers, so the file has a say only where it overrides the item.
    fn batches_in_buffer(&self, items: Items) -> Option<usize> {
        let item = items.batches_per_step;
        let lowered = item.zip(self.batch_per_step).map(|(item, key)| item.min(key.get()));
        self.batches_per_step.map(Count::get).or(lowered).filter(|_| self.debug).or(item)
    }

    /// The nodes that a hint puts in a stage, each with that stage.
    pub(super) fn staged_nodes(&self) -> impl Iterator<Item = (&str, usize)> {
        self.build.hints.0.iter().filter_map(|(id, hint)| Some((&**id, hint.stage?)))
    }

    fn cuts(&self, items: Items, graph: &Graph) -> Result<Cuts> {
        let most = self.threads.map_or(MAX_STAGES, Whole::get).min(MAX_STAGES);
        let hinted: HashMap<_, _> = self.staged_nodes().collect();
        if self.pipeline.is_empty() && hinted.is_empty() {
            let stages = self.choose(items.processors, self.ipu_num).unwrap_or(2);
            return Ok(Cuts::balanced(stages.min(most)));
        }
        let stages = self.pipeline.assign(graph, &hinted);
        let blame = format_args!("{}: \"pipeline\"", self.origin());
        Ok(Cuts::mapped(stages.map_err(|error| error.within(blame))?, most))
    }
}
