//! The panels of columns that tiles read front to back, and how a matrix gets into them.

use std::ops::Range;

use super::grid::share;
use super::matrix::Matrix;
use super::tile::{panel_width, tile_vectors};
use crate::exec::LINE;
use crate::isa::dispatch;
use crate::raw::{Streaming, prefetch};
use crate::simd::*;
use crate::vector::lanes;
use crate::{Buffer, Disjoint, Isa, OutOfMemory, Team};

/// Floats that are worth a task of their own when packing.
const PACKING_TASK: usize = 1 << 19;
/// Floats that are transposed at a time, on their way to a panel.
const STAGED: usize = 1 << 10;

/// Where the elements of a `depth` by `columns` matrix lie once it is packed.
///
/// Each panel holds its columns for row 0, then for row 1, and so on. The last panel may be
/// narrower than the others, and is padded with zeros to whole vectors.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct PanelLayout {
    pub isa: Isa,
    pub depth: usize,
    pub columns: usize,
}

impl PanelLayout {
    /// Floats in all the panels.
    pub fn len(&self) -> usize {
        self.depth.saturating_mul(self.columns.next_multiple_of(self.isa.lanes()))
    }

    /// The columns of the panel that starts at `first`.
    #[inline]
    pub fn panel(&self, first: usize) -> Range<usize> {
        first..self.columns.min(first + panel_width(self.isa))
    }

    /// The distance between rows in the panel that starts at column `first`.
    #[inline]
    pub fn stride(&self, first: usize) -> usize {
        let spare = self.isa.lanes() - 1;
        (self.panel(first).len() + spare) & !spare
    }

    /// The index of an element.
    #[inline]
    pub fn index(&self, row: usize, column: usize) -> usize {
        let first = column & !(panel_width(self.isa) - 1);
        first * self.depth + row * self.stride(first) + column - first
    }

    /// The row and the column of the element with an index.
    pub fn place(&self, index: usize) -> [usize; 2] {
        let first = index / (panel_width(self.isa) * self.depth) * panel_width(self.isa);
        let (within, stride) = (index - first * self.depth, self.stride(first));
        [within / stride, first + within % stride]
    }

    /// The index of an element in several matrices, whose columns are counted through.
    pub fn index_in_stack(&self, row: usize, column: usize) -> usize {
        column / self.columns * self.len() + self.index(row, column % self.columns)
    }

    /// Packs `rows` of the panel that starts at column `first` to the start of `to`.
    pub fn pack_panel(&self, source: Matrix, rows: Range<usize>, first: usize, to: &mut [f32]) {
        let (columns, stride) = (self.panel(first), self.stride(first));
        if columns.len() < stride {
            to[..rows.len() * stride].fill(0.0);
        }
        source.copy_block(self.isa, rows, columns, to, stride);
    }

    /// Packs a dense matrix that has contiguous rows. A few rows at a time go to all the panels, so
    /// that the source is read in runs which the cache can foresee.
    pub fn pack_rows(&self, team: &Team, source: &[f32], to: &mut [f32]) {
        const BAND: usize = 8;
        let source = Matrix::by_rows(source, self.columns);
        source.check(self.depth, self.columns);
        let (tasks, parts) = (packing_tasks(to.len(), team), Disjoint::new(to));
        team.for_each(tasks, |task, _| {
            let streaming = Streaming;
            dispatch!(self.isa, simd => for band in share(self.depth.div_ceil(BAND), tasks, task) {
                let width = tile_vectors(lanes(simd)) * lanes(simd);
                let rows = band * BAND..self.depth.min((band + 1) * BAND);
                for first in (0..self.columns).step_by(width) {
                    let (start, stride) = (first * self.depth, self.stride(first));
                    // SAFETY: each band belongs to one task, and has its own part of each panel.
                    let to = unsafe { parts.slice(start + rows.start * stride..start + rows.end * stride) };
                    if first + width > self.columns {
                        self.pack_panel(source, rows.clone(), first, to);
                        continue;
                    }
                    for (row, to) in rows.clone().zip(to.chunks_exact_mut(width)) {
                        let from = &source.values[row * self.columns + first..][..width];
                        let ahead = from.as_ptr().wrapping_add(BAND * self.columns);
                        // SAFETY: nothing uses these floats again before the task ends.
                        unsafe { stream_row(simd, &streaming, from, to, ahead) };
                    }
                }
            });
        });
    }

    /// Packs `count` matrices into a new buffer, as [`Self::pack_columns`] does.
    pub fn build(
        &self,
        team: &Team,
        count: usize,
        source: &[f32],
        runs: usize,
    ) -> Result<Buffer<f32>, OutOfMemory> {
        let mut values = Buffer::to_overwrite(self.len().saturating_mul(count))?;
        self.pack_columns(team, source, runs, &mut values);
        Ok(values)
    }

    /// Packs dense matrices that have contiguous columns, one after another until `to` is full.
    /// The rows of a panel are `runs` equal runs, whose elements take turns in the source.
    pub fn pack_columns(&self, team: &Team, source: &[f32], runs: usize, to: &mut [f32]) {
        let Some(count) = to.len().checked_div(self.len()) else { return };
        let width = panel_width(self.isa);
        let per_matrix = self.columns.div_ceil(width);
        let (tasks, parts) = (packing_tasks(to.len(), team), Disjoint::new(to));
        team.for_each(tasks, |task, _| {
            let (streaming, mut staged) = (Streaming, [0.0; STAGED]);
            for panel in share(count * per_matrix, tasks, task) {
                let (matrix, first) = (panel / per_matrix, panel % per_matrix * width);
                let (start, stride) = (matrix * self.len() + first * self.depth, self.stride(first));
                // SAFETY: panels do not overlap, and each belongs to one task.
                let to = unsafe { parts.slice(start..start + stride * self.depth) };
                let values = &source[matrix * self.columns * self.depth..];
                let source = Matrix { values, row_stride: 1, column_stride: self.depth };
                let next = values.as_ptr().wrapping_add(self.panel(first).end * self.depth);
                for row in (0..self.depth).step_by(STAGED / width) {
                    let rows = row..self.depth.min(row + STAGED / width);
                    self.pack_panel(source, rows.clone(), first, &mut staged);
                    dispatch!(self.isa, simd => {
                        let (from, mut ahead) = (&staged[..rows.len() * stride], next.wrapping_add(row * width));
                        for (at, row) in rows.take(runs).enumerate() {
                            let place = row % runs * (self.depth / runs) + row / runs;
                            let from = from[at * stride..].chunks(runs * stride);
                            for (from, to) in from.zip(to[place * stride..].chunks_mut(stride)) {
                                // SAFETY: nothing uses these floats again before the task ends.
                                ahead = unsafe { stream_row(simd, &streaming, from, to, ahead) };
                            }
                        }
                    });
                }
            }
        });
    }
}

/// Fills a row of a panel, and fetches the floats of a full one from `ahead`. Returns their end.
///
/// # Safety
/// As for [`Streaming::copy`].
#[inline(always)]
unsafe fn stream_row<S: Simd>(
    simd: S,
    streaming: &Streaming,
    from: &[f32],
    to: &mut [f32],
    ahead: *const f32,
) -> *const f32 {
    let width = tile_vectors(lanes(simd)) * lanes(simd);
    for at in (0..width).step_by(LINE) {
        prefetch(ahead.wrapping_add(at));
    }
    if to.len() == width {
        // SAFETY: the caller's contract.
        unsafe { streaming.copy(simd, &from[..width], to) };
    } else {
        to.copy_from_slice(&from[..to.len()]);
    }
    ahead.wrapping_add(width)
}

/// The number of tasks that pack `len` floats.
fn packing_tasks(len: usize, team: &Team) -> usize {
    let tasks = len.div_ceil(PACKING_TASK).next_multiple_of(team.threads());
    if len < PACKING_TASK / 16 { tasks.min(1) } else { tasks }
}
