//! The cache blocking of a product: which strips run in which order, and what is copied first.

use std::ops::Range;
use std::ptr;

use super::Blocks;
use super::epilogue::Epilogue;
use super::grid::{Block, CROSSING_COST, Work};
use super::matrix::Matrix;
use super::panels::PanelLayout;
use super::stored::Halves;
use super::tile::{Strip, panel_width, panels_at_once};
use super::tiling::{Interleaved, TILE_ROWS};
use crate::exec::even_block;
use crate::simd::MAX_LANES;
use crate::{BlockMatrix, Disjoint, Exec, cache};

/// The deepest block. Both operands stream well from the second-level cache, so the depth is cut
/// only to leave room there for enough rows.
const MAX_DEPTH: usize = 768;
/// Enough rows to hide the fetching of a panel, and few enough to make many tasks.
const MAX_ROWS: usize = 256;
/// Floats of weights that any second-level cache holds beside the other operands. It is no share of
/// this machine's, since the choice that it makes shows in the rounding.
const MAX_REUSED: usize = 80 << 10;
/// Panels that must read a block of the left operand before interleaving it pays.
const INTERLEAVED_PANELS: usize = 8;
/// Fewer rows wait for the right operand, however they lie.
const INTERLEAVED_ROWS: usize = 4 * TILE_ROWS;
/// What copying a vector costs, in multiply-adds.
const COPY_COST: usize = 3;

/// Copies `rows` and `depths` of a left operand to a buffer, with the given row stride.
pub(crate) type Gather<'a> = dyn Fn(Range<usize>, Range<usize>, &mut [f32], usize) + 'a;

/// Copies what some rows of a left operand need to a buffer, and gives a strip that reads them there.
pub(crate) type Arrange<'a> = dyn Fn(Range<usize>, &mut [f32]) -> Strip + 'a;

/// The left operand.
#[derive(Clone, Copy)]
pub(crate) enum Left<'a> {
    Matrix(Matrix<'a>),
    /// A matrix that exists only block by block, such as the patches of an image.
    Gathered(&'a Gather<'a>),
    /// Likewise, but its rows come in runs that may overlap, and its depth is one block.
    Runs(&'a Arrange<'a>),
}

/// The right operand.
#[derive(Clone, Copy)]
pub(crate) enum Right<'a> {
    Packed(&'a [f32]),
    /// Packed in 16 bits, and widened just before use.
    Halves(Halves<'a>),
    /// Block-quantised, and decoded just before use.
    Blocks(&'a BlockMatrix),
    /// Packed a panel at a time, just before use.
    Matrix(Matrix<'a>),
}

/// The sizes of `count` products, and the blocks that they are computed in.
///
/// The bits of a result depend only on where the depth is cut, and that only on the depth.
#[derive(Clone, Copy)]
pub(crate) struct Blocking {
    count: usize,
    rows: usize,
    right: PanelLayout,
    /// The depth of a block.
    depth: usize,
    /// The rows of a block.
    max_rows: usize,
    /// Whether each row of the left operand is known to be contiguous.
    has_rows: bool,
    /// Whether the right operand is known to be [`Right::Packed`].
    has_panels: bool,
}

impl Blocking {
    pub fn new(count: usize, rows: usize, right: PanelLayout) -> Self {
        let depth = if right.depth <= MAX_DEPTH {
            right.depth.max(1)
        } else {
            right.depth.div_ceil(right.depth.div_ceil(MAX_DEPTH)).next_multiple_of(MAX_LANES)
        };
        let mut blocking =
            Self { count, rows, right, depth, max_rows: rows, has_rows: false, has_panels: false };
        if rows > TILE_ROWS {
            // The rest of the cache is for two panels and the output.
            let room = cache::second_level() / 32 * 25;
            // A block that fetches the next one shares the cache with it and with the weights.
            let room = if blocking.fetches_rows() { room / 3 } else { room };
            blocking.max_rows = (room / depth).min(MAX_ROWS).min(rows);
        }
        blocking
    }

    /// Whether products with this right operand can have [`Left::Runs`], and be small ones: its
    /// depth is one block, and it stays in cache from one product to the next.
    pub fn suits_runs(right: PanelLayout) -> bool {
        right.depth <= MAX_DEPTH && right.len() <= MAX_REUSED
    }

    /// The same products, with no scratch for the operands that strips can read where they lie: a
    /// left one that has contiguous rows, and a right one that has panels of 32 bits.
    pub fn in_place(self, has_rows: bool, has_panels: bool) -> Self {
        Self { has_rows, has_panels, ..self }
    }

    /// The same products, with the sizes that `blocks` has in place of its own.
    pub fn cut_into(self, blocks: Blocks) -> Self {
        let depth =
            blocks.depth_of(self.right.depth).map(|depth| depth.min(self.right.depth.max(1)));
        let max_rows = blocks.rows_of(self.rows).unwrap_or(self.max_rows);
        Self { depth: depth.unwrap_or(self.depth), max_rows, ..self }
    }

    /// Its own blocks, then others from those that suit a small first-level cache to those that
    /// suit a large second-level one.
    pub fn candidates(self) -> Vec<Blocks> {
        let sizes = [&[0][..], &[24, 48, 96, 192, 384], &[128, 256, 512, 1024, 2048]];
        Blocks::grid(Blocks::default(), sizes, |blocks| {
            let Self { rows, max_rows, depth, .. } = self.cut_into(blocks);
            Blocks { tile: 0, rows: even_block(rows, max_rows.max(1)), depth }
        })
    }

    /// Whether the right operand stays in cache from block to block, so that strips are free to
    /// fetch the next rows of the left one instead.
    fn fetches_rows(&self) -> bool {
        self.rows > MAX_ROWS && self.right.len() <= cache::second_level() / 2
    }

    /// The distance between the rows of a copied block: an odd number of cache lines, so that the
    /// rows of a tile fall in different cache sets.
    fn left_stride(&self) -> usize {
        (self.depth.div_ceil(16) | 1) * 16
    }

    /// Whether it pays to interleave contiguous rows for a block of this size.
    fn interleaves(&self, rows: usize, columns: usize) -> bool {
        rows >= INTERLEAVED_ROWS && columns >= INTERLEAVED_PANELS * panel_width(self.right.isa)
    }

    fn left_len(&self) -> usize {
        if self.has_rows && !self.interleaves(self.max_rows, self.right.columns) {
            return 0;
        }
        self.max_rows.next_multiple_of(TILE_ROWS) * self.left_stride()
    }

    /// The most columns of the right operand that are copied at a time.
    fn copied_width(&self) -> usize {
        panel_width(self.right.isa) * panels_at_once(self.right.isa, self.rows)
    }

    /// The scratch of one task.
    pub fn task_scratch_len(&self) -> usize {
        self.left_len() + if self.has_panels { 0 } else { self.depth * self.copied_width() }
    }

    pub fn scratch_len(&self, threads: usize) -> usize {
        Exec::slots_len(self.task_scratch_len(), threads)
    }

    /// Calls `body(block, scratch)` for blocks that cover each product once.
    pub fn for_each(&self, exec: &mut Exec, body: &(dyn Fn(Block, &mut [f32]) + Sync)) {
        self.work().for_each_flushing(exec, self.task_scratch_len(), body);
    }

    pub fn work(&self) -> Work {
        Work {
            count: self.count,
            rows: self.rows,
            columns: self.right.columns,
            depth: self.right.depth,
            panel_width: panel_width(self.right.isa),
            row_unit: 1,
            max_rows: self.max_rows,
            row_cost: 8,
            column_cost: 8,
            // A task copies rows that it could read in place only if it has very many columns.
            preparing: [!self.has_rows, !self.has_panels]
                .map(|copies| usize::from(copies) * COPY_COST),
            crossing_cost: CROSSING_COST,
        }
    }
}

/// One product, which tasks compute block by block.
pub(crate) struct Product<'a> {
    pub blocking: Blocking,
    pub left: Left<'a>,
    pub right: Right<'a>,
    /// The bias starts at this product's first column; the residual is laid out like `out`.
    pub epilogue: Epilogue<'a>,
    pub out: Disjoint<'a, f32>,
    /// The index in `out` of this product's first element.
    pub origin: usize,
    pub out_stride: usize,
}

impl Product<'_> {
    /// Computes a block that [`Blocking::for_each`] handed out.
    ///
    /// # Safety
    /// The operands, the epilogue and the output hold matrices of the blocking's sizes, and nothing
    /// else uses this block of the output.
    pub unsafe fn run(&self, block: Block, scratch: &mut [f32]) {
        let (Block { rows, mut columns, .. }, Blocking { right, depth, .. }) =
            (block, self.blocking);
        let (left_scratch, panel_scratch) = scratch.split_at_mut(self.blocking.left_len());
        let mut depths = 0..right.depth.min(depth);
        loop {
            let strip = self.left_block(&rows, &depths, columns.most(), left_scratch);
            let is_last = depths.end == right.depth;
            let mut sweep = |columns, next| {
                // SAFETY: the caller's contract.
                unsafe { self.sweep(strip, rows.start, &depths, columns, next, panel_scratch) };
            };
            // The first sweep settles which columns are ours.
            if depths.start == 0 && !columns.is_whole() {
                columns.for_each_unit(|unit, next| sweep(unit, [0, next]));
            } else {
                let ours = columns.claimed();
                // What lies after the last panel is likely to be the weights of the next step.
                let next = if is_last { [0, ours.end] } else { [depths.end, ours.start] };
                sweep(ours, next);
            }
            if is_last {
                break;
            }
            depths = depths.end..right.depth.min(depths.end + depth);
        }
        let start = self.origin + rows.start * self.out_stride + columns.claimed().start;
        let size = [rows.len(), columns.claimed().len()];
        // SAFETY: the caller's contract.
        unsafe { self.epilogue.activate(right.isa, self.out, start, size, self.out_stride) };
    }

    /// A strip that reads a block of the left operand, in place or from a copy in `scratch`.
    fn left_block(
        &self,
        rows: &Range<usize>,
        depths: &Range<usize>,
        columns: usize,
        scratch: &mut [f32],
    ) -> Strip {
        let (isa, stride) = (self.blocking.right.isa, self.blocking.left_stride());
        let mut strip = Strip {
            rows: rows.len(),
            depth: depths.len(),
            left_stride: stride,
            out_stride: self.out_stride,
            ..Strip::EMPTY
        };
        match self.left {
            Left::Matrix(matrix) if matrix.column_stride == 1 => {
                let block = matrix.from(rows.start, depths.start);
                if !self.blocking.interleaves(rows.len(), columns) {
                    return Strip {
                        left: block.values.as_ptr(),
                        left_stride: block.row_stride,
                        ..strip
                    };
                }
                let layout =
                    Interleaved { rows: strip.rows, depth: strip.depth, lanes: isa.lanes() };
                layout.fill(isa, block, scratch);
                strip.interleaved = true;
            }
            Left::Matrix(matrix) => {
                matrix.copy_block(isa, rows.clone(), depths.clone(), scratch, stride)
            }
            Left::Gathered(gather) => gather(rows.clone(), depths.clone(), scratch, stride),
            Left::Runs(arrange) => {
                assert_eq!(depths.len(), self.blocking.right.depth, "runs cannot be cut");
                strip = Strip { out_stride: self.out_stride, ..arrange(rows.clone(), scratch) };
            }
        }
        Strip { left: scratch.as_ptr(), ..strip }
    }

    /// Multiplies the left block of `strip` by each panel of `columns` in turn. `next` is the row
    /// and column of the right operand that will be needed after those.
    ///
    /// # Safety
    /// As for [`Self::run`], and `strip` comes from [`Self::left_block`] for these `depths`.
    unsafe fn sweep(
        &self,
        mut strip: Strip,
        row: usize,
        depths: &Range<usize>,
        columns: Range<usize>,
        next: [usize; 2],
        scratch: &mut [f32],
    ) {
        let layout = self.blocking.right;
        let width = panel_width(layout.isa);
        let widest = match self.right {
            Right::Packed(_) => width * panels_at_once(layout.isa, strip.rows),
            Right::Halves(_) | Right::Blocks(_) if strip.rows == self.blocking.rows => {
                self.blocking.copied_width()
            }
            _ => width,
        };
        let mut first = columns.start;
        while first < columns.end {
            let rest = columns.end - first;
            strip.columns = if rest >= widest { widest } else { rest.min(width) };
            let at = |[row, first]: [usize; 2]| layout.index(row, first);
            let next =
                if strip.columns < rest { [depths.start, first + strip.columns] } else { next };
            let upcoming = at(next);
            strip.halves = None;
            match self.right {
                Right::Packed(values) => {
                    strip.right = values.as_ptr().wrapping_add(at([depths.start, first]));
                    strip.panel_stride = width * layout.depth;
                    strip.upcoming = values.as_ptr().wrapping_add(upcoming);
                    strip.upcoming_len = width * depths.len();
                }
                // A single row would spend its time on the copy.
                Right::Halves(Halves { bits, ty })
                    if strip.rows == 1
                        && strip.columns == width * panels_at_once(layout.isa, 1)
                        && ty.is_read_quickly(layout.isa) =>
                {
                    strip.right = bits[at([depths.start, first])..].as_ptr().cast();
                    (strip.halves, strip.panel_stride) = (Some(ty), width * layout.depth);
                    (strip.upcoming, strip.upcoming_len) = (strip.right, 0);
                }
                Right::Halves(halves) => {
                    strip.panel_stride = layout.stride(first) * depths.len();
                    for panel in 0..strip.columns.div_ceil(width) {
                        let to = &mut scratch[panel * strip.panel_stride..][..strip.panel_stride];
                        halves.widen(layout.isa, at([depths.start, first + panel * width]), to);
                    }
                    strip.right = scratch.as_ptr();
                    strip.upcoming = halves.bits.as_ptr().wrapping_add(upcoming).cast();
                    strip.upcoming_len = strip.columns * depths.len() / 2;
                }
                Right::Blocks(blocks) => {
                    strip.panel_stride = layout.stride(first) * depths.len();
                    for panel in 0..strip.columns.div_ceil(width) {
                        let to = &mut scratch[panel * strip.panel_stride..];
                        blocks.decode(depths.clone(), first + panel * width, to);
                    }
                    strip.right = scratch.as_ptr();
                    (strip.upcoming, strip.upcoming_len) = blocks.extent(next, depths.len());
                }
                Right::Matrix(matrix) => {
                    layout.pack_panel(matrix, depths.clone(), first, scratch);
                    (strip.right, strip.upcoming) = (scratch.as_ptr(), scratch.as_ptr());
                }
            }
            if let Left::Matrix(left) = self.left
                && left.row_stride == strip.depth
                && self.blocking.fetches_rows()
            {
                let per_column = (strip.rows * strip.depth).div_ceil(layout.columns);
                let start = (row + strip.rows) * strip.depth + first * per_column;
                strip.upcoming = left.values.as_ptr().wrapping_add(start);
                strip.upcoming_len = per_column * strip.columns;
            }
            self.aim_at_output(&mut strip, row, depths, first);
            // SAFETY: the caller's contract.
            unsafe { strip.run(layout.isa) };
            first += strip.columns;
        }
    }

    /// The first block along the depth brings in the bias and the residual, and the last clamps.
    fn aim_at_output(&self, strip: &mut Strip, row: usize, depths: &Range<usize>, column: usize) {
        let at = self.origin + row * self.out_stride + column;
        let start = |values: Option<&[f32]>, at| values.map_or(ptr::null(), |v| v[at..].as_ptr());
        strip.out = self.out.as_ptr().wrapping_add(at);
        (strip.bias, strip.addend) = match depths.start {
            0 => (
                start(self.epilogue.bias, column),
                start(self.epilogue.residual.map(crate::Values::floats), at),
            ),
            _ => (ptr::null(), strip.out.cast_const()),
        };
        strip.clamp =
            self.epilogue.ending().clamp.filter(|_| depths.end == self.blocking.right.depth);
    }
}
