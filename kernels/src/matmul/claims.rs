//! Two tasks that work through the columns of one block from opposite ends.
//!
//! Cores differ in speed, by design or because of their neighbours. Meeting in the middle keeps
//! both busy to the end, while each prepares its rows only once and keeps to adjacent columns.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// How many units of a block have been claimed. The team's join publishes the results.
#[repr(align(64))]
pub(super) struct Tally(AtomicUsize);

impl Tally {
    pub const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }
}

/// The columns that one task has claimed, and the means to claim more.
pub(crate) struct Claims<'a> {
    all: Range<usize>,
    /// Columns that are claimed at a time: whole panels.
    unit: usize,
    /// `None` if the task has the block to itself.
    tally: Option<&'a Tally>,
    backwards: bool,
    /// Units that this task has claimed.
    count: usize,
}

impl<'a> Claims<'a> {
    /// All of `columns`, as one unit.
    pub fn whole(columns: Range<usize>) -> Self {
        Self { unit: columns.len(), all: columns, tally: None, backwards: false, count: 1 }
    }

    /// The first unit from one end of `all`, unless fewer than `least` columns are unclaimed.
    pub(super) fn first(
        all: Range<usize>,
        unit: usize,
        tally: &'a Tally,
        backwards: bool,
        least: usize,
    ) -> Option<Self> {
        let unclaimed = all.len().saturating_sub(tally.0.load(Relaxed) * unit);
        let mut claims = Self { all, unit, tally: Some(tally), backwards, count: 0 };
        (unclaimed >= least && claims.claim()).then_some(claims)
    }

    fn claim(&mut self) -> bool {
        let is_ours = |tally: &Tally| tally.0.fetch_add(1, Relaxed) * self.unit < self.all.len();
        let claimed = self.tally.is_some_and(is_ours);
        self.count += usize::from(claimed);
        claimed
    }

    /// The columns of some units, counted from this task's end.
    fn columns(&self, mut units: Range<usize>) -> Range<usize> {
        if self.backwards {
            let all = self.all.len().div_ceil(self.unit);
            units = all.saturating_sub(units.end)..all.saturating_sub(units.start);
        }
        let edge = |unit: usize| self.all.end.min(self.all.start + unit * self.unit);
        edge(units.start)..edge(units.end)
    }

    /// Calls `body(columns, next)` for the unit in hand and for each that it can claim after that.
    /// `next` is the column that is likely to come next.
    pub fn for_each_unit(&mut self, mut body: impl FnMut(Range<usize>, usize)) {
        loop {
            let next = self.columns(self.count..self.count + 1).start;
            body(self.columns(self.count - 1..self.count), next);
            if !self.claim() {
                return;
            }
        }
    }

    /// Calls `body(panel, next)` for each panel of `width` columns in [`Self::for_each_unit`].
    pub fn for_each_panel(&mut self, width: usize, mut body: impl FnMut(Range<usize>, usize)) {
        self.for_each_unit(|unit, next| {
            for first in unit.clone().step_by(width) {
                let end = unit.end.min(first + width);
                body(first..end, if end < unit.end { end } else { next });
            }
        });
    }

    /// Every column that this task has claimed.
    pub fn claimed(&self) -> Range<usize> {
        self.columns(0..self.count)
    }

    /// The columns that it could claim at most.
    pub fn most(&self) -> usize {
        self.all.len()
    }

    /// Whether it knows that it can claim no more than it has.
    pub fn is_whole(&self) -> bool {
        self.tally.is_none()
    }
}
