//! The blocking of a product of words. A task prepares some whole rows, multiplies them by a strip
//! of columns at a time, and has each strip finished while it is in cache.

use std::ops::Range;

use super::{Layout, Panel, Unit, amx};
use crate::exec::LINE;
use crate::matmul::grid::{Block, CROSSING_COST, Work};
use crate::{Blocks, Exec, FloatMode, cache};

/// Columns whose sums are finished together.
pub(crate) const STRIP: usize = 64;
/// No tile reaches this many rows past the last.
const SPARE_ROWS: usize = 16;

/// The sizes of `count` products, and the blocks that they are computed in. The bits of a result
/// depend on none of those.
#[derive(Clone, Copy)]
pub(crate) struct Blocking {
    layout: Layout,
    count: usize,
    rows: usize,
    max_rows: usize,
}

/// Some rows of one product, which one task works on.
pub(crate) struct Rows<'a> {
    /// Which product.
    pub output: usize,
    pub range: Range<usize>,
    /// Scratch that is the caller's own, from preparing these rows to finishing their last strip.
    pub own: &'a mut [i32],
}

/// Writes the words of some rows, which are so many apart.
pub(crate) type Prepare<'a> = dyn Fn(&mut Rows, &mut [i32], usize) + Sync + 'a;
/// Takes the sums of some rows and columns.
pub(crate) type Finish<'a> = dyn Fn(&Rows, Range<usize>, &mut [[i32; STRIP]]) + Sync + 'a;

impl Blocking {
    pub fn new(layout: Layout, count: usize, rows: usize, blocks: Blocks) -> Self {
        let blocking = Self { layout, count, rows, max_rows: 0 };
        let fitting = (cache::second_level() / 2 / blocking.left_stride()).clamp(32, 256) / 32 * 32;
        Self { max_rows: blocks.rows_of(rows).unwrap_or(fitting).min(rows), ..blocking }
    }

    /// The most rows of a task.
    pub fn max_rows(&self) -> usize {
        self.max_rows
    }

    /// The distance between prepared rows: an odd number of cache lines, to spread them over sets.
    fn left_stride(&self) -> usize {
        let words = if self.layout.unit == Unit::Pairs { 2 } else { 1 };
        ((self.layout.depth().div_ceil(LINE) * words) | 1) * LINE
    }

    /// The lengths of the prepared rows, a strip of sums, and a panel in another form.
    fn parts(&self) -> [usize; 3] {
        let (rows, layout) = (self.max_rows + SPARE_ROWS, self.layout);
        let panels = if matches!(layout.unit, Unit::Dot | Unit::Amx) { 0 } else { 3 };
        let room = (panels * layout.depth() * layout.width()).next_multiple_of(LINE);
        [rows * self.left_stride(), rows * STRIP, room]
    }

    /// The scratch of one task, of which `own_len` is [`Rows::own`].
    pub fn task_scratch_len(&self, own_len: usize) -> usize {
        self.parts().iter().sum::<usize>() + own_len
    }

    /// Multiplies by `weights`, which has a matrix for each product. Each sum is finished once.
    pub fn run(
        &self,
        exec: &mut Exec,
        weights: &[i32],
        own_len: usize,
        prepare: &Prepare,
        finish: &Finish,
    ) {
        let (layout, left_stride, parts) = (&self.layout, self.left_stride(), self.parts());
        let work = Work {
            count: self.count,
            rows: self.rows,
            columns: layout.columns,
            depth: 2 * layout.depth(),
            // Part of a strip takes as long to finish as a whole one.
            panel_width: STRIP,
            max_rows: self.max_rows,
            row_cost: if layout.unit == Unit::Amx { 64 } else { 16 },
            column_cost: 8,
            crossing_cost: CROSSING_COST,
        };
        let task = |Block { output, rows, mut columns }: Block, scratch: &mut [f32]| {
            let (left, scratch) = bytemuck::cast_slice_mut(scratch).split_at_mut(parts[0]);
            let (sums, scratch) = scratch.split_at_mut(parts[1]);
            let (room, own) = scratch.split_at_mut(parts[2]);
            let (count, mut rows) = (rows.len(), Rows { output, range: rows, own });
            prepare(&mut rows, &mut left[..count * left_stride], left_stride);
            let tiles = &mut amx::Configured::for_product(layout);
            columns.for_each_panel(STRIP, |strip, _| {
                // The hardware flushes denormals in any mode.
                let mode = layout.isa.is_model().then(|| FloatMode::FLUSHING.enter());
                for first in strip.clone().step_by(layout.width()) {
                    let start = output * layout.len() + layout.index(0, first);
                    let right = &weights[start..][..layout.depth() * layout.width()];
                    let panel = Panel { layout, rows: count, left, left_stride, right };
                    panel.multiply(tiles, room, &mut sums[first - strip.start..]);
                }
                drop(mode);
                finish(&rows, strip, &mut sums.as_chunks_mut().0[..count]);
            });
        };
        work.for_each(exec, self.task_scratch_len(own_len), &task);
    }
}
