//! The products of a task's transformed inputs and one panel of filters, a row of points at a time.

use std::ops::Range;
use std::ptr;

use super::lead::{INPUT_STRIDE, Lead};
use super::patches::FilterLine;
use super::{GAP, TAPS, Winograd, layout};
use crate::isa::dispatch;
use crate::matmul::tile::{Strip, panel_width};

/// The operands of a task. The inputs and the other buffers are as `task` describes them.
pub(super) struct Products<'a> {
    pub of: &'a Winograd,
    /// Starts at the task's group.
    pub weights: &'a [f32],
    pub tiles: usize,
    /// The transformed inputs of the leading tiles, and of the others.
    pub leading: &'a [f32],
    pub others: &'a [f32],
}

impl Products<'_> {
    /// Multiplies by some output channels of one panel. The panel that starts at `next` is
    /// likely to follow.
    ///
    /// # Safety
    /// The buffers have their lengths.
    pub unsafe fn multiply<const TILE: usize>(
        &self,
        columns: Range<usize>,
        next: usize,
        filters: &mut [f32],
        sums: &mut [f32],
    ) {
        let Winograd { isa, geometry, depth, lead, .. } = *self.of;
        let (channels, layout) = (geometry.filter.group_inputs(), layout(isa, &geometry.filter));
        let (first, others) =
            (columns.start / panel_width(isa) * panel_width(isa), self.of.inputs(self.tiles));
        let (width, stride) = (columns.len().next_multiple_of(isa.lanes()), layout.stride(first));
        let panel = &self.weights[first * layout.depth..][..stride * layout.depth];
        let (filters, mut leading) = (filters.as_mut_ptr(), self.leading.as_ptr());
        let mut strip = Strip {
            rows: others.rows,
            columns: width,
            left: self.others.as_ptr(),
            interleaved: true,
            right: filters,
            out_stride: width,
            // With half a panel, half of what it fetched would be for another core.
            upcoming_len: if width == stride { depth * TAPS * width / (TILE + 2) } else { 0 },
            repeats: TILE + 2,
            repeat_strides: [
                others.len() + GAP,
                depth * width + GAP,
                self.of.sum_stride(self.tiles, width),
            ],
            ..Strip::EMPTY
        };
        let [input_stride, filter_stride, sum_stride] = strip.repeat_strides;
        for (block, weights) in panel.chunks(depth * TAPS * stride).enumerate() {
            strip.depth = depth.min(channels - block * depth);
            strip.upcoming = match weights.as_ptr_range().end {
                end if end < panel.as_ptr_range().end => end,
                _ => self.weights.as_ptr().wrapping_add(next * layout.depth),
            };
            strip.out = sums.as_mut_ptr();
            for row in 0..TILE + 2 {
                let line = FilterLine {
                    weights: &weights[columns.start - first..],
                    stride,
                    depth: strip.depth,
                    row,
                    to: filters,
                    filter_stride,
                };
                strip.addend = if block == 0 { ptr::null() } else { strip.out };
                // SAFETY: the caller's contract; the strides are those of `task`.
                unsafe {
                    if lead == 0 {
                        dispatch!(isa, simd => line.transform::<_, TILE>(simd, width));
                        strip.run(isa);
                    } else {
                        self.with_lead::<TILE>(line, leading, strip);
                    }
                    leading = leading.add((TILE + 2) * self.of.lead_len());
                    strip.left = strip.left.add((TILE + 2) * input_stride);
                    strip.out = strip.out.add((TILE + 2) * sum_stride);
                }
                strip.upcoming = strip.upcoming.wrapping_add(strip.upcoming_len);
            }
        }
    }

    /// Multiplies the leading tiles, whose inputs start at `inputs`, and then the rows of `strip`.
    /// Its output starts at the leading tiles.
    ///
    /// # Safety
    /// As for [`Self::multiply`].
    unsafe fn with_lead<const TILE: usize>(
        &self,
        line: FilterLine,
        inputs: *const f32,
        mut strip: Strip,
    ) {
        let (Winograd { isa, lead: rows, .. }, width) = (*self.of, strip.columns);
        let [_, filter_stride, sum_stride] = strip.repeat_strides;
        // The longer of the two parts fetches the next weights.
        let upcoming_len =
            if strip.rows < rows { std::mem::take(&mut strip.upcoming_len) } else { 0 };
        // SAFETY: the caller's contract.
        unsafe {
            if width > isa.lanes() {
                let lead = Lead {
                    has_followers: strip.rows > 0,
                    inputs,
                    sums: strip.out,
                    sum_stride,
                    addend: strip.addend,
                    upcoming: strip.upcoming.cast(),
                    pace: upcoming_len * size_of::<f32>() / (line.depth * width / isa.lanes()),
                    line,
                };
                dispatch!(isa, simd => lead.run::<_, TILE>(simd, width));
            } else {
                // A strip this narrow sums in an order of its own, and the bits of a tile must not
                // depend on its place in a task.
                dispatch!(isa, simd => line.transform::<_, TILE>(simd, width));
                let repeat_strides = [self.of.lead_len(), filter_stride, sum_stride];
                let lead = Strip { rows, left: inputs, left_stride: INPUT_STRIDE, ..strip };
                Strip { interleaved: false, upcoming_len, repeat_strides, ..lead }.run(isa);
            }
            if strip.rows > 0 {
                strip.out = strip.out.add(rows * width);
                strip.addend = if strip.addend.is_null() { ptr::null() } else { strip.out };
                strip.run(isa);
            }
        }
    }
}
