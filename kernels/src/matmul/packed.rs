//! The right operand of a product, cut into panels of columns that tiles read front to back.

use std::ops::Range;

use super::matrix::Matrix;
use super::stored::{Precision, Stored};
use super::tile::panel_width;
use crate::{Buffer, Disjoint, Isa, OutOfMemory, Parts, Team};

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
    /// `fill(matrix, first_column, panel)` for each of their zeroed panels.
    pub fn build(
        &self,
        team: &Team,
        count: usize,
        fill: impl Fn(usize, usize, &mut [f32]) + Sync,
    ) -> Result<Buffer<f32>, OutOfMemory> {
        let mut values = Buffer::to_fill(self.len().saturating_mul(count))?;
        let width = panel_width(self.isa);
        let per_matrix = self.columns.div_ceil(width);
        let tasks = values.len().div_ceil(PACKING_TASK).next_multiple_of(team.threads());
        let tasks = if values.len() < PACKING_TASK / 16 { tasks.min(1) } else { tasks };
        let parts = Disjoint::new(&mut values);
        team.for_each(tasks, |task, _| {
            for panel in super::grid::share(count * per_matrix, tasks, task) {
                let (matrix, first) = (panel / per_matrix, panel % per_matrix * width);
                let start = matrix * self.len() + first * self.depth;
                // SAFETY: panels do not overlap, and each belongs to one task.
                let to = unsafe { parts.slice(start..start + self.stride(first) * self.depth) };
                fill(matrix, first, to);
            }
        });
        Ok(values)
    }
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
        let fill = |_, first, panel: &mut [f32]| layout.pack_panel(source, 0..k, first, panel);
        Ok(Self { layout, values: Stored::Floats(layout.build(team, 1, fill)?) })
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
        for (at, value) in out.iter_mut().enumerate() {
            *value = self.values.get(self.layout.index(at / self.n(), at % self.n()));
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

    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        self.values.bytes()
    }
}
