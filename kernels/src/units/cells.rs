//! How the windows of an image become rows of words, with as little copying as pays.
//!
//! A task converts the input under its rows to *cells*, which lie in planes. A row is a cell, and
//! each step of the depth is at a constant offset from that. So one cell can serve many windows.

use std::ops::Range;

use super::{Layout, Unit};
use crate::PoolingAxis;

/// Cells that are put together at a time, where their pixels are not adjacent in the input.
const ASSEMBLED: usize = 8;
/// With fewer pixels in each image of a batch, the weights would be read too often.
const OWN_PRODUCT_FROM: usize = 160;
/// The most cells that one window may span.
const MAX_REACH: usize = 1 << 14;

/// The windows of some channels-last images, which are the rows of a product.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Windows {
    /// The number of images.
    pub images: usize,
    /// The vertical axis and the horizontal one.
    pub axes: [PoolingAxis; 2],
    /// The elements of a pixel that a window takes.
    pub channels: usize,
    /// From one pixel to the next.
    pub pixel_stride: usize,
}

impl Windows {
    /// The `count` rows of a matrix, which are `stride` apart.
    pub fn of_rows(count: usize, len: usize, stride: usize) -> Self {
        let axes = [1, count].map(|len| PoolingAxis::blocks(len, 1));
        Self { images: 1, axes, channels: len, pixel_stride: stride }
    }

    /// The `count` rows of a dense matrix, each of which is some `lines` of `len`.
    pub fn of_patches(count: usize, lines: usize, len: usize) -> Self {
        let axes = [PoolingAxis::blocks(count, lines), PoolingAxis::blocks(1, 1)];
        if lines == 1 {
            Self::of_rows(count, len, len)
        } else {
            Self { axes, ..Self::of_rows(1, len, len) }
        }
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.images * self.axes[0].output * self.axes[1].output
    }

    /// The lines of a window, and the elements in each.
    pub fn lines(&self) -> [usize; 2] {
        [self.axes[0].kernel, self.axes[1].kernel * self.channels]
    }

    pub(crate) fn pixels(&self) -> usize {
        self.images.saturating_mul(self.axes[0].input).saturating_mul(self.axes[1].input)
    }

    /// Whether each is one pixel, in its own place.
    pub(crate) fn is_pointwise(&self) -> bool {
        self.axes.iter().all(|axis| (axis.kernel, axis.stride, axis.padding) == (1, 1, [0; 2]))
    }
}

/// The elements of an input.
#[derive(Clone, Copy)]
pub(crate) struct Elements<'a> {
    pub bytes: &'a [u8],
    /// The bytes of one.
    pub size: usize,
    /// Every byte of the padding.
    pub fill: u8,
}

/// Cells that follow one another, before they are converted.
#[derive(Clone, Copy)]
pub(crate) struct Batch<'a> {
    /// The index of the first in its task.
    pub first: usize,
    pub count: usize,
    pub bytes: &'a [u8],
    /// The bytes of one.
    pub len: usize,
    /// In bytes.
    pub stride: usize,
}

/// What cells the windows share.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sharing {
    /// A cell is one line of a window, and each line of the filter has a plane.
    None,
    /// Those above one another do. Each image is a product, and input lines take turns in the planes.
    Lines,
    /// Besides, a cell is a pixel. The rows past the end of a line then give sums that are dropped.
    Pixels,
}

#[derive(Clone, Copy)]
pub(super) struct Cells {
    windows: Windows,
    sharing: Sharing,
    /// The rows in a line, with those that are dropped.
    line: usize,
    /// The cells from one row to the next.
    pub step: usize,
    /// The words from one cell to the next.
    pub pitch: usize,
}

/// What converting a word costs, in products of words.
fn copy_cost(layout: &Layout) -> usize {
    if layout.unit == Unit::Amx { 24 } else { 4 }
}

impl Cells {
    /// The cheapest, for tasks that have `room` words. The bits of a result do not depend on it.
    pub fn new(layout: &Layout, windows: Windows, room: usize) -> Self {
        let [down, across] = windows.axes;
        let with = |sharing, line, step, len| Self {
            windows,
            sharing,
            line,
            step,
            pitch: layout.pitch(len),
        };
        let plain = with(Sharing::None, across.output, 1, layout.line_len);
        let is_large = windows.images == 1 || down.output * across.output >= OWN_PRODUCT_FROM;
        if windows.count() == 0 || down.kernel * across.kernel == 1 || !is_large {
            return plain;
        }
        // The padding behind a line may be that in front of the next.
        let read = ((across.output - 1) * across.stride + across.extent())
            .saturating_sub(across.padding[0]);
        let line =
            read.max(across.padding[0] + across.input).div_ceil(across.stride).max(across.output);
        let pixels = layout
            .is_whole(windows.channels)
            .then(|| with(Sharing::Pixels, line, across.stride, windows.channels));
        let cost = |own: &Self| {
            let rows = own.rows_within(room).min(own.rows());
            let copies = (own.len(rows) * own.pitch) as f32 / rows as f32;
            let products = layout.depth() * layout.padded_columns();
            (own.products() * layout.touched(own.rows())) as f32
                * (copies * copy_cost(layout) as f32 + products as f32)
        };
        let others = [Self { sharing: Sharing::Lines, ..plain }].into_iter().chain(pixels);
        let others = others.filter(|own| own.reach().max(down.stride).max(own.step) <= MAX_REACH);
        others.fold(plain, |best, own| if cost(&own) < cost(&best) { own } else { best })
    }

    /// What converting the cells of one more row costs, in sums.
    pub fn converting_cost(&self, layout: &Layout) -> usize {
        copy_cost(layout) * self.planes() * self.step * layout.steps_for(self.cell_len())
            / layout.steps().max(1)
    }

    /// The products that the windows are divided into.
    pub fn products(&self) -> usize {
        if self.sharing == Sharing::None { 1 } else { self.windows.images }
    }

    /// The rows of each, with those that are dropped.
    pub fn rows(&self) -> usize {
        let [down, across] = self.windows.axes;
        match self.sharing {
            Sharing::None => self.windows.count(),
            _ => (down.output - 1) * self.line + across.output,
        }
    }

    /// The most rows for a task that has `room` words.
    pub fn rows_within(&self, room: usize) -> usize {
        let most = if self.sharing == Sharing::None { 256 } else { 1024 };
        let cells = room / self.pitch / self.planes();
        (cells.saturating_sub(self.reach()) / self.step).clamp(32, most) / 32 * 32
    }

    fn planes(&self) -> usize {
        let down = self.windows.axes[0];
        if self.sharing == Sharing::None { down.kernel } else { down.stride.min(down.extent()) }
    }

    /// The cells of a plane from the first that a window reads to the last.
    fn reach(&self) -> usize {
        let [down, across] = self.windows.axes;
        let above = ((down.extent() - 1) / down.stride).saturating_mul(self.line * self.step);
        match self.sharing {
            Sharing::None => 1,
            Sharing::Lines => above.saturating_add(1),
            Sharing::Pixels => above.saturating_add(across.extent()),
        }
    }

    fn plane_len(&self, rows: usize) -> usize {
        (rows - 1) * self.step + self.reach()
    }

    /// The cells for so many rows.
    pub fn len(&self, rows: usize) -> usize {
        self.planes() * self.plane_len(rows)
    }

    /// The elements in a cell.
    pub fn cell_len(&self) -> usize {
        self.taps() * self.windows.channels
    }

    /// The pixels in a cell.
    fn taps(&self) -> usize {
        if self.sharing == Sharing::Pixels { 1 } else { self.windows.axes[1].kernel }
    }

    /// The cells of the first of so many rows, in the order of the depth.
    pub fn of_first_row(&self, rows: usize) -> impl Iterator<Item = usize> + Clone {
        let ([down, across], plane_len) = (self.windows.axes, self.plane_len(rows));
        (0..down.kernel).flat_map(move |tap| {
            let y = tap * down.dilation;
            let (plane, line) = match self.sharing {
                Sharing::None => (tap, 0),
                _ => (y % down.stride, y / down.stride),
            };
            let start = plane * plane_len + line * self.line * self.step;
            (0..across.kernel / self.taps()).map(move |tap| start + tap * across.dilation)
        })
    }

    /// The pieces of some rows of a product that are not dropped, each with the index of its window.
    pub fn kept(
        &self,
        product: usize,
        rows: Range<usize>,
    ) -> impl Iterator<Item = (Range<usize>, usize)> {
        let [down, across] = self.windows.axes;
        let [line, width] =
            if self.line == across.output { [self.rows(); 2] } else { [self.line, across.output] };
        (rows.start / line..rows.end.div_ceil(line)).filter_map(move |y| {
            let own = rows.start.max(y * line)..rows.end.min(y * line + width);
            let window = product * down.output * across.output + y * width + own.start - y * line;
            (!own.is_empty()).then_some((own, window))
        })
    }

    /// The words that [`Self::fill`] needs to put cells together in.
    pub fn assembly_len(&self) -> usize {
        if self.windows.is_pointwise() { 0 } else { ASSEMBLED * self.cell_len() }
    }

    /// Has all the cells for some rows of a product converted.
    pub fn fill(
        &self,
        input: Elements,
        product: usize,
        rows: Range<usize>,
        room: &mut [u8],
        convert: &mut dyn FnMut(Batch),
    ) {
        let Windows { axes: [down, across], channels, pixel_stride, .. } = self.windows;
        let (plane_len, line_len) = (self.plane_len(rows.len()), self.line * self.step);
        let (start, stride) = (rows.start * self.step, pixel_stride * input.size);
        if self.windows.is_pointwise() {
            let (bytes, len) = (&input.bytes[start * stride..], channels * input.size);
            return convert(Batch { first: 0, count: rows.len(), bytes, len, stride });
        }
        for plane in 0..self.planes() {
            for line in start / line_len..(start + plane_len).div_ceil(line_len) {
                let (image, y) = match self.sharing {
                    Sharing::None => (
                        line / down.output,
                        line % down.output * down.stride + plane * down.dilation,
                    ),
                    _ => (product, line * down.stride + plane),
                };
                let y =
                    y.checked_sub(down.padding[0]).filter(|&y| y < down.input && across.input > 0);
                let pixels =
                    y.map(|y| &input.bytes[(image * down.input + y) * across.input * stride..]);
                let own =
                    start.max(line * line_len)..(start + plane_len).min((line + 1) * line_len);
                let xs = own.start - line * line_len..own.end - line * line_len;
                self.fill_line(
                    (input, pixels),
                    xs,
                    plane * plane_len + own.start - start,
                    room,
                    convert,
                );
            }
        }
    }

    /// The same for the cells `xs` of a line that has these pixels, unless it is padding.
    fn fill_line(
        &self,
        (Elements { size, fill, .. }, pixels): (Elements, Option<&[u8]>),
        mut xs: Range<usize>,
        mut first: usize,
        room: &mut [u8],
        convert: &mut dyn FnMut(Batch),
    ) {
        let PoolingAxis { input, stride, dilation, padding: [before, _], .. } =
            self.windows.axes[1];
        let [pixel_len, pixel_stride] =
            [self.windows.channels, self.windows.pixel_stride].map(|len| len * size);
        let (taps, step, len) = (self.taps(), stride / self.step, self.taps() * pixel_len);
        let are_adjacent = taps == 1 || (dilation, pixel_stride) == (1, pixel_len);
        let slack = (before + input).checked_sub(taps).filter(|_| are_adjacent && pixels.is_some());
        let inside = slack.map_or(0..0, |slack| before.div_ceil(step)..slack / step + 1);
        while !xs.is_empty() {
            let (bytes, count, stride) = match pixels {
                Some(pixels) if inside.contains(&xs.start) => {
                    let bytes = &pixels[(xs.start * step - before) * pixel_stride..];
                    (bytes, xs.end.min(inside.end) - xs.start, step * pixel_stride)
                }
                Some(pixels) => {
                    let end =
                        if xs.start < inside.start { xs.end.min(inside.start) } else { xs.end };
                    let count = ASSEMBLED.min(end - xs.start);
                    for (cell, to) in room.chunks_exact_mut(len.max(1)).take(count).enumerate() {
                        for (tap, to) in to.chunks_exact_mut(pixel_len).enumerate() {
                            match ((xs.start + cell) * step + tap * dilation).wrapping_sub(before) {
                                x if x < input => {
                                    to.copy_from_slice(&pixels[x * pixel_stride..][..pixel_len])
                                }
                                _ => to.fill(fill),
                            }
                        }
                    }
                    (&*room, count, len)
                }
                None => {
                    room[..len].fill(fill);
                    (&*room, xs.len(), 0)
                }
            };
            convert(Batch { first, count, bytes, len, stride });
            (xs.start, first) = (xs.start + count, first + count);
        }
    }
}
