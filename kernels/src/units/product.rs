//! The blocking of a product of words. A task converts the cells of some rows, multiplies them by a
//! strip of columns at a time, and has each strip finished while it is in cache.

use std::ops::Range;

use bytemuck::{cast_slice_mut, try_cast_slice};

use super::cells::Cells;
use super::{Batch, Element, Elements, Layout, Multiplier, RUN, Rows, Unit, Windows};
use crate::exec::LINE;
use crate::matmul::grid::{Block, CROSSING_COST, Work, share};
use crate::{Blocks, Exec, cache};

/// Columns whose sums are finished together.
pub(crate) const STRIP: usize = 64;
/// Up to this many words deep, a strip of weights stays in the first-level cache.
const SHALLOW: usize = 128;
/// Rows that are a multiple of this many words apart would fight over two sets of that cache.
const ALIASING: usize = 512;
/// What finishing a sum costs, in multiply-adds of floats.
const FINISHING_COST: usize = 8;

/// What a cell or a row of bytes adds to its sums. Those of a row are the sums of those of its cells.
pub(crate) type Terms = [i32; 3];

/// The sizes of a product for each of some groups, and the blocks that they are computed in. The
/// bits of a result depend on none of those.
#[derive(Clone, Copy)]
pub(crate) struct Blocking {
    layout: Layout,
    windows: Windows,
    cells: Cells,
    groups: usize,
    max_rows: usize,
}

/// Writes the words of some cells, in whole vectors, and any terms.
pub(crate) type Convert<'a> = dyn Fn(Batch, Converted) + Sync + 'a;

/// Where a batch of cells goes.
pub(crate) struct Converted<'a> {
    /// The first row of the task.
    pub row: usize,
    pub words: &'a mut [i32],
    /// From one cell to the next.
    pub pitch: usize,
    pub terms: &'a mut [Terms],
}

/// A left operand.
#[derive(Clone, Copy)]
pub(crate) struct Left<'a> {
    /// The channels of the groups lie side by side.
    pub elements: Elements<'a>,
    /// Whether converting only copies them.
    pub are_words: bool,
    /// Whether converting gives terms.
    pub has_terms: bool,
    pub convert: &'a Convert<'a>,
}

/// Sums to finish.
pub(crate) struct Strip<'a> {
    pub group: usize,
    /// The window of the first row.
    pub row: usize,
    /// Among those of the group.
    pub columns: Range<usize>,
    pub sums: &'a mut [[i32; STRIP]],
    /// For each row, if there are any.
    pub terms: &'a [Terms],
}

impl Blocking {
    /// # Panics
    /// Unless the windows are those that the weights were packed for.
    pub fn new(layout: Layout, windows: Windows, groups: usize, blocks: Blocks) -> Self {
        assert_eq!(windows.lines(), [layout.lines, layout.line_len], "lines of the filter");
        let room = cache::second_level() / 2;
        let cells = Cells::new(&layout, windows, room);
        let rows = blocks.rows_of(cells.rows()).unwrap_or_else(|| cells.rows_within(room));
        Self {
            layout,
            windows,
            cells,
            groups,
            max_rows: rows.next_multiple_of(RUN).min(cells.rows().max(1)),
        }
    }

    /// The rows that are finished together.
    fn rows_at_once(&self) -> usize {
        match self.layout.unit {
            Unit::Amx if self.layout.depth() <= SHALLOW => 2 * RUN,
            _ => 256,
        }
    }

    /// The words of the cells, a strip of sums, the multiplier's room, the offsets, the terms, and
    /// the cells that are put together.
    fn parts(&self) -> [usize; 6] {
        let (layout, cells) = (&self.layout, &self.cells);
        let spare = layout.touched(1) * cells.step;
        [
            (cells.len(self.max_rows) + spare) * cells.pitch,
            layout.touched(self.max_rows.min(self.rows_at_once())) * STRIP,
            Multiplier::room_len(layout),
            layout.steps(),
            3 * cells.len(self.max_rows),
            cells.assembly_len(),
        ]
    }

    /// The scratch that a run on `threads` threads needs.
    pub fn scratch_len(&self, threads: usize) -> usize {
        Exec::slots_len(self.parts().iter().sum(), threads)
    }

    pub fn work(&self) -> Work {
        let (layout, is_amx) = (&self.layout, self.layout.unit == Unit::Amx);
        Work {
            count: self.cells.products() * self.groups,
            rows: self.cells.rows(),
            columns: layout.columns,
            // In multiply-adds of floats that take as long.
            depth: FINISHING_COST + if is_amx { layout.depth() / 4 } else { 2 * layout.depth() },
            // Part of a strip takes as long to finish as a whole one.
            panel_width: STRIP,
            row_unit: if is_amx { RUN } else { 1 },
            max_rows: self.max_rows,
            row_cost: if is_amx { 64 } else { 16 },
            column_cost: if is_amx { 64 } else { 8 },
            preparing: [self.cells.converting_cost(layout), 0],
            crossing_cost: CROSSING_COST,
        }
    }

    /// Multiplies by `weights`, which has a matrix for each group. Each sum is finished once.
    pub fn run(
        &self,
        exec: &mut Exec,
        left: Left,
        weights: &[i32],
        finish: &(dyn Fn(Strip) + Sync),
    ) {
        let (layout, parts) = (&self.layout, self.parts());
        let task = |Block { output, rows, mut columns }: Block, scratch: &mut [f32]| {
            let mut rest = cast_slice_mut(scratch);
            let [words, sums, room, offsets, terms, assembly] =
                parts.map(|len| rest.split_off_mut(..len).expect("the scratch has all the parts"));
            let (product, group, terms) =
                (output / self.groups, output % self.groups, terms.as_chunks_mut().0);
            let bytes = &left.elements.bytes[group * self.windows.channels * left.elements.size..];
            let left = Left { elements: Elements { bytes, ..left.elements }, ..left };
            let (words, stride) = self.in_place(left, &rows).unwrap_or_else(|| {
                self.convert(left, (product, rows.clone()), (words, terms), assembly);
                (words, self.cells.step * self.cells.pitch)
            });
            let all =
                Rows::new(layout, words, [rows.len(), stride], self.offsets(rows.len(), offsets));
            let (weights, mut multiplier) =
                (&weights[group * layout.len()..], Multiplier::new(layout, room));
            let turns = rows.len().div_ceil(self.rows_at_once());
            columns.for_each_panel(STRIP, |strip, next| {
                for (turn, first) in (0..rows.len()).step_by(self.rows_at_once()).enumerate() {
                    let part = all.part(first, self.rows_at_once());
                    self.multiply(
                        &mut multiplier,
                        part,
                        (weights, strip.clone(), next),
                        [turn, turns],
                        sums,
                    );
                    let start = rows.start + first;
                    for (own, row) in self.cells.kept(product, start..start + part.count) {
                        let sums = &mut sums.as_chunks_mut().0[own.start - start..own.end - start];
                        let terms = if left.has_terms {
                            &terms[own.start - rows.start..][..own.len()]
                        } else {
                            &[]
                        };
                        finish(Strip { group, row, columns: strip.clone(), sums, terms });
                    }
                }
            });
        };
        self.work().for_each(exec, parts.iter().sum(), &task);
    }

    /// The words of some rows and their stride, if tiles can read them where they lie.
    fn in_place<'a>(&self, left: Left<'a>, rows: &Range<usize>) -> Option<(&'a [i32], usize)> {
        let Windows { channels, pixel_stride, .. } = self.windows;
        let (layout, stride) = (&self.layout, pixel_stride * left.elements.size);
        // The bytes behind a row meet weights of zero, but a float there might not be finite.
        let may_overrun = layout.is_whole(channels) || layout.element == Element::Byte;
        let suits = left.are_words && self.windows.is_pointwise() && may_overrun;
        let len = layout.steps_for(channels) * layout.step_words() * size_of::<i32>();
        let end = (rows.start + layout.touched(rows.len()) - 1) * stride + len;
        let words = try_cast_slice(left.elements.bytes.get(rows.start * stride..end)?).ok()?;
        (suits && stride.is_multiple_of(4) && !(stride / 4).is_multiple_of(ALIASING))
            .then_some((words, stride / 4))
    }

    /// Fills the cells of some rows of a product, and the terms of those rows.
    fn convert(
        &self,
        left: Left,
        (product, rows): (usize, Range<usize>),
        (words, terms): (&mut [i32], &mut [Terms]),
        assembly: &mut [i32],
    ) {
        let (cells @ Cells { step, pitch, .. }, row) = (self.cells, rows.start);
        cells.fill(left.elements, product, rows.clone(), cast_slice_mut(assembly), &mut |batch| {
            let (words, terms) = (&mut words[batch.first * pitch..], &mut terms[batch.first..]);
            (left.convert)(batch, Converted { row, words, pitch, terms });
        });
        if left.has_terms && !self.windows.is_pointwise() {
            for row in 0..rows.len() {
                let own = cells.of_first_row(rows.len()).map(|cell| terms[row * step + cell]);
                terms[row] =
                    own.fold([0; 3], |sum, own| [0, 1, 2].map(|at| own[at].wrapping_add(sum[at])));
            }
        }
    }

    /// Writes where each step lies, for a task of so many rows.
    fn offsets<'a>(&self, rows: usize, offsets: &'a mut [i32]) -> &'a [u32] {
        let (offsets, steps) =
            (cast_slice_mut(offsets), self.layout.steps_for(self.cells.cell_len()));
        for (cell, offsets) in self.cells.of_first_row(rows).zip(offsets.chunks_mut(steps.max(1))) {
            self.layout.count_steps(cell * self.cells.pitch, offsets);
        }
        offsets
    }

    /// Multiplies some rows by a strip, in one of so many turns. The strip at `next` comes after.
    fn multiply(
        &self,
        multiplier: &mut Multiplier,
        rows: Rows,
        (weights, strip, next): (&[i32], Range<usize>, usize),
        [turn, turns]: [usize; 2],
        sums: &mut [i32],
    ) {
        let (layout, depth) = (&self.layout, self.layout.depth());
        let width = layout.width() * layout.panels_at_once();
        let panel = |first: usize| {
            let end = layout.padded_columns().min(first + width);
            weights.get(first * depth..end * depth).unwrap_or_default()
        };
        for first in strip.clone().step_by(width) {
            let upcoming = panel(match turns {
                1 if first + width < strip.end => first + width,
                1 => next,
                _ => next + first - strip.start,
            });
            let lines = share(upcoming.len() / LINE, turns, turn);
            let (right, sums) = (
                [panel(first), &upcoming[lines.start * LINE..lines.end * LINE]],
                &mut sums[first - strip.start..],
            );
            multiplier.multiply(layout, rows, right, (sums, STRIP));
        }
    }
}
