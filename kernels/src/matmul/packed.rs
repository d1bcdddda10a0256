//! The right operand of a product, cut into panels of columns that tiles read front to back.

use std::ops::Range;

use super::grid::share;
use super::matrix::Matrix;
use super::stored::{Precision, Stored};
use super::tile::panel_width;
use crate::raw::Streaming;
use crate::{Buffer, Disjoint, Isa, OutOfMemory, Parts, Team, cache};

/// Floats that are worth a task of their own when packing.
const PACKING_TASK: usize = 1 << 19;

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

    /// Packs `rows` of the panel that starts at column `first` to the start of `to`.
    pub fn pack_panel(&self, source: Matrix, rows: Range<usize>, first: usize, to: &mut [f32]) {
        let (columns, stride) = (self.panel(first), self.stride(first));
        if columns.len() < stride {
            to[..rows.len() * stride].fill(0.0);
        }
        source.copy_block(self.isa, rows, columns, to, stride);
    }

    /// Allocates `count` matrices one after another, and has the team call
    /// `fill(matrix, first_column, panel)` for each of their panels, to write all of it.
    pub fn build(
        &self,
        team: &Team,
        count: usize,
        fill: impl Fn(usize, usize, &mut [f32]) + Sync,
    ) -> Result<Buffer<f32>, OutOfMemory> {
        let mut values = Buffer::to_overwrite(self.len().saturating_mul(count))?;
        let width = panel_width(self.isa);
        let per_matrix = self.columns.div_ceil(width);
        let tasks = packing_tasks(values.len(), team);
        let parts = Disjoint::new(&mut values);
        team.for_each(tasks, |task, _| {
            for panel in share(count * per_matrix, tasks, task) {
                let (matrix, first) = (panel / per_matrix, panel % per_matrix * width);
                let start = matrix * self.len() + first * self.depth;
                // SAFETY: panels do not overlap, and each belongs to one task.
                let to = unsafe { parts.slice(start..start + self.stride(first) * self.depth) };
                fill(matrix, first, to);
            }
        });
        Ok(values)
    }

    /// Packs a large matrix that has contiguous rows. A few rows at a time go to all the panels, so
    /// that the source is read in runs which the cache can foresee.
    fn pack_by_bands(&self, team: &Team, source: Matrix) -> Result<Buffer<f32>, OutOfMemory> {
        const BAND: usize = 8;
        let mut values = Buffer::to_overwrite(self.len())?;
        let (tasks, width) = (packing_tasks(values.len(), team), panel_width(self.isa));
        let parts = Disjoint::new(&mut values);
        team.for_each(tasks, |task, _| {
            let streaming = Streaming;
            for band in share(self.depth.div_ceil(BAND), tasks, task) {
                let rows = band * BAND..self.depth.min((band + 1) * BAND);
                for first in (0..self.columns).step_by(width) {
                    let part = self.index(rows.start, first)..self.index(rows.end, first);
                    // SAFETY: each band belongs to one task, and has its own part of each panel.
                    let to = unsafe { parts.slice(part) };
                    if first + width > self.columns {
                        self.pack_panel(source, rows.clone(), first, to);
                        continue;
                    }
                    for (row, to) in rows.clone().zip(to.chunks_exact_mut(width)) {
                        // SAFETY: nothing uses these floats again before the task ends.
                        unsafe { streaming.copy(source.from(row, first).values, to) };
                    }
                }
            }
        });
        Ok(values)
    }
}

/// The number of tasks that pack `len` floats.
fn packing_tasks(len: usize, team: &Team) -> usize {
    let tasks = len.div_ceil(PACKING_TASK).next_multiple_of(team.threads());
    if len < PACKING_TASK / 16 { tasks.min(1) } else { tasks }
}

/// A constant `k` by `n` matrix, in the order that the kernels of one instruction set read it.
#[derive(Debug)]
pub struct PackedMatrix {
    pub(crate) layout: PanelLayout,
    pub(crate) values: Stored,
}

impl PackedMatrix {
    /// Packs the matrix whose element `(i, j)` is `source[i * row_stride + j * column_stride]`.
    ///
    /// # Panics
    /// If `source` is too short.
    pub fn pack(
        isa: Isa,
        team: &Team,
        source: &[f32],
        k: usize,
        n: usize,
        row_stride: usize,
        column_stride: usize,
    ) -> Result<Self, OutOfMemory> {
        let source = Matrix { values: source, row_stride, column_stride };
        source.check(k, n);
        let layout = PanelLayout { isa, depth: k, columns: n };
        let values = if column_stride == 1 && layout.len() > cache::second_level() {
            layout.pack_by_bands(team, source)?
        } else {
            layout
                .build(team, 1, |_, first, panel| layout.pack_panel(source, 0..k, first, panel))?
        };
        Ok(Self { layout, values: Stored::Floats(values) })
    }

    /// Takes it apart, to be stored.
    pub fn save<'a>(&'a self, parts: &mut Parts<&'a [u8]>) {
        self.values.save(parts);
    }

    /// The matrix that was saved, unless the parts are not those of one of these sizes.
    pub fn restore(isa: Isa, k: usize, n: usize, parts: &mut Parts<Buffer<u8>>) -> Option<Self> {
        let layout = PanelLayout { isa, depth: k, columns: n };
        Some(Self { layout, values: Stored::restore(layout.len(), parts)? })
    }

    /// Rounds the elements to `precision`, unless one of them would overflow.
    pub fn narrow(&mut self, precision: Precision) -> Result<(), OutOfMemory> {
        self.values.narrow(precision)
    }

    /// Writes the matrix to `out`, row by row.
    ///
    /// # Panics
    /// If `out` does not have `k * n` elements.
    pub fn unpack(&self, out: &mut [f32]) {
        assert_eq!(out.len(), self.k() * self.n(), "length of the output");
        let width = panel_width(self.layout.isa);
        for (row, out) in out.chunks_mut(self.n().max(1)).enumerate() {
            for (panel, out) in out.chunks_mut(width).enumerate() {
                let start = self.layout.index(row, panel * width);
                out.iter_mut().zip(start..).for_each(|(value, at)| *value = self.values.get(at));
            }
        }
    }

    /// The number of rows.
    pub fn k(&self) -> usize {
        self.layout.depth
    }

    /// The number of columns.
    pub fn n(&self) -> usize {
        self.layout.columns
    }
}
