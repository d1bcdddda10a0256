//! Places buffers in the arena, so that those which are never alive together share memory.
//!
//! The way that best suits the cache is tried first, and others only while too much is wasted.

use std::cmp::Reverse;
use std::ops::Range;

use super::Schedule;
use super::gaps::Gaps;
use crate::plan::usage;

/// An arena that wastes no more than this fraction of the peak is good enough.
const TOLERATED_WASTE: usize = 32;

/// How often packing starts over from one ranking.
const ROUNDS: usize = 4;

/// The steps that share an entry in the index of placed blocks.
const PERIOD: usize = 16;

/// A ranking is given up after looking at this many neighbours, and [`NEIGHBOURS_EACH`] for each block,
/// so that its time stays in proportion to the size of the plan.
const NEIGHBOURS: usize = 1 << 22;
const NEIGHBOURS_EACH: usize = 64;

/// Where everything lies in the arena.
pub struct Layout {
    /// The start of each buffer, which is 0 for those outside the arena.
    pub starts: Vec<usize>,
    /// The scratch of each step.
    pub scratch: Vec<Range<usize>>,
    pub size: usize,
}

/// Bytes that are needed during some steps.
#[derive(Clone)]
struct Block {
    size: usize,
    steps: Range<usize>,
}

/// Finds a place for each buffer, and for the scratch of each step.
pub fn place(schedule: &Schedule) -> Layout {
    let (count, values) = (schedule.steps.len(), schedule.buffers.len());
    let lives = schedule.buffers.iter().zip(schedule.lives(0..count));
    let scratch = schedule.steps.iter().map(|step| schedule.scratch(step)).zip(0..);
    let blocks: Vec<_> = lives
        .map(|(buffer, steps)| Block {
            size: if steps.is_empty() { 0 } else { buffer.room() },
            steps,
        })
        .chain(scratch.map(|(size, step)| Block { size, steps: step..step + 1 }))
        .collect();
    let peak = usage(count, blocks.iter().map(|block| (block.size, block.steps.clone())));
    let goal = peak.into_iter().max().map_or(0, |peak| peak + peak / TOLERATED_WASTE);

    let mut starts = in_sequence(&blocks[..values]);
    starts.resize(blocks.len(), extent(&blocks, &starts));
    let mut best = Best { blocks: &blocks, size: extent(&blocks, &starts), starts, goal };
    // Values that are placed in the order of the steps touch the least memory.
    best.pack(count, |index| index < values);
    best.pack(count, |index| (blocks[index].size, blocks[index].steps.len()));
    best.pack(count, |index| (blocks[index].steps.len(), blocks[index].size));
    if best.size > goal {
        best.offer(in_sequence(&blocks));
    }
    let Best { mut starts, size, .. } = best;
    gather_scratch(&blocks, values, size, &mut starts);
    let scratch = starts.split_off(values).into_iter().zip(&blocks[values..]);
    Layout { starts, scratch: scratch.map(|(at, block)| at..at + block.size).collect(), size }
}

/// Moves the scratch of each step, which follows the `values` among the blocks, to one place at the
/// top of the arena, unless a value is there. Each thread then finds its part in its own cache.
fn gather_scratch(blocks: &[Block], values: usize, size: usize, starts: &mut [usize]) {
    let (own, scratch) = starts.split_at_mut(values);
    let common = size - blocks[values..].iter().map(|block| block.size).max().unwrap_or(0);
    let high = blocks.iter().zip(own).filter(|(block, start)| **start + block.size > common);
    let in_the_way = usage(scratch.len(), high.map(|(block, _)| (block.size, block.steps.clone())));
    for (start, _) in scratch.iter_mut().zip(in_the_way).filter(|(_, bytes)| *bytes == 0) {
        *start = common;
    }
}

/// The smallest placement so far.
struct Best<'a> {
    blocks: &'a [Block],
    starts: Vec<usize>,
    size: usize,
    /// A size that is good enough.
    goal: usize,
}

impl Best<'_> {
    fn offer(&mut self, starts: Vec<usize>) {
        let size = extent(self.blocks, &starts);
        if size < self.size {
            (self.size, self.starts) = (size, starts);
        }
    }

    /// Packs the blocks from the greatest `rank` down, and again with those first that stuck out.
    fn pack<R: Ord>(&mut self, steps: usize, rank: impl Fn(usize) -> R) {
        let (blocks, goal) = (self.blocks, self.goal);
        if self.size <= goal {
            return;
        }
        let mut order: Vec<_> = sized(blocks).collect();
        order.sort_by_key(|&index| (Reverse(rank(index)), blocks[index].steps.start));
        let patience = &mut (NEIGHBOURS + NEIGHBOURS_EACH * order.len());
        for _ in 0..ROUNDS {
            let Some(starts) = packed(blocks, &order, steps, patience) else { return };
            order.sort_by_key(|&index| starts[index] + blocks[index].size <= goal);
            self.offer(starts);
            if self.size <= goal {
                return;
            }
        }
    }
}

fn extent(blocks: &[Block], starts: &[usize]) -> usize {
    blocks.iter().zip(starts).map(|(block, start)| start + block.size).max().unwrap_or(0)
}

/// The indices of the blocks that need a place.
fn sized(blocks: &[Block]) -> impl Iterator<Item = usize> {
    (0..blocks.len()).filter(|&index| blocks[index].size > 0)
}

/// Gives each block the smallest gap that is free when its first step comes.
fn in_sequence(blocks: &[Block]) -> Vec<usize> {
    let events =
        |at: usize| [(blocks[at].steps.start, true, at), (blocks[at].steps.end, false, at)];
    let mut events: Vec<_> = sized(blocks).flat_map(events).collect();
    events.sort_unstable();
    let (mut gaps, mut starts) = (Gaps::default(), vec![0; blocks.len()]);
    for (_, begins, index) in events {
        match begins {
            true => starts[index] = gaps.take(blocks[index].size),
            false => gaps.release(starts[index], blocks[index].size),
        }
    }
    starts
}

/// The placed blocks that are alive in one period.
#[derive(Clone, Default)]
struct Period {
    begun: Vec<usize>,
    inherited: Vec<usize>,
}

/// Gives each block in turn the lowest place that is free all its life.
fn packed(
    blocks: &[Block],
    order: &[usize],
    steps: usize,
    patience: &mut usize,
) -> Option<Vec<usize>> {
    let mut periods = vec![Period::default(); steps.div_ceil(PERIOD)];
    let (mut starts, mut taken) = (vec![0; blocks.len()], Vec::new());
    for &index in order {
        let Block { size, steps } = &blocks[index];
        let own = &mut periods[steps.start / PERIOD..steps.end.div_ceil(PERIOD)];
        let near = own[0].inherited.iter().chain(own.iter().flat_map(|period| &period.begun));
        let meets = |&&other: &&usize| {
            blocks[other].steps.start < steps.end && steps.start < blocks[other].steps.end
        };
        taken.clear();
        taken.extend(near.filter(meets).map(|&other| (starts[other], blocks[other].size)));
        *patience = patience.checked_sub(taken.len() + own.len())?;
        starts[index] = lowest_gap(&mut taken, *size);
        own[0].begun.push(index);
        own[1..].iter_mut().for_each(|period| period.inherited.push(index));
    }
    Some(starts)
}

/// The start of the first `size` bytes that are clear of each start and size in `taken`.
fn lowest_gap(taken: &mut [(usize, usize)], size: usize) -> usize {
    taken.sort_unstable();
    let mut free = 0;
    for &(start, length) in &*taken {
        if start >= free + size {
            break;
        }
        free = free.max(start + length);
    }
    free
}
