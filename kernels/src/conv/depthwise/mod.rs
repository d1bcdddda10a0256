//! Convolution in which each lane of a vector works for an output channel of its own.
//!
//! That suits depthwise filters, and groups too narrow to fill a vector. A task takes a band of
//! lines, and for one panel of channels at a time fills a small zero-padded image in its scratch,
//! the *stage*. The inner loop then has constant offsets and meets no border and no channel tail.
//!
//! The stage can also be filled by the convolution that comes before, whose large output
//! then never leaves the cache.

mod fill;
mod slide;

use std::ops::Range;

use super::geometry::{Filter, Geometry};
use crate::matmul::claims::Claims;
use crate::matmul::grid::{CROSSING_COST, Work};
use crate::matmul::tile::panel_width;
use crate::values::{Place, Shared};
use crate::{Blocks, Buffer, Disjoint, Epilogue, Exec, Isa, OutOfMemory, Target, Values, cache};
pub use fill::Expansion;
use slide::{Destination, PIXELS};

/// Pixels whose sums are narrowed together, unless a line has more.
const NARROWED_PIXELS: usize = 64;

/// Where the results go.
#[derive(Clone, Copy)]
enum Output<'a> {
    /// From the registers.
    Floats(Disjoint<'a, f32>),
    /// By way of the scratch.
    Staged(Shared<'a>),
}

/// Whether this filter can run here, and is faster than as one product for each group.
pub(super) fn pays(isa: Isa, filter: &Filter) -> bool {
    let (inputs, outputs) = (filter.group_inputs(), filter.group_outputs());
    let is_multiplier = inputs == 1 && outputs <= isa.lanes();
    let fits_a_vector = inputs == outputs && isa.lanes().is_multiple_of(inputs);
    filter.groups > 1 && filter.weights_len() > 0 && (is_multiplier || fits_a_vector)
}

/// Whether the taps and the windows lie close enough together for a stage of reasonable size.
pub(super) fn is_compact(filter: &Filter) -> bool {
    const MAX_PIXELS: usize = 1 << 20;
    let line = PIXELS * filter.strides[1] + filter.extent(1);
    line.saturating_mul(filter.extent(0)) <= MAX_PIXELS
}

/// Packed weights have, for each vector of channels, a vector for each line, input and column.
pub(super) fn index(isa: Isa, filter: &Filter, output: usize, input: usize, tap: usize) -> usize {
    let (lanes, inputs, width) = (isa.lanes(), filter.group_inputs(), filter.kernel[1]);
    let row = (tap / width * inputs + input) * width + tap % width;
    (output / lanes * inputs * filter.taps() + row) * lanes + output % lanes
}

pub(super) fn packed_len(isa: Isa, filter: &Filter) -> usize {
    filter.out_channels.next_multiple_of(isa.lanes()) * filter.group_inputs() * filter.taps()
}

pub(super) fn pack(isa: Isa, weights: &[f32], filter: &Filter) -> Result<Buffer<f32>, OutOfMemory> {
    let (taps, depth) = (filter.taps(), filter.group_inputs() * filter.taps());
    let mut packed = Buffer::to_fill(packed_len(isa, filter))?;
    for row in 0..depth {
        let start = index(isa, filter, 0, row / taps, row % taps);
        let vectors = packed[start..].chunks_mut(depth * isa.lanes());
        for (to, from) in vectors.zip(weights[row..].chunks(depth * isa.lanes())) {
            to.iter_mut().zip(from.iter().step_by(depth)).for_each(|(to, &from)| *to = from);
        }
    }
    Ok(packed)
}

/// A convolution and the shape of its stage.
pub(super) struct Depthwise<'a> {
    isa: Isa,
    geometry: &'a Geometry,
    expansion: Option<Expansion<'a>>,
    /// Floats in a line of the stage.
    line_len: usize,
    /// The most output lines in a task.
    band: usize,
}

/// Some output lines of one image.
struct Band<'a> {
    of: &'a Depthwise<'a>,
    /// Starts at this image.
    input: Values<'a>,
    image: usize,
    lines: Range<usize>,
}

impl<'a> Depthwise<'a> {
    pub fn new(isa: Isa, geometry: &'a Geometry, expansion: Option<Expansion<'a>>) -> Self {
        let Geometry { filter, input, output } = geometry;
        let read = (output[1].max(PIXELS) - 1) * filter.strides[1] + filter.extent(1);
        let pixels = read.max(input.pads_before[1] + input.size[1]);
        let room = cache::second_level() / 4 / panel_width(isa);
        // The lines that neighbouring bands share are filled twice, so they must be a small part.
        let lines = (room / pixels).max(3 * filter.extent(0));
        let band = ((lines - filter.extent(0)) / filter.strides[0] + 1).min(output[0]).max(1);
        let band = input.blocks.rows_of(output[0]).unwrap_or(band);
        Self { isa, geometry, expansion, line_len: pixels * panel_width(isa), band }
    }

    /// Its own band, then others.
    pub fn candidates(&self) -> Vec<Blocks> {
        let own = Blocks { rows: self.band, ..Blocks::default() };
        Blocks::grid(own, [&[0], &[4, 8, 16, 32, 64], &[0]], |blocks| Blocks {
            rows: blocks.rows_of(self.geometry.output[0]).unwrap_or(self.band),
            ..blocks
        })
    }

    /// Lines of the stage for `lines` lines of output.
    fn stage_lines(&self, lines: usize) -> usize {
        (lines - 1) * self.geometry.filter.strides[0] + self.geometry.filter.extent(0)
    }

    /// It saturates: the stage holds the padding too, so no tensor's size limits it.
    pub fn task_scratch_len(&self) -> usize {
        let lines = self.stage_lines(self.band);
        let expanded = self.expansion_scratch_len(lines.min(self.geometry.input.size[0]));
        lines.saturating_mul(self.line_len).saturating_add(expanded + self.sums_len())
    }

    /// The lines whose sums are narrowed together.
    fn narrowed_lines(&self) -> usize {
        (NARROWED_PIXELS / self.geometry.output[1].max(1)).clamp(1, self.band)
    }

    /// The floats of those sums.
    fn sums_len(&self) -> usize {
        self.narrowed_lines() * self.geometry.output[1] * panel_width(self.isa)
    }

    pub fn work(&self) -> Work {
        let Geometry { filter, input: images, output: [height, width] } = *self.geometry;
        let expanded = self.expansion.map_or(0, |expansion| expansion.depth());
        Work {
            count: images.batch,
            rows: height,
            columns: filter.out_channels,
            depth: width * (2 * filter.taps() * filter.group_inputs() + expanded),
            panel_width: panel_width(self.isa),
            row_unit: 1,
            max_rows: self.band,
            row_cost: 4,
            column_cost: filter.extent(0) / 2,
            // Neighbouring bands both fill the lines between them.
            preparing: [0, filter.extent(0) / 2],
            crossing_cost: CROSSING_COST,
        }
    }

    /// # Safety
    /// The operands, the epilogue and the output have the lengths that the geometry implies.
    pub unsafe fn run(
        &self,
        exec: &mut Exec,
        (input, weights): (Values, &[f32]),
        epilogue: Epilogue,
        out: Target,
    ) {
        let out = match epilogue.is_wide(out.form) {
            true => Output::Floats(Disjoint::new(out.floats())),
            false => Output::Staged(out.share()),
        };
        let image_len = input.len() / self.geometry.input.batch;
        self.work().for_each_flushing(exec, self.task_scratch_len(), |block, scratch| {
            let input = input.from(block.output * image_len);
            let band = Band { of: self, input, image: block.output, lines: block.rows };
            // SAFETY: the caller's contract, and each block goes to one task.
            unsafe { band.run(block.columns, weights, epilogue, out, scratch) };
        });
    }
}

impl Band<'_> {
    /// # Safety
    /// As for [`Depthwise::run`], and nothing else uses these lines and channels of the output.
    unsafe fn run(
        &self,
        mut channels: Claims,
        weights: &[f32],
        epilogue: Epilogue,
        out: Output,
        scratch: &mut [f32],
    ) {
        let Depthwise { isa, geometry, .. } = *self.of;
        let stage_len = self.of.stage_lines(self.lines.len()) * self.of.line_len;
        let (stage, rest) = scratch.split_at_mut(stage_len);
        let (sums, rest) = rest.split_at_mut(self.of.sums_len());
        let (width, stride) = (geometry.output[1], geometry.output_stride());
        let start = |line: usize| geometry.output_index(self.image, self.lines.start + line, 0);
        self.prepare(stage, rest);
        channels.for_each_panel(panel_width(isa), |panel, next| {
            self.fill(panel.clone(), next, stage, rest);
            // SAFETY: the caller's contract, and the sums have room for their lines.
            unsafe {
                match out {
                    Output::Floats(out) => {
                        let to = Destination { out, start: start(0) + panel.start, stride };
                        self.slide((panel, 0..self.lines.len()), [stage, weights], epilogue, to);
                    }
                    Output::Staged(out) => {
                        for first in (0..self.lines.len()).step_by(self.of.narrowed_lines()) {
                            let lines =
                                first..self.lines.len().min(first + self.of.narrowed_lines());
                            let (rows, columns) = (lines.len() * width, panel.len());
                            let place =
                                Place { start: start(first) + panel.start, stride, rows, columns };
                            let to = Destination {
                                out: Disjoint::new(sums),
                                start: 0,
                                stride: panel_width(isa),
                            };
                            let biased = Epilogue { bias: epilogue.bias, ..Epilogue::default() };
                            self.slide((panel.clone(), lines), [stage, weights], biased, to);
                            Epilogue { bias: None, ..epilogue }.finish(
                                isa,
                                (sums, panel_width(isa)),
                                place,
                                out,
                            );
                        }
                    }
                }
            }
        });
        if let Output::Floats(out) = out {
            let (channels, pixels) = (channels.claimed(), self.lines.len() * width);
            // SAFETY: the caller has these pixels and channels to itself.
            unsafe {
                epilogue.activate(
                    isa,
                    out,
                    start(0) + channels.start,
                    [pixels, channels.len()],
                    stride,
                )
            };
        }
    }
}
