//! Decodes block-quantised weights to floats: a panel at a time, or in registers for a single row.

use std::ops::Range;

use super::packed::Panel;
use super::{AHEAD, BlockCoding, BlockMatrix, Operands};
use crate::exec::LINE;
use crate::isa::dispatch;
use crate::matmul::grid::Block;
use crate::matmul::tile::{panel_width, tile_vectors};
use crate::raw::{in_turn, prefetch, read};
use crate::simd::*;
use crate::vector::{lanes, store};

impl Panel {
    /// `N` vectors of words from `at` on.
    ///
    /// # Safety
    /// They exist.
    #[inline(always)]
    pub(super) unsafe fn read<S: Simd, const N: usize>(&self, simd: S, at: usize) -> [S::i32s; N] {
        let mut vectors = [S::i32s::splat(simd, 0); N];
        for (v, vector) in vectors.iter_mut().enumerate() {
            // SAFETY: the caller's contract.
            *vector = unsafe { read(simd, self.words.add(at + v * lanes(simd)).cast()) }.to_bits();
        }
        vectors
    }

    /// The scales and the zero points of `N` vectors from `at` on.
    ///
    /// # Safety
    /// They exist.
    #[inline(always)]
    unsafe fn factors<S: Simd, const N: usize>(
        &self,
        simd: S,
        coding: &BlockCoding,
        at: usize,
    ) -> [[S::f32s; N]; 2] {
        // SAFETY: the caller's contract.
        unsafe {
            let zeros = match self.zero_points {
                Some(own) => own.read(simd, at),
                None => [S::f32s::splat(simd, coding.middle()); N],
            };
            [self.scales.read(simd, at), zeros]
        }
    }
}

impl BlockMatrix {
    /// Fills `to` with some rows of the panel that starts at column `first`.
    pub(crate) fn decode(&self, depths: Range<usize>, first: usize, to: &mut [f32]) {
        assert!(depths.end <= self.k() && first < self.n(), "no such part");
        dispatch!(self.layout.isa, simd => self.decode_with(simd, depths, first, to));
    }

    #[inline(always)]
    fn decode_with<S: Simd>(&self, simd: S, depths: Range<usize>, first: usize, to: &mut [f32]) {
        let (coding, panel, lanes) = (self.coding, self.panel(first), lanes(simd));
        let (width, stride) = (tile_vectors(lanes) * lanes, self.layout.stride(first));
        for block in depths.start / coding.block..depths.end.div_ceil(coding.block) {
            let start = block * coding.block;
            for column in (0..stride).step_by(lanes) {
                // SAFETY: the block and the column are the panel's.
                let [[scale], [zero]] =
                    unsafe { panel.factors(simd, &coding, block * width + column) };
                for depth in start.max(depths.start)..depths.end.min(start + coding.block) {
                    let (word, shift) = coding.place(depth);
                    // SAFETY: so is the depth.
                    let [word] = unsafe { panel.read(simd, word * width + column) };
                    let codes = word >> shift & (0xff >> (8 - coding.bits));
                    let numbers = match coding.codebook {
                        Some(codebook) => look_up(simd, codebook, codes),
                        None => codes.to_float() - zero,
                    };
                    store(simd, numbers * scale, to, (depth - depths.start) * stride + column);
                }
            }
        }
    }
}

#[inline(always)]
fn look_up<S: Simd>(simd: S, codebook: &[f32; 16], codes: S::i32s) -> S::f32s {
    let (mut indices, mut numbers) = ([0; MAX_LANES], [0.0; MAX_LANES]);
    codes.store_slice(&mut indices[..lanes(simd)]);
    for lane in 0..lanes(simd) {
        numbers[lane] = codebook[indices[lane] as usize % 16];
    }
    S::f32s::from_slice(simd, &numbers[..lanes(simd)])
}

/// Whether [`multiply_row`] takes such weights.
pub(super) fn suits_row(coding: &BlockCoding) -> bool {
    coding.codebook.is_none() && coding.has_runs_of(32 / coding.bits)
}

/// Computes some columns of a product with one row, which is copied to `scratch`.
///
/// # Safety
/// The epilogue and the output fit the weights, and nothing else uses this block of the output.
pub(super) unsafe fn multiply_row(operands: Operands, mut block: Block, scratch: &mut [f32]) {
    let Operands { left, weights, epilogue, out } = operands;
    let (isa, (own, padding)) = (weights.layout.isa, scratch.split_at_mut(weights.k()));
    own.copy_from_slice(&left.values[..weights.k()]);
    padding.fill(0.0);
    let row = &*scratch;
    block.columns.for_each_panel(panel_width(isa), |columns, _| {
        // SAFETY: the caller's contract.
        dispatch!(isa, simd => unsafe {
            match (weights.coding.bits, tile_vectors(lanes(simd))) {
                (2, 2) => row_tile::<_, 2, 2>(simd, operands, row, columns),
                (4, 2) => row_tile::<_, 4, 2>(simd, operands, row, columns),
                (_, 2) => row_tile::<_, 8, 2>(simd, operands, row, columns),
                (2, _) => row_tile::<_, 2, 4>(simd, operands, row, columns),
                (4, _) => row_tile::<_, 4, 4>(simd, operands, row, columns),
                (_, _) => row_tile::<_, 8, 4>(simd, operands, row, columns),
            }
        });
    });
    let own = block.columns.claimed();
    // SAFETY: the caller's contract.
    unsafe { epilogue.activate(isa, out, own.start, [1, own.len()], weights.n()) };
}

/// # Safety
/// As for [`multiply_row`], and the panel is `VECTORS` wide.
#[inline(always)]
unsafe fn row_tile<S: Simd, const BITS: usize, const VECTORS: usize>(
    simd: S,
    operands: Operands,
    row: &[f32],
    columns: Range<usize>,
) {
    let coding = BlockCoding { bits: BITS, ..operands.weights.coding };
    let (panel, width) = (operands.weights.panel(columns.start), VECTORS * lanes(simd));
    let zero = S::f32s::splat(simd, 0.0);
    let (mut totals, mut at) = ([zero; VECTORS], 0);
    let block_len = coding.block.min(row.len()).next_multiple_of(32 / BITS);
    for (block, values) in row.chunks(block_len).take(coding.blocks()).enumerate() {
        // SAFETY: the block is the panel's.
        let [scales, zeros] = unsafe { panel.factors::<S, VECTORS>(simd, &coding, block * width) };
        // Two chains hide the latency of the sums.
        let mut sums = [[zero; VECTORS]; 2];
        for values in values.chunks_exact(32 / BITS) {
            // SAFETY: the row is as long as the padded depth.
            let words = unsafe { panel.read::<S, VECTORS>(simd, at) };
            (0..width)
                .step_by(LINE)
                .for_each(|line| prefetch(panel.words.wrapping_add(at + AHEAD + line)));
            for (depth, &x) in values.iter().enumerate() {
                for v in 0..VECTORS {
                    let codes = words[v] >> coding.place(depth).1 & (0xff >> (8 - BITS));
                    let sum = &mut sums[depth % 2][v];
                    *sum = in_turn(simd, (codes.to_float() - zeros[v]).mul_add(x, *sum));
                }
            }
            at += width;
        }
        for v in 0..VECTORS {
            totals[v] = (sums[0][v] + sums[1][v]).mul_add(scales[v], totals[v]);
        }
    }
    // SAFETY: the caller's contract.
    unsafe { operands.finish(simd, [totals], 0, columns) };
}

impl Operands<'_> {
    /// Takes the sums of a tile through the epilogue to the output.
    ///
    /// # Safety
    /// Those rows and columns exist in it, and nothing else uses them.
    #[inline(always)]
    pub(super) unsafe fn finish<S: Simd, const ROWS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        mut sums: [[S::f32s; VECTORS]; ROWS],
        row: usize,
        columns: Range<usize>,
    ) {
        let (ending, out, lanes) = (self.epilogue.ending(), self.out.as_ptr(), lanes(simd));
        let stride = self.weights.n();
        let start = row * stride + columns.start;
        // SAFETY: the caller's contract.
        unsafe {
            for v in (0..VECTORS).filter(|_| self.epilogue.bias.is_some()) {
                let first = columns.end.min(columns.start + v * lanes);
                let bias = self.epilogue.bias_vector(simd, first, columns.end - first);
                for sums in &mut sums {
                    sums[v] += bias;
                }
            }
            if columns.len() == VECTORS * lanes {
                return ending
                    .store_whole(simd, sums, out, |row, v| start + row * stride + v * lanes);
            }
            for (row, sums) in { sums }.iter().enumerate() {
                for (sum, first) in sums.chunks(1).zip((0..columns.len()).step_by(lanes)) {
                    let place = [start + row * stride + first, 0];
                    ending.store_ragged(simd, sum, out, place, columns.len() - first);
                }
            }
        }
    }
}
