//! Goes through a schedule and writes another, in which a buffer can be dropped and made again.
//!
//! Each time that a buffer is made it is a new one. So dropping is only forgetting: like any other,
//! the old buffer leaves the arena after the last step that uses it.

use smallvec::SmallVec;

use super::{Buffer, Operation, Schedule};
use crate::plan::Home;

/// The steps of a schedule that write and read one buffer, in their order.
#[derive(Clone, Default)]
pub struct History {
    pub writers: SmallVec<[usize; 1]>,
    pub readers: SmallVec<[usize; 2]>,
    /// Whether running the writers again gives the same elements.
    pub is_repeatable: bool,
}

impl History {
    /// The history of each buffer.
    pub fn all(schedule: &Schedule) -> Vec<Self> {
        let mut all = vec![Self::default(); schedule.buffers.len()];
        for (index, step) in schedule.steps.iter().enumerate() {
            step.reads().for_each(|buffer| all[buffer].readers.push(index));
            step.writes().for_each(|buffer| all[buffer].writers.push(index));
        }
        // A step must not make a part of one buffer just because another is wanted.
        let is_whole = |step: &Operation| {
            step.outputs.len() == 1 || step.writes().all(|buffer| all[buffer].writers.len() == 1)
        };
        let repeats = |step: &Operation| step.kernel.is_pure() && is_whole(step);
        let repeats: Vec<_> = schedule.steps.iter().map(repeats).collect();
        for history in &mut all {
            history.is_repeatable =
                !history.writers.is_empty() && history.writers.iter().all(|&step| repeats[step]);
        }
        all
    }

    /// The first step from `time` on that reads the buffer.
    pub fn next_read(&self, time: usize) -> Option<usize> {
        self.readers.get(self.readers.partition_point(|&step| step < time)).copied()
    }

    /// Whether all its writers come before `time`.
    pub fn is_written_by(&self, time: usize) -> bool {
        self.writers.last().is_none_or(|&step| step < time)
    }
}

/// A schedule that is being written from another.
pub struct Replay<'a> {
    pub source: &'a Schedule,
    pub histories: &'a [History],
    pub written: Schedule,
    /// For each buffer of the source, the one that holds its elements, unless it is missing.
    copies: Vec<Option<usize>>,
    /// The steps that a search has come to, while it lasts.
    is_wanted: Vec<bool>,
}

impl<'a> Replay<'a> {
    pub fn new(source: &'a Schedule, histories: &'a [History]) -> Self {
        let written = Schedule { buffers: Vec::new(), steps: Vec::new(), threads: source.threads };
        let (copies, is_wanted) = (vec![None; histories.len()], vec![false; source.steps.len()]);
        let mut replay = Self { source, histories, written, copies, is_wanted };
        for (index, buffer) in source.buffers.iter().enumerate() {
            if buffer.home != Home::Arena || histories[index].writers.is_empty() {
                replay.copies[index] = Some(replay.add(buffer.clone()));
            }
        }
        replay
    }

    fn add(&mut self, buffer: Buffer) -> usize {
        self.written.buffers.push(buffer);
        self.written.buffers.len() - 1
    }

    /// A new buffer in the arena, of the type of one of the source's.
    fn add_like(&mut self, buffer: usize) -> usize {
        self.add(Buffer { home: Home::Arena, ..self.source.buffers[buffer].clone() })
    }

    pub fn has(&self, buffer: usize) -> bool {
        self.copies[buffer].is_some()
    }

    /// The buffer that holds the elements of one of the source's. It is new if they were missing.
    pub fn copy_of(&mut self, buffer: usize) -> usize {
        let copy = self.copies[buffer].unwrap_or_else(|| self.add_like(buffer));
        *self.copies[buffer].insert(copy)
    }

    pub fn forget(&mut self, buffer: usize) {
        self.copies[buffer] = None;
    }

    /// The steps, in their order, that must run again to bring back what `step` reads.
    pub fn prerequisites(&mut self, step: usize) -> Vec<usize> {
        let (mut wanted, mut searched) = (vec![step], 0);
        while let Some(&reader) = wanted.get(searched) {
            searched += 1;
            let missing = self.source.steps[reader].reads().filter(|&b| self.copies[b].is_none());
            let writers = missing.flat_map(|buffer| &self.histories[buffer].writers);
            wanted.extend(writers.filter(|&&w| !std::mem::replace(&mut self.is_wanted[w], true)));
        }
        wanted.swap_remove(0);
        wanted.iter().for_each(|&writer| self.is_wanted[writer] = false);
        wanted.sort_unstable();
        wanted
    }

    /// Adds a step of the source, none of whose operands is missing.
    pub fn run(&mut self, index: usize) {
        let mut step = self.source.steps[index].clone();
        for (buffer, _) in step.inputs.iter_mut().chain(&mut step.outputs) {
            *buffer = self.copy_of(*buffer);
        }
        self.written.steps.push(step);
    }

    /// Like [`Replay::run`], for one that has run before. Results that are not missing are wasted.
    pub fn repeat(&mut self, index: usize) {
        let step = &self.source.steps[index];
        let is_wasted = |&buffer: &usize| step.outputs.len() > 1 && self.has(buffer);
        let kept: SmallVec<[_; 2]> =
            step.writes().filter(is_wasted).map(|buffer| (buffer, self.copies[buffer])).collect();
        kept.iter().for_each(|&(buffer, _)| self.forget(buffer));
        self.run(index);
        kept.iter().for_each(|&(buffer, copy)| self.copies[buffer] = copy);
    }
}
