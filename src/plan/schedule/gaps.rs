//! The free ranges of an arena, as the steps go by.

use std::collections::{BTreeMap, BTreeSet};

/// Hands out ranges of an arena that grows as needed, in the order of the steps. It takes the
/// smallest gap that fits, which also tends to be memory that is still in cache.
#[derive(Default)]
pub struct Gaps {
    /// The size of each gap, by its start.
    gaps: BTreeMap<usize, usize>,
    /// The same gaps, as size and start.
    by_size: BTreeSet<(usize, usize)>,
    /// Everything from here on is free.
    top: usize,
}

impl Gaps {
    /// The start of `size` free bytes.
    pub fn take(&mut self, size: usize) -> usize {
        if let Some(&(gap, start)) = self.by_size.range((size, 0)..).next() {
            self.remove_gap(start, gap);
            self.add_gap(start + size, gap - size);
            return start;
        }
        self.top += size;
        self.top - size
    }

    /// Frees what [`Gaps::take`] gave for this size.
    pub fn release(&mut self, mut start: usize, size: usize) {
        let mut end = start + size;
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
