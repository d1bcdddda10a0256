//! The left operand of an integer product: bytes, or floats that it quantises a row at a time.

use std::slice;

use super::{Quantized, ROUNDER, value};
use crate::exec::LINE;
use crate::math;
use crate::raw::prefetch;
use crate::simd::*;
use crate::vector::load;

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

impl Left<'_> {
    /// Panics unless it is an `m` by `k` matrix.
    pub(super) fn check(&self, m: usize, k: usize) {
        let (len, zero_points) = match self {
            Self::Bytes(left) => (left.bytes.len(), left.zero_points.len()),
            Self::Floats(left) => (left.floats.len(), 1),
        };
        assert_eq!(Some(len), m.checked_mul(k), "length of the matrix");
        assert!([1, m].contains(&zero_points), "number of zero points");
    }

    /// One row of `k` bytes, with its zero point first. `room` has space for it in whole vectors.
    #[inline(always)]
    pub(super) fn row<'a, S: Simd>(
        &'a self,
        simd: S,
        row: usize,
        k: usize,
        room: &'a mut [u8],
    ) -> Quantized<'a> {
        match self {
            Self::Bytes(left) => Quantized {
                bytes: &left.bytes[row * k..][..k],
                signed: left.signed,
                zero_points: &left.zero_points[row.min(left.zero_points.len() - 1)..],
            },
            Self::Floats(left) => {
                left.quantize(simd, &left.floats[row * k..][..k], room);
                let zero_points = slice::from_ref(&left.zero_point);
                Quantized { bytes: &room[..k], signed: left.signed, zero_points }
            }
        }
    }
}

impl Quantizing<'_> {
    #[inline(always)]
    fn quantize<S: Simd>(self, simd: S, floats: &[f32], bytes: &mut [u8]) {
        let lanes = S::i32s::BYTES;
        let (mut whole, mut targets) = (floats.chunks_exact(lanes), bytes.chunks_exact_mut(lanes));
        for (floats, bytes) in whole.by_ref().zip(&mut targets) {
            for line in (0..lanes).step_by(LINE) {
                prefetch(floats.as_ptr().wrapping_add(FLOATS_AHEAD + line));
            }
            self.vector(simd, floats).store_bytes(bytes);
        }
        if let Some(bytes) = targets.next().filter(|_| !whole.remainder().is_empty()) {
            let mut padded = [0.0; 4 * MAX_LANES];
            padded[..whole.remainder().len()].copy_from_slice(whole.remainder());
            self.vector(simd, &padded).store_bytes(bytes);
        }
    }

    /// The bytes of the first four vectors of `floats`.
    #[inline(always)]
    fn vector<S: Simd>(self, simd: S, floats: &[f32]) -> S::i32s {
        let zero = value(self.zero_point, self.signed);
        let low = (if self.signed { -128 } else { 0 } - zero) as f32;
        let mut codes = [S::i32s::splat(simd, 0); 4];
        for (index, code) in codes.iter_mut().enumerate() {
            let steps = load(simd, floats, index * S::f32s::LEN) / self.step;
            *code = (math::saturate(simd, steps, low, low + 255.0) + ROUNDER).to_bits() + zero;
        }
        S::i32s::low_bytes(codes)
    }
}
