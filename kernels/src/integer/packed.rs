//! The constant operand of an integer product.

use std::ops::Range;

use super::{GROUP, Quantized, flipped};
use crate::isa::dispatch;
use crate::raw::prefetch;
use crate::simd::*;
use crate::units::{Element, Layout, Unit};
use crate::{Buffer, Isa, OutOfMemory, Parts};

/// Groups that go to one panel before the next, so that each is written in runs.
const PACKING_BAND: usize = 8;

/// A constant `k` by `n` matrix of bytes, in the order that one instruction set reads it.
#[derive(Debug)]
pub struct PackedBytes {
    pub(super) layout: Layout,
    /// Of signed bytes.
    pub(super) words: Buffer<i32>,
    /// Whether any zero point is not 0.
    pub(super) has_zero_points: bool,
    /// For each column, padded to whole panels: the sum of its bytes.
    pub(super) sums: Buffer<i32>,
    /// Likewise: what the unit adds to each of the column's results.
    pub(super) surplus: Buffer<i32>,
    /// Likewise: the zero point, for signed bytes.
    pub(super) zero_points: Buffer<i32>,
}

impl PackedBytes {
    /// Packs a dense row-major matrix of `n` columns, whose rows are the `lines` of some
    /// [windows](crate::Windows::lines). It has one zero point, or one for each column.
    ///
    /// # Panics
    /// If a slice has another length.
    pub fn pack(
        isa: Isa,
        source: Quantized,
        lines: [usize; 2],
        n: usize,
    ) -> Result<Self, OutOfMemory> {
        let k = lines[0] * lines[1];
        assert_eq!(Some(source.bytes.len()), k.checked_mul(n), "length of the matrix");
        assert!([1, n].contains(&source.zero_points.len()), "number of zero points");
        let layout = layout(isa, isa.unit(Element::Byte).unwrap_or(Unit::Pairs), lines, n);
        let (columns, flip) = (layout.padded_columns(), source.flip(true));
        let mut packed = Self {
            layout,
            words: Buffer::to_overwrite(layout.len())?,
            has_zero_points: source.zero_points.iter().any(|&zero_point| zero_point != flip),
            sums: Buffer::zeroed(columns)?,
            surplus: Buffer::zeroed(columns)?,
            zero_points: Buffer::zeroed(columns)?,
        };
        for (to, from) in packed.zero_points[..n].iter_mut().zip(source.zero_points.iter().cycle())
        {
            *to = (from ^ flip).cast_signed().into();
        }
        dispatch!(isa, simd => packed.fill(simd, source.bytes, flip));
        // The two have one layout.
        #[cfg(target_arch = "x86_64")]
        if layout.unit == Unit::Saturating && !crate::units::suits_saturating(&packed.words) {
            packed.layout.unit = Unit::Pairs;
        }
        if packed.layout.unit != Unit::Pairs {
            packed.surplus.fill(0);
        }
        Ok(packed)
    }

    /// Takes it apart, to be stored.
    pub fn save<'a>(&'a self, parts: &mut Parts<&'a [u8]>) {
        parts.choose(format_args!("{:?}", self.layout.unit));
        for buffer in [&self.words, &self.sums, &self.surplus, &self.zero_points] {
            parts.put(buffer);
        }
    }

    /// The matrix that was saved, unless the parts are not those of one of these sizes.
    pub fn restore(
        isa: Isa,
        lines: [usize; 2],
        n: usize,
        parts: &mut Parts<Buffer<u8>>,
    ) -> Option<Self> {
        let (choice, units) = (parts.choice()?, [isa.unit(Element::Byte), Some(Unit::Pairs)]);
        let unit = units.into_iter().flatten().find(|unit| choice == format!("{unit:?}"))?;
        let layout = layout(isa, unit, lines, n);
        let (words, columns) = (parts.take(layout.len())?, layout.padded_columns());
        let (sums, surplus) = (parts.take(columns)?, parts.take(columns)?);
        let zero_points: Buffer<i32> = parts.take(columns)?;
        let has_zero_points = zero_points.iter().any(|&zero_point| zero_point != 0);
        Some(Self { layout, words, has_zero_points, sums, surplus, zero_points })
    }

    /// Packs the matrix, with its bytes xored by `flip`.
    #[inline(always)]
    fn fill<S: Simd>(&mut self, simd: S, source: &[u8], flip: u8) {
        let (layout, groups, lanes) = (self.layout, self.layout.groups(), S::i32s::LEN);
        let mut group_rows = layout.group_rows();
        let (width, columns) = (layout.width(), layout.padded_columns());
        let (words, mut totals) =
            (&mut self.words[..], [&mut self.sums[..], &mut self.surplus[..]]);
        for band in (0..groups).step_by(PACKING_BAND) {
            let rows: [_; PACKING_BAND] =
                std::array::from_fn(|_| group_rows.next().unwrap_or_default());
            for first in (0..columns).step_by(S::i32s::BYTES) {
                let vectors = (columns - first).min(S::i32s::BYTES) / lanes;
                let mut terms = [[S::i32s::splat(simd, 0); 2]; GROUP];
                for group in band..groups.min(band + PACKING_BAND) {
                    let all = group_words(
                        simd,
                        source,
                        layout.columns,
                        (&rows[group - band], first),
                        flip,
                    );
                    for index in (0..GROUP).filter(|&index| index < vectors) {
                        let (column, across) =
                            (first + index * lanes, (first + index * lanes) & (width - 1));
                        let to = &mut words[(column - across) * groups + group * width + across..];
                        prefetch(to.as_ptr().wrapping_add(PACKING_BAND * width));
                        all[index].store_slice(&mut to[..lanes]);
                        let [even, odd] = all[index].split_bytes(true);
                        terms[index][0] += even.add_halves(odd).sum_halves();
                        terms[index][1] += even.dot_halves(odd);
                    }
                }
                for (index, terms) in terms.iter().take(vectors).enumerate() {
                    for (totals, &terms) in totals.iter_mut().zip(terms) {
                        let totals = &mut totals[first + index * lanes..][..lanes];
                        (S::i32s::from_slice(simd, totals) + terms).store_slice(totals);
                    }
                }
            }
        }
    }

    /// Writes the matrix to `out`, row by row, as bytes that are `signed` or not.
    ///
    /// # Panics
    /// If `out` does not have `k * n` elements.
    pub fn unpack(&self, signed: bool, out: &mut [u8]) {
        assert_eq!(out.len(), self.k() * self.n(), "length of the output");
        let flip = if signed { 0 } else { 0x80 };
        for (at, byte) in out.iter_mut().enumerate() {
            let [group, place] = self.layout.locate(at / self.n());
            *byte = self.words[self.layout.index(group, at % self.n())].to_le_bytes()[place] ^ flip;
        }
    }

    /// The number of rows.
    pub fn k(&self) -> usize {
        self.layout.lines * self.layout.line_len
    }

    /// The lines that it was packed for.
    pub fn lines(&self) -> [usize; 2] {
        [self.layout.lines, self.layout.line_len]
    }

    /// The number of columns.
    pub fn n(&self) -> usize {
        self.layout.columns
    }
}

fn layout(isa: Isa, unit: Unit, [lines, line_len]: [usize; 2], n: usize) -> Layout {
    Layout::new(isa, unit, Element::Byte, [lines, line_len, n])
}

/// The words of a group of rows of `n` bytes, for a vector of bytes from column `first` on.
#[inline(always)]
fn group_words<S: Simd>(
    simd: S,
    source: &[u8],
    n: usize,
    (rows, first): (&Range<usize>, usize),
    flip: u8,
) -> [S::i32s; GROUP] {
    let len = S::i32s::BYTES.min(n.saturating_sub(first));
    let mut bytes = [S::i32s::splat(simd, 0); GROUP];
    for (index, vector) in bytes.iter_mut().enumerate() {
        let start = (rows.start + index) * n + first;
        if let Some(row) = source.get(start..).filter(|_| index < rows.len()) {
            prefetch(row.as_ptr().wrapping_add(PACKING_BAND * GROUP * n));
            *vector = flipped(simd, row, len, flip);
        }
    }
    let ([a, b], [c, d]) =
        (bytes[0].interleave_bytes(bytes[1]), bytes[2].interleave_bytes(bytes[3]));
    let ([a, c], [b, d]) = (a.interleave_halves(c), b.interleave_halves(d));
    [a, c, b, d]
}
