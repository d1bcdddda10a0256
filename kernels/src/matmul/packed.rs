//! A constant right operand of a product, packed once.

use super::panels::PanelLayout;
use super::stored::{Precision, Stored};
use super::tile::panel_width;
use crate::{Buffer, Form, Isa, OutOfMemory, Parts, Team};

/// A constant `k` by `n` matrix, in the order that the kernels of one instruction set read it.
#[derive(Debug)]
pub struct PackedMatrix {
    pub(crate) layout: PanelLayout,
    pub(crate) values: Stored,
}

impl PackedMatrix {
    /// Whether a matrix of `n` columns fills its panels, so that another can follow it.
    pub fn ends_a_panel(isa: Isa, n: usize) -> bool {
        n.is_multiple_of(panel_width(isa))
    }

    /// Packs dense matrices of `k` rows side by side, each given with its number of columns. If
    /// they are `transposed`, their columns are contiguous, and else their rows.
    ///
    /// # Panics
    /// If a part is too short, or is not the last and does not [end a panel](Self::ends_a_panel).
    pub fn pack(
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
            let part = PanelLayout { columns, ..layout };
            let to = &mut values[first * k..][..part.len()];
            match transposed {
                true => part.pack_columns(team, source, 1, to),
                false => part.pack_rows(team, source, to),
            }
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
        Some(Self { layout, values: Stored::restore(layout.len(), Some((layout, 1)), parts)? })
    }

    /// Rounds the elements to `precision`, unless one of them would overflow. At any precision,
    /// elements that 16 bits hold exactly are kept so.
    pub fn narrow(&mut self, precision: Precision) -> Result<(), OutOfMemory> {
        self.values.narrow((self.layout, 1), precision)
    }

    /// The precision that its products run at, if they use a unit for bfloat16.
    pub fn arithmetic(&self) -> Option<Precision> {
        self.values.arithmetic()
    }

    /// Whether its products can have an input, a residual and an output of this form.
    pub fn takes(&self, form: Form) -> bool {
        self.values.takes(form)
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

    /// Writes the `k` numbers of one column.
    pub fn column(&self, column: usize, out: &mut [f32]) {
        assert!(column < self.n() && out.len() == self.k(), "no such column");
        let start = self.layout.index(0, column);
        let places = (start..).step_by(self.layout.index(1, column) - start);
        out.iter_mut().zip(places).for_each(|(value, at)| *value = self.values.get(at));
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
