//! How rows are grouped into tiles, and the layout in which a tile reads its rows fastest.

use super::matrix::Matrix;
use crate::Isa;
use crate::isa::dispatch;
use crate::raw::{prefetch, read, read_some, write};
use crate::simd::*;

/// Rows of a full tile. Its sums fill 12 of 16 or 24 of 32 registers.
pub(crate) const TILE_ROWS: usize = 6;
/// A line of fewer pixels makes poor tiles on its own.
pub(crate) const SHORT_LINE: usize = 4 * TILE_ROWS;

/// The height and number of the taller tiles that cover `rows` rows, then of the shorter ones.
///
/// Heights differ by one at most, since a short tile waits on the latency of its sums.
#[inline(always)]
pub(crate) fn tiling(rows: usize) -> [(usize, usize); 2] {
    let tiles = rows.div_ceil(TILE_ROWS);
    let short = tiles * TILE_ROWS - rows;
    match tiles {
        _ if short <= tiles => [(TILE_ROWS, tiles - short), (TILE_ROWS - 1, short)],
        1 => [(rows, 1), (0, 0)],
        _ => [(rows / tiles + 1, rows % tiles), (rows / tiles, tiles - rows % tiles)],
    }
}

/// A left operand in which the rows of a tile take turns, a vector each.
///
/// A tile then reads one run of memory at constant offsets, which is a few percent faster than
/// reading six rows. Every tile has room for [`TILE_ROWS`] rows.
#[derive(Clone, Copy)]
pub(crate) struct Interleaved {
    pub rows: usize,
    pub depth: usize,
    pub lanes: usize,
}

impl Interleaved {
    /// Floats from one tile to the next.
    #[inline(always)]
    pub fn tile_len(&self) -> usize {
        TILE_ROWS * ((self.depth + self.lanes - 1) & !(self.lanes - 1))
    }

    pub fn len(&self) -> usize {
        self.rows.div_ceil(TILE_ROWS) * self.tile_len()
    }

    /// Each tile's first row and height.
    #[inline(always)]
    fn tiles(&self) -> impl Iterator<Item = (usize, usize)> {
        let [(tall, count), (short, _)] = tiling(self.rows);
        (0..self.rows.div_ceil(TILE_ROWS)).map(move |tile| match tile.checked_sub(count) {
            None => (tile * tall, tall),
            Some(rest) => (count * tall + rest * short, short),
        })
    }

    /// The tile of each row, and the row's place in it.
    #[inline(always)]
    pub fn places(&self) -> impl Iterator<Item = (usize, usize)> {
        self.tiles().enumerate().flat_map(|(tile, (_, rows))| (0..rows).map(move |row| (tile, row)))
    }

    /// Copies `source`, whose rows are contiguous, to the start of `to`.
    pub fn fill(&self, isa: Isa, source: Matrix, to: &mut [f32]) {
        dispatch!(isa, simd => self.fill_with(simd, source, to));
    }

    #[inline(always)]
    fn fill_with<S: Simd>(&self, simd: S, source: Matrix, to: &mut [f32]) {
        let (lanes, stride) = (S::f32s::LEN, source.row_stride);
        source.check(self.rows, self.depth);
        assert!(source.column_stride == 1 && self.lanes == lanes && to.len() >= self.len());
        let whole = self.depth / lanes * lanes;
        for (tile, (first, height)) in self.tiles().enumerate() {
            // SAFETY: both lengths were checked above.
            unsafe {
                let from = source.values.as_ptr().wrapping_add(first * stride);
                let to = to.as_mut_ptr().add(tile * self.tile_len());
                // A short tile repeats its last row, to keep this loop free of branches.
                let rows: [_; TILE_ROWS] =
                    std::array::from_fn(|row| from.wrapping_add(row.min(height - 1) * stride));
                for at in (0..whole).step_by(lanes) {
                    for (row, from) in rows.iter().enumerate() {
                        prefetch(from.wrapping_add(at + TILE_ROWS * stride));
                        write(simd, read(simd, from.add(at)), to.add(at * TILE_ROWS + row * lanes));
                    }
                }
                if whole < self.depth {
                    for (row, from) in rows.iter().enumerate().take(height) {
                        let tail = read_some(simd, from.add(whole), self.depth - whole);
                        write(simd, tail, to.add(whole * TILE_ROWS + row * lanes));
                    }
                }
            }
        }
    }
}
