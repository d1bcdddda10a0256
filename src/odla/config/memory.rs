//! The `memory` section, which docs/memory.md describes.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::{Arc, Weak};

use serde_json::Value;

use super::keys::{Key, count, expected, one_of, text};
use super::{Config, Mode};
use crate::error::{Result, ensure, error, invalid};
use crate::graph::{Graph, Op};
use crate::odla::process;
use crate::passes::FusedInto;
use crate::plan;
use crate::plan::{Order, Saving, SharedArena};

/// JSON holds every whole number up to this one exactly.
const MAX_BUDGET: usize = 1 << 53;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Strategy {
    #[default]
    None,
    Sublinear,
    Dtr,
    Swap,
}

const STRATEGIES: [(&str, Strategy); 4] = [
    ("none", Strategy::None),
    ("sublinear", Strategy::Sublinear),
    ("dtr", Strategy::Dtr),
    ("swap", Strategy::Swap),
];

pub(super) const KEYS: &[Key] = &[
    ("strategy", |c, v| one_of(v, &STRATEGIES).map(|strategy| c.memory.strategy = strategy)),
    ("budget_bytes", |c, v| count(v, 0..=MAX_BUDGET).map(|n| c.memory.budget = Some(n))),
    ("swap_dir", |c, v| text(v).map(|path| c.memory.swap_dir = Some(Path::new(path).into()))),
    ("priorities", |c, v| priorities(v).map(|map| c.memory.priorities = map)),
    ("shared_arena", |c, v| text(v).map(|name| c.memory.shared_arena = Some(name.into()))),
];

/// The keys of the section.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Memory {
    strategy: Strategy,
    budget: Option<usize>,
    pub swap_dir: Option<Arc<Path>>,
    priorities: BTreeMap<Arc<str>, i32>,
    shared_arena: Option<String>,
}

fn priorities(value: &Value) -> Result<BTreeMap<Arc<str>, i32>> {
    let entries = value.as_object().ok_or_else(|| expected("an object", value))?;
    let entry = |(id, value): (&String, &Value)| {
        let priority = value.as_f64().filter(|&number| f64::from(number as i32) == number);
        let wrong = || expected("a whole number of 32 bits", value).within(format_args!("{id:?}"));
        Ok((id.as_str().into(), priority.ok_or_else(wrong)? as i32))
    };
    entries.iter().map(entry).collect()
}

impl Config {
    /// Refuses keys that do not go together, or with `graph`, whose nodes have the caller's ids.
    pub(in crate::odla) fn check_memory(&self, graph: &Graph) -> Result<()> {
        let checked = self.memory.check(graph, self.mode);
        checked.map_err(|error| error.within(format_args!("{}: \"memory\"", self.origin)))
    }

    /// What is asked of each plan's arena.
    pub(in crate::odla) fn memory(&self) -> plan::Memory {
        let Memory { strategy, budget, swap_dir, shared_arena, .. } = &self.memory;
        let saving = match (strategy, swap_dir) {
            (Strategy::None, _) => Saving::None,
            (Strategy::Sublinear, _) => Saving::Sublinear,
            (Strategy::Swap, Some(directory)) => Saving::Swap(directory.clone()),
            // A stored executable names no directory, and meets its budget without one.
            (Strategy::Dtr | Strategy::Swap, _) => Saving::Evict,
        };
        let shared = shared_arena.as_deref().filter(|_| !self.mode.is_pipeline()).map(arena_named);
        plan::Memory { saving, budget: *budget, shared }
    }

    /// What is asked of the order of steps.
    pub(in crate::odla) fn order(&self, fused_into: &FusedInto) -> Order {
        let mut priorities = self.memory.priorities.clone();
        // A node that the passes have merged into another hands its priority on.
        for (id, &priority) in &self.memory.priorities {
            if let Some(heir) = fused_into.get(id) {
                let least = priorities.entry(heir.clone()).or_insert(priority);
                *least = priority.min(*least);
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
    fn check(&self, graph: &Graph, mode: Mode) -> Result<()> {
        let evicts = matches!(self.strategy, Strategy::Dtr | Strategy::Swap);
        ensure!(!evicts || self.budget.is_some(), "\"dtr\" and \"swap\" need \"budget_bytes\"");
        ensure!(
            self.shared_arena.is_none() || !mode.is_pipeline(),
            "a pipeline works on several requests at once, so it cannot have a \"shared_arena\""
        );
        if self.strategy == Strategy::Swap {
            let path =
                self.swap_dir.as_ref().ok_or_else(|| invalid!("\"swap\" needs \"swap_dir\""))?;
            if !path.is_dir() {
                return Err(error!(FileNotFound, "\"swap_dir\": {path:?} is not a directory"));
            }
        }
        let mut unknown: HashSet<_> = self.priorities.keys().collect();
        strike_ids(graph, &mut unknown);
        match unknown.into_iter().min() {
            Some(id) => Err(invalid!("\"priorities\": no node has the id {id:?}")),
            None => Ok(()),
        }
    }
}

/// Takes the ids of a graph's nodes out of `ids`.
fn strike_ids(graph: &Graph, ids: &mut HashSet<&Arc<str>>) {
    for node in graph.nodes() {
        if ids.is_empty() {
            return;
        }
        ids.remove(&node.source);
        match &node.op {
            Op::If(op) => op.branches.iter().for_each(|branch| strike_ids(branch, ids)),
            Op::Loop(op) => strike_ids(&op.body, ids),
            _ => {}
        }
    }
}

/// The arena with this name, which lives for as long as a computation or an executable has it.
fn arena_named(name: &str) -> Arc<SharedArena> {
    let arenas = &mut process::write().arenas;
    arenas.retain(|_, arena| arena.strong_count() > 0);
    arenas.get(name).and_then(Weak::upgrade).unwrap_or_else(|| {
        let arena = Arc::default();
        arenas.insert(name.into(), Arc::downgrade(&arena));
        arena
    })
}
