//! Which steps must wait for which, and which the caller wants early.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::{Operation, Schedule};
use crate::error::{Result, invalid};

/// What a caller asks of the order of steps, by the ids of their nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Order {
    /// Of the steps that could run, one with the least number does. The default is 0.
    pub priorities: BTreeMap<Arc<str>, i32>,
    /// Pairs of a node and one that must run after it.
    pub edges: Vec<(Arc<str>, Arc<str>)>,
    /// Whether to stay with the order in which the graph was built, even if another saves memory.
    pub as_built: bool,
}

impl Order {
    /// A test of whether anything is asked of a step.
    pub fn names_step(&self) -> impl Fn(&Operation) -> bool {
        let ends = self.edges.iter().flat_map(|(first, then)| [first, then]);
        let named: FxHashSet<_> = self.priorities.keys().chain(ends).collect();
        move |step| !named.is_empty() && step.nodes().any(|id| named.contains(id))
    }
}

type Steps = SmallVec<[usize; 4]>;

/// The steps of a schedule as a graph.
pub struct Precedence {
    /// For each step, those that must run before it.
    pub before: Vec<Steps>,
    /// For each step, those that must run after it.
    pub after: Vec<Steps>,
    /// The priority of each step.
    pub priorities: Vec<i32>,
    /// For each step, the length of the longest chain of steps that it waits for.
    pub depths: Vec<usize>,
}

impl Precedence {
    pub fn new(schedule: &Schedule, order: &Order) -> Result<Self> {
        let steps = &schedule.steps;
        let priority = |step: &Operation| {
            step.nodes().filter_map(|id| order.priorities.get(id).copied()).min().unwrap_or(0)
        };
        let mut graph = Self {
            before: vec![Steps::new(); steps.len()],
            after: vec![Steps::new(); steps.len()],
            priorities: steps.iter().map(priority).collect(),
            depths: vec![0; steps.len()],
        };
        let mut writers = vec![None; schedule.buffers.len()];
        for (index, step) in steps.iter().enumerate() {
            step.touches().filter_map(|buffer| writers[buffer]).for_each(|w| graph.link(w, index));
            step.writes().for_each(|buffer| writers[buffer] = Some(index));
        }
        let edges = edges(steps, order);
        edges.iter().for_each(|&(first, then, _)| graph.link(first, then));
        let sorted = graph.sort();
        if sorted.len() < steps.len() {
            let closes = |&&(first, then, _): &&(usize, usize, _)| graph.leads(then, first);
            let (first, then) = &order.edges[edges.iter().find(closes).map_or(0, |edge| edge.2)];
            let error = invalid!("{first:?} cannot run before {then:?}, since it waits for it");
            return Err(error.within(format_args!("the hint for {then:?}")));
        }
        graph.propagate(&sorted);
        Ok(graph)
    }

    fn link(&mut self, first: usize, then: usize) {
        self.before[then].push(first);
        self.after[first].push(then);
    }

    /// The steps, each after those that it waits for. Those that wait for a cycle are missing.
    fn sort(&self) -> Vec<usize> {
        let mut waits: Vec<_> = self.before.iter().map(Steps::len).collect();
        let mut sorted: Vec<_> = (0..waits.len()).filter(|&step| waits[step] == 0).collect();
        let mut done = 0;
        while let Some(&step) = sorted.get(done) {
            done += 1;
            for &next in &self.after[step] {
                waits[next] -= 1;
                sorted.extend((waits[next] == 0).then_some(next));
            }
        }
        sorted
    }

    /// Whether `last` waits for `first`, however indirectly.
    fn leads(&self, first: usize, last: usize) -> bool {
        let (mut seen, mut pending) = (FxHashSet::default(), vec![first]);
        while let Some(step) = pending.pop() {
            pending.extend(self.after[step].iter().filter(|&&next| seen.insert(next)));
        }
        seen.contains(&last)
    }

    /// Finds the depths, and makes what an urgent step waits for as urgent.
    fn propagate(&mut self, sorted: &[usize]) {
        for &step in sorted {
            let depths = self.before[step].iter().map(|&first| self.depths[first] + 1);
            self.depths[step] = depths.max().unwrap_or(0);
        }
        for &step in sorted.iter().rev() {
            let urgent = self.after[step].iter().map(|&next| self.priorities[next]);
            self.priorities[step] = urgent.filter(|&p| p < 0).fold(self.priorities[step], i32::min);
        }
    }
}

/// The pairs of steps that the caller's edges join, each with the index of its edge.
fn edges(steps: &[Operation], order: &Order) -> Vec<(usize, usize, usize)> {
    if order.edges.is_empty() {
        return Vec::new();
    }
    let mut by_id = FxHashMap::<_, Steps>::default();
    for (index, step) in steps.iter().enumerate() {
        step.nodes().for_each(|id| by_id.entry(id).or_default().push(index));
    }
    let mut pairs = Vec::new();
    for (edge, (first, then)) in order.edges.iter().enumerate() {
        let (Some(firsts), Some(thens)) = (by_id.get(first), by_id.get(then)) else { continue };
        // A step that does the work of both satisfies the edge by itself.
        for &first in firsts.iter().filter(|first| !thens.contains(first)) {
            pairs.extend(thens.iter().map(|&then| (first, then, edge)));
        }
    }
    pairs
}
