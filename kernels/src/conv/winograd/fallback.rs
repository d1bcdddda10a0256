//! Finds the tiles in which a pixel could reach outputs whose window does not hold it, and computes
//! them again as plain sums.

use std::ops::Range;

use super::task::Task;
use super::transforms::MAX_SPAN;
use super::{TAPS, Winograd, layout};
use crate::Blocks;
use crate::guard::Energy;
use crate::isa::dispatch;
use crate::matmul::claims::Claims;
use crate::matmul::grid::Block;
use crate::matmul::matrix::Matrix;
use crate::matmul::panels::PanelLayout;
use crate::matmul::product::{Blocking, Left, Product, Right};
use crate::matmul::tile::panel_width;
use crate::matmul::tiling::SHORT_LINE;

/// The most pixels of a line that are computed together: whole tiles of either size.
const RUN: usize = SHORT_LINE;

impl Winograd {
    /// Whether the tile whose first output pixel is `corner` must be computed again.
    ///
    /// # Safety
    /// Each pixel of its `patch` has the channels of a group.
    #[inline(never)]
    pub(super) unsafe fn is_swamped<const TILE: usize, const SPAN: usize>(
        &self,
        patch: &[[*const f32; MAX_SPAN]; MAX_SPAN],
        corner: [usize; 2],
    ) -> bool {
        let [[top, bottom], [left, right]] =
            [self.anchors::<TILE>(0, corner[0]), self.anchors::<TILE>(1, corner[1])];
        let anchors =
            [patch[top][left], patch[top][right], patch[bottom][left], patch[bottom][right]];
        let lines = patch[..SPAN].iter().filter_map(|line| line.first_chunk::<SPAN>());
        let channels = self.geometry.filter.group_inputs();
        // SAFETY: the caller's contract.
        let (all, anchors) = dispatch!(self.isa, simd => unsafe {
            (Energy::of(simd, lines, channels), Energy::of_each(simd, &anchors, channels))
        });
        anchors.into_iter().any(|anchor| all.swamps(anchor))
    }

    /// Two places along an axis of a patch, of which every window has one. They lie in the image,
    /// unless a window holds nothing but padding.
    #[inline(always)]
    fn anchors<const TILE: usize>(&self, axis: usize, start: usize) -> [usize; 2] {
        let (input, outputs) = (&self.geometry.input, self.geometry.output[axis]);
        let first = input.pads_before[axis].saturating_sub(start);
        let last = (input.pads_before[axis] + input.size[axis]).saturating_sub(start + 1);
        let within =
            |place: usize, window: usize| place.min(last).max(first).clamp(window, window + 2);
        [within(TILE / 2, 0), within(TILE / 2 + 1, TILE.min(outputs - start) - 1)]
    }

    /// The plain product of a run of patches and so many columns of the weights.
    pub(super) fn fallback(&self, columns: usize, has_panels: bool) -> Blocking {
        let layout = PanelLayout { columns, ..layout(self.isa, &self.geometry.filter) };
        let blocks = Blocks { rows: RUN, ..Blocks::default() };
        Blocking::new(1, RUN, layout).in_place(false, has_panels).cut_into(blocks)
    }
}

impl Task<'_> {
    /// Computes these `columns` again for the tiles whose mark is not 0.
    ///
    /// # Safety
    /// As for [`Self::finish`].
    #[cold]
    pub(super) unsafe fn redo(&self, marks: &[f32], columns: Range<usize>, scratch: &mut [f32]) {
        let Winograd { tile, geometry, .. } = *self.of;
        let marked = self.corners().zip(marks).filter(|&(_, &mark)| mark != 0.0);
        let mut corners = marked.map(|(corner, _)| corner).peekable();
        while let Some([image, top, left]) = corners.next() {
            let mut end = left + tile;
            while end - left < RUN && corners.next_if_eq(&[image, top, end]).is_some() {
                end += tile;
            }
            for y in top..geometry.output[0].min(top + tile) {
                let (count, mut first) = (end.min(geometry.output[1]) - left, columns.start);
                while first < columns.end {
                    // SAFETY: the caller's contract; these pixels exist, and are the task's own.
                    first = unsafe {
                        self.convolve([image, y, left], count, first..columns.end, scratch)
                    };
                }
            }
        }
    }

    /// Computes the first of some `columns` for `count` pixels of a line, from `x` on, and gives the
    /// column that it has come to.
    unsafe fn convolve(
        &self,
        [image, y, x]: [usize; 3],
        count: usize,
        columns: Range<usize>,
        scratch: &mut [f32],
    ) -> usize {
        let geometry = &self.of.geometry;
        let gather = |rows: Range<usize>, depths: Range<usize>, to: &mut [f32], stride: usize| {
            for (row, to) in rows.zip(to.chunks_mut(stride)) {
                let taps: [&[f32]; TAPS] = std::array::from_fn(|tap| {
                    let (y, x) = (y + tap / 3, x + row + tap % 3);
                    let pixel = geometry.unpadded(0, y).zip(geometry.unpadded(1, x));
                    pixel.map_or(&[][..], |(y, x)| &self.input[geometry.input_index(image, y, x)..])
                });
                for (depth, to) in depths.clone().zip(to) {
                    *to = taps[depth % TAPS].get(depth / TAPS).copied().unwrap_or(0.0);
                }
            }
        };
        let (all, width) = (layout(self.of.isa, &geometry.filter), panel_width(self.of.isa));
        let (first, panel) = (columns.start, all.panel(columns.start / width * width));
        let has_panels = first == panel.start && panel.end <= columns.end;
        let end = match has_panels {
            true if columns.end < all.columns => columns.end / width * width,
            _ if has_panels => columns.end,
            _ => panel.end.min(columns.end),
        };
        // Half a panel is not as a strip of that width reads it, so it is packed again.
        let values = &self.weights[all.index(0, first)..];
        let right = match has_panels {
            true => Right::Packed(values),
            false => Right::Matrix(Matrix::by_rows(values, all.stride(panel.start))),
        };
        let product = Product {
            blocking: self.of.fallback(end - first, has_panels),
            left: Left::Gathered(&gather),
            right,
            epilogue: self.epilogue.at_column(self.origin + first),
            out: self.out,
            origin: geometry.output_index(image, y, x) + self.origin + first,
            out_stride: geometry.output_stride(),
        };
        let block = Block { output: 0, rows: 0..count, columns: Claims::whole(0..end - first) };
        // SAFETY: the caller's contract.
        unsafe { product.run(block, scratch) };
        end
    }
}
