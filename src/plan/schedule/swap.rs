//! Swapping: when the arena is full, the value whose next use is farthest off goes to a file.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use smallvec::SmallVec;

use super::replay::{History, Replay};
use super::{Operation, Schedule};
use crate::distinct::distinct;
use crate::graph::ValueType;
use crate::plan::{Direction, Transfer};

/// How many steps before a value is loaded the system is asked to start reading it.
const PREFETCH_DISTANCE: usize = 16;

struct Swapper<'a> {
    replay: Replay<'a>,
    directory: &'a Arc<Path>,
    /// The bytes in the arena.
    used: usize,
    /// The buffers in the arena that wait for a reader, by its time.
    waiting: BTreeSet<(usize, usize)>,
    /// For each buffer that is in the file, its offset there and the step that wrote it.
    spilled: Vec<Option<(usize, usize)>>,
    file_size: usize,
    /// Each with the index of the step that it goes before.
    prefetches: Vec<(usize, Operation)>,
}

/// A schedule that has no more than `target` bytes in use at once, if each step alone fits that.
pub fn swap(
    schedule: &Schedule,
    histories: &[History],
    target: usize,
    directory: &Arc<Path>,
) -> Option<Schedule> {
    let mut swapper = Swapper {
        replay: Replay::new(schedule, histories),
        directory,
        used: 0,
        waiting: BTreeSet::new(),
        spilled: vec![None; histories.len()],
        file_size: 0,
        prefetches: Vec::new(),
    };
    (0..schedule.steps.len()).try_for_each(|time| swapper.run(time, target))?;
    let Swapper { replay: Replay { mut written, .. }, mut prefetches, .. } = swapper;
    // The sort is stable, so each prefetch comes before the step that shares its index.
    prefetches.extend(written.steps.into_iter().enumerate());
    prefetches.sort_by_key(|&(index, _)| index);
    written.steps = prefetches.into_iter().map(|(_, step)| step).collect();
    Some(written)
}

impl Swapper<'_> {
    fn run(&mut self, time: usize, target: usize) -> Option<()> {
        let Replay { source, histories, .. } = self.replay;
        let (step, room) = (&source.steps[time], |buffer: usize| source.buffers[buffer].room());
        let own = distinct(step.touches().filter(|&buffer| room(buffer) > 0));
        for &buffer in &own {
            self.waiting.remove(&(time, buffer));
            self.used += if self.replay.has(buffer) { 0 } else { room(buffer) };
        }
        while self.used + source.scratch(step) > target {
            let (_, buffer) = self.waiting.pop_last()?;
            self.spill(buffer);
        }
        step.reads().for_each(|buffer| self.load(buffer));
        self.replay.run(time);
        for buffer in own.into_iter().filter(|&buffer| histories[buffer].is_written_by(time + 1)) {
            match histories[buffer].next_read(time + 1) {
                Some(next) => _ = self.waiting.insert((next, buffer)),
                None => self.used = self.used.saturating_sub(room(buffer)),
            }
        }
        Some(())
    }

    fn spill(&mut self, buffer: usize) {
        let room = self.replay.source.buffers[buffer].room();
        if self.spilled[buffer].is_none() {
            self.spilled[buffer] = Some((self.file_size, self.replay.written.steps.len()));
            let step = self.transfer(Direction::Spill, buffer, self.file_size);
            self.replay.written.steps.push(step);
            self.file_size += room;
        }
        self.replay.forget(buffer);
        self.used = self.used.saturating_sub(room);
    }

    /// Brings a buffer back, if it is missing.
    fn load(&mut self, buffer: usize) {
        let Some((offset, spill)) = self.spilled[buffer].filter(|_| !self.replay.has(buffer))
        else {
            return;
        };
        let early = self.replay.written.steps.len().saturating_sub(PREFETCH_DISTANCE);
        if early > spill {
            let prefetch = self.transfer(Direction::Prefetch, buffer, offset);
            self.prefetches.push((early, prefetch));
        }
        let step = self.transfer(Direction::Load, buffer, offset);
        self.replay.written.steps.push(step);
    }

    fn transfer(&mut self, direction: Direction, buffer: usize, offset: usize) -> Operation {
        let Replay { source, histories, .. } = self.replay;
        let (size, slot) = (source.buffers[buffer].size, &source.buffers[buffer].slot);
        let mut whole_if = |wanted| -> Option<_> {
            (direction == wanted).then(|| (self.replay.copy_of(buffer), 0..size))
        };
        let (inputs, outputs) = (whole_if(Direction::Spill), whole_if(Direction::Load));
        let (directory, bytes) = (self.directory.clone(), offset..offset + size);
        let writer = histories[buffer].writers.first();
        Operation {
            kernel: Arc::new(Transfer { direction, directory, bytes }),
            inputs: SmallVec::from_iter(inputs),
            outputs: SmallVec::from_iter(outputs),
            result: ValueType::fixed(slot.dtype, &slot.shape),
            source: writer.map(|&step| source.steps[step].source.clone()).unwrap_or_default(),
            fused: Vec::new(),
        }
    }
}
