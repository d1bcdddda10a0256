//! The right operand of a product, cut into panels of columns that tiles read front to back.

use std::ops::Range;

use super::grid::share;
use super::matrix::Matrix;
use super::stored::{Precision, Stored};
use super::tile::{panel_width, tile_vectors};
use crate::isa::dispatch;
use crate::raw::Streaming;
use crate::vector::lanes;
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
        self.fill(team, count, &mut values, fill);
        Ok(values)
    }

    fn fill(
        &self,
        team: &Team,
        count: usize,
        values: &mut [f32],
        fill: impl Fn(usize, usize, &mut [f32]) + Sync,
    ) {
        let width = panel_width(self.isa);
        let per_matrix = self.columns.div_ceil(width);
        let tasks = packing_tasks(values.len(), team);
        let parts = Disjoint::new(values);
        team.for_each(tasks, |task, _| {
            for panel in share(count * per_matrix, tasks, task) {
                let (matrix, first) = (panel / per_matrix, panel % per_matrix * width);
                let start = matrix * self.len() + first * self.depth;
                // SAFETY: panels do not overlap, and each belongs to one task.
                let to = unsafe { parts.slice(start..start + self.stride(first) * self.depth) };
                fill(matrix, first, to);
            }
        });
    }

    /// Packs `source` to all of `to`.
    fn pack(&self, team: &Team, source: Matrix, to: &mut [f32]) {
        source.check(self.depth, self.columns);
        if source.column_stride == 1 && self.len() > cache::second_level() {
            self.pack_by_bands(team, source, to);
        } else {
            let fill =
                |_, first, panel: &mut _| self.pack_panel(source, 0..self.depth, first, panel);
            self.fill(team, 1, to, fill);
        }
    }

    /// Packs a large matrix that has contiguous rows. A few rows at a time go to all the panels, so
    /// that the source is read in runs which the cache can foresee.
    fn pack_by_bands(&self, team: &Team, source: Matrix, to: &mut [f32]) {
        const BAND: usize = 8;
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
                    } else {
                        let from = source.from(rows.start, first);
                        // SAFETY: nothing uses these floats again before the task ends.
                        unsafe { streaming.copy_rows(from.values, from.row_stride, width, to) };
                    }
                }
            });
        });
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
        let layout = PanelLayout { isa, depth: k, columns: n };
        let mut values = Buffer::to_overwrite(layout.len())?;
        layout.pack(team, Matrix { values: source, row_stride, column_stride }, &mut values);
        Ok(Self { layout, values: Stored::Floats(values) })
    }

    /// Whether a matrix of `n` columns fills its panels, so that another can follow it.
    pub fn ends_a_panel(isa: Isa, n: usize) -> bool {
        n.is_multiple_of(panel_width(isa))
    }

    /// Packs dense matrices of `k` rows side by side, each given with its number of columns. If
    /// they are `transposed`, their columns are contiguous, and else their rows.
    ///
    /// # Panics
    /// If a part is too short, or is not the last and does not [end a panel](Self::ends_a_panel).
    pub fn pack_joined(
        isa: Isa,
        team: &Team,
        parts: &[(&[f32], usize)],
        k: usize,
        transposed: bool,
    ) -> Result<Self, OutOfMemory> {
        let layout = PanelLayout { isa, depth: k, columns: parts.iter().map(|part| part.1).sum() };
        let (mut values, mut first) = (Buffer::to_overwrite(layout.len())?, 0);
        for &(source, columns) in parts {
            assert!(Self::ends_a_panel(isa, first), "a part starts at column {first}");
            let (row_stride, column_stride) = if transposed { (1, k) } else { (columns, 1) };
            let part = PanelLayout { columns, ..layout };
            let to = &mut values[first * k..][..part.len()];
            part.pack(team, Matrix { values: source, row_stride, column_stride }, to);
            first += columns;
        }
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
