//! How an output matrix is cut into tasks.

use std::ops::Range;

use super::claims::{Claims, Tally};
use crate::{Exec, FloatMode};

/// Multiply-adds, some two microseconds' worth, below which a thread costs more than it saves.
const WORK_PER_THREAD: usize = 100_000;
/// Multiply-adds beside which claiming them costs nothing.
const WORK_PER_CLAIM: usize = 400_000;
/// Multiply-adds below which changing the floating-point mode takes longer than they do.
const WORK_PER_FLUSH: usize = 1024;
/// With more blocks than this, stealing whole ones is balance enough.
const MAX_SHARED_BLOCKS: usize = 64;
/// The [`Work::crossing_cost`] of a plain product, between cores that share a cache and those that
/// do not.
pub(crate) const CROSSING_COST: usize = 32;

/// Part `index` of `0..len` cut into `parts` nearly equal ranges.
#[inline]
pub(crate) fn share(len: usize, parts: usize, index: usize) -> Range<usize> {
    len * index / parts..len * (index + 1) / parts
}

/// How the work of a step is spread over some threads. It is counted in multiply-adds or their
/// worth, with the copies and the transforms that tasks repeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Load {
    /// The work of one thread that does it all.
    pub alone: usize,
    /// That of the busiest thread.
    pub busiest: usize,
}

/// An output to cut, and what cutting it costs.
#[derive(Clone, Copy)]
pub(crate) struct Work {
    /// Independent outputs of this size.
    pub count: usize,
    pub rows: usize,
    pub columns: usize,
    /// Multiply-adds for each element.
    pub depth: usize,
    /// Columns are cut at multiples of this.
    pub panel_width: usize,
    /// Rows are cut at multiples of this.
    pub row_unit: usize,
    /// The most rows that a task has room for: all, or a multiple of that.
    pub max_rows: usize,
    /// What a task spends on getting a row ready, in elements of output.
    pub row_cost: usize,
    /// What a task spends on getting a column ready, in elements of output.
    pub column_cost: usize,
    /// The parts of those two that are work, and not waiting for memory.
    pub preparing: [usize; 2],
    /// Multiply-adds that a float costs, read or written, in rows that tasks share. The steps before
    /// and after then have part of each row in the cache of another core.
    pub crossing_cost: usize,
}

/// One task's part of one output.
pub(crate) struct Block<'a> {
    pub output: usize,
    pub rows: Range<usize>,
    pub columns: Claims<'a>,
}

/// The number of parts that the rows and the columns of each output are cut into.
#[derive(Clone, Copy)]
pub(crate) struct Cut {
    pub rows: usize,
    pub columns: usize,
}

impl Work {
    /// Like [`Self::for_each`], for sums of products of floats, in which denormals may be zero.
    pub fn for_each_flushing(
        &self,
        exec: &mut Exec,
        scratch_len: usize,
        body: impl Fn(Block, &mut [f32]) + Sync,
    ) {
        let sizes = [self.count, self.rows, self.columns, self.depth];
        if sizes.into_iter().fold(1, usize::saturating_mul) < WORK_PER_FLUSH {
            return self.for_each(exec, scratch_len, &body);
        }
        self.for_each(exec, scratch_len, &|block, scratch| {
            let _mode = FloatMode::FLUSHING.enter();
            body(block, scratch);
        });
    }

    /// Calls `body(block, scratch)` for blocks that cover each output once.
    ///
    /// Blocks are in row-major order, so that a thread tends to get the rows it wrote before.
    pub fn for_each(
        &self,
        exec: &mut Exec,
        scratch_len: usize,
        body: &(dyn Fn(Block, &mut [f32]) + Sync),
    ) {
        if self.count == 0 || self.rows == 0 || self.columns == 0 {
            return;
        }
        let threads = self.busy(exec.team.threads());
        let cut = self.cut(threads);
        // Neighbours share their columns. Where they cannot be paired, each block gets a second
        // task, which finds work only if a thread that ran out of its own steals it.
        let paired = Cut {
            columns: if cut.columns.is_multiple_of(2) { cut.columns / 2 } else { cut.columns },
            ..cut
        };
        let Some(unit) = (threads > 1).then(|| self.unit(paired)).flatten() else {
            return exec.for_each(self.blocks(cut), scratch_len, |task, scratch| {
                let (output, rows, columns) = self.block(cut, task);
                body(Block { output, rows, columns: Claims::whole(columns) }, scratch);
            });
        };
        let tallies = [const { Tally::new() }; MAX_SHARED_BLOCKS];
        exec.for_each(2 * self.blocks(paired), scratch_len, |task, scratch| {
            let (output, rows, columns) = self.block(paired, task / 2);
            let is_second = task % 2 == 1;
            let least = if is_second { unit + 2 * self.row_cost } else { 0 };
            if let Some(columns) =
                Claims::first(columns, unit, &tallies[task / 2], is_second, least)
            {
                body(Block { output, rows, columns }, scratch);
            }
        });
    }

    /// How many of so many threads have enough to do.
    fn busy(&self, threads: usize) -> usize {
        // Loading the weights takes as long as multiplying a few rows by them.
        let work = (self.count * self.rows.max(4) * self.columns).saturating_mul(self.depth);
        (work / WORK_PER_THREAD).clamp(1, threads)
    }

    /// The cut with the least time for the busiest of `threads`, which all have enough to do.
    fn cut(&self, threads: usize) -> Cut {
        let fewest = if self.rows > self.max_rows { self.rows.div_ceil(self.max_rows) } else { 1 };
        let plain = Cut { rows: fewest, columns: 1 };
        if threads == 1 {
            return plain;
        }
        let cuts = (1..=threads.min(self.columns.div_ceil(self.panel_width))).flat_map(|columns| {
            let filling = |count| {
                fewest.next_multiple_of((threads / columns).div_ceil(count)).min(self.row_units())
            };
            [fewest, filling(self.count), filling(1)].map(|rows| Cut { rows, columns })
        });
        cuts.min_by_key(|&cut| self.time(cut, threads)).unwrap_or(plain)
    }

    /// In elements of output.
    fn time(&self, cut: Cut, threads: usize) -> usize {
        let rows = self.row_units().div_ceil(cut.rows) * self.row_unit;
        let columns =
            self.columns.div_ceil(self.panel_width).div_ceil(cut.columns) * self.panel_width;
        let crossing = rows * self.crossing_cost * (self.depth + columns) / self.depth.max(1);
        let shared = if cut.columns > 1 { crossing } else { 0 };
        let block = rows * columns + rows * self.row_cost + columns * self.column_cost + shared;
        self.blocks(cut).div_ceil(threads) * block
    }

    /// The cut for up to `threads`, with its time in elements of output.
    pub fn best(&self, threads: usize) -> (Cut, usize) {
        let threads = self.busy(threads);
        let cut = self.cut(threads);
        (cut, self.time(cut, threads))
    }

    /// How its blocks load up to `threads` threads, before any steals from another.
    pub fn load(&self, threads: usize) -> Load {
        let busiest = |threads: usize| {
            let cut = self.cut(threads);
            let work = |index| {
                let (_, rows, columns) = self.block(cut, index);
                let (rows, columns) = (rows.len().next_multiple_of(self.row_unit), columns.len());
                self.depth
                    * (rows * columns + rows * self.preparing[0] + columns * self.preparing[1])
            };
            let shares =
                (0..threads).map(|slot| share(self.blocks(cut), threads, slot).map(work).sum());
            shares.max().unwrap_or(0)
        };
        Load { alone: busiest(1), busiest: busiest(self.busy(threads)) }
    }

    /// The columns that are claimed at a time, if it pays to share the blocks of `cut`.
    fn unit(&self, cut: Cut) -> Option<usize> {
        let per_panel = self.rows.div_ceil(cut.rows) * self.panel_width * self.depth;
        let unit = WORK_PER_CLAIM.div_ceil(per_panel) * self.panel_width;
        let has_units = self.columns / cut.columns >= 4 * unit + 2 * self.row_cost;
        (has_units && self.blocks(cut) <= MAX_SHARED_BLOCKS).then_some(unit)
    }

    fn row_units(&self) -> usize {
        self.rows.div_ceil(self.row_unit)
    }

    pub fn blocks(&self, cut: Cut) -> usize {
        self.count * cut.rows * cut.columns
    }

    /// The output, the rows and the columns of block `index`.
    pub fn block(&self, cut: Cut, index: usize) -> (usize, Range<usize>, Range<usize>) {
        let Self { rows, columns, panel_width, .. } = *self;
        if self.blocks(cut) == 1 {
            return (0, 0..rows, 0..columns);
        }
        let panels = share(columns.div_ceil(panel_width), cut.columns, index % cut.columns);
        let band = index / cut.columns;
        let columns = panels.start * panel_width..columns.min(panels.end * panel_width);
        let units = share(self.row_units(), cut.rows, band % cut.rows);
        (band / cut.rows, units.start * self.row_unit..rows.min(units.end * self.row_unit), columns)
    }
}
