//! Products of 8-bit matrices, with exact 32-bit sums.
//!
//! Tiles multiply the bytes as they are. Zero points are applied to the sums afterwards:
//! `sum (a - p)(w - q) = sum a w - p sum w - q sum (a - p)`. Sums wrap, so a result that fits 32
//! bits is right whatever happens on the way.

mod finish;
mod left;
mod packed;
mod requantize;

use std::ops::Range;

use crate::isa::dispatch;
use crate::simd::*;
use crate::units::{Blocking, Element, Rows, STRIP, Unit};
use crate::{Blocks, Disjoint, Epilogue, Exec, Isa};
use finish::Finish;
pub use left::{Left, Quantizing};
pub use packed::PackedBytes;
pub use requantize::{Grid, Requantizing, Residual, Target};

/// Steps along the depth in one word.
const GROUP: usize = 4;
/// Adding this rounds a small float to a whole number, whose low byte is then that of the sum's bits.
const ROUNDER: f32 = (3 << 22) as f32;

/// A row's zero point, its sum less that zero point, and its surplus.
type Terms = [i32; 3];

impl Isa {
    /// Whether it has instructions that sum products of bytes, several times as fast as floats.
    pub fn multiplies_bytes(self) -> bool {
        // Asking for the tiles can wait until there are weights for them.
        let unit = self.without_amx().unit(Element::Byte);
        matches!(unit, Some(Unit::Dot | Unit::Mmla | Unit::Amx))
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
    /// To the grid of the next layer.
    Requantized(Requantizing<'a>, Target<'a>),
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
        Exec::slots_len(self.blocking(weights).task_scratch_len(self.own_len(weights)), threads)
    }

    /// Multiplies `left` by `weights`, each less its zero points.
    pub fn run(&self, exec: &mut Exec, left: Left, weights: &PackedBytes, sums: Sums) {
        let (m, n, isa) = (self.m, weights.n(), weights.layout.isa);
        left.check(m, weights.k());
        let terms_len = 3 * self.blocking(weights).max_rows();
        let prepare = |rows: &mut Rows, words: &mut [i32], stride: usize| {
            let (terms, room) = rows.own.split_at_mut(terms_len);
            let (terms, room) = (terms.as_chunks_mut().0, bytemuck::cast_slice_mut(room));
            dispatch!(isa, simd => for (at, words) in words.chunks_mut(stride).enumerate() {
                let row = left.row(simd, rows.range.start + at, weights.k(), room);
                terms[at] = prepare_row(simd, weights, row, words);
            });
        };
        let mut run = |scales: Option<&[f32]>, bias, finish: &(dyn Fn(Finish) + Sync)| {
            assert!(scales.is_none_or(|scales| [1, n].contains(&scales.len())), "number of scales");
            let finish = |rows: &Rows, columns: Range<usize>, sums: &mut [[i32; STRIP]]| {
                let terms = rows.own.as_chunks().0;
                finish(Finish::new(
                    weights,
                    (rows.range.start, columns),
                    (sums, terms),
                    scales,
                    bias,
                ));
            };
            self.blocking(weights).run(
                exec,
                &weights.words,
                self.own_len(weights),
                &prepare,
                &finish,
            );
        };
        // Exact sums pass through float vectors untouched.
        let (scales, epilogue, out) = match sums {
            Sums::Exact(out) => (None, Epilogue::default(), bytemuck::cast_slice_mut(out)),
            Sums::Scaled { scales, epilogue, out } => (Some(scales), epilogue, out),
            Sums::Requantized(how, out) => {
                let out = how.share(out, m, n);
                // SAFETY: each strip of a row is finished once.
                return run(Some(how.scales), how.bias, &|strip| unsafe { how.finish(strip, out) });
            }
        };
        epilogue.check(out, m, n);
        let out = Disjoint::new(out);
        // SAFETY: each strip of a row is finished once.
        run(scales, epilogue.bias, &|strip| unsafe { strip.store(epilogue, out) });
    }

    fn blocking(&self, weights: &PackedBytes) -> Blocking {
        Blocking::new(weights.layout, 1, self.m, Blocks::default())
    }

    /// Each row's terms, and a row that has just been quantised.
    fn own_len(&self, weights: &PackedBytes) -> usize {
        3 * self.blocking(weights).max_rows() + weights.layout.groups.next_multiple_of(MAX_LANES)
    }
}

/// Writes the words of one left row. Any that pad it meet weights of zero.
#[inline(always)]
fn prepare_row<S: Simd>(
    simd: S,
    weights: &PackedBytes,
    row: Quantized,
    words: &mut [i32],
) -> Terms {
    let (lanes, signed, zero) = (S::i32s::LEN, weights.layout.is_signed(), S::i32s::splat(simd, 0));
    let (flip, in_pairs) = (row.flip(signed), weights.layout.unit == Unit::Pairs);
    let zero_point = value(row.zero_points[0] ^ flip, signed);
    if !in_pairs && !weights.has_zero_points {
        for (bytes, words) in row.bytes.chunks(GROUP * lanes).zip(words.chunks_exact_mut(lanes)) {
            flipped(simd, bytes, flip).store_slice(words);
        }
        return [zero_point, 0, 0];
    }
    let (mut sum, mut surplus) = (zero, zero);
    let words = words.chunks_mut(if in_pairs { 2 * lanes } else { lanes });
    for (bytes, words) in row.bytes.chunks(GROUP * lanes).zip(words) {
        let groups = flipped(simd, bytes, flip);
        let [even, odd] = groups.split_bytes(signed);
        sum += even.add_halves(odd).sum_halves();
        if in_pairs {
            surplus += even.dot_halves(odd);
            let [low, high] = even.interleave(odd);
            low.store_slice(&mut words[..lanes]);
            high.store_slice(&mut words[lanes..]);
        } else {
            groups.store_slice(words);
        }
    }
    let sum = sum.reduce_sum().wrapping_sub(zero_point.wrapping_mul(weights.k() as i32));
    [zero_point, sum, surplus.reduce_sum()]
}

/// Up to a vector of bytes xored by `flip`, and then zeros.
#[inline(always)]
fn flipped<S: Simd>(simd: S, bytes: &[u8], flip: u8) -> S::i32s {
    let flips = i32::from_ne_bytes([flip; 4]);
    if bytes.len() == S::i32s::BYTES {
        return S::i32s::from_bytes(simd, bytes) ^ flips;
    }
    let mut padded = [flip; 4 * MAX_LANES];
    padded[..bytes.len()].copy_from_slice(bytes);
    S::i32s::from_bytes(simd, &padded[..S::i32s::BYTES]) ^ flips
}

/// The number that a byte is.
fn value(byte: u8, signed: bool) -> i32 {
    if signed { byte.cast_signed().into() } else { byte.into() }
}
