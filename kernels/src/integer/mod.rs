//! Products of 8-bit matrices, with exact 32-bit sums.
//!
//! Tiles multiply the bytes as they are. Zero points are applied to the sums afterwards:
//! `sum (a - p)(w - q) = sum a w - p sum w - q sum (a - p)`. Sums wrap, so a result that fits 32
//! bits is right whatever happens on the way.

mod finish;
mod left;
mod packed;
mod requantize;

use crate::simd::*;
use crate::units::{self, Batch, Blocking, Converted, Element, Strip, Unit};
use crate::{Blocks, Disjoint, Epilogue, Exec, Isa, Load, Target, Windows};
use finish::{Bias, Finish};
pub use left::{Left, Quantizing};
pub use packed::PackedBytes;
pub use requantize::Requantizing;

/// Steps along the depth in one word.
const GROUP: usize = 4;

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

/// Multiplies the windows of some bytes by [`PackedBytes`], into a dense output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IntegerMatmul {
    /// The rows of the left operand. Their padding stands for zero.
    pub windows: Windows,
}

impl IntegerMatmul {
    /// The scratch that a run on `threads` threads needs.
    pub fn scratch_len(&self, weights: &PackedBytes, threads: usize) -> usize {
        self.blocking(weights).scratch_len(threads)
    }

    /// How a run loads `threads` threads.
    pub fn load(&self, weights: &PackedBytes, threads: usize) -> Load {
        self.blocking(weights).work().load(threads)
    }

    /// Multiplies `left` by `weights`, each less its zero points.
    pub fn run(&self, exec: &mut Exec, left: Left, weights: &PackedBytes, sums: Sums) {
        let (m, n) = (self.windows.count(), weights.n());
        left.check(&self.windows);
        let (first, elements) = (left.zero_point(weights, 0), left.elements());
        let has_terms = weights.has_zero_points
            || weights.layout.unit == Unit::Pairs
            || left.has_many_zero_points();
        let convert = |batch: Batch, to: Converted| left.convert(weights, has_terms, batch, to);
        let are_words = !has_terms && elements.size == 1 && left.flip(weights) == 0;
        let words = units::Left { elements, are_words, has_terms, convert: &convert };
        let mut run = |scaling: Option<(&[f32], f32)>, bias, finish: &(dyn Fn(&Finish) + Sync)| {
            assert!(
                scaling.is_none_or(|(scales, _)| [1, n].contains(&scales.len())),
                "number of scales"
            );
            let finish = |strip: Strip| finish(&Finish::new(weights, strip, first, scaling, bias));
            self.blocking(weights).run(exec, words, &weights.words, &finish);
        };
        // Exact sums pass through float vectors untouched.
        let (scaling, epilogue, out) = match sums {
            Sums::Exact(out) => (None, Epilogue::default(), bytemuck::cast_slice_mut(out)),
            Sums::Scaled { scales, epilogue, out } => (Some((scales, 1.0)), epilogue, out),
            Sums::Requantized(how, out) => {
                let (out, scaling) = (how.share(out, m, n), (how.scales, how.grid.step.recip()));
                // SAFETY: each strip of a row is finished once.
                return run(
                    Some(scaling),
                    Bias::new(how.bias, how.is_bias_first),
                    &|strip| unsafe { how.finish(strip, out) },
                );
            }
        };
        epilogue.check(out.len(), m, n);
        let out = Disjoint::new(out);
        // SAFETY: each strip of a row is finished once.
        run(scaling, Bias::new(epilogue.bias, false), &|strip| unsafe {
            strip.store(epilogue, out)
        });
    }

    fn blocking(&self, weights: &PackedBytes) -> Blocking {
        Blocking::new(weights.layout, self.windows, 1, Blocks::default())
    }
}

/// The first `len` of some bytes, which are no more than a vector's, xored by `flip`, and then zeros.
#[inline(always)]
fn flipped<S: Simd>(simd: S, bytes: &[u8], len: usize, flip: u8) -> S::i32s {
    let all = match bytes.get(..S::i32s::BYTES) {
        Some(whole) => S::i32s::from_bytes(simd, whole),
        None => S::i32s::from_partial_bytes(simd, bytes),
    };
    let all = all ^ i32::from_ne_bytes([flip; 4]);
    if len == S::i32s::BYTES { all } else { all.and(first_bytes(simd, len)) }
}

/// A vector whose first `len` bytes have all bits set, and whose others have none.
#[inline(always)]
fn first_bytes<S: Simd>(simd: S, len: usize) -> S::i32s {
    const EDGE: [[u8; 4 * MAX_LANES]; 2] = [[!0; 4 * MAX_LANES], [0; 4 * MAX_LANES]];
    S::i32s::from_bytes(simd, &EDGE.as_flattened()[4 * MAX_LANES - len..][..S::i32s::BYTES])
}
