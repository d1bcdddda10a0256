//! The threads of one model run.

use std::cell::RefCell;

use super::crew::Worker;
use super::job::Job;
use super::{Pool, Seat};

/// The calling thread and the workers that it leases, from its first parallel step until dropped.
#[derive(Debug)]
pub struct Team<'pool> {
    pool: Option<&'pool Pool>,
    threads: usize,
    lease: RefCell<Option<Lease>>,
}

impl<'pool> Team<'pool> {
    pub(super) fn new(pool: &'pool Pool, threads: usize) -> Self {
        Self { pool: (threads > 1).then_some(pool), threads, lease: RefCell::new(None) }
    }

    /// The calling thread alone.
    pub fn solo() -> Self {
        Self { pool: None, threads: 1, lease: RefCell::new(None) }
    }

    /// An upper bound on the threads at work, and so on slot numbers.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Calls `body(task, slot)` once for each task in `0..tasks`, and returns when all are done.
    ///
    /// Calls that overlap in time have different slots, all below both `tasks` and
    /// [`Self::threads`]. Each slot starts on the same contiguous share of the tasks every time,
    /// and then steals from the others. A panic in `body` is resumed here.
    #[inline]
    pub fn for_each(&self, tasks: usize, body: impl Fn(usize, usize) + Sync) {
        // Kernel bodies are large: calling through `dyn` keeps one copy of each.
        self.run(tasks, &body);
    }

    /// Calls `body(task, count)` once for each task in `0..count`, where `count` is the number of
    /// threads that are free, from 1 to `most`. The tasks may wait for one another: none that has
    /// yet to start lacks a thread. A panic in `body` is resumed here.
    pub fn together(&self, most: usize, body: impl Fn(usize, usize) + Sync) {
        self.with_members(most, |workers, members| match members.len() + 1 {
            1 => body(0, 1),
            count => Job::run(workers, members, count as u32, &|task, _| body(task, count)),
        });
    }

    fn run(&self, tasks: usize, body: &(dyn Fn(usize, usize) + Sync)) {
        let count = u32::try_from(tasks).unwrap_or(1);
        self.with_members(count as usize, |workers, members| match members {
            [] => (0..tasks).for_each(|task| body(task, 0)),
            _ => Job::run(workers, members, count, body),
        });
    }

    /// Calls `work` with the crew, and those of it that can join the caller on `tasks` tasks.
    #[inline(always)]
    fn with_members(&self, tasks: usize, work: impl FnOnce(&[Worker], &[u8])) {
        let (Some(pool), 2..) = (self.pool, tasks) else { return work(&[], &[]) };
        let mut lease = self.lease.borrow_mut();
        let lease = lease.get_or_insert_with(|| Lease::new(pool.seat()));
        let wanted = self.threads.min(tasks) - 1;
        lease.adjust(wanted);
        work(&lease.seat.crew.workers, &lease.members[..lease.count.min(wanted)]);
    }
}

#[derive(Debug)]
struct Lease {
    seat: Seat,
    members: [u8; Pool::MAX_THREADS - 1],
    count: usize,
}

impl Lease {
    fn new(seat: Seat) -> Self {
        Self { seat, members: [0; _], count: 0 }
    }

    /// Makes way for callers that have arrived since the last step, or grows into a freed budget.
    fn adjust(&mut self, wanted: usize) {
        while self.count > 0 && self.seat.crew.room() < 0 {
            self.release_one();
        }
        while self.count < wanted
            && self.seat.crew.room() > 0
            && let Some(worker) = self.seat.crew.lease()
        {
            self.members[self.count] = worker;
            self.count += 1;
        }
    }

    fn release_one(&mut self) {
        self.count -= 1;
        self.seat.crew.release(self.members[self.count]);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        while self.count > 0 {
            self.release_one();
        }
    }
}
