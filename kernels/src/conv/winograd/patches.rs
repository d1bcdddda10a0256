//! The two-dimensional transforms of inputs, sums and filters, a vector of channels at a time.

use std::ops::Range;

use super::TAPS;
use super::transforms::{self, MAX_SPAN};
use crate::matmul::tile::tile_vectors;
use crate::raw::{prefetch, read, write};
use crate::simd::*;

/// Points each pixel at a copy of its last `channels`, which has room for a whole vector.
///
/// # Safety
/// Each pixel has those channels, which are no more than [`MAX_LANES`].
#[inline(never)]
pub(super) unsafe fn pad_tails(
    pixels: &mut [*const f32],
    channels: Range<usize>,
    tails: &mut [[f32; MAX_LANES]],
) {
    for (pixel, tail) in pixels.iter_mut().zip(tails) {
        // SAFETY: the pixel has these channels, and they are fewer than a vector.
        unsafe { pixel.add(channels.start).copy_to(tail.as_mut_ptr(), channels.len()) };
        *pixel = tail.as_ptr();
    }
}

/// Fetches `offset` floats past each pixel that the patches above and to the left do not share.
#[inline(always)]
pub(super) fn prefetch_new_pixels<const TILE: usize>(
    pixels: &[[*const f32; MAX_SPAN]; MAX_SPAN],
    offset: usize,
) {
    for line in &pixels[2..TILE + 2] {
        for pixel in &line[2..TILE + 2] {
            prefetch(pixel.wrapping_add(offset));
        }
    }
}

/// Transforms the vector at `offset` in each pixel of a patch.
///
/// # Safety
/// Each pixel has that vector, and `to` has room for one at each point.
#[inline(always)]
pub(super) unsafe fn transform_patch<S: Simd, const TILE: usize>(
    simd: S,
    pixels: &[[*const f32; MAX_SPAN]; MAX_SPAN],
    offset: usize,
    mut to: *mut f32,
    point_stride: usize,
) {
    let mut lines = [[S::f32s::splat(simd, 0.0); MAX_SPAN]; MAX_SPAN];
    for x in 0..TILE + 2 {
        let mut column = [S::f32s::splat(simd, 0.0); MAX_SPAN];
        for y in 0..TILE + 2 {
            // SAFETY: the caller's contract.
            column[y] = unsafe { read(simd, pixels[y][x].add(offset)) };
        }
        let column = transforms::input::<S, TILE>(column);
        for y in 0..TILE + 2 {
            lines[y][x] = column[y];
        }
    }
    for &line in &lines[..TILE + 2] {
        for &value in &transforms::input::<S, TILE>(line)[..TILE + 2] {
            // SAFETY: the caller's contract.
            unsafe { write(simd, value, to) };
            to = to.wrapping_add(point_stride);
        }
    }
}

/// The output transform down each column of points.
///
/// # Safety
/// A vector can be read at each point.
#[inline(always)]
pub(super) unsafe fn reduce_columns<S: Simd, const TILE: usize>(
    simd: S,
    from: *const f32,
    point_stride: usize,
) -> [[S::f32s; MAX_SPAN]; TILE] {
    let mut lines = [[S::f32s::splat(simd, 0.0); MAX_SPAN]; TILE];
    for x in 0..TILE + 2 {
        let mut column = [S::f32s::splat(simd, 0.0); MAX_SPAN];
        for (y, value) in column.iter_mut().enumerate().take(TILE + 2) {
            // SAFETY: the caller's contract.
            *value = unsafe { read(simd, from.add((y * (TILE + 2) + x) * point_stride)) };
        }
        let column = transforms::output::<S, TILE>(column);
        for (y, line) in lines.iter_mut().enumerate() {
            line[x] = column[y];
        }
    }
    lines
}

/// One row of the points of some filters of a panel.
pub(super) struct FilterLine<'a> {
    pub weights: &'a [f32],
    /// From one tap to the next.
    pub stride: usize,
    /// The number of input channels.
    pub depth: usize,
    pub row: usize,
    pub to: *mut f32,
    /// From one point to the next.
    pub filter_stride: usize,
}

impl FilterLine<'_> {
    /// Transforms `width` columns.
    ///
    /// # Safety
    /// `width` is whole vectors, the weights hold `depth` filters of that width, and `to` has room
    /// for them at each point of a row.
    #[inline(always)]
    pub(super) unsafe fn transform<S: Simd, const TILE: usize>(&self, simd: S, width: usize) {
        let full = tile_vectors(S::f32s::LEN) * S::f32s::LEN;
        // SAFETY: the caller's contract. The usual width is compiled apart, with constant offsets.
        unsafe {
            if width == full {
                self.with_width::<S, TILE>(simd, [full; 2]);
            } else {
                self.with_width::<S, TILE>(simd, [width, self.stride]);
            }
        }
    }

    #[inline(always)]
    unsafe fn with_width<S: Simd, const TILE: usize>(&self, simd: S, [width, stride]: [usize; 2]) {
        let Self { weights, depth, row, to, filter_stride, .. } = *self;
        macro_rules! each_vector {
            (|$taps:ident| $combined:expr) => {
                for channel in 0..depth {
                    for v in 0..width / S::f32s::LEN {
                        let (at, column) = (channel * width, v * S::f32s::LEN);
                        let mut g = [S::f32s::splat(simd, 0.0); 3];
                        // SAFETY: `width` is whole vectors, and `to` has room for every filter.
                        unsafe {
                            for (x, g) in g.iter_mut().enumerate() {
                                let from =
                                    weights.as_ptr().add((channel * TAPS + x) * stride + column);
                                let $taps = [
                                    read(simd, from),
                                    read(simd, from.add(3 * stride)),
                                    read(simd, from.add(6 * stride)),
                                ];
                                *g = $combined;
                            }
                            let points = transforms::filter::<S, TILE>(g);
                            for (x, &value) in points[..TILE + 2].iter().enumerate() {
                                write(simd, value, to.add(x * filter_stride + at + column));
                            }
                        }
                    }
                }
            };
        }
        if row == 0 {
            each_vector!(|taps| taps[0]);
        } else if row == TILE + 1 {
            each_vector!(|taps| taps[2]);
        } else {
            let point = transforms::point::<TILE>(row);
            each_vector!(|taps| transforms::filter_at::<S>(taps, point));
        }
    }
}
