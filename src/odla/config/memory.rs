//! The `memory` section, which docs/memory.md describes.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use serde::Deserialize;

use super::Config;
use super::values::{INT_MAX, Whole};
use crate::error::{Result, ensure, error, invalid};
use crate::graph::Graph;
use crate::passes::FusedInto;
use crate::plan::{self, Order, Saving, SharedArena};
use crate::sys::Mutex;

/// JSON holds every whole number up to this one exactly.
const MAX_BUDGET: i64 = 1 << 53;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Strategy {
    #[default]
    None,
    Sublinear,
    Dtr,
    Swap,
}

/// The keys of the section.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub(super) struct Memory {
    strategy: Strategy,
    budget_bytes: Option<Whole<0, MAX_BUDGET>>,
    swap_dir: Option<PathBuf>,
    priorities: BTreeMap<String, Whole<{ i32::MIN as i64 }, INT_MAX>>,
    pub shared_arena: Option<String>,
}

impl Config {
    /// Refuses keys that do not go together, or with `graph`, whose nodes have the caller's ids.
    pub fn check_memory(&self, graph: &Graph) -> Result<()> {
        let checked = self.memory.check(graph);
        checked.map_err(|error| error.within(format_args!("{}: \"memory\"", self.origin())))
    }

    /// What is asked of each plan's arena.
    pub fn memory(&self) -> plan::Memory {
        let Memory { strategy, budget_bytes, swap_dir, shared_arena, .. } = &self.memory;
        let saving = match (strategy, swap_dir) {
            (Strategy::None, _) => Saving::None,
            (Strategy::Sublinear, _) => Saving::Sublinear,
            (Strategy::Swap, Some(directory)) => Saving::Swap(directory.as_path().into()),
            // A stored executable names no directory, and meets its budget without one.
            (Strategy::Dtr | Strategy::Swap, _) => Saving::Evict,
        };
        let shared = shared_arena.as_deref().map(arena_named);
        plan::Memory { saving, budget: budget_bytes.map(Whole::get), shared }
    }

    /// What is asked of the order of steps.
    pub fn order(&self, fused_into: &FusedInto) -> Order {
        let mut priorities = BTreeMap::new();
        for (id, &Whole(priority)) in &self.memory.priorities {
            // A node that the passes have merged into another hands its priority on.
            let heir = fused_into.get(id.as_str()).cloned();
            for id in heir.into_iter().chain([id.as_str().into()]) {
                let least = priorities.entry(id).or_insert(i32::MAX);
                *least = (priority as i32).min(*least);
            }
        }
        Order {
            priorities,
            edges: self.build.hints.edges().collect(),
            as_built: self.mode.is_pipeline()
                && (!self.pipeline.is_empty() || self.staged_nodes().next().is_some()),
        }
    }
}

impl Memory {
    fn check(&self, graph: &Graph) -> Result<()> {
        let evicts = matches!(self.strategy, Strategy::Dtr | Strategy::Swap);
        ensure!(
            !evicts || self.budget_bytes.is_some(),
            "\"dtr\" and \"swap\" need \"budget_bytes\""
        );
        if self.strategy == Strategy::Swap {
            let path =
                self.swap_dir.as_ref().ok_or_else(|| invalid!("\"swap\" needs \"swap_dir\""))?;
            if !path.is_dir() {
                return Err(error!(FileNotFound, "\"swap_dir\": {path:?} is not a directory"));
            }
        }
        let mut unknown: HashSet<_> = self.priorities.keys().map(String::as_str).collect();
        strike_ids(graph, &mut unknown);
        match unknown.into_iter().min() {
            Some(id) => Err(invalid!("\"priorities\": no node has the id {id:?}")),
            None => Ok(()),
        }
    }
}

/// Takes the ids of a graph's nodes out of `ids`.
fn strike_ids(graph: &Graph, ids: &mut HashSet<&str>) {
    for node in graph.nodes() {
        if ids.is_empty() {
            return;
        }
        ids.remove(&*node.source);
        node.op.subgraphs().iter().for_each(|subgraph| strike_ids(subgraph, ids));
    }
}

/// The arena with this name, which lives for as long as a computation or an executable has it.
fn arena_named(name: &str) -> Arc<SharedArena> {
    static ARENAS: Mutex<BTreeMap<String, Weak<SharedArena>>> = Mutex::new(BTreeMap::new());
    let mut arenas = ARENAS.lock();
    arenas.retain(|_, arena| arena.strong_count() > 0);
    arenas.get(name).and_then(Weak::upgrade).unwrap_or_else(|| {
        let arena = Arc::default();
        arenas.insert(name.into(), Arc::downgrade(&arena));
        arena
    })
}
