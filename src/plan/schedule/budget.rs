//! Makes a schedule fit its budget.
//!
//! Eviction aims at the bytes in use, and the arena is larger by the gaps between them. So it is
//! tried on a ladder of targets, from the budget down. The ladder does not depend on the budget,
//! which is why the smallest arena on it is exactly the smallest budget that can be met.

use super::checkpoints::sublinear;
use super::eviction::{Spent, evict};
use super::placement::{Layout, place};
use super::replay::History;
use super::swap::swap;
use super::{Memory, Operation, Saving, Schedule};
use crate::distinct::distinct;
use crate::error::{Error, Result, error};

/// Each target is lower than the one before by this fraction.
const RUNG: usize = 12;

/// A schedule that does the work of this one as `memory` asks, and its layout.
pub fn meet(schedule: Schedule, memory: &Memory) -> Result<(Schedule, Layout)> {
    let schedule = if memory.saving == Saving::Sublinear { sublinear(schedule) } else { schedule };
    let (layout, budget) = (place(&schedule), memory.budget.unwrap_or(usize::MAX));
    if layout.size <= budget {
        return Ok((schedule, layout));
    }
    let histories = History::all(&schedule);
    let rivals = |target| match &memory.saving {
        Saving::None | Saving::Sublinear => [None, None],
        Saving::Evict => {
            [Spent::Freed, Spent::Held].map(|s| evict(&schedule, &histories, target, s))
        }
        Saving::Swap(directory) => [swap(&schedule, &histories, target, directory), None],
    };
    let lower = |&target: &usize| Some(target - target.div_ceil(RUNG));
    let floor = floor(&schedule);
    let ladder = std::iter::successors(Some(schedule.peak()), lower);
    let ladder = ladder.take_while(|&target| target > floor).chain([floor]);
    let (within, above): (Vec<_>, Vec<_>) = ladder.partition(|&target| target <= budget);
    let mut smallest = layout.size;
    for target in within.into_iter().chain(above.into_iter().rev()) {
        let mut rivals: Vec<_> = rivals(target).into_iter().flatten().collect();
        rivals.sort_by_cached_key(work);
        // One that could neither fit nor be the smallest is not worth placing.
        for rival in rivals {
            if rival.peak() < smallest {
                let layout = place(&rival);
                if layout.size <= budget {
                    return Ok((rival, layout));
                }
                smallest = smallest.min(layout.size);
            }
        }
    }
    Err(refusal(budget, smallest))
}

/// The most bytes that one step needs by itself, below which no eviction can get.
fn floor(schedule: &Schedule) -> usize {
    let needs = |step: &Operation| {
        let rooms = distinct(step.touches()).into_iter();
        rooms.map(|buffer| schedule.buffers[buffer].room()).sum::<usize>() + schedule.scratch(step)
    };
    schedule.steps.iter().map(needs).max().unwrap_or(0)
}

fn work(schedule: &Schedule) -> usize {
    schedule.steps.iter().map(Operation::cost).fold(0, usize::saturating_add)
}

fn refusal(budget: usize, smallest: usize) -> Error {
    error!(
        OutOfMemory,
        "\"budget_bytes\" is {budget}, but the smallest that can be met is {smallest}"
    )
}
