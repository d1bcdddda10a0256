//! Multiplies codes by a left operand that is rounded to bytes, with a scale for each short *run*.

use std::ops::Range;

use bytemuck::cast_slice_mut;

use super::dot::{self, Dot, Lanes};
use super::factors::Cursor;
use super::packed::Panel;
use super::{AHEAD, BlockCoding, BlockMatrix, Operands};
use crate::exec::LINE;
use crate::isa::Token;
use crate::matmul::grid::Block;
use crate::matmul::tile::{panel_width, tile_vectors};
use crate::raw::{in_turn, prefetch};
use crate::simd::*;
use crate::vector::{lanes, store};

/// Rows of a full tile.
pub(super) const TILE_ROWS: usize = 4;

/// The layout of a rounded row. Each run has its bytes, its scale, and what a zero point is
/// multiplied by: the sum of its numbers, negated.
#[derive(Clone, Copy)]
pub(super) struct Records {
    /// The words of bytes in a run.
    steps: usize,
    runs: usize,
    /// Those that share the scales of the weights.
    runs_per_block: usize,
}

impl Records {
    /// The layout for such weights, if they can be multiplied as integers.
    pub fn new(coding: &BlockCoding) -> Option<Self> {
        let len = [32, 16].into_iter().find(|&len| coding.has_runs_of(len))?;
        let (runs, runs_per_block) = (coding.depth.div_ceil(len), coding.block.div_ceil(len));
        coding.codebook.is_none().then_some(Self { steps: len / 4, runs, runs_per_block })
    }

    fn row_len(self) -> usize {
        self.runs * (self.steps + 2)
    }

    /// The room for a panel whose codes are bytes and whose scales are floats.
    fn panel_len(weights: &BlockMatrix, rows: usize) -> usize {
        let per_column = weights.coding.padded_depth() / 4 + weights.coding.blocks();
        if rows < TILE_ROWS { 0 } else { per_column * panel_width(weights.layout.isa) }
    }

    pub fn scratch_len(self, weights: &BlockMatrix, rows: usize) -> usize {
        Self::panel_len(weights, rows) + rows * self.row_len()
    }

    /// Computes one block of the output.
    ///
    /// # Safety
    /// The operands fit the weights, and nothing else uses this block of the output.
    pub unsafe fn multiply(self, operands: Operands, block: Block, scratch: &mut [f32]) {
        let task = Task { records: self, operands };
        // SAFETY: the caller's contract.
        unsafe {
            match operands.weights.layout.isa.0 {
                Token::Portable(simd) => task.run(dot::Pairs(simd), block, scratch),
                #[cfg(target_arch = "x86_64")]
                Token::Avx2(simd) => match AvxVnni::detect(simd) {
                    Some(vnni) => task.run((simd, vnni), block, scratch),
                    None => task.run(dot::Halves(simd), block, scratch),
                },
                #[cfg(target_arch = "x86_64")]
                Token::Avx512(simd) => match simd.vnni() {
                    Some(vnni) => task.run((simd, vnni), block, scratch),
                    None => task.run(dot::Halves(simd), block, scratch),
                },
                #[cfg(target_arch = "aarch64")]
                Token::Neon(simd) => match dot::Signed::detect(simd) {
                    Some(signed) => task.run(signed, block, scratch),
                    None => task.run(dot::Pairs(simd), block, scratch),
                },
            }
        }
    }
}

/// Writes the records of a row, whose runs have `N` numbers.
#[inline(always)]
fn round_row<const N: usize>(row: &[f32], zero_point: f32, records: &mut [f32]) {
    /// Adding it leaves the nearest integer in the low bits.
    const ROUNDER: f32 = 12_582_912.0;
    /// The inverse of a smaller scale could overflow.
    const TINY: f32 = 1e-35;
    let (whole, rest) = row.as_chunks::<N>();
    let mut last = [0.0; N];
    last[..rest.len()].copy_from_slice(rest);
    for (run, record) in records.chunks_exact_mut(N / 4 + 2).enumerate() {
        let values = whole.get(run).unwrap_or(&last);
        // In this order NaN is the greatest, and so it reaches the scale and then the results.
        let peak = f32::from_bits(values.iter().fold(0, |peak, x| x.abs().to_bits().max(peak)));
        let (scale, inverse) = (peak / 127.0, if peak > TINY { 127.0 / peak } else { 0.0 });
        let (bytes, terms) = record.split_at_mut(N / 4);
        let (mut rounded, mut sum) = ([0_i8; N], 0_i32);
        for (byte, x) in rounded.iter_mut().zip(values) {
            let number = (x * inverse + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits());
            (*byte, sum) = (number as i8, sum.wrapping_add_unsigned(number));
        }
        cast_slice_mut(bytes).copy_from_slice(&rounded);
        terms.copy_from_slice(&[scale, -zero_point * scale * sum as f32]);
    }
}

/// Computes the tiles of some rows, whose records follow one another, for one panel.
type Tiles<D> = unsafe fn(&Task, D, &Panel, &[f32], Range<usize>, Range<usize>);

struct Task<'a> {
    records: Records,
    operands: Operands<'a>,
}

// Every unsafe method has the contract of `Records::multiply`.
impl Task<'_> {
    unsafe fn run<D: Dot>(&self, dot: D, Block { rows, mut columns, .. }: Block, room: &mut [f32]) {
        let Self { records, operands: Operands { left, weights, epilogue, out } } = *self;
        let (coding, isa) = (weights.coding, weights.layout.isa);
        let (widened, rounded) = room.split_at_mut(Records::panel_len(weights, rows.len()));
        let zero_point = if coding.has_zero_points { 1.0 } else { coding.middle() };
        dot.vectorize(
            #[inline(always)]
            || {
                for (row, to) in rows.clone().zip(rounded.chunks_exact_mut(records.row_len())) {
                    let row = &left.from(row, 0).values[..coding.depth];
                    match records.steps {
                        8 => round_row::<32>(row, zero_point, to),
                        _ => round_row::<16>(row, zero_point, to),
                    }
                }
            },
        );
        let tall = rows.len() / TILE_ROWS * TILE_ROWS;
        // A byte that the unit cannot take whole is multiplied as two codes of 4 bits.
        let is_split = coding.bits == 8 && !D::TAKES_BYTES;
        let (tall_tiles, rest) = (self.tiles::<D, TILE_ROWS>(8, is_split), rows.start + tall);
        let row_tiles = self.tiles::<D, 1>(coding.bits, is_split);
        columns.for_each_panel(panel_width(isa), |columns, next| {
            let panel = weights.panel(columns.start);
            // SAFETY: the caller's contract.
            unsafe {
                if tall > 0 {
                    let panel = self.widen(dot, panel, next, widened);
                    tall_tiles(self, dot, &panel, rounded, rows.start..rest, columns.clone());
                }
                let rounded = &rounded[tall * records.row_len()..];
                row_tiles(self, dot, &panel, rounded, rest..rows.end, columns);
            }
        });
        let own = columns.claimed();
        let (start, size) = (rows.start * weights.n() + own.start, [rows.len(), own.len()]);
        // SAFETY: the caller's contract.
        unsafe { epilogue.activate(isa, out, start, size, weights.n()) };
    }

    /// The same panel with a byte for each code and floats for its scales, in `room`. Meanwhile the
    /// one at column `next` is fetched.
    unsafe fn widen<D: Dot>(&self, dot: D, panel: Panel, next: usize, room: &mut [f32]) -> Panel {
        let (weights, simd) = (self.operands.weights, dot.simd());
        let (coding, lanes) = (weights.coding, lanes(simd));
        let (width, next) = (tile_vectors(lanes) * lanes, weights.extent([0, next], 0).0);
        let (scales, words) = room.split_at_mut(coding.blocks() * width);
        let mask = (0xff_u32 >> (8 - coding.bits)).wrapping_mul(0x0101_0101).cast_signed();
        dot.vectorize(
            #[inline(always)]
            || {
                for at in (0..scales.len()).step_by(lanes) {
                    // SAFETY: the panel has so many scales.
                    let [vector] = unsafe { panel.scales.read(simd, at) };
                    store(simd, vector, scales, at);
                }
                for (step, words) in words.chunks_exact_mut(width).enumerate() {
                    let (word, shift) = coding.place(4 * step);
                    for column in (0..width).step_by(lanes) {
                        // SAFETY: the panel has so many steps.
                        let [codes] = unsafe { panel.read(simd, word * width + column) };
                        store(simd, (codes >> shift & mask).reinterpret(), words, column);
                        if column % LINE == 0 {
                            prefetch(next.wrapping_add(word * width + column));
                        }
                    }
                }
            },
        );
        Panel { words: words.as_ptr().cast(), scales: Cursor::Floats(scales.as_ptr()), ..panel }
    }

    /// The function for tiles of `ROWS` rows, on a panel whose codes have so many `bits`.
    fn tiles<D: Dot, const ROWS: usize>(&self, bits: usize, is_split: bool) -> Tiles<D> {
        macro_rules! with {
            ($bits:literal, $passes:literal) => {
                match (self.records.steps, const { tile_vectors(<Lanes<D>>::LEN) }) {
                    (8, 2) if const { tile_vectors(<Lanes<D>>::LEN) == 2 } => {
                        tiles::<D, ROWS, 2, 8, $bits, $passes>
                    }
                    _ if const { tile_vectors(<Lanes<D>>::LEN) == 2 } => {
                        tiles::<D, ROWS, 2, 4, $bits, $passes>
                    }
                    (8, _) => tiles::<D, ROWS, 4, 8, $bits, $passes>,
                    _ => tiles::<D, ROWS, 4, 4, $bits, $passes>,
                }
            };
        }
        if const { ROWS == 1 } && bits == 2 {
            with!(2, 1)
        } else if const { ROWS == 1 } && bits == 4 {
            with!(4, 1)
        } else if const { !D::TAKES_BYTES } && is_split {
            with!(8, 2)
        } else {
            with!(8, 1)
        }
    }
}

/// Each shape is a function of its own, so that it has all the registers to itself.
///
/// # Safety
/// As for [`Records::multiply`], and the constants are those of the task and of the panel.
#[inline(never)]
unsafe fn tiles<
    D: Dot,
    const ROWS: usize,
    const VECTORS: usize,
    const STEPS: usize,
    const BITS: usize,
    const PASSES: usize,
>(
    task: &Task,
    dot: D,
    panel: &Panel,
    rounded: &[f32],
    rows: Range<usize>,
    columns: Range<usize>,
) {
    dot.vectorize(
        #[inline(always)]
        || {
            let (records, panel, simd) = (task.records, *panel, dot.simd());
            let (row_len, width) = (records.runs * (STEPS + 2), VECTORS * lanes(simd));
            let (zero, run_len) = (<Lanes<D>>::splat(simd, 0), STEPS * BITS / 8 * width);
            for (row, rounded) in rows.step_by(ROWS).zip(rounded.chunks_exact(ROWS * row_len)) {
                let mut totals = [[zero.reinterpret(); VECTORS]; ROWS];
                let (mut left, mut right) = (rounded.as_ptr(), panel);
                let (mut factors, mut runs_left) = (0, records.runs_per_block);
                for _ in 0..records.runs {
                    if ROWS == 1 {
                        for line in (0..run_len).step_by(LINE) {
                            prefetch(right.words.wrapping_add(AHEAD + line));
                        }
                        prefetch(panel.scales.address(factors + AHEAD / 2));
                    }
                    // SAFETY: each run has its record in each row, its words and its factors.
                    unsafe {
                        let term = |row: usize, at: usize| *left.add(row * row_len + at);
                        for pass in 0..PASSES {
                            let sums = add_run::<D, ROWS, VECTORS, STEPS, BITS, PASSES>(
                                dot, &right, pass, term,
                            );
                            let scales: [_; VECTORS] = panel.scales.read(simd, factors);
                            macro_rules! scale {
                                (|$row:ident, $v:ident| $offset:expr) => {
                                    for $row in 0..ROWS {
                                        let own = term($row, STEPS) * [1.0, 16.0][pass];
                                        for $v in 0..VECTORS {
                                            let sum = dot.total(sums[$row][$v]).to_float();
                                            let total = &mut totals[$row][$v];
                                            *total = sum
                                                .mul_add(own, $offset)
                                                .mul_add(scales[$v], *total);
                                        }
                                    }
                                };
                            }
                            match panel.zero_points {
                                _ if pass > 0 => scale!(|row, v| 0.0),
                                None => scale!(|row, v| term(row, STEPS + 1)),
                                Some(own) => {
                                    let zeros: [_; VECTORS] = own.read(simd, factors);
                                    scale!(|row, v| zeros[v] * term(row, STEPS + 1));
                                }
                            }
                        }
                    }
                    (left, right.words) =
                        (left.wrapping_add(STEPS + 2), right.words.wrapping_add(run_len));
                    runs_left -= 1;
                    if runs_left == 0 {
                        (factors, runs_left) = (factors + width, records.runs_per_block);
                    }
                }
                // SAFETY: the caller's contract.
                unsafe { task.operands.finish(simd, totals, row, columns.clone()) };
            }
        },
    );
}

/// The sums of the first run of `panel`. `word(row, step)` has the bytes of the left operand.
///
/// # Safety
/// The panel has a run left.
#[inline(always)]
unsafe fn add_run<
    D: Dot,
    const ROWS: usize,
    const VECTORS: usize,
    const STEPS: usize,
    const BITS: usize,
    const PASSES: usize,
>(
    dot: D,
    panel: &Panel,
    pass: usize,
    word: impl Fn(usize, usize) -> f32,
) -> [[Lanes<D>; VECTORS]; ROWS] {
    let (simd, bits) = (dot.simd(), BITS / PASSES);
    let mut sums = [[<Lanes<D>>::splat(simd, 0); VECTORS]; ROWS];
    macro_rules! steps {
        ($($step:literal)+) => {$(
            if $step < STEPS {
                let at = $step * BITS / 8 * VECTORS * lanes(simd);
                // SAFETY: the caller's contract.
                let mut codes: [_; VECTORS] = unsafe { panel.read(simd, at) };
                for codes in codes.iter_mut().filter(|_| bits < 8) {
                    let shift = ($step * BITS % 8 + pass * bits) as u32;
                    *codes = *codes >> shift & ((0x7f >> (7 - bits.min(7))) * 0x0101_0101);
                }
                for (row, sums) in sums.iter_mut().enumerate() {
                    let values = <Lanes<D>>::splat(simd, word(row, $step).to_bits().cast_signed());
                    for (sum, codes) in sums.iter_mut().zip(codes) {
                        *sum = in_turn(simd, dot.add(*sum, codes, values).reinterpret()).to_bits();
                    }
                }
            }
        )+};
    }
    steps!(0 1 2 3 4 5 6 7);
    sums
}
