//! Where a pipeline cuts a run into stages, each of which may be on another thread.
//!
//! Each shape has its own plan, so the cuts are found as a request goes along. A stage runs a range
//! of steps in the plan's order, so no choice of cuts can change a result, and all that it leaves for
//! the next lies in the workspace. What a control-flow node runs is never divided.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::distinct::distinct;
use crate::plan::Step;

/// What a step costs, in floating-point operations. It is never 0.
fn cost(step: &Step) -> i64 {
    let bytes: usize = step.inputs.iter().chain(&step.outputs).map(|span| span.bytes.len()).sum();
    step.kernel.cost(bytes) as i64
}

/// The stages of a pipeline.
pub struct StageSplit {
    /// How many there are.
    pub count: usize,
    /// The stage of each id. Without it, the stages get equal shares of the cost.
    pub map: Option<BTreeMap<Arc<str>, usize>>,
}

impl StageSplit {
    /// Numbers the stages of `map` from 0 without gaps, joining neighbours if they exceed `most`.
    pub fn mapped(mut map: BTreeMap<Arc<str>, usize>, most: usize) -> Self {
        let used = distinct(map.values().copied());
        let count = used.len().clamp(1, most);
        for stage in map.values_mut() {
            *stage = used.partition_point(|own| own < stage) * count / used.len();
        }
        Self { count, map: Some(map) }
    }
}

/// How far a run has come through a pipeline.
pub struct Progress {
    split: Arc<StageSplit>,
    /// The stage that takes the next step.
    pub stage: usize,
    /// The cost of its steps so far, those inside loops too.
    pub spent: i64,
    expected: i64,
    /// Where the next stage starts: a block, and a step of its plan.
    pub(super) block: usize,
    step: usize,
}

impl Progress {
    /// The start of a run. `expected` is what it may cost, if its first plan does not tell.
    pub fn new(split: Arc<StageSplit>, expected: i64) -> Self {
        Self { split, stage: 0, spent: 0, expected, block: 0, step: 0 }
    }

    pub(super) fn spend(&mut self, steps: &[Step]) {
        self.spent = steps.iter().map(cost).fold(self.spent, i64::saturating_add);
    }

    /// The steps of a plan that this stage takes. Unless they reach its end, the next stage begins.
    pub(super) fn take_steps(&mut self, all: &[Step]) -> Range<usize> {
        let (first, ahead) = (self.step, &all[self.step..]);
        let count = match &self.split.map {
            _ if self.stage + 1 == self.split.count => ahead.len(),
            // Where the plan interleaves the stages, as little work as possible is misplaced.
            Some(map) => {
                let sign = |stage: &usize| if *stage <= self.stage { 1 } else { -1 };
                best_cut(ahead, |gain| gain, |at| map.get(&at.source).map_or(0, sign) * cost(at))
            }
            None => {
                let allowance = self.allowance(ahead.iter().map(cost).sum());
                best_cut(ahead, |taken| -(allowance - taken).abs(), cost)
            }
        };
        self.spend(&ahead[..count]);
        self.stage += usize::from(count < ahead.len());
        self.step = if count < ahead.len() { first + count } else { 0 };
        first..first + count
    }

    /// Whether this stage takes a node that is not planned. If not, the next stage begins.
    pub(super) fn take_node(&mut self, source: &str) -> bool {
        let takes = match &self.split.map {
            _ if self.stage + 1 == self.split.count => true,
            Some(map) => map.get(source).is_none_or(|&stage| stage <= self.stage),
            None => self.allowance(0) >= 0,
        };
        self.stage += usize::from(!takes);
        takes
    }

    /// What is left of the cost that the stages up to this one should bear.
    fn allowance(&self, ahead: i64) -> i64 {
        let share = self.expected.max(self.spent + ahead) / self.split.count as i64;
        share * (self.stage as i64 + 1) - self.spent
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
