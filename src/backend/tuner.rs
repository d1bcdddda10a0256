//! Tuning: picks each step's algorithm and blocks by timing the candidates, or from earlier winners.
//!
//! A winner is kept as the name of a candidate and is only ever compared with those names, so
//! nothing from a cache file reaches a kernel.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::error::Result;
use crate::sys::{Mutex, MutexGuard};

/// The name of the fastest candidate, by the description of its problem.
pub type Winners = BTreeMap<String, String>;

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

/// The winners so far, shared by all the plans of a program.
pub struct Tuner {
    winners: Mutex<Winners>,
    /// Without one, nothing is timed.
    journal: Option<Box<dyn Journal>>,
    timed: AtomicUsize,
}

impl Tuner {
    /// A tuner that knows `winners`. Given a journal, it times the problems that are not among them.
    pub fn new(winners: Winners, journal: Option<Box<dyn Journal>>) -> Self {
        Self { winners: Mutex::new(winners), journal, timed: 0.into() }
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
    pub(super) fn recall<C: Copy + fmt::Display>(
        &self,
        description: &str,
        candidates: &[C],
    ) -> Option<C> {
        let winner = self.winners().get(description).cloned()?;
        candidates.iter().copied().find(|candidate| candidate.to_string() == winner)
    }

    /// The winner of a problem: a known one or, if it is timing, the one that `race` finds.
    pub(super) fn choose<C: Copy + fmt::Display>(
        &self,
        description: &str,
        candidates: &[C],
        position: Position,
        race: impl FnOnce() -> Result<C>,
    ) -> Result<Option<C>> {
        let known = self.recall(description, candidates);
        let (None, Some(journal), 2..) = (known, &self.journal, candidates.len()) else {
            return Ok(known);
        };
        journal.begin(position);
        let winner = race()?;
        self.timed.fetch_add(candidates.len(), Ordering::Relaxed);
        // Another thread may have planned with its own winner meanwhile, and results should agree.
        if let Some(earlier) = self.recall(description, candidates) {
            return Ok(Some(earlier));
        }
        self.winners().insert(description.into(), winner.to_string());
        journal.record(description, &winner.to_string());
        Ok(Some(winner))
    }
}

impl fmt::Debug for Tuner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tuner").field(&self.is_timing()).field(&*self.winners()).finish()
    }
}
