//! The left operand of an integer product: bytes, or floats that it quantises on the way.

use std::ops::Range;

use bytemuck::cast_slice;

use super::{PackedBytes, Quantized, first_bytes, flipped};
use crate::exec::LINE;
use crate::isa::dispatch;
use crate::math::{self, ROUNDER};
use crate::raw::{prefetch, read_some};
use crate::simd::*;
use crate::units::{Batch, Converted, Elements, Unit};
use crate::vector::inlined;
use crate::{Values, Windows};

/// How far ahead of the quantising its source is fetched.
const FLOATS_AHEAD: usize = 512;

/// Floats that stand for the bytes `round(x / step) + zero_point`, saturated. NaN gives the least.
#[derive(Clone, Copy, Debug)]
pub struct Quantizing<'a> {
    /// The elements.
    pub floats: &'a [f32],
    /// The distance between the numbers that neighbouring bytes stand for.
    pub step: f32,
    /// Whether the bytes and the zero point are `i8`, and not `u8`.
    pub signed: bool,
    /// The byte that stands for 0.
    pub zero_point: u8,
}

/// The left operand of an [`IntegerMatmul`](super::IntegerMatmul).
#[derive(Clone, Copy, Debug)]
pub enum Left<'a> {
    /// Quantised already.
    Bytes(Quantized<'a>),
    /// Quantised on the way.
    Floats(Quantizing<'a>),
}

impl<'a> Left<'a> {
    /// Panics unless it has these windows. Only the rows of a matrix can have zero points of their own.
    pub(super) fn check(&self, windows: &Windows) {
        let (Elements { bytes, size, .. }, zero_points) =
            (self.elements(), self.zero_points().len());
        assert_eq!(
            Some(bytes.len() / size),
            windows.pixels().checked_mul(windows.pixel_stride),
            "length of the matrix"
        );
        let are_rows = windows.is_pointwise() && zero_points == windows.count();
        assert!(zero_points == 1 || are_rows, "number of zero points");
    }

    fn zero_points(&self) -> &[u8] {
        match self {
            Self::Bytes(left) => left.zero_points,
            Self::Floats(left) => std::slice::from_ref(&left.zero_point),
        }
    }

    pub(super) fn has_many_zero_points(&self) -> bool {
        self.zero_points().len() > 1
    }

    pub(super) fn elements(&self) -> Elements<'a> {
        match *self {
            Self::Bytes(Quantized { bytes, zero_points, .. }) => {
                Elements { bytes, size: 1, fill: zero_points.first().copied().unwrap_or(0) }
            }
            Self::Floats(left) => {
                Elements { bytes: Values::of(left.floats).bytes, size: 4, fill: 0 }
            }
        }
    }

    /// What to xor its bytes with for the unit of `weights`.
    pub(super) fn flip(&self, weights: &PackedBytes) -> u8 {
        let (Self::Bytes(Quantized { signed, .. }) | Self::Floats(Quantizing { signed, .. })) =
            *self;
        if signed == weights.layout.is_signed() { 0 } else { 0x80 }
    }

    /// That of a row, as the unit of `weights` reads it.
    pub(super) fn zero_point(&self, weights: &PackedBytes, row: usize) -> i32 {
        let all = self.zero_points();
        let byte = all.get(row).or(all.first()).map_or(0, |byte| byte ^ self.flip(weights));
        if weights.layout.is_signed() { byte.cast_signed().into() } else { byte.into() }
    }

    /// Writes the words of some cells. Any that pad them meet weights of zero.
    pub(super) fn convert(
        &self,
        weights: &PackedBytes,
        has_terms: bool,
        batch: Batch,
        to: Converted,
    ) {
        let (left, layout) = (*self, weights.layout);
        let (flip, len) = (left.flip(weights), batch.len / left.elements().size);
        let kinds = [has_terms, layout.unit == Unit::Pairs, layout.is_signed()];
        macro_rules! each_cell {
            (|$simd:ident, $bytes:ident, $own:ident| $vector:expr) => {
                dispatch!(layout.isa, $simd => {
                    let (batch, pitch, words, terms) = (batch, to.pitch, &mut *to.words, &mut *to.terms);
                    for cell in 0..batch.count {
                        let $bytes = &batch.bytes[cell * batch.stride..];
                        let vector = inlined!(|$own: Range<usize>| $vector);
                        let [sum, surplus] = write_words($simd, len, vector, kinds, &mut words[cell * pitch..]);
                        if has_terms {
                            terms[cell] = [0, sum, surplus];
                        }
                    }
                })
            };
        }
        match left {
            Self::Bytes(_) if !has_terms => {
                dispatch!(layout.isa, simd => copy_cells(simd, batch, flip, to.words, to.pitch))
            }
            Self::Bytes(_) => {
                each_cell!(|simd, bytes, own| flipped(simd, &bytes[own.start..], own.len(), flip))
            }
            Self::Floats(left) => {
                each_cell!(|simd, bytes, own| left.quantize(
                    simd,
                    cast_slice(&bytes[4 * own.start..4 * own.end]),
                    flip
                ))
            }
        }
        let first = left.zero_point(weights, 0);
        for (cell, [shift, sum, _]) in
            to.terms.iter_mut().take(if has_terms { batch.count } else { 0 }).enumerate()
        {
            let own = left.zero_point(weights, to.row + batch.first + cell);
            (*shift, *sum) = (own - first, sum.wrapping_sub(own.wrapping_mul(len as i32)));
        }
    }
}

/// Copies whole vectors of each cell, xored by `flip`, with whatever follows the cell.
#[inline(always)]
fn copy_cells<S: Simd>(simd: S, batch: Batch, flip: u8, words: &mut [i32], pitch: usize) {
    for at in (0..batch.len).step_by(S::i32s::BYTES) {
        for cell in 0..batch.count {
            let vector =
                flipped(simd, &batch.bytes[cell * batch.stride + at..], S::i32s::BYTES, flip);
            vector.store_slice(&mut words[cell * pitch + at / 4..][..S::i32s::LEN]);
        }
    }
}

/// Writes the words of `len` bytes, of which `vector` gives some and then zeros. Returns
/// their sum and the surplus of pairs, if it `has_terms`.
#[inline(always)]
fn write_words<S: Simd>(
    simd: S,
    len: usize,
    vector: impl Fn(Range<usize>) -> S::i32s,
    [has_terms, in_pairs, is_signed]: [bool; 3],
    words: &mut [i32],
) -> [i32; 2] {
    let (lanes, size) = (S::i32s::LEN, S::i32s::BYTES);
    let (mut sum, mut surplus) = (S::i32s::splat(simd, 0), S::i32s::splat(simd, 0));
    for (index, at) in (0..len).step_by(size).enumerate() {
        let groups = if at + size <= len { vector(at..at + size) } else { vector(at..len) };
        if !in_pairs {
            groups.store_slice(&mut words[index * lanes..][..lanes]);
        }
        if has_terms {
            let [even, odd] = groups.split_bytes(is_signed);
            sum += even.add_halves(odd).sum_halves();
            if in_pairs {
                surplus += even.dot_halves(odd);
                let ([low, high], words) = (even.interleave(odd), &mut words[2 * index * lanes..]);
                low.store_slice(&mut words[..lanes]);
                high.store_slice(&mut words[lanes..2 * lanes]);
            }
        }
    }
    if has_terms { [sum.reduce_sum(), surplus.reduce_sum()] } else { [0; 2] }
}

impl Quantizing<'_> {
    /// The bytes, xored by `flip`, of up to a vector's worth of floats, and then zeros.
    #[inline(always)]
    fn quantize<S: Simd>(self, simd: S, floats: &[f32], flip: u8) -> S::i32s {
        let zero = if self.signed {
            self.zero_point.cast_signed().into()
        } else {
            i32::from(self.zero_point)
        };
        let (low, len, lanes) =
            ((if self.signed { -128 } else { 0 } - zero) as f32, floats.len(), S::f32s::LEN);
        let code = inlined!(|v: usize| {
            let Some(rest) = floats.get(v * lanes..).filter(|rest| !rest.is_empty()) else {
                return S::i32s::splat(simd, 0);
            };
            if (v * lanes).is_multiple_of(LINE) {
                prefetch(rest.as_ptr().wrapping_add(FLOATS_AHEAD));
            }
            // SAFETY: the slice has that many floats.
            let steps = unsafe { read_some(simd, rest.as_ptr(), rest.len()) } / self.step;
            (math::saturate(simd, steps, low, low + 255.0) + ROUNDER).to_bits()
                + (zero + i32::from(flip))
        });
        let all = S::i32s::low_bytes([code(0), code(1), code(2), code(3)]);
        if len == S::i32s::BYTES {
            return all;
        }
        all.and(first_bytes(simd, len))
    }
}
