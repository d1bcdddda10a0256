//! Some tiles and some output channels of a Winograd convolution.

use std::ops::Range;

use super::lead::INPUT_STRIDE;
use super::patches::{pad_tails, prefetch_new_pixels, reduce_columns, transform_patch};
use super::products::Products;
use super::transforms::{self, MAX_SPAN};
use super::{GAP, Winograd};
use crate::exec::LINE;
use crate::isa::dispatch;
use crate::matmul::claims::Claims;
use crate::matmul::tile::panel_width;
use crate::matmul::tiling::{Interleaved, TILE_ROWS};
use crate::simd::*;
use crate::{Activation, Disjoint, Epilogue, FloatMode};

impl Winograd {
    /// The parts of the transformed inputs of some tiles:
    /// - those of the leading tiles, by block of channels, point, tile and channel;
    /// - those of the other tiles, likewise;
    /// - a mark for each tile.
    fn input_parts(&self, tiles: usize) -> [usize; 3] {
        let matrices = self.geometry.filter.group_inputs().div_ceil(self.depth) * self.points();
        [matrices * self.lead_len(), matrices * (self.inputs(tiles).len() + GAP), tiles]
    }

    pub(super) fn inputs_len(&self, tiles: usize) -> usize {
        self.input_parts(tiles).iter().sum::<usize>().next_multiple_of(LINE)
    }

    /// The transformed weights for a row of points, by point, input channel and output channel.
    fn filters_len(&self) -> usize {
        (self.tile + 2) * (self.depth * panel_width(self.isa) + GAP)
    }

    /// A task's other scratch. That holds a pixel of zeros, then the weights and the sums of a panel
    /// by point, tile and output channel, and then what the fallback needs.
    pub(super) fn rest_len(&self, tiles: usize) -> usize {
        let panel =
            self.filters_len() + self.points() * self.sum_stride(tiles, panel_width(self.isa));
        let fallback = self.fallback(self.geometry.filter.group_outputs(), false);
        panel.max(self.geometry.filter.group_inputs()).max(fallback.task_scratch_len())
    }
}

pub(super) struct Task<'a> {
    pub of: &'a Winograd,
    /// Both start at the task's group.
    pub input: &'a [f32],
    pub weights: &'a [f32],
    pub epilogue: Epilogue<'a>,
    pub out: Disjoint<'a, f32>,
    /// The group's first output channel.
    pub origin: usize,
    pub tiles: Range<usize>,
}

// Every unsafe method has the contract of `finish`.
impl Task<'_> {
    /// Transforms the inputs of those of its tiles that have the numbers `own`.
    ///
    /// # Safety
    /// The input fits the geometry, and nothing else writes the inputs of those tiles.
    pub unsafe fn transform(&self, own: Range<usize>, inputs: Disjoint<f32>, scratch: &mut [f32]) {
        let zeros = &mut scratch[..self.of.geometry.filter.group_inputs()];
        zeros.fill(0.0);
        // SAFETY: the caller's contract.
        dispatch!(self.of.isa, simd => unsafe {
            match self.of.tile {
                4 => self.transform_inputs::<_, 4, 6>(simd, zeros, own, inputs),
                _ => self.transform_inputs::<_, 2, 4>(simd, zeros, own, inputs),
            }
        });
    }

    /// Computes its columns from the transformed inputs, so many at a time: a panel, or half of one.
    ///
    /// # Safety
    /// The operands fit the geometry, and nothing else uses this part of the output.
    pub unsafe fn finish(
        &self,
        (mut columns, width): (Claims, usize),
        mut inputs: &[f32],
        scratch: &mut [f32],
    ) {
        let (of, weights, tiles) = (self.of, self.weights, self.tiles.len());
        let [leading, others, marks] = of
            .input_parts(tiles)
            .map(|len| inputs.split_off(..len).expect("the inputs have all the parts"));
        let (filters, sums) = scratch[..of.rest_len(tiles)].split_at_mut(of.filters_len());
        let products = Products { of, weights, tiles, leading, others };
        // SAFETY: the caller's contract, and the scratch has the lengths that each step expects.
        unsafe {
            columns.for_each_panel(width, |panel, next| {
                macro_rules! with_tile {
                    ($tile:literal) => {{
                        products.multiply::<$tile>(panel.clone(), next, filters, sums);
                        dispatch!(of.isa, simd => self.transform_sums::<_, $tile>(simd, panel, sums));
                    }};
                }
                if of.tile == 4 { with_tile!(4) } else { with_tile!(2) }
            });
            self.activate(columns.claimed());
            if marks.iter().any(|&mark| mark != 0.0) {
                self.redo(marks, columns.claimed(), scratch);
            }
        }
    }

    /// The image and the first output pixel of each tile.
    #[inline(always)]
    pub(super) fn corners(&self) -> impl Iterator<Item = [usize; 3]> {
        let Winograd { tile, grid: [down, across], .. } = *self.of;
        let first = self.tiles.start;
        let first = [first / across / down, first / across % down * tile, first % across * tile];
        let next = move |&[image, y, x]: &[usize; 3]| {
            Some(match (x + tile < across * tile, y + tile < down * tile) {
                (true, _) => [image, y, x + tile],
                (false, true) => [image, y + tile, 0],
                (false, false) => [image + 1, 0, 0],
            })
        };
        std::iter::successors(Some(first), next).take(self.tiles.len())
    }

    /// A tile has `TILE` outputs along a side, and its patch `SPAN` pixels. This also marks the
    /// tiles that must be computed again, with 1.
    #[inline(always)]
    unsafe fn transform_inputs<S: Simd, const TILE: usize, const SPAN: usize>(
        &self,
        simd: S,
        zeros: &[f32],
        own: Range<usize>,
        inputs: Disjoint<f32>,
    ) {
        let lens = self.of.input_parts(self.tiles.len());
        let leading = inputs.part(0..lens.iter().sum()).as_ptr();
        let (others, marks) =
            (leading.wrapping_add(lens[0]), leading.wrapping_add(lens[0] + lens[1]));
        let Winograd { geometry, depth, lead, .. } = self.of;
        let (channels, lanes) = (geometry.filter.group_inputs(), S::f32s::LEN);
        let layout = self.of.inputs(self.tiles.len());
        let mut places = layout.places().skip(own.start.saturating_sub(*lead));
        let mut tails = [[0.0; MAX_LANES]; MAX_SPAN * MAX_SPAN];
        for (tile, [image, top, left]) in self.corners().enumerate().take(own.end).skip(own.start) {
            let place = if tile < *lead { None } else { places.next() };
            let mut pixels = [[zeros.as_ptr(); MAX_SPAN]; MAX_SPAN];
            for (y, pixels) in pixels.iter_mut().enumerate().take(TILE + 2) {
                let Some(y) = geometry.unpadded(0, top + y) else { continue };
                for (x, pixel) in pixels.iter_mut().enumerate().take(TILE + 2) {
                    if let Some(x) = geometry.unpadded(1, left + x) {
                        *pixel =
                            self.input.as_ptr().wrapping_add(geometry.input_index(image, y, x));
                    }
                }
            }
            let patch = pixels;
            for (block, first) in (0..channels).step_by(*depth).enumerate() {
                let end = channels.min(first + depth);
                let (to, point_stride, spread) = match place {
                    None => (leading.wrapping_add(tile * INPUT_STRIDE), self.of.lead_len(), 1),
                    Some((group, place)) => {
                        let start = group * Interleaved { depth: end - first, ..layout }.tile_len();
                        (others.wrapping_add(start + place * lanes), layout.len() + GAP, TILE_ROWS)
                    }
                };
                let to = to.wrapping_add(block * self.of.points() * point_stride);
                for channel in (first..end).step_by(lanes) {
                    // SAFETY: each pixel has every channel, and a partial vector is padded first.
                    unsafe {
                        let mut offset = channel;
                        if channels - channel < lanes {
                            pad_tails(pixels.as_flattened_mut(), channel..channels, &mut tails);
                            offset = 0;
                        }
                        if channel.is_multiple_of(MAX_LANES) {
                            let ahead = TILE * geometry.filter.in_channels;
                            prefetch_new_pixels::<TILE>(&pixels, offset + ahead);
                        }
                        let to = to.add((channel - first) * spread);
                        transform_patch::<S, TILE>(simd, &pixels, offset, to, point_stride);
                    }
                }
            }
            // SAFETY: each pixel has every channel, and each tile a mark.
            unsafe {
                *marks.add(tile) = self.of.is_swamped::<TILE, SPAN>(&patch, [top, left]).into()
            };
        }
    }

    /// Turns the sums of some output channels into output pixels.
    #[inline(always)]
    unsafe fn transform_sums<S: Simd, const TILE: usize>(
        &self,
        simd: S,
        columns: Range<usize>,
        sums: &[f32],
    ) {
        let (geometry, ending) = (&self.of.geometry, self.epilogue.ending());
        let (first, width, pixel_len) =
            (columns.start, columns.len().next_multiple_of(S::f32s::LEN), geometry.output_stride());
        let (out, line_len) = (self.out.as_ptr(), geometry.output[1] * pixel_len);
        let point_stride = self.of.sum_stride(self.tiles.len(), width);
        for (tile, [image, top, left]) in self.corners().enumerate() {
            let size = [TILE.min(geometry.output[0] - top), TILE.min(geometry.output[1] - left)];
            let corner = geometry.output_index(image, top, left) + self.origin;
            for y in 0..TILE {
                for x in 0..TILE {
                    ending.prefetch(out, corner + y * line_len + x * pixel_len + columns.end);
                }
            }
            for channel in columns.clone().step_by(S::f32s::LEN) {
                let len = columns.end - channel;
                // SAFETY: the sums are padded to whole vectors; only outputs that exist are stored.
                unsafe {
                    let bias = self.epilogue.bias_vector(simd, self.origin + channel, len);
                    let from = sums.as_ptr().add(tile * width + channel - first);
                    let lines = reduce_columns::<S, TILE>(simd, from, point_stride);
                    for (y, &line) in lines.iter().enumerate().take(size[0]) {
                        let line = transforms::output::<S, TILE>(line);
                        let mut pixels = [bias; TILE];
                        for x in 0..TILE {
                            pixels[x] += line[x];
                        }
                        let at = corner + y * line_len + channel;
                        if size[1] == TILE && len >= S::f32s::LEN {
                            ending.store_whole(simd, [pixels], out, |_, x| at + x * pixel_len);
                        } else {
                            ending.store_ragged(
                                simd,
                                &{ pixels }[..size[1]],
                                out,
                                [at, pixel_len],
                                len,
                            );
                        }
                    }
                }
            }
        }
    }

    unsafe fn activate(&self, columns: Range<usize>) {
        let Winograd { isa, geometry, tile, .. } = *self.of;
        if self.epilogue.late_activation() == Activation::None {
            return;
        }
        // One change of mode serves all the lines.
        let _mode = FloatMode::IEEE.enter();
        for [image, top, left] in self.corners() {
            let size = [tile.min(geometry.output[1] - left), columns.len()];
            for y in top..geometry.output[0].min(top + tile) {
                let start = geometry.output_index(image, y, left) + self.origin + columns.start;
                // SAFETY: the caller has these pixels and channels to itself.
                unsafe {
                    self.epilogue.activate(isa, self.out, start, size, geometry.output_stride())
                };
            }
        }
    }
}
