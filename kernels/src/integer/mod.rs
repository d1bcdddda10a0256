//! Products of 8-bit matrices, with exact 32-bit sums.
//!
//! Tiles multiply the bytes as they are. Zero points are applied to the sums afterwards:
//! `sum (a - p)(w - q) = sum a w - p sum w - q sum (a - p)`. Sums wrap, so a result that fits 32
//! bits is right whatever happens on the way.

mod dot;
mod finish;
mod left;
mod packed;
mod tile;

use crate::exec::LINE;
use crate::isa::dispatch;
use crate::matmul::grid::{Block, CROSSING_COST, Work};
use crate::raw::prefetch;
use crate::simd::*;
use crate::{Disjoint, Epilogue, Exec, Isa, cache};
use finish::Finish;
pub use left::{Left, Quantizing};
pub use packed::PackedBytes;
use tile::Panel;

/// Steps along the depth in one word.
const GROUP: usize = 4;
/// Vectors across a panel.
const VECTORS: usize = 2;
/// Columns whose sums are finished together.
const STRIP: usize = 64;
/// How many rows ahead the output is fetched, while a strip is finished.
const ROWS_AHEAD: usize = 8;

impl Isa {
    /// Whether it has instructions that sum products of bytes, several times as fast as floats.
    pub fn multiplies_bytes(self) -> bool {
        dot::Method::of(self) != dot::Method::Pairs
    }
}

/// Bytes that stand for their distance from a zero point.
#[derive(Clone, Copy, Debug)]
pub struct Quantized<'a> {
    /// The elements.
    pub bytes: &'a [u8],
    /// Whether the elements and the zero points are `i8`, and not `u8`.
    pub signed: bool,
    /// One zero point, or one for each row of a left operand or column of a right one.
    pub zero_points: &'a [u8],
}

impl Quantized<'_> {
    /// What to xor with to get bytes that are `signed` or not, at the same distances.
    fn flip(&self, signed: bool) -> u8 {
        if self.signed == signed { 0 } else { 0x80 }
    }
}

/// Where the sums of an [`IntegerMatmul`] go.
#[derive(Debug)]
pub enum Sums<'a> {
    /// As they are.
    Exact(&'a mut [i32]),
    /// `epilogue(sum * scale)`.
    Scaled {
        /// One scale, or one for each column.
        scales: &'a [f32],
        /// What follows the scaling.
        epilogue: Epilogue<'a>,
        /// The output.
        out: &'a mut [f32],
    },
}

/// Multiplies a dense `m` by `k` matrix of bytes by [`PackedBytes`], into a dense output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IntegerMatmul {
    /// Rows of the left operand.
    pub m: usize,
}

impl IntegerMatmul {
    /// The scratch that a run on `threads` threads needs.
    pub fn scratch_len(&self, weights: &PackedBytes, threads: usize) -> usize {
        Exec::slots_len(self.parts(weights).iter().sum(), threads)
    }

    /// Multiplies `left` by `weights`, each less its zero points.
    pub fn run(&self, exec: &mut Exec, left: Left, weights: &PackedBytes, sums: Sums) {
        let (m, n) = (self.m, weights.n());
        left.check(m, weights.k());
        // Exact sums pass through float vectors untouched.
        let (scales, epilogue, out) = match sums {
            Sums::Exact(out) => (None, Epilogue::default(), bytemuck::cast_slice_mut(out)),
            Sums::Scaled { scales, epilogue, out } => (Some(scales), epilogue, out),
        };
        assert!(scales.is_none_or(|scales| [1, n].contains(&scales.len())), "number of scales");
        epilogue.check(out, m, n);
        if out.is_empty() {
            return;
        }
        let work = Work {
            count: 1,
            rows: m,
            columns: n,
            depth: weights.k(),
            // Part of a strip takes as long to finish as a whole one.
            panel_width: STRIP,
            max_rows: self.max_rows(weights),
            row_cost: if matches!(left, Left::Floats(_)) { 32 } else { 8 },
            column_cost: 8,
            crossing_cost: CROSSING_COST,
        };
        let parts = self.parts(weights);
        let product = Product { left, weights, scales, epilogue, out: Disjoint::new(out) };
        work.for_each(exec, parts.iter().sum(), &|block, scratch| {
            // SAFETY: each block goes to one task.
            unsafe { product.run(block, parts, bytemuck::cast_slice_mut(scratch)) };
        });
    }

    fn max_rows(&self, weights: &PackedBytes) -> usize {
        (cache::second_level() / 2 / left_stride(weights)).clamp(16, 256).min(self.m)
    }

    /// The lengths of the parts of a slot's scratch: prepared rows, a widened panel, a strip of
    /// sums and each row's terms.
    fn parts(&self, weights: &PackedBytes) -> [usize; 4] {
        let rows = self.max_rows(weights);
        let widened = 2 * weights.groups() * weights.width();
        [rows * left_stride(weights), widened, rows * STRIP, rows * 3]
    }
}

/// The distance between prepared rows: an odd number of cache lines, to spread them over sets.
fn left_stride(weights: &PackedBytes) -> usize {
    ((weights.groups().div_ceil(16) * weights.method.words()) | 1) * 16
}

struct Product<'a> {
    left: Left<'a>,
    weights: &'a PackedBytes,
    scales: Option<&'a [f32]>,
    epilogue: Epilogue<'a>,
    out: Disjoint<'a, f32>,
}

impl Product<'_> {
    /// # Safety
    /// Nothing else uses this block of the output.
    unsafe fn run(&self, block: Block, parts: [usize; 4], scratch: &mut [i32]) {
        let (Block { rows, mut columns, .. }, weights) = (block, self.weights);
        let (isa, n, left_stride) = (weights.isa, weights.n(), left_stride(weights));
        let (left, scratch) = scratch.split_at_mut(parts[0]);
        let (widened, scratch) = scratch.split_at_mut(parts[1]);
        let (sums, terms) = scratch.split_at_mut(parts[2]);
        let terms = &mut terms.as_chunks_mut().0[..rows.len()];
        dispatch!(isa, simd => for (index, words) in left.chunks_mut(left_stride).take(rows.len()).enumerate() {
            let room = bytemuck::cast_slice_mut(&mut *widened);
            terms[index] = self.prepare(simd, self.left.row(simd, rows.start + index, weights.k(), room), words);
        });
        columns.for_each_panel(STRIP, |strip, _| {
            let start = strip.start;
            for first in strip.clone().step_by(weights.width()) {
                let (groups, right) = (weights.groups(), weights.panel(first));
                let panel = Panel { rows: rows.len(), groups, left, left_stride, right };
                panel.multiply(isa, weights.method, widened, &mut sums[first - start..]);
            }
            let finish = Finish::new(weights, strip.clone(), terms[0][0], self.scales, self.epilogue);
            dispatch!(isa, simd => for ((row, sums), &terms) in rows.clone().zip(sums.as_chunks().0).zip(&*terms) {
                let part = row * n + strip.start..row * n + strip.end;
                let residual = self.epilogue.residual.map(|residual| &residual[part.clone()]);
                // SAFETY: the caller's contract.
                let out = unsafe { self.out.slice(part) };
                for line in (0..STRIP).step_by(LINE) {
                    prefetch(out.as_ptr().wrapping_add(ROWS_AHEAD * n + line));
                }
                finish.row(simd, sums, terms, residual, out);
            });
        });
    }

    /// Prepares a row. Returns its zero point, its sum less that zero point, and its surplus.
    #[inline(always)]
    fn prepare<S: Simd>(&self, simd: S, row: Quantized, words: &mut [i32]) -> [i32; 3] {
        let (method, k) = (self.weights.method, self.weights.k());
        let flip = row.flip(method.is_signed());
        let zero_point = value(row.zero_points[0] ^ flip, method.is_signed());
        let [sum, surplus] = tile::prepare_row(simd, method, row.bytes, flip, words);
        [zero_point, sum.wrapping_sub(zero_point.wrapping_mul(k as i32)), surplus]
    }
}

/// The number that a byte is.
fn value(byte: u8, signed: bool) -> i32 {
    if signed { byte.cast_signed().into() } else { byte.into() }
}
