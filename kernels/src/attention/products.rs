//! The two products of tiled attention: rows of K, or of V transposed, times a panel of queries.

use std::ptr;

use bytemuck::cast_slice_mut;

use super::Attention;
use crate::copy::transpose;
use crate::exec::LINE;
use crate::isa::dispatch;
use crate::matmul::bfloats::{convert_rows, pack_panel, rows_len};
use crate::matmul::matrix::Matrix;
use crate::matmul::tile::{Strip, panel_width};
use crate::matmul::tiling::Interleaved;
use crate::raw::prefetch;
use crate::units::{self, Element, Layout, Multiplier};
use crate::vector::for_spans;
use crate::{Isa, Precision};

/// Rows of V that are transposed together. They fit one set of the cache, into which all may fall.
const BAND: usize = 8;
/// With fewer queries, keys or columns, converting costs what a unit for bfloat16 saves.
const UNIT_FROM: usize = 16;

/// An odd number of cache lines, so that a walk down a column uses every set of the cache.
fn padded_row(len: usize) -> usize {
    (len.div_ceil(LINE) | 1) * LINE
}

/// Asks for the first `len` floats of some rows, which lie too far apart for the cache to foresee.
#[inline(always)]
pub(super) fn fetch(matrix: Matrix, rows: usize, len: usize) {
    for row in 0..rows {
        for at in (0..len).step_by(LINE) {
            prefetch(matrix.values.as_ptr().wrapping_add(row * matrix.row_stride + at));
        }
    }
}

/// How the products of one shape are computed.
#[derive(Clone, Copy)]
pub(super) struct Arithmetic {
    pub isa: Isa,
    /// That of a panel with no depth yet, if they use a unit for bfloat16.
    unit: Option<Layout>,
}

/// Rows of K or V.
#[derive(Clone, Copy)]
pub(super) enum Rows<'a> {
    /// With the stride from one to the next, unless they are [`Interleaved`].
    Floats(&'a [f32], Option<usize>),
    Words(units::Rows<'a>),
}

/// What one task multiplies with.
pub(super) struct Products<'a> {
    pub isa: Isa,
    unit: Option<(Layout, Multiplier<'a>)>,
    /// The right operand as words, and then its sums.
    room: &'a mut [f32],
}

impl Arithmetic {
    pub fn new(isa: Isa, shape: &Attention) -> Self {
        let least = shape.queries.min(shape.most_keys()).min(shape.depth).min(shape.value_depth);
        let pays = shape.precision == Precision::BF16 && least >= UNIT_FROM;
        let unit = pays.then(|| isa.float_unit(Precision::BF16)).flatten();
        Self { isa, unit: unit.map(|unit| Layout::new(isa, unit, Element::Bfloat, [1, 0, 1])) }
    }

    pub fn uses_unit(self) -> bool {
        self.unit.is_some()
    }

    /// The queries of a panel, and the multiple that the last is padded to.
    pub fn widths(self) -> [usize; 2] {
        self.unit.map_or([panel_width(self.isa), self.isa.lanes()], |unit| [unit.width(); 2])
    }

    fn layout(self, depth: usize) -> Option<Layout> {
        self.unit.map(|unit| Layout { line_len: depth, ..unit })
    }

    /// The room for [`Self::keys`], [`Self::values`] and [`Self::products`], with `block` keys.
    pub fn parts(self, shape: &Attention, block: usize) -> [usize; 3] {
        let transposed = shape.value_depth * padded_row(block);
        let layouts = [shape.depth, block, shape.depth.max(block)].map(|depth| self.layout(depth));
        let [Some(keys), Some(values), Some(deepest)] = layouts else {
            let keys = Interleaved { rows: block, depth: shape.depth, lanes: self.isa.lanes() };
            return [keys.len().next_multiple_of(LINE), transposed, 0];
        };
        let sums = deepest.touched(block.max(shape.value_depth)) * deepest.width();
        let products = Multiplier::room_len(&deepest) + deepest.len() + sums;
        [rows_len(&keys, block), transposed + rows_len(&values, shape.value_depth), products]
    }

    /// Some rows of K, for a group of `queries`. If it `is_cut`, a product may take just the first.
    pub fn keys<'a>(
        self,
        matrix: Matrix<'a>,
        [rows, depth]: [usize; 2],
        queries: usize,
        is_cut: bool,
        room: &'a mut [f32],
    ) -> Rows<'a> {
        if let Some(layout) = self.layout(depth) {
            fetch(matrix, BAND, depth);
            return Rows::Words(convert_rows(&layout, matrix, rows, room));
        }
        if queries <= panel_width(self.isa) {
            return Rows::Floats(matrix.values, Some(matrix.row_stride));
        }
        // Close together, since heads that lie side by side fight over cache sets.
        if is_cut {
            matrix.copy_block(self.isa, 0..rows, 0..depth, room, depth);
            return Rows::Floats(room, Some(depth));
        }
        Interleaved { rows, depth, lanes: self.isa.lanes() }.fill(self.isa, matrix, room);
        Rows::Floats(room, None)
    }

    /// The columns of `count` rows of V.
    pub fn values<'a>(
        self,
        matrix: Matrix,
        [count, len]: [usize; 2],
        room: &'a mut [f32],
    ) -> Rows<'a> {
        let stride = padded_row(count);
        let (copy, room) = room.split_at_mut(len * stride);
        for first in (0..count).step_by(BAND).filter(|_| len > 0) {
            let band = matrix.from(first, 0);
            fetch(band.from(BAND, 0), BAND, len);
            let (source, target) = ((band.values, band.row_stride), (&mut copy[first..], stride));
            transpose(self.isa, (len, BAND.min(count - first)), source, target);
        }
        match self.layout(count) {
            Some(layout) => {
                Rows::Words(convert_rows(&layout, Matrix::by_rows(copy, stride), len, room))
            }
            None => Rows::Floats(copy, Some(stride)),
        }
    }

    /// For right operands of up to `depth` rows.
    pub fn products(self, depth: usize, room: &mut [f32]) -> Products<'_> {
        let layout = self.layout(depth);
        let (own, room) = room.split_at_mut(layout.as_ref().map_or(0, Multiplier::room_len));
        let unit = layout.map(|layout| (layout, Multiplier::new(&layout, cast_slice_mut(own))));
        Products { isa: self.isa, unit, room }
    }
}

impl Products<'_> {
    /// Multiplies `rows` of `left` by `right`, into the start of `out` or onto it. Both are `width`
    /// wide. The rest of `out` may be spoilt.
    pub fn multiply(
        &mut self,
        left: Rows,
        [rows, width]: [usize; 2],
        right: &[f32],
        out: &mut [f32],
        accumulate: bool,
    ) {
        let (isa, depth) = (self.isa, right.len() / width);
        let (values, stride) = match (left, &mut self.unit) {
            (Rows::Floats(values, stride), _) => (values, stride),
            (Rows::Words(_), None) => unreachable!("words are made for a unit"),
            (Rows::Words(left), Some((layout, multiplier))) => {
                let layout = &Layout { line_len: depth, ..*layout };
                let (words, sums) = self.room.split_at_mut(layout.len());
                pack_panel(layout, right, cast_slice_mut(words));
                let operands = [bytemuck::cast_slice(words), &[]];
                if !accumulate && out.len() >= layout.touched(rows) * width {
                    return multiplier.multiply(
                        layout,
                        left,
                        operands,
                        (cast_slice_mut(out), width),
                    );
                }
                multiplier.multiply(layout, left, operands, (cast_slice_mut(sums), width));
                return dispatch!(isa, simd => for_spans!(simd, span in 0..rows * width => {
                    span.store(if accumulate { span.load(sums) + span.load(out) } else { span.load(sums) }, out);
                }));
            }
        };
        match stride {
            Some(stride) => Matrix::by_rows(values, stride).check(rows, depth),
            None => assert!(Interleaved { rows, depth, lanes: isa.lanes() }.len() <= values.len()),
        }
        let out = out[..rows * width].as_mut_ptr();
        let strip = Strip {
            rows,
            depth,
            columns: width,
            left: values.as_ptr(),
            left_stride: stride.unwrap_or(0),
            interleaved: stride.is_none(),
            right: right.as_ptr(),
            out,
            out_stride: width,
            addend: if accumulate { out } else { ptr::null() },
            upcoming: right.as_ptr(),
            ..Strip::EMPTY
        };
        // SAFETY: the sizes come from the slices, and the width is whole vectors of one panel.
        unsafe { strip.run(isa) };
    }
}
