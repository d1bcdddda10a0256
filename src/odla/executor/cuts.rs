//! Where a pipeline cuts a run into stages.
//!
//! Each shape has its own plan, so the cuts are found as a request goes along. A stage runs a range
//! of steps in the plan's order, so no choice of cuts can change a result.

use std::cell::Cell;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use crate::engine::Route;
use crate::plan::Step;

/// What a step costs, in floating-point operations. It is never 0.
pub(super) fn cost(step: &Step) -> i64 {
    let bytes: usize = step.inputs.iter().chain(&step.outputs).map(|span| span.bytes.len()).sum();
    step.kernel.cost(bytes) as i64
}

/// The stages of a pipeline.
pub(in crate::odla) struct Cuts {
    count: usize,
    /// The stage of each id. Without it, the stages get equal shares of the cost.
    map: Option<HashMap<Arc<str>, usize>>,
}

impl Cuts {
    pub fn balanced(count: usize) -> Self {
        Self { count, map: None }
    }

    /// Numbers the stages of `map` from 0 without gaps, joining neighbours if they exceed `most`.
    pub fn mapped(mut map: HashMap<Arc<str>, usize>, most: usize) -> Self {
        let used: BTreeSet<usize> = map.values().copied().collect();
        let count = used.len().clamp(1, most);
        for stage in map.values_mut() {
            *stage = used.range(..*stage).count() * count / used.len();
        }
        Self { count, map: Some(map) }
    }

    pub fn map(&self) -> Option<&HashMap<Arc<str>, usize>> {
        self.map.as_ref()
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// A route for each stage, for finding the cuts without a run. `spent` starts at 0.
    pub fn rehearse<'a>(&'a self, spent: &'a Cell<i64>) -> impl Iterator<Item = impl Route> {
        (0..self.count).map(move |stage| Rehearsal(Share { cuts: self, stage, spent, expected: 0 }))
    }
}

/// A share that counts the steps it takes as run.
struct Rehearsal<'a>(Share<'a>);

impl Route for Rehearsal<'_> {
    fn takes_steps(&mut self, ahead: &[Step]) -> usize {
        let count = self.0.takes_steps(ahead);
        self.0.spent.update(|spent| spent + ahead[..count].iter().map(cost).sum::<i64>());
        count
    }

    fn takes_node(&mut self, source: &str) -> bool {
        self.0.takes_node(source)
    }
}

/// One stage's part of one request.
pub(super) struct Share<'a> {
    pub cuts: &'a Cuts,
    pub stage: usize,
    /// The cost of the request's steps so far.
    pub spent: &'a Cell<i64>,
    /// What all its steps may be expected to cost, if its first plan does not tell.
    pub expected: i64,
}

impl Share<'_> {
    fn is_last(&self) -> bool {
        self.stage + 1 == self.cuts.count
    }

    /// What is left of the cost that the stages up to this one should bear.
    fn allowance(&self, ahead: i64) -> i64 {
        let (spent, count) = (self.spent.get(), self.cuts.count as i64);
        self.expected.max(spent + ahead) / count * (self.stage as i64 + 1) - spent
    }
}

impl Route for Share<'_> {
    fn takes_steps(&mut self, ahead: &[Step]) -> usize {
        match &self.cuts.map {
            _ if self.is_last() => ahead.len(),
            // Where the plan interleaves the stages, as little work as possible is misplaced.
            Some(map) => best_cut(
                ahead,
                |gain| gain,
                |step| match map.get(&step.source) {
                    Some(&stage) if stage <= self.stage => cost(step),
                    Some(_) => -cost(step),
                    None => 0,
                },
            ),
            None => {
                let allowance = self.allowance(ahead.iter().map(cost).sum());
                best_cut(ahead, |taken| -(allowance - taken).abs(), cost)
            }
        }
    }

    fn takes_node(&mut self, source: &str) -> bool {
        match &self.cuts.map {
            _ if self.is_last() => true,
            Some(map) => map.get(source).is_none_or(|&stage| stage <= self.stage),
            None => self.allowance(0) >= 0,
        }
    }
}

/// The number of leading steps whose total weight has the highest score; of equals, the greatest.
fn best_cut(steps: &[Step], score: impl Fn(i64) -> i64, weight: impl Fn(&Step) -> i64) -> usize {
    let totals = steps.iter().scan(0, |total, step| {
        *total += weight(step);
        Some(*total)
    });
    let cuts = std::iter::once(0).chain(totals).enumerate();
    cuts.max_by_key(|&(_, total)| score(total)).map_or(0, |(count, _)| count)
}
