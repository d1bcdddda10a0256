//! What a kernel runs on, and how it shares output and scratch out to tasks.

use std::marker::PhantomData;
use std::ops::Range;

use crate::Team;

/// Floats, or other 32-bit words, in a cache line.
pub(crate) const LINE: usize = 16;

/// Elements in a task of a kernel that does little to each: a few microseconds of work, well above
/// the cost of handing it out.
const TASK_ELEMENTS: usize = 8192;

/// How many pieces of `piece_len` elements make one task of such a kernel.
pub(crate) fn pieces_per_task(piece_len: usize) -> usize {
    TASK_ELEMENTS.div_ceil(piece_len.max(1))
}

/// The most rows that go through each stage of a kernel together.
pub(crate) const ROW_GROUP: usize = 8;

/// How many rows of `len` floats do so. Each stage of a row ends in a slow chain of scalar work,
/// which overlaps with that of its neighbours; the group stays in L1.
pub(crate) fn rows_per_group(len: usize) -> usize {
    (2048 / len.max(1)).clamp(1, ROW_GROUP)
}

/// The size of the fewest equal blocks of at most `limit` that cover `len`; never zero.
pub(crate) fn even_block(len: usize, limit: usize) -> usize {
    len.div_ceil(len.div_ceil(limit).max(1)).max(1)
}

/// The threads and the working memory of a kernel.
#[derive(Debug)]
pub struct Exec<'a> {
    /// The threads.
    pub team: &'a Team<'a>,
    /// At least the kernel's `scratch_len` floats, with any contents.
    pub scratch: &'a mut [f32],
}

impl Exec<'_> {
    /// The scratch that gives each of `threads` slots `per_slot` floats on cache lines of its own.
    /// It saturates, so that a length which no memory can have never passes for a small one.
    pub fn slots_len(per_slot: usize, threads: usize) -> usize {
        let lines = per_slot.div_ceil(LINE).saturating_mul(threads).saturating_add(1);
        if per_slot == 0 { 0 } else { lines.saturating_mul(LINE) }
    }

    /// Calls `body(task, scratch)` for each task, with `per_slot` floats that start a cache line.
    ///
    /// # Panics
    /// If the scratch is shorter than [`Self::slots_len`] for the slots in use.
    pub fn for_each(
        &mut self,
        tasks: usize,
        per_slot: usize,
        body: impl Fn(usize, &mut [f32]) + Sync,
    ) {
        let needed = Self::slots_len(per_slot, self.team.threads().min(tasks));
        assert!(self.scratch.len() >= needed, "scratch of {} for {needed}", self.scratch.len());
        let skip = self.scratch.as_ptr().align_offset(LINE * size_of::<f32>()).min(needed);
        let scratch = Disjoint::new(&mut self.scratch[skip..]);
        self.team.for_each(tasks, |task, slot| {
            let start = slot * per_slot.next_multiple_of(LINE);
            // SAFETY: tasks that overlap in time have different slots.
            body(task, unsafe { scratch.slice(start..start + per_slot) });
        });
    }

    /// Like [`Self::for_each`], with a task for each `chunk_len` elements of `output`:
    /// calls `body(task, chunk, scratch)`. The last chunk may be short.
    pub fn for_each_chunk<T: Send>(
        &mut self,
        output: &mut [T],
        chunk_len: usize,
        per_slot: usize,
        body: impl Fn(usize, &mut [T], &mut [f32]) + Sync,
    ) {
        let len = output.len();
        if len == 0 {
            return;
        }
        let output = Disjoint::new(output);
        self.for_each(len.div_ceil(chunk_len), per_slot, |task, scratch| {
            let start = task * chunk_len;
            // SAFETY: each task runs once, and chunks do not overlap.
            body(task, unsafe { output.slice(start..len.min(start + chunk_len)) }, scratch);
        });
    }
}

/// A mutable slice of which concurrent tasks each write their own parts.
#[derive(Debug, Clone, Copy)]
pub struct Disjoint<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: it only hands out parts that no other thread uses, as `split_at_mut` does.
unsafe impl<T: Send> Sync for Disjoint<'_, T> {}

impl<'a, T> Disjoint<'a, T> {
    /// Borrows `slice` for sharing out.
    pub fn new(slice: &'a mut [T]) -> Self {
        Self { start: slice.as_mut_ptr(), len: slice.len(), borrow: PhantomData }
    }

    /// The first element, for tiles whose rows interleave with those of other tasks.
    pub fn as_ptr(&self) -> *mut T {
        self.start
    }

    /// Those in `range`, to be shared out in turn.
    pub(crate) fn part(&self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.len, "part out of bounds");
        Self { start: self.start.wrapping_add(range.start), len: range.len(), borrow: PhantomData }
    }

    /// The elements in `range`, which is checked against the slice's length.
    ///
    /// # Safety
    /// Nothing else uses those elements while the result lives.
    #[inline(always)]
    pub unsafe fn slice(&self, range: Range<usize>) -> &'a mut [T] {
        assert!(range.start <= range.end && range.end <= self.len, "part out of bounds");
        // SAFETY: the range is in bounds, and the caller has it to itself.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(range.start), range.len()) }
    }
}
