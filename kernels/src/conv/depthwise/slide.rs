//! The inner loop of a depthwise convolution: the filter slides over the stage.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::{Band, Depthwise};
use crate::conv::geometry::Geometry;
use crate::isa::dispatch;
use crate::matmul::tile::tile_vectors;
use crate::raw::read;
use crate::{Disjoint, Epilogue};

/// Output pixels computed together. With a line of up to 7 weights they fit in 16 registers.
pub(super) const PIXELS: usize = 7;

// Where the inputs of a lane are: a group is one lane, a whole vector, or a part of one.
const OWN_LANE: u8 = 0;
const WHOLE_VECTOR: u8 = 1;
const NEARBY_LANES: u8 = 2;

impl Band<'_> {
    /// Computes the output channels in `panel`, up to the part of the epilogue that comes late.
    ///
    /// # Safety
    /// All operands have their lengths, and nothing else uses this part of the output.
    pub(super) unsafe fn slide(
        &self,
        panel: Range<usize>,
        stage: &[f32],
        weights: &[f32],
        epilogue: Epilogue,
        out: Disjoint<f32>,
    ) {
        macro_rules! with_shape {
            ($width:literal, $stride:literal, $source:ident) => {
                // SAFETY: the caller's contract.
                dispatch!(self.of.isa, simd => unsafe {
                    self.slide_with::<_, $width, $stride, $source>(simd, panel, [stage, weights], epilogue, out)
                })
            };
        }
        let filter = &self.of.geometry.filter;
        let source = match filter.group_inputs() {
            1 => OWN_LANE,
            inputs if inputs == self.of.isa.lanes() => WHOLE_VECTOR,
            _ => NEARBY_LANES,
        };
        match (filter.kernel[1], filter.strides[1], filter.dilations[1], source) {
            (3, 1, 1, OWN_LANE) => with_shape!(3, 1, OWN_LANE),
            (3, 2, 1, OWN_LANE) => with_shape!(3, 2, OWN_LANE),
            (5, 1, 1, OWN_LANE) => with_shape!(5, 1, OWN_LANE),
            (7, 1, 1, OWN_LANE) => with_shape!(7, 1, OWN_LANE),
            (.., OWN_LANE) => with_shape!(0, 0, OWN_LANE),
            (3, 1, 1, WHOLE_VECTOR) => with_shape!(3, 1, WHOLE_VECTOR),
            (3, 2, 1, WHOLE_VECTOR) => with_shape!(3, 2, WHOLE_VECTOR),
            (.., WHOLE_VECTOR) => with_shape!(0, 0, WHOLE_VECTOR),
            (3, 1, 1, _) => with_shape!(3, 1, NEARBY_LANES),
            _ => with_shape!(0, 0, NEARBY_LANES),
        }
    }

    /// `WIDTH` and `STRIDE` are those of an undilated filter, or 0 for any filter.
    ///
    /// # Safety
    /// As for [`Self::slide`].
    #[inline(always)]
    unsafe fn slide_with<S: Simd, const WIDTH: usize, const STRIDE: usize, const SOURCE: u8>(
        &self,
        simd: S,
        panel: Range<usize>,
        [stage, weights]: [&[f32]; 2],
        epilogue: Epilogue,
        out: Disjoint<f32>,
    ) {
        let Depthwise { geometry, line_len, .. } = *self.of;
        let Geometry { filter, output: [_, width], .. } = *geometry;
        let (lanes, channels, ending) = (S::f32s::LEN, filter.out_channels, epilogue.ending());
        let window = Window {
            rows: filter.kernel[0],
            inputs: filter.group_inputs(),
            first_inputs: S::u32s::from_fn(simd, |lane| {
                (lane & !(filter.group_inputs() - 1)) as u32 * NEXT_LANE + FIRST_LANE
            }),
            row_stride: filter.dilations[0] * line_len,
            width: filter.kernel[1],
            stride: filter.strides[1],
            dilation: filter.dilations[1],
        };
        let (line_stride, last) = (filter.strides[0] * line_len, width.saturating_sub(PIXELS));
        for (line, y) in self.lines.clone().enumerate() {
            for channel in panel.clone().step_by(lanes) {
                let (len, start) =
                    (panel.end - channel, geometry.output_index(self.image, y, 0) + channel);
                // SAFETY: the stage and the weights are padded to whole vectors and to `PIXELS`
                // pixels; only pixels and channels that exist are stored.
                unsafe {
                    let bias = epilogue.bias_vector(simd, channel, len);
                    let weights = weights.as_ptr().add(channel * window.inputs * filter.taps());
                    let pixels = stage.as_ptr().add(line * line_stride + channel - panel.start);
                    let mut x = 0;
                    loop {
                        let sums =
                            window.sums::<WIDTH, STRIDE, SOURCE>(simd, bias, pixels, x, weights);
                        let at = start + x * channels;
                        if width >= PIXELS && len >= lanes {
                            ending
                                .store_whole(simd, [sums], out.as_ptr(), |_, x| at + x * channels);
                        } else {
                            let sums = &{ sums }[..width.min(PIXELS)];
                            ending.store_ragged(simd, sums, out.as_ptr(), [at, channels], len);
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
    }
}

/// The indices of the bytes of a vector's first lane, and what leads from them to the next lane's.
const FIRST_LANE: u32 = u32::from_ne_bytes([0, 1, 2, 3]);
const NEXT_LANE: u32 = u32::from_ne_bytes([4; 4]);

/// The taps of a filter, as offsets in the stage.
struct Window<S: Simd> {
    rows: usize,
    /// The inputs of a group.
    inputs: usize,
    /// For each lane, the indices of the bytes of the first lane in its group.
    first_inputs: S::u32s,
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
        let bytes = self.first_inputs + input as u32 * NEXT_LANE;
        // SAFETY: the caller's contract.
        unsafe {
            match SOURCE {
                OWN_LANE => read(simd, from),
                WHOLE_VECTOR => S::f32s::splat(simd, *from.add(input)),
                // AVX2 shuffles quickly only within the halves of a vector.
                _ if S::f32s::LEN == 8 => {
                    read(simd, from).swizzle_dyn_within_blocks((bytes & 0x0f0f_0f0f).to_bytes())
                }
                _ => read(simd, from).swizzle_dyn(bytes.to_bytes()),
            }
        }
    }

    /// The sums for one vector of channels of the output pixels from `x` on.
    ///
    /// # Safety
    /// The stage from `pixels` on holds the windows of [`PIXELS`] outputs from `x` on, and `weights`
    /// has a vector for each tap and input.
    #[inline(always)]
    unsafe fn sums<const WIDTH: usize, const STRIDE: usize, const SOURCE: u8>(
        &self,
        simd: S,
        bias: S::f32s,
        pixels: *const f32,
        x: usize,
        mut weights: *const f32,
    ) -> [S::f32s; PIXELS] {
        let lanes = S::f32s::LEN;
        let pixel_len = tile_vectors(lanes) * lanes;
        let (width, stride, dilation) =
            if WIDTH == 0 { (self.width, self.stride, self.dilation) } else { (WIDTH, STRIDE, 1) };
        let mut sums = [bias; PIXELS];
        // SAFETY: the caller's contract.
        unsafe {
            let mut row = pixels.add(x * stride * pixel_len);
            for _ in 0..self.rows {
                for input in 0..if SOURCE == OWN_LANE { 1 } else { self.inputs } {
                    macro_rules! add {
                        ($sum:ident, $x:ident, $tap:ident) => {
                            let from = row.add(($x * stride + $tap * dilation) * pixel_len);
                            let value = self.load::<SOURCE>(simd, from, input);
                            *$sum = value.mul_add(read(simd, weights.add($tap * lanes)), *$sum);
                        };
                    }
                    if WIDTH == 0 {
                        for tap in 0..width {
                            for (x, sum) in sums.iter_mut().enumerate() {
                                add!(sum, x, tap);
                            }
                        }
                    } else {
                        // With constant offsets, the taps that meet the same pixel share one load.
                        for (x, sum) in sums.iter_mut().enumerate() {
                            for tap in 0..WIDTH {
                                add!(sum, x, tap);
                            }
                        }
                    }
                    weights = weights.add(width * lanes);
                }
                row = row.wrapping_add(self.row_stride);
            }
        }
        sums
    }
}
