//! The inner loop of a depthwise convolution: the filter slides over the stage.

use std::ops::Range;

use super::{Band, Depthwise};
use crate::conv::geometry::Geometry;
use crate::isa::dispatch;
use crate::matmul::tile::tile_vectors;
use crate::raw::{keep_rolled, read};
use crate::simd::*;
use crate::{Disjoint, Epilogue};

/// Output pixels computed together. With two vectors each, they are enough sums to hide the latency
/// of a multiply-add, and fit in 16 registers.
pub(super) const PIXELS: usize = 7;

// Where the inputs of a lane are: a group is one lane, a whole vector, or a part of one.
const OWN_LANE: u8 = 0;
const WHOLE_VECTOR: u8 = 1;
const NEARBY_LANES: u8 = 2;

/// Where the sums of some lines and channels go.
#[derive(Clone, Copy)]
pub(super) struct Destination<'a> {
    pub out: Disjoint<'a, f32>,
    /// The index of the first.
    pub start: usize,
    /// From one pixel to the next.
    pub stride: usize,
}

impl Band<'_> {
    /// Computes some of the band's lines for the output channels in `panel`, up to the part of the epilogue that comes late.
    ///
    /// # Safety
    /// All operands have their lengths, and nothing else uses this part of the output.
    pub(super) unsafe fn slide(
        &self,
        (panel, lines): (Range<usize>, Range<usize>),
        [stage, weights]: [&[f32]; 2],
        epilogue: Epilogue,
        to: Destination,
    ) {
        let (isa, filter) = (self.of.isa, &self.of.geometry.filter);
        let source = match filter.group_inputs() {
            1 => OWN_LANE,
            inputs if inputs == isa.lanes() => WHOLE_VECTOR,
            _ => NEARBY_LANES,
        };
        let mut first = panel.start;
        while first < panel.end {
            let is_pair = source == OWN_LANE && panel.end - first > isa.lanes();
            let channels = first..panel.end.min(first + (1 + usize::from(is_pair)) * isa.lanes());
            let operands = [&stage[first - panel.start..], weights];
            let to = Destination { start: to.start + first - panel.start, ..to };
            first = channels.end;
            let part = (channels, lines.clone());
            macro_rules! with_shape {
                ($vectors:literal, $width:literal, $stride:literal, $source:ident) => {
                    // SAFETY: the caller's contract.
                    dispatch!(isa, simd => unsafe {
                        self.slide_with::<_, $vectors, $width, $stride, $source>(simd, part, operands, epilogue, to)
                    })
                };
            }
            let width = if filter.dilations[1] == 1 { filter.kernel[1] } else { 0 };
            let has_registers = isa.lanes() == MAX_LANES;
            match (source, width, filter.strides[1]) {
                (OWN_LANE, 3, 1) if is_pair && has_registers => with_shape!(2, 3, 1, OWN_LANE),
                (OWN_LANE, 3, 2) if is_pair && has_registers => with_shape!(2, 3, 2, OWN_LANE),
                (OWN_LANE, _, 1) if is_pair => with_shape!(2, 0, 1, OWN_LANE),
                (OWN_LANE, _, 2) if is_pair => with_shape!(2, 0, 2, OWN_LANE),
                (OWN_LANE, ..) if is_pair => with_shape!(2, 0, 0, OWN_LANE),
                (OWN_LANE, ..) => with_shape!(1, 0, 0, OWN_LANE),
                (WHOLE_VECTOR, 3, 1) => with_shape!(1, 3, 1, WHOLE_VECTOR),
                (WHOLE_VECTOR, 3, 2) => with_shape!(1, 3, 2, WHOLE_VECTOR),
                (WHOLE_VECTOR, ..) => with_shape!(1, 0, 0, WHOLE_VECTOR),
                (_, 3, 1) => with_shape!(1, 3, 1, NEARBY_LANES),
                _ => with_shape!(1, 0, 0, NEARBY_LANES),
            }
        }
    }

    /// Computes `VECTORS` vectors of `channels`, with which the stage starts. `WIDTH` is that of an
    /// undilated filter; it and `STRIDE` may be 0, for any.
    ///
    /// # Safety
    /// As for [`Self::slide`].
    #[inline(always)]
    unsafe fn slide_with<
        S: Simd,
        const VECTORS: usize,
        const WIDTH: usize,
        const STRIDE: usize,
        const SOURCE: u8,
    >(
        &self,
        simd: S,
        (channels, lines): (Range<usize>, Range<usize>),
        [stage, weights]: [&[f32]; 2],
        epilogue: Epilogue,
        Destination { out, start, stride: pixel_len }: Destination,
    ) {
        let Depthwise { geometry, line_len, .. } = *self.of;
        let Geometry { filter, output: [_, width], .. } = *geometry;
        let (lanes, ending) = (S::f32s::LEN, epilogue.ending());
        let window = Window {
            rows: filter.kernel[0],
            inputs: filter.group_inputs(),
            first_inputs: first_inputs(simd, filter.group_inputs()),
            row_stride: filter.dilations[0] * line_len,
            width: filter.kernel[1],
            stride: filter.strides[1],
            dilation: filter.dilations[1],
        };
        // Knowing this, the compiler drops a copy of the sums for each loop that could be skipped.
        assert!(window.rows > 0 && window.inputs > 0 && window.width > 0);
        let (line_stride, last) = (filter.strides[0] * line_len, width.saturating_sub(PIXELS));
        let is_whole = width >= PIXELS && channels.len() == VECTORS * lanes;
        let weights = weights[channels.start * window.inputs * filter.taps()..].as_ptr();
        let mut bias = [S::f32s::splat(simd, 0.0); VECTORS];
        for (bias, first) in bias.iter_mut().zip(channels.clone().step_by(lanes)) {
            // SAFETY: the channels exist.
            *bias = unsafe { epilogue.bias_vector(simd, first, channels.end - first) };
        }
        for (index, line) in lines.enumerate() {
            let start = start + index * width * pixel_len;
            let (pixels, mut x) = (stage[line * line_stride..].as_ptr(), 0);
            loop {
                let at = start + x * pixel_len;
                // SAFETY: the stage and the weights are padded to whole vectors and to `PIXELS`
                // pixels; only pixels and channels that exist are stored.
                unsafe {
                    let sums = window
                        .sums::<VECTORS, WIDTH, STRIDE, SOURCE>(simd, bias, pixels, x, weights);
                    if is_whole {
                        let at = |x, v| at + x * pixel_len + v * lanes;
                        ending.store_whole(simd, sums, out.as_ptr(), at);
                    } else {
                        let size = [width.min(PIXELS), channels.len()];
                        ending.store_part(simd, sums, out.as_ptr(), [at, pixel_len], size);
                    }
                }
                if x == last {
                    break;
                }
                // The last pixels overlap those before them.
                x = last.min(x + PIXELS);
            }
        }
    }
}

/// The indices of the bytes of a vector's first lane, and what leads from them to the next lane's.
const FIRST_LANE: i32 = i32::from_ne_bytes([0, 1, 2, 3]);
const NEXT_LANE: i32 = i32::from_ne_bytes([4; 4]);

/// For each lane, the indices of the bytes of the first lane in its group of `inputs`.
#[inline(always)]
fn first_inputs<S: Simd>(simd: S, inputs: usize) -> S::i32s {
    let lanes: [_; MAX_LANES] = std::array::from_fn(|lane| (lane & !(inputs - 1)) as i32);
    S::i32s::from_slice(simd, &lanes[..S::i32s::LEN]) * NEXT_LANE + FIRST_LANE
}

/// The taps of a filter, as offsets in the stage.
struct Window<S: Simd> {
    rows: usize,
    /// The inputs of a group.
    inputs: usize,
    /// See [`first_inputs`].
    first_inputs: S::i32s,
    row_stride: usize,
    width: usize,
    stride: usize,
    dilation: usize,
}

impl<S: Simd> Window<S> {
    /// For each lane, `input` of its group in the vector at `from`.
    ///
    /// # Safety
    /// A vector can be read at `from`.
    #[inline(always)]
    unsafe fn load<const SOURCE: u8>(&self, simd: S, from: *const f32, input: usize) -> S::f32s {
        let bytes = self.first_inputs + input as i32 * NEXT_LANE;
        // SAFETY: the caller's contract.
        unsafe {
            match SOURCE {
                OWN_LANE => read(simd, from),
                WHOLE_VECTOR => S::f32s::splat(simd, *from.add(input)),
                _ => read(simd, from).shuffle(bytes),
            }
        }
    }

    /// The sums for some vectors of channels of the output pixels from `x` on.
    ///
    /// # Safety
    /// The stage from `pixels` on holds the windows of [`PIXELS`] outputs from `x` on, and `weights`
    /// has, for each of those vectors, one for each tap and input.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "the loops do not nest as the sums do")]
    unsafe fn sums<
        const VECTORS: usize,
        const WIDTH: usize,
        const STRIDE: usize,
        const SOURCE: u8,
    >(
        &self,
        simd: S,
        bias: [S::f32s; VECTORS],
        pixels: *const f32,
        x: usize,
        mut weights: *const f32,
    ) -> [[S::f32s; VECTORS]; PIXELS] {
        let lanes = S::f32s::LEN;
        let pixel_len = tile_vectors(lanes) * lanes;
        let filter_len = self.rows * self.inputs * self.width * lanes;
        let stride = if STRIDE == 0 { self.stride } else { STRIDE };
        let mut sums = [bias; PIXELS];
        // SAFETY: the caller's contract.
        unsafe {
            let mut row = pixels.add(x * stride * pixel_len);
            for _ in 0..self.rows {
                for input in 0..if SOURCE == OWN_LANE { 1 } else { self.inputs } {
                    macro_rules! add {
                        ($x:ident, $v:ident, $from:expr, $weights:expr) => {
                            let from = $from.add($x * stride * pixel_len + $v * lanes);
                            let weight = read(simd, $weights.add($v * filter_len));
                            let value = self.load::<SOURCE>(simd, from, input);
                            sums[$x][$v] = value.mul_add(weight, sums[$x][$v]);
                        };
                    }
                    if WIDTH == 0 {
                        let mut from = row;
                        for _ in 0..self.width {
                            for v in 0..VECTORS {
                                for x in 0..PIXELS {
                                    add!(x, v, from, weights);
                                }
                            }
                            from = from.wrapping_add(self.dilation * pixel_len);
                            weights = weights.add(lanes);
                            keep_rolled();
                        }
                    } else {
                        // With constant offsets, the taps that meet the same pixel share one load.
                        for v in 0..VECTORS {
                            for tap in 0..WIDTH {
                                for x in 0..PIXELS {
                                    add!(x, v, row.add(tap * pixel_len), weights.add(tap * lanes));
                                }
                            }
                        }
                        weights = weights.add(WIDTH * lanes);
                    }
                }
                row = row.wrapping_add(self.row_stride);
            }
        }
        sums
    }
}
