//! Chooses the order of the steps.
//!
//! The best order is hard to find, so a few cheap ones compete. The order in which the graph was
//! built stands unless another clearly needs less memory, since it tends to suit the cache.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use smallvec::SmallVec;

use super::precedence::{Order, Precedence};
use super::{Operation, Schedule};
use crate::error::Result;
use crate::plan::Home;

/// An order replaces an earlier one if it saves more than this fraction of the peak.
const WORTH_A_CHANGE: usize = 32;

/// Which steps run as soon as they can, and do not wait for their turn.
#[derive(Clone, Copy)]
enum Eager {
    /// Those that write an output, which takes no memory and may be awaited.
    Outputs,
    /// Those that free at least as much memory as they take.
    Savers,
}

/// The same steps, in an order that honours `order` and has a low peak.
pub fn reorder(mut schedule: Schedule, order: &Order) -> Result<Schedule> {
    let graph = Precedence::new(&schedule, order)?;
    let (built, deep) = (Vec::from_iter(0..schedule.steps.len()), depth_first(&graph));
    let (mut best, mut lowest) = (Vec::new(), usize::MAX);
    let memory = Tally::new(&schedule);
    let rivals = [(&built, Eager::Outputs), (&built, Eager::Savers), (&deep, Eager::Savers)];
    for &(turns, eager) in if order.as_built { &rivals[..1] } else { &rivals } {
        let order = list(&graph, turns, eager, memory.clone());
        let peak = schedule.usage(order.iter().copied()).into_iter().max().unwrap_or(0);
        if peak < lowest - lowest / WORTH_A_CHANGE {
            (best, lowest) = (order, peak);
        }
    }
    let mut steps: Vec<_> = schedule.steps.into_iter().map(Some).collect();
    schedule.steps = best.into_iter().filter_map(|step| steps[step].take()).collect();
    Ok(schedule)
}

/// The turn of each step, if nothing is computed before it is needed, the outputs are finished from
/// the nearest to the farthest, and of a step's operands the one with the longest history is first.
fn depth_first(graph: &Precedence) -> Vec<usize> {
    let count = graph.depths.len();
    let mut pending: Vec<_> = (0..count).filter(|&step| graph.after[step].is_empty()).collect();
    pending.sort_by_key(|&step| Reverse((graph.depths[step], step)));
    let (mut turns, mut is_open, mut next) = (vec![usize::MAX; count], vec![false; count], 0);
    while let Some(&step) = pending.last() {
        if !std::mem::replace(&mut is_open[step], true) {
            let top = pending.len();
            pending.extend(graph.before[step].iter().filter(|&&first| !is_open[first]));
            pending[top..].sort_by_key(|&first| (graph.depths[first], Reverse(first)));
            continue;
        }
        pending.pop();
        if turns[step] == usize::MAX {
            (turns[step], next) = (next, next + 1);
        }
    }
    turns
}

/// Lists the steps. Of those that can run, it takes one by priority, then eagerness, then turn.
fn list(graph: &Precedence, turns: &[usize], eager: Eager, mut memory: Tally) -> Vec<usize> {
    let entry = |step: usize, memory: &Tally| {
        let is_eager = match eager {
            Eager::Outputs => memory.is_output(step),
            Eager::Savers => memory.saves(step),
        };
        Reverse((graph.priorities[step], !is_eager, turns[step], step))
    };
    let mut waits: Vec<_> = graph.before.iter().map(SmallVec::len).collect();
    let first = (0..waits.len()).filter(|&step| waits[step] == 0);
    let mut ready: BinaryHeap<_> = first.map(|step| entry(step, &memory)).collect();
    let (mut order, mut is_done) = (Vec::with_capacity(waits.len()), vec![false; waits.len()]);
    while let Some(Reverse((.., step))) = ready.pop() {
        if std::mem::replace(&mut is_done[step], true) {
            continue;
        }
        order.push(step);
        let last_users = memory.run(step);
        // One that was ready already is queued again, since it has become a better choice.
        ready.extend(last_users.iter().filter(|&&s| waits[s] == 0).map(|&s| entry(s, &memory)));
        for &next in &graph.after[step] {
            waits[next] -= 1;
            ready.extend((waits[next] == 0).then(|| entry(next, &memory)));
        }
    }
    order
}

/// What is known of a buffer while steps are being listed.
#[derive(Clone, Default)]
struct Users {
    /// The steps that have yet to use it.
    left: usize,
    /// The exclusive or of their indices, which names the last of them.
    names: usize,
    exists: bool,
}

/// Follows which buffers are in the arena.
#[derive(Clone)]
struct Tally<'a> {
    schedule: &'a Schedule,
    users: Vec<Users>,
}

impl<'a> Tally<'a> {
    fn new(schedule: &'a Schedule) -> Self {
        let mut tally = Self { schedule, users: vec![Users::default(); schedule.buffers.len()] };
        for (index, step) in schedule.steps.iter().enumerate() {
            for buffer in tally.in_arena(step) {
                tally.users[buffer].left += 1;
                tally.users[buffer].names ^= index;
            }
        }
        tally
    }

    /// The buffers of the arena that a step uses, once each.
    fn in_arena(&self, step: &Operation) -> SmallVec<[usize; 8]> {
        let is_in_arena = |&buffer: &usize| self.schedule.buffers[buffer].home == Home::Arena;
        let mut buffers: SmallVec<_> = step.touches().filter(is_in_arena).collect();
        buffers.sort_unstable();
        buffers.dedup();
        buffers
    }

    fn is_output(&self, step: usize) -> bool {
        let Schedule { buffers, steps, .. } = self.schedule;
        steps[step].writes().all(|buffer| buffers[buffer].home != Home::Arena)
    }

    /// Whether the arena would hold no more after a step than before it.
    fn saves(&self, step: usize) -> bool {
        let (mut freed, mut taken) = (0, 0);
        for buffer in self.in_arena(&self.schedule.steps[step]) {
            let (users, room) = (&self.users[buffer], self.schedule.buffers[buffer].room());
            freed += if users.left == 1 { room } else { 0 };
            taken += if users.exists { 0 } else { room };
        }
        freed >= taken
    }

    /// Notes that a step has run, and gives those that it leaves as the last to use a buffer.
    fn run(&mut self, step: usize) -> SmallVec<[usize; 8]> {
        let buffers = self.in_arena(&self.schedule.steps[step]);
        let leave = |buffer: usize| {
            let users = &mut self.users[buffer];
            *users = Users { left: users.left - 1, names: users.names ^ step, exists: true };
            (users.left == 1).then_some(users.names)
        };
        buffers.into_iter().filter_map(leave).collect()
    }
}
