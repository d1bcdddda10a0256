//! The constant operand of an integer product.

use super::dot::Method;
use super::{GROUP, Quantized, VECTORS};
use crate::{Buffer, Isa, OutOfMemory, Parts};

/// A constant `k` by `n` matrix of bytes, in the order that one instruction set reads it.
#[derive(Debug)]
pub struct PackedBytes {
    pub(super) isa: Isa,
    pub(super) method: Method,
    k: usize,
    n: usize,
    /// Panels of columns; in each, groups along the depth; in each, a word of signed bytes for
    /// each column. Padding is zero.
    words: Buffer<i32>,
    /// For each column, padded to whole panels: the sum of its bytes.
    pub(super) sums: Buffer<i32>,
    /// Likewise: what the method adds to each of the column's results.
    pub(super) surplus: Buffer<i32>,
    /// Likewise: the zero point, for signed bytes.
    pub(super) zero_points: Buffer<i32>,
}

impl PackedBytes {
    /// Packs a dense row-major matrix. It has one zero point, or one for each column.
    ///
    /// # Panics
    /// If a slice has another length.
    pub fn pack(isa: Isa, source: Quantized, k: usize, n: usize) -> Result<Self, OutOfMemory> {
        assert_eq!(Some(source.bytes.len()), k.checked_mul(n), "length of the matrix");
        assert!([1, n].contains(&source.zero_points.len()), "number of zero points");
        let (width, groups) = (VECTORS * isa.lanes(), k.div_ceil(GROUP));
        let columns = n.next_multiple_of(width);
        let mut packed = Self {
            isa,
            method: Method::of(isa),
            k,
            n,
            words: Buffer::to_fill(columns.saturating_mul(groups))?,
            sums: Buffer::zeroed(columns)?,
            surplus: Buffer::zeroed(columns)?,
            zero_points: Buffer::zeroed(columns)?,
        };
        let flip = source.flip(true);
        for (to, from) in packed.zero_points[..n].iter_mut().zip(source.zero_points.iter().cycle())
        {
            *to = (from ^ flip).cast_signed().into();
        }
        let mut line = Buffer::<i32>::zeroed(columns)?;
        for (group, rows) in source.bytes.chunks((GROUP * n).max(1)).enumerate() {
            line.fill(0);
            for (shift, row) in (0..).step_by(8).zip(rows.chunks_exact(n)) {
                line.iter_mut()
                    .zip(row)
                    .for_each(|(word, x)| *word |= i32::from(x ^ flip) << shift);
            }
            packed.tally(&line);
            for (panel, words) in line.chunks_exact(width).enumerate() {
                packed.words[(panel * groups + group) * width..][..width].copy_from_slice(words);
            }
        }
        Ok(packed)
    }

    /// Takes it apart, to be stored.
    pub fn save<'a>(&'a self, parts: &mut Parts<&'a [u8]>) {
        parts.choose(format_args!("{:?}", self.method));
        for buffer in [&self.words, &self.sums, &self.surplus, &self.zero_points] {
            parts.put(buffer);
        }
    }

    /// The matrix that was saved, unless the parts are not those of one of these sizes.
    pub fn restore(isa: Isa, k: usize, n: usize, parts: &mut Parts<Buffer<u8>>) -> Option<Self> {
        let (method, columns) = (Method::of(isa), n.next_multiple_of(VECTORS * isa.lanes()));
        parts.choice().filter(|choice| *choice == format!("{method:?}"))?;
        Some(Self {
            isa,
            method,
            k,
            n,
            words: parts.take(columns.checked_mul(k.div_ceil(GROUP))?)?,
            sums: parts.take(columns)?,
            surplus: parts.take(columns)?,
            zero_points: parts.take(columns)?,
        })
    }

    /// Adds one group of every column to the sums and the surplus.
    fn tally(&mut self, line: &[i32]) {
        let has_surplus = i32::from(self.method == Method::Pairs);
        for ((word, sum), surplus) in line.iter().zip(&mut *self.sums).zip(&mut *self.surplus) {
            let [a, b, c, d] = [24, 16, 8, 0].map(|shift| word << shift >> 24);
            *sum = sum.wrapping_add(a + b + c + d);
            *surplus = surplus.wrapping_add((a * b + c * d) * has_surplus);
        }
    }

    /// Writes the matrix to `out`, row by row, as bytes that are `signed` or not.
    ///
    /// # Panics
    /// If `out` does not have `k * n` elements.
    pub fn unpack(&self, signed: bool, out: &mut [u8]) {
        assert_eq!(out.len(), self.k * self.n, "length of the output");
        let (width, flip) = (self.width(), if signed { 0 } else { 0x80 });
        for (at, byte) in out.iter_mut().enumerate() {
            let (row, column) = (at / self.n, at % self.n);
            let word = self.panel(column - column % width)[row / GROUP * width + column % width];
            *byte = word.to_le_bytes()[row % GROUP] ^ flip;
        }
    }

    /// The number of rows.
    pub fn k(&self) -> usize {
        self.k
    }

    /// The number of columns.
    pub fn n(&self) -> usize {
        self.n
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        size_of::<i32>() * (self.words.len() + 3 * self.sums.len())
    }

    /// Columns in a panel.
    pub(super) fn width(&self) -> usize {
        VECTORS * self.isa.lanes()
    }

    pub(super) fn groups(&self) -> usize {
        self.k.div_ceil(GROUP)
    }

    /// The panel that starts at column `first`.
    pub(super) fn panel(&self, first: usize) -> &[i32] {
        &self.words[first * self.groups()..][..self.width() * self.groups()]
    }
}
