//! Tuning: picks each step's algorithm and blocks by timing the candidates, or from earlier winners.
//!
//! A winner is kept as the name of a candidate and is only ever compared with those names, so
//! nothing from a cache file reaches a kernel.

mod race;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};

use odla_kernels::{Algorithm, Blocks, Team};

use crate::error::Result;
use crate::plan::Kernel;
use crate::sys::{Mutex, MutexGuard};

/// The name of the fastest candidate, by the description of its problem.
pub type Winners = BTreeMap<String, String>;

/// One way to compute a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Choice {
    /// A matrix product is always direct.
    pub algorithm: Algorithm,
    /// Its tile and blocking.
    pub blocks: Blocks,
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.algorithm.name(), self.blocks)
    }
}

/// The node that the compiler has come to, in one sweep over a graph.
#[derive(Clone, Copy, Debug, Default)]
pub struct Position<'a> {
    /// Its id.
    pub node: &'a str,
    /// The nodes before it.
    pub done: usize,
    /// All the nodes of the sweep.
    pub total: usize,
}

/// Hears of the work of a [`Tuner`].
pub trait Journal: Send + Sync {
    /// Called before the candidates for a node are timed.
    fn begin(&self, position: Position);

    /// Called with each new winner.
    fn record(&self, problem: &str, winner: &str);
}

/// A step that can be computed in several ways.
pub(super) struct Problem<'a> {
    /// All that its time depends on, besides the machine.
    pub description: String,
    /// The usual one comes first.
    pub candidates: Vec<Choice>,
    /// The floats in each operand, and last in the result.
    pub lens: &'a [usize],
    pub kernel: &'a dyn Fn(Choice) -> Result<Box<dyn Kernel>>,
}

/// The winners so far, shared by all the plans of a program.
pub struct Tuner {
    winners: Mutex<Winners>,
    /// Without one, nothing is timed.
    journal: Option<Box<dyn Journal>>,
    defaults: Blocks,
    timed: AtomicUsize,
}

impl Tuner {
    /// A tuner that knows `winners`. Given a journal, it times the problems that are not among them.
    pub fn new(winners: Winners, journal: Option<Box<dyn Journal>>) -> Self {
        let (winners, defaults, timed) = (Mutex::new(winners), Blocks::default(), 0.into());
        Self { winners, journal, defaults, timed }
    }

    /// The same tuner, starting from `defaults` in place of the kernels' own formulas.
    #[must_use]
    pub fn starting_from(self, defaults: Blocks) -> Self {
        Self { defaults, ..self }
    }

    /// The blocks of a step that has no winner.
    pub(super) fn defaults(&self) -> Blocks {
        self.defaults
    }

    /// Whether it times what it does not know.
    pub fn is_timing(&self) -> bool {
        self.journal.is_some()
    }

    /// How many candidates it has timed.
    pub fn timed(&self) -> usize {
        self.timed.load(Ordering::Relaxed)
    }

    /// The winners that it knows.
    pub(crate) fn winners(&self) -> MutexGuard<'_, Winners> {
        self.winners.lock()
    }

    /// The winner of a problem, if it is one of `candidates`.
    pub(super) fn recall(&self, description: &str, candidates: &[Choice]) -> Option<Choice> {
        let winner = self.winners().get(description).cloned()?;
        candidates.iter().copied().find(|candidate| candidate.to_string() == winner)
    }

    /// The winner of a problem: a known one or, if it is timing, a new one.
    pub(super) fn choose(
        &self,
        problem: &Problem,
        position: Position,
        team: &Team,
    ) -> Result<Option<Choice>> {
        let Problem { description, candidates, .. } = problem;
        let known = self.recall(description, candidates);
        let (None, Some(journal), 2..) = (known, &self.journal, candidates.len()) else {
            return Ok(known);
        };
        journal.begin(position);
        let winner = race::fastest(problem, team)?;
        self.timed.fetch_add(candidates.len(), Ordering::Relaxed);
        // Another thread may have planned with its own winner meanwhile, and results should agree.
        if let Some(earlier) = self.recall(description, candidates) {
            return Ok(Some(earlier));
        }
        self.winners().insert(description.clone(), winner.to_string());
        journal.record(description, &winner.to_string());
        Ok(Some(winner))
    }
}

impl fmt::Debug for Tuner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tuner").field(&self.is_timing()).field(&*self.winners()).finish()
    }
}
