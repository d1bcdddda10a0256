//! Eviction: when the arena is full, the value goes that is cheapest to compute again, for its size
//! and the time to its next use.
//!
//! This follows Kirisame et al., "Dynamic tensor rematerialization", 2021. A plan knows its future,
//! so the run is simulated once, and the next use takes the place of the paper's staleness.

use smallvec::SmallVec;

use super::replay::{History, Replay};
use super::{Operation, Schedule};

/// A plan that would need more than this many times the steps is given up.
const MAX_GROWTH: usize = 8;

/// The most buffers that compete for one eviction. Beyond that, an even sample does.
const CANDIDATES: usize = 256;

/// A value is long-lived if it waits this many steps for a reader. One that comes from a value in
/// fewer steps is near it.
const NEAR: usize = 16;

/// What becomes of a value after its last reader.
#[derive(Clone, Copy)]
pub enum Spent {
    /// It goes.
    Freed,
    /// It competes for room while a long-lived value near it might have to be computed again. That
    /// keeps the trunk of a residual network, where the gradients read only its branches.
    Held,
}

/// A schedule that has about `target` bytes in use at most, if eviction finds one.
pub fn evict(
    schedule: &Schedule,
    histories: &[History],
    target: usize,
    spent: Spent,
) -> Option<Schedule> {
    let mut evictor = Evictor {
        replay: Replay::new(schedule, histories),
        horizons: horizons(schedule, histories, spent),
        target,
        time: 0,
        used: 0,
        residents: Vec::new(),
        locks: vec![0; histories.len()],
        regions: Regions::new(histories.len()),
    };
    (0..schedule.steps.len()).try_for_each(|time| evictor.advance(time))?;
    Some(evictor.replay.written)
}

/// For each buffer, the last step for whose sake it may be worth keeping.
fn horizons(schedule: &Schedule, histories: &[History], spent: Spent) -> Vec<usize> {
    let last_read = |history: &History| history.readers.last().copied().unwrap_or(0);
    let mut horizons: Vec<_> = histories.iter().map(last_read).collect();
    if let Spent::Freed = spent {
        return horizons;
    }
    // For each buffer, the horizon of the long-lived values near it, and when the first is made.
    let mut fused_into = vec![(0, usize::MAX); histories.len()];
    for (time, step) in schedule.steps.iter().enumerate().rev() {
        let heir = |buffer: usize| match last_read(&histories[buffer]) {
            last if last > time + NEAR => (last, time),
            _ => fused_into[buffer],
        };
        let near = step.writes().map(heir).filter(|&(_, made)| made <= time + NEAR).max();
        for (buffer, (last, made)) in step.reads().filter_map(|buffer| Some((buffer, near?))) {
            fused_into[buffer] = (fused_into[buffer].0.max(last), fused_into[buffer].1.min(made));
            horizons[buffer] = horizons[buffer].max(last);
        }
    }
    horizons
}

struct Evictor<'a> {
    replay: Replay<'a>,
    horizons: Vec<usize>,
    target: usize,
    /// The step of the source that is next.
    time: usize,
    /// The bytes in the arena.
    used: usize,
    /// The buffers in the arena that could be evicted at some time.
    residents: Vec<usize>,
    /// For each buffer, how often the steps that are about to run use it.
    locks: Vec<usize>,
    regions: Regions,
}

impl<'a> Evictor<'a> {
    fn step(&self, index: usize) -> &'a Operation {
        &self.replay.source.steps[index]
    }

    fn room(&self, buffer: usize) -> usize {
        self.replay.source.buffers[buffer].room()
    }

    /// Runs one step of the source, after those that bring its operands back.
    fn advance(&mut self, time: usize) -> Option<()> {
        self.time = time;
        let mut steps = self.replay.prerequisites(time);
        steps.push(time);
        let most = MAX_GROWTH * self.replay.source.steps.len();
        (self.replay.written.steps.len() + steps.len() <= most).then_some(())?;
        for &index in &steps {
            self.step(index).touches().for_each(|buffer| self.locks[buffer] += 1);
        }
        steps.into_iter().try_for_each(|index| self.run(index))
    }

    fn run(&mut self, index: usize) -> Option<()> {
        let step = self.step(index);
        for buffer in step.writes() {
            if !self.replay.has(buffer) {
                self.admit(buffer);
            }
        }
        while self.used + self.replay.source.scratch(step) > self.target {
            let victim = self.victim()?;
            self.remove(victim);
        }
        match index == self.time {
            true => self.replay.run(index),
            false => self.replay.repeat(index),
        }
        // The step of the source, whose operands are locked, has the last word on those.
        for buffer in step.touches() {
            self.locks[buffer] -= 1;
            if self.horizons[buffer] <= self.time && self.is_free_to_go(buffer, index + 1) {
                self.remove(buffer);
            }
        }
        Some(())
    }

    /// Whether a buffer could be evicted, once the steps before `done` have run at least once.
    fn is_free_to_go(&self, buffer: usize, done: usize) -> bool {
        let history = &self.replay.histories[buffer];
        self.locks[buffer] == 0
            && self.room(buffer) > 0
            && history.is_repeatable
            && history.is_written_by(done.max(self.time))
    }

    /// The steps that it takes to make a buffer.
    fn writers(&self, buffer: usize) -> impl Iterator<Item = &'a Operation> + use<'a> {
        let Replay { source, histories, .. } = self.replay;
        histories[buffer].writers.iter().map(|&step| &source.steps[step])
    }

    fn cost(&self, buffer: usize) -> f64 {
        self.writers(buffer).map(|step| step.cost() as f64).sum()
    }

    /// The missing buffers that a buffer is made from, and those that were made from it.
    fn missing_neighbours(&self, buffer: usize) -> SmallVec<[usize; 8]> {
        let readers = self.replay.histories[buffer].readers.iter();
        let made = readers.take_while(|&&step| step < self.time).map(|&step| self.step(step));
        let operands = self.writers(buffer).flat_map(Operation::reads);
        let neighbours = operands.chain(made.flat_map(Operation::writes));
        neighbours.filter(|&other| !self.replay.has(other)).collect()
    }

    fn admit(&mut self, buffer: usize) {
        self.used += self.room(buffer);
        self.residents.push(buffer);
        self.regions.leave(buffer, self.cost(buffer));
    }

    fn remove(&mut self, buffer: usize) {
        self.used -= self.room(buffer);
        self.replay.forget(buffer);
        if let Some(place) = self.residents.iter().rposition(|&other| other == buffer) {
            self.residents.swap_remove(place);
        }
        self.regions.join(buffer, self.cost(buffer), &self.missing_neighbours(buffer));
    }

    /// The buffer to evict, unless all are needed.
    fn victim(&mut self) -> Option<usize> {
        let stride = self.residents.len().div_ceil(CANDIDATES);
        (0..stride).find_map(|turn| {
            let first = (self.replay.written.steps.len() + turn) % stride;
            let sample = self.residents[first..].iter().copied().step_by(stride);
            let free: Vec<_> = sample.filter(|&buffer| self.is_free_to_go(buffer, 0)).collect();
            let scored = free.into_iter().map(|buffer| (self.score(buffer), buffer));
            scored.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, buffer)| buffer)
        })
    }

    /// The work that evicting a buffer would cause, for each byte and step that it would save.
    fn score(&mut self, buffer: usize) -> f64 {
        let next = self.replay.histories[buffer].next_read(self.time);
        let Some(wait) = next.unwrap_or(self.horizons[buffer]).checked_sub(self.time) else {
            return 0.0;
        };
        let work = self.cost(buffer) + self.regions.cost(&self.missing_neighbours(buffer));
        work / (self.room(buffer) as f64 * (wait + 1) as f64)
    }
}

/// Connected sets of missing buffers, each with the cost of making them all. A region never splits,
/// which overstates some costs, but makes each question cheap.
struct Regions {
    /// For each buffer that is missing, a member of its region.
    members: Vec<Option<usize>>,
    /// A forest, in which each tree is a region.
    parents: Vec<usize>,
    /// For each root, the cost of its region.
    costs: Vec<f64>,
}

impl Regions {
    fn new(buffers: usize) -> Self {
        Self { members: vec![None; buffers], parents: Vec::new(), costs: Vec::new() }
    }

    fn root(&mut self, buffer: usize) -> Option<usize> {
        let mut member = self.members[buffer]?;
        while self.parents[member] != member {
            self.parents[member] = self.parents[self.parents[member]];
            member = self.parents[member];
        }
        Some(member)
    }

    /// The regions that these buffers are in, once each.
    fn roots(&mut self, buffers: &[usize]) -> SmallVec<[usize; 8]> {
        let mut roots: SmallVec<_> = buffers.iter().filter_map(|&b| self.root(b)).collect();
        roots.sort_unstable();
        roots.dedup();
        roots
    }

    fn cost(&mut self, buffers: &[usize]) -> f64 {
        self.roots(buffers).into_iter().map(|root| self.costs[root]).sum()
    }

    /// Makes one region of a buffer and those of its neighbours.
    fn join(&mut self, buffer: usize, mut cost: f64, neighbours: &[usize]) {
        let joined = self.parents.len();
        for root in self.roots(neighbours) {
            self.parents[root] = joined;
            cost += self.costs[root];
        }
        self.parents.push(joined);
        self.costs.push(cost);
        self.members[buffer] = Some(joined);
    }

    fn leave(&mut self, buffer: usize, cost: f64) {
        if let Some(root) = self.root(buffer) {
            self.costs[root] -= cost;
            self.members[buffer] = None;
        }
    }
}
