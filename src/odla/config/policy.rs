//! What a configuration and a computation's items come to.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Config;
use super::values::{Count, Whole};
use crate::backend::{Hints, cpu};
use crate::engine::StageSplit;
use crate::error::{Result, ensure, invalid};
use crate::graph::Graph;
use crate::serve::{Mode, Policy};

/// Each stage is a thread, and more than this would only wait for one another.
const MAX_STAGES: usize = 64;
const DEFAULT_QUEUE_CAPACITY: usize = 1 << 20;

/// The items that have a key in the configuration too.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Items {
    pub batches_per_step: Option<usize>,
    pub processors: Option<usize>,
}

/// The stage of each id, if a map gives them.
pub type Stages = Option<BTreeMap<Arc<str>, usize>>;

impl Config {
    /// The most threads that work on one request.
    pub fn threads(&self) -> usize {
        cpu::threads().min(self.threads.map_or(usize::MAX, Whole::get))
    }

    /// Whether it has the same pipeline map.
    pub fn has_map_of(&self, other: &Self) -> bool {
        self.pipeline == other.pipeline
    }

    /// The policy for `graph`. One that has lost ids to the passes may bring its `stages` along.
    pub fn policy(&self, items: Items, graph: &Graph, stages: Stages) -> Result<Policy> {
        let in_mode = |mode, count: Option<usize>| count.filter(|_| self.mode == mode).unwrap_or(1);
        let (own, is_pipeline) =
            (self.batches_per_step.or(self.batch_per_step), self.mode.is_pipeline());
        if let Some((id, _)) = self.staged_nodes().next().filter(|_| !is_pipeline) {
            let error = invalid!("a \"stage\" needs a pipeline as the \"execution_mode\"");
            return Err(Hints::blame(id, error));
        }
        ensure!(
            self.memory.shared_arena.is_none() || !is_pipeline,
            "{}: a pipeline works on several requests at once, so it cannot have a \"shared_arena\"",
            self.origin()
        );
        Ok(Policy {
            mode: self.mode,
            batches_in_buffer: in_mode(Mode::Sequence, self.batches_in_buffer(items)),
            merge_limit: in_mode(Mode::Parallel, self.choose(items.batches_per_step, own)),
            queue_capacity: self.queue_capacity.map_or(DEFAULT_QUEUE_CAPACITY, Count::get),
            split: is_pipeline.then(|| self.split(items, graph, stages)).transpose()?.map(Arc::new),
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

    fn split(&self, items: Items, graph: &Graph, stages: Stages) -> Result<StageSplit> {
        let most = self.threads.map_or(MAX_STAGES, Whole::get).min(MAX_STAGES);
        let hinted: HashMap<_, _> = self.staged_nodes().collect();
        if self.pipeline.is_empty() && hinted.is_empty() {
            let stages = self.choose(items.processors, self.ipu_num).unwrap_or(2);
            return Ok(StageSplit { count: stages.min(most), map: None });
        }
        let stages = stages.map_or_else(|| self.pipeline.assign(graph, &hinted), Ok);
        let blame = format_args!("{}: \"pipeline\"", self.origin());
        Ok(StageSplit::mapped(stages.map_err(|error| error.within(blame))?, most))
    }
}
