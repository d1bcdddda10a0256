//! The leading tiles of a task, which are multiplied while the filters are still in registers.
//!
//! AVX-512 has room for a few tiles' sums at a whole row of points. A small image has
//! no more tiles than that, and its transformed filters are never stored. For a larger one, the
//! stores and the fetching of weights hide behind the multiplications.

use super::patches::FilterLine;
use super::transforms;
use super::{MAX_DEPTH, TAPS};
use crate::exec::LINE;
use crate::matmul::epilogue::Ending;
use crate::raw::{in_turn, prefetch, read, write};
use crate::simd::*;

/// Vectors of sums in registers.
const SUMS: usize = 24;
/// From the transformed inputs of one leading tile to the next one's, and so on through the points.
/// It is an odd number of cache lines, and a constant so that one pointer reaches them all.
pub(super) const INPUT_STRIDE: usize = MAX_DEPTH + LINE;

/// The number of leading tiles, if each has `tile` pixels along a side.
pub(super) const fn tiles(lanes: usize, tile: usize) -> usize {
    if lanes == MAX_LANES { SUMS / (tile + 2) } else { 0 }
}

/// The products of the leading tiles at one row of points.
pub(super) struct Lead<'a> {
    pub line: FilterLine<'a>,
    /// Whether other tiles follow, which need the line stored.
    pub has_followers: bool,
    pub inputs: *const f32,
    /// By point, tile and output channel.
    pub sums: *mut f32,
    /// From one point to the next.
    pub sum_stride: usize,
    /// Null, or `sums` if they already hold those of other input channels.
    pub addend: *const f32,
    /// Memory to fetch into the cache, and the bytes of it for each filter of a vector of outputs.
    pub upcoming: *const u8,
    pub pace: usize,
}

// Every unsafe method has the contract of `run`.
impl Lead<'_> {
    /// Multiplies by `width` columns. Each sum has the bits that a strip of two or more
    /// vectors would give it.
    ///
    /// # Safety
    /// As for [`FilterLine::transform`], and the inputs and the sums have every leading tile.
    #[inline(always)]
    pub unsafe fn run<S: Simd, const TILE: usize>(&self, simd: S, width: usize) {
        if const { tiles(S::f32s::LEN, TILE) == 0 } {
            return;
        }
        // SAFETY: the caller's contract.
        unsafe {
            match (self.has_followers, self.line.row == 0 || self.line.row == TILE + 1) {
                (false, false) => self.multiply::<S, TILE, false, false>(simd, width),
                (false, true) => self.multiply::<S, TILE, false, true>(simd, width),
                (true, false) => self.multiply::<S, TILE, true, false>(simd, width),
                (true, true) => self.multiply::<S, TILE, true, true>(simd, width),
            }
        }
    }

    /// The first and the last row are `OUTER` ones: each reads one line of taps.
    #[inline(always)]
    unsafe fn multiply<S: Simd, const TILE: usize, const STORES: bool, const OUTER: bool>(
        &self,
        simd: S,
        width: usize,
    ) {
        let Self { inputs, sums: out, sum_stride, addend, mut upcoming, pace, .. } = *self;
        let FilterLine { weights, stride, depth, row, to, filter_stride } = self.line;
        let (tiles, zero) = (tiles(S::f32s::LEN, TILE), S::f32s::splat(simd, 0.0));
        let point = if OUTER { 0.0 } else { transforms::point::<TILE>(row) };
        let first_tap = if OUTER && row > 0 { 6 } else { 0 };
        // A loop that the compiler chose not to unroll would keep the sums in memory.
        macro_rules! each_point {
            (|$x:ident| $body:expr) => { each_point!($x, $body, 0 1 2 3 4 5) };
            ($x:ident, $body:expr, $($index:literal)*) => {{
                $(if $index < TILE + 2 {
                    let $x = $index;
                    $body
                })*
            }};
        }
        for column in (0..width).step_by(S::f32s::LEN) {
            let mut sums = [zero; SUMS];
            // SAFETY: the caller's contract.
            unsafe {
                let (mut taps, mut to) =
                    (weights.as_ptr().add(first_tap * stride + column), to.add(column));
                for channel in 0..depth {
                    prefetch(upcoming);
                    prefetch(upcoming.wrapping_add(pace / 2));
                    upcoming = upcoming.wrapping_add(pace);
                    let mut g = [zero; 3];
                    for (x, g) in g.iter_mut().enumerate() {
                        let from = taps.add(x * stride);
                        *g = read(simd, from);
                        if !OUTER {
                            let below = [
                                read(simd, from.add(3 * stride)),
                                read(simd, from.add(6 * stride)),
                            ];
                            *g = transforms::filter_at::<S>([*g, below[0], below[1]], point);
                        }
                    }
                    let filters = transforms::filter::<S, TILE>(g);
                    each_point!(|x| {
                        if STORES {
                            write(simd, filters[x], to.add(x * filter_stride));
                        }
                        for tile in 0..tiles {
                            let at = x * tiles + tile;
                            let input =
                                S::f32s::splat(simd, *inputs.add(at * INPUT_STRIDE + channel));
                            sums[at] = in_turn(simd, input.mul_add(filters[x], sums[at]));
                        }
                    });
                    (taps, to) = (taps.wrapping_add(TAPS * stride), to.wrapping_add(width));
                }
                let at = |_, at| at / tiles * sum_stride + at % tiles * width + column;
                Ending { addend, clamp: None }.store_whole(simd, [sums], out, at);
            }
        }
    }
}
