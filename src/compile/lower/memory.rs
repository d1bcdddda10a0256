//! Places buffers in the arena, so that those which are never alive together share memory.

use std::collections::{BTreeMap, BTreeSet};

use crate::error::{Result, error};
use crate::plan::Arena;

/// Hands out ranges of an arena that grows as needed, in the order of the steps. It takes the
/// smallest gap that fits, which also tends to be memory that is still in cache.
#[derive(Default)]
pub struct Allocator {
    /// The size of each gap, by its start.
    gaps: BTreeMap<usize, usize>,
    /// The same gaps, as size and start.
    by_size: BTreeSet<(usize, usize)>,
    /// Everything from here on is free.
    top: usize,
}

impl Allocator {
    /// The start of `size` free bytes.
    pub fn take(&mut self, size: usize) -> Result<usize> {
        let size = size.next_multiple_of(Arena::ALIGNMENT);
        if let Some(&(gap, start)) = self.by_size.range((size, 0)..).next() {
            self.remove_gap(start, gap);
            self.add_gap(start + size, gap - size);
            return Ok(start);
        }
        let start = self.top;
        let top = start.checked_add(size).filter(|&top| isize::try_from(top).is_ok());
        self.top = top.ok_or_else(|| error!(OutOfMemory, "the values of one run fit no memory"))?;
        Ok(start)
    }

    /// Frees what [`Allocator::take`] gave for this size.
    pub fn release(&mut self, mut start: usize, size: usize) {
        if size == 0 {
            return;
        }
        let mut end = start + size.next_multiple_of(Arena::ALIGNMENT);
        if let Some((&before, &gap)) = self.gaps.range(..start).next_back()
            && before + gap == start
        {
            self.remove_gap(before, gap);
            start = before;
        }
        if let Some(&gap) = self.gaps.get(&end) {
            self.remove_gap(end, gap);
            end += gap;
        }
        if end == self.top {
            self.top = start;
        } else {
            self.add_gap(start, end - start);
        }
    }

    fn add_gap(&mut self, start: usize, size: usize) {
        if size > 0 {
            self.gaps.insert(start, size);
            self.by_size.insert((size, start));
        }
    }

    fn remove_gap(&mut self, start: usize, size: usize) {
        self.gaps.remove(&start);
        self.by_size.remove(&(size, start));
    }
}
