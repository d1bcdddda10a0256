//! The innermost loop of every product: a tile of sums held in registers.

use std::ptr;

use super::epilogue::Ending;
use super::stored::HalfType;
use super::tiling::{Interleaved, TILE_ROWS, tiling};
use crate::Isa;
use crate::exec::LINE;
use crate::isa::dispatch;
use crate::raw::{in_turn, keep_rolled, prefetch, read, read_some};
use crate::simd::*;

/// Vectors in a row of the widest tile.
const MAX_VECTORS: usize = 8;
/// Steps along the depth between prefetches.
const UNROLL: usize = 4;

/// How far ahead a row fetches weights of 16 bits, in bytes of each panel.
const HALVES_AHEAD: usize = 1024;

// The forms of a tile: the left operand may be interleaved, or the right one may have 16 bits.
const PLAIN: u8 = 0;
const INTERLEAVED: u8 = 1;
const BF16: u8 = 2;
const F16: u8 = 3;

/// Vectors in a row of a full tile, for vectors of `lanes` floats.
pub(crate) const fn tile_vectors(lanes: usize) -> usize {
    if cfg!(target_arch = "aarch64") || lanes == 16 { 4 } else { 2 }
}

/// Columns of a full tile, and so of a panel.
#[inline]
pub(crate) fn panel_width(isa: Isa) -> usize {
    tile_vectors(isa.lanes()) * isa.lanes()
}

/// How many panels a strip of `rows` rows may span. Few rows need more columns to have enough
/// independent sums.
#[inline]
pub(crate) fn panels_at_once(isa: Isa, rows: usize) -> usize {
    match rows {
        1 => MAX_VECTORS / tile_vectors(isa.lanes()),
        2 | 3 => 4 / tile_vectors(isa.lanes()),
        _ => 1,
    }
}

/// `out = clamp(bias + left * right + addend)`, for any number of rows and one panel of columns.
#[derive(Clone, Copy)]
pub(crate) struct Strip {
    pub rows: usize,
    /// The steps in a run.
    pub depth: usize,
    /// The runs that make a row, one at least. Interleaved rows have only one.
    pub runs: usize,
    /// From one run to the next, in the left operand.
    pub run_stride: usize,
    /// At most one panel, or exactly [`panels_at_once`] full ones.
    pub columns: usize,
    pub left: *const f32,
    /// From one row to the next, unless the rows are interleaved.
    pub left_stride: usize,
    /// Whether the left operand is [`Interleaved`].
    pub interleaved: bool,
    /// For each step along the depth, the panel's columns, padded to whole vectors.
    pub right: *const f32,
    pub panel_stride: usize,
    /// Their type if they are not floats, which takes one row and [`panels_at_once`] panels.
    pub halves: Option<HalfType>,
    pub out: *mut f32,
    pub out_stride: usize,
    /// Null, or a value for each column.
    pub bias: *const f32,
    /// Null, or a matrix laid out like `out`, which may be `out` itself.
    pub addend: *const f32,
    pub clamp: Option<(f32, f32)>,
    /// Memory to fetch into the cache at an even pace; it need not be valid.
    pub upcoming: *const f32,
    pub upcoming_len: usize,
    /// How many such products there are.
    pub repeats: usize,
    /// From one of them to the next: in the left operand, the right one, and the output.
    pub repeat_strides: [usize; 3],
}

// Every unsafe method has the contract of `run`.
impl Strip {
    /// No rows and no optional parts, as a base for struct updates.
    pub const EMPTY: Self = Self {
        rows: 0,
        depth: 0,
        runs: 1,
        run_stride: 0,
        columns: 0,
        left: ptr::null(),
        left_stride: 0,
        interleaved: false,
        right: ptr::null(),
        panel_stride: 0,
        halves: None,
        out: ptr::null_mut(),
        out_stride: 0,
        bias: ptr::null(),
        addend: ptr::null(),
        clamp: None,
        upcoming: ptr::null(),
        upcoming_len: 0,
        repeats: 1,
        repeat_strides: [0; 3],
    };

    /// # Safety
    /// The pointers are valid for the sizes and strides given, and nothing else uses the output.
    #[inline(never)]
    pub unsafe fn run(&self, isa: Isa) {
        // SAFETY: the caller's contract.
        dispatch!(isa, simd => unsafe { self.run_with(simd) });
    }

    #[inline(always)]
    unsafe fn run_with<S: Simd>(&self, simd: S) {
        let tiles = self.repeats * self.runs * self.rows.div_ceil(TILE_ROWS);
        let rounds = (tiles * (self.depth / S::f32s::LEN) * (S::f32s::LEN / UNROLL)).max(1) as u32;
        let pace = ((self.upcoming_len * size_of::<f32>()) as u32).div_ceil(rounds) as usize;
        let mut cursor = Cursor { left: self.left, at: 0, upcoming: self.upcoming.cast(), pace };
        for (height, count) in tiling(self.rows) {
            if count > 0 {
                // SAFETY: the caller's contract; each call covers rows that no other does.
                unsafe { self.kernel::<S>(height)(self, simd, count, &mut cursor) };
            }
        }
    }

    /// The function for tiles of `height` rows.
    #[inline(always)]
    fn kernel<S: Simd>(&self, height: usize) -> Kernel<S> {
        let vectors = self.columns.div_ceil(S::f32s::LEN);
        let is_main = self.interleaved && vectors == tile_vectors(S::f32s::LEN) && height >= 4;
        if const { tile_vectors(S::f32s::LEN) == 4 } {
            match vectors {
                _ if is_main => return Self::interleaved::<S, 4>(height),
                3 => return Self::with_height::<S, 3>(height),
                4 => return Self::with_height::<S, 4>(height),
                _ => {}
            }
        } else if is_main {
            return Self::interleaved::<S, 2>(height);
        }
        match (height, vectors) {
            _ if self.halves == Some(HalfType::BF16) => Self::tiles::<S, 1, MAX_VECTORS, BF16>,
            _ if self.halves == Some(HalfType::F16) => Self::tiles::<S, 1, MAX_VECTORS, F16>,
            (1, MAX_VECTORS) => Self::tiles::<S, 1, MAX_VECTORS, PLAIN>,
            (2, 4) => Self::tiles::<S, 2, 4, PLAIN>,
            (3, 4) => Self::tiles::<S, 3, 4, PLAIN>,
            (_, 1) => Self::with_height::<S, 1>(height),
            _ => Self::with_height::<S, 2>(height),
        }
    }

    #[inline(always)]
    fn interleaved<S: Simd, const VECTORS: usize>(height: usize) -> Kernel<S> {
        match height {
            4 => Self::tiles::<S, 4, VECTORS, INTERLEAVED>,
            5 => Self::tiles::<S, 5, VECTORS, INTERLEAVED>,
            _ => Self::tiles::<S, TILE_ROWS, VECTORS, INTERLEAVED>,
        }
    }

    #[inline(always)]
    fn with_height<S: Simd, const VECTORS: usize>(height: usize) -> Kernel<S> {
        match height {
            1 => Self::tiles::<S, 1, VECTORS, PLAIN>,
            2 => Self::tiles::<S, 2, VECTORS, PLAIN>,
            3 => Self::tiles::<S, 3, VECTORS, PLAIN>,
            4 => Self::tiles::<S, 4, VECTORS, PLAIN>,
            5 => Self::tiles::<S, 5, VECTORS, PLAIN>,
            _ => Self::tiles::<S, TILE_ROWS, VECTORS, PLAIN>,
        }
    }

    /// Runs `count` tiles. Each shape is a function of its own, so that it has all the registers
    /// to itself. One that is not compiled for interleaved rows reads either layout.
    #[inline(never)]
    unsafe fn tiles<S: Simd, const ROWS: usize, const VECTORS: usize, const FORM: u8>(
        &self,
        simd: S,
        count: usize,
        cursor: &mut Cursor,
    ) {
        simd.vectorize(
            #[inline(always)]
            || {
                let lanes = S::f32s::LEN;
                let (strides, tile_len) = if FORM == INTERLEAVED || self.interleaved {
                    let layout = Interleaved { rows: self.rows, depth: self.depth, lanes };
                    ([lanes, TILE_ROWS * lanes], layout.tile_len())
                } else {
                    ([self.left_stride, lanes], ROWS * self.left_stride)
                };
                let mut now = *cursor;
                // SAFETY: the caller's contract; the rows from the cursor on exist.
                unsafe {
                    let bias = self.load_bias::<S, VECTORS>(simd);
                    for repeat in 0..self.repeats {
                        let [left, right, out] = self.repeat_strides.map(|stride| repeat * stride);
                        (now.left, now.at) = (cursor.left.add(left), cursor.at + out);
                        for _ in 0..count {
                            self.prefetch_output::<S, ROWS, VECTORS>(
                                now.at + ROWS * self.out_stride,
                            );
                            let (right, runs) = (
                                self.right.add(right),
                                if FORM == INTERLEAVED { 1 } else { self.runs },
                            );
                            let sums = self.sums::<S, ROWS, VECTORS, FORM>(
                                simd, bias, right, runs, strides, &mut now,
                            );
                            self.finish(simd, sums, now.at);
                            now.left = now.left.wrapping_add(tile_len);
                            now.at += ROWS * self.out_stride;
                        }
                    }
                }
                cursor.left = cursor.left.wrapping_add(count * tile_len);
                cursor.at += count * ROWS * self.out_stride;
                cursor.upcoming = now.upcoming;
            },
        );
    }

    /// Fetches the output and the addend of the tile that starts at `out[at]`.
    #[inline(always)]
    fn prefetch_output<S: Simd, const ROWS: usize, const VECTORS: usize>(&self, at: usize) {
        let tile = |start: *const f32| {
            for row in 0..ROWS {
                for line in 0..(VECTORS * S::f32s::LEN).div_ceil(MAX_LANES) {
                    prefetch(start.wrapping_add(at + row * self.out_stride + line * MAX_LANES));
                }
            }
        };
        tile(self.out);
        if !self.addend.is_null() && self.addend != self.out {
            tile(self.addend);
        }
    }

    /// `bias` plus the product of the tile at the cursor and `right`. The strides lead from one row
    /// of the left operand to the next, and from one vector of a row to the next.
    #[inline(always)]
    unsafe fn sums<S: Simd, const ROWS: usize, const VECTORS: usize, const FORM: u8>(
        &self,
        simd: S,
        bias: [S::f32s; VECTORS],
        mut right: *const f32,
        runs: usize,
        [row_stride, vector_stride]: [usize; 2],
        cursor: &mut Cursor,
    ) -> [[S::f32s; VECTORS]; ROWS] {
        let (lanes, zeros) = (S::f32s::LEN, [S::f32s::splat(simd, 0.0); VECTORS]);
        let (per_panel, size) = (VECTORS.min(tile_vectors(lanes)), if FORM < BF16 { 4 } else { 2 });
        // A tile one vector wide has too few sums to hide their latency, so its odd steps get more.
        let (mut sums, mut odd) = ([bias; ROWS], [zeros; ROWS]);
        let (mut start, mut left, mut run) = (cursor.left, cursor.left, 0);
        macro_rules! step {
            ($offset:expr, $is_odd:expr) => {
                let mut weights = zeros;
                for v in 0..VECTORS {
                    let at = v / per_panel * self.panel_stride + v % per_panel * lanes;
                    weights[v] = match FORM {
                        BF16 => HalfType::BF16.read(simd, right.cast::<u16>().add(at)),
                        F16 => HalfType::F16.read(simd, right.cast::<u16>().add(at)),
                        _ => read(simd, right.add(at)),
                    };
                    if size == 2 && ($offset * per_panel + v % per_panel) * lanes % 32 == 0 {
                        prefetch(right.wrapping_byte_add(2 * at + HALVES_AHEAD));
                    }
                }
                for row in 0..ROWS {
                    let x = S::f32s::splat(simd, *left.add(row * row_stride + $offset));
                    let sums = if $is_odd && VECTORS == 1 { &mut odd[row] } else { &mut sums[row] };
                    for v in 0..VECTORS {
                        sums[v] = in_turn(simd, x.mul_add(weights[v], sums[v]));
                    }
                    // While this factor lives, no sum can move to its register.
                    in_turn(simd, x);
                }
                right = right.byte_add(per_panel * lanes * size);
            };
        }
        macro_rules! round {
            ($first:expr) => {
                if $first < lanes {
                    cursor.fetch(per_panel * lanes);
                    step!($first, false);
                    step!($first + 1, true);
                    step!($first + 2, false);
                    step!($first + 3, true);
                }
            };
        }
        loop {
            // SAFETY: the caller's contract covers `depth` steps of each run and of the panels.
            unsafe {
                for _ in 0..self.depth / lanes {
                    round!(0);
                    round!(UNROLL);
                    round!(2 * UNROLL);
                    round!(3 * UNROLL);
                    left = left.wrapping_add(vector_stride);
                }
                for offset in 0..self.depth % lanes {
                    step!(offset, false);
                    keep_rolled();
                }
            }
            run += 1;
            if run >= runs {
                break;
            }
            start = start.wrapping_add(self.run_stride);
            left = start;
        }
        if VECTORS == 1 {
            for row in 0..ROWS {
                sums[row][0] += odd[row][0];
            }
        }
        sums
    }

    #[inline(always)]
    unsafe fn load_bias<S: Simd, const VECTORS: usize>(&self, simd: S) -> [S::f32s; VECTORS] {
        let lanes = S::f32s::LEN;
        let mut bias = [S::f32s::splat(simd, 0.0); VECTORS];
        if !self.bias.is_null() {
            for (v, bias) in bias.iter_mut().enumerate() {
                let len = if v + 1 < VECTORS { lanes } else { self.columns - v * lanes };
                // SAFETY: the bias has a value for each column.
                *bias = unsafe { read_some(simd, self.bias.add(v * lanes), len) };
            }
        }
        bias
    }

    /// Adds the addend to the tile that starts at `out[start]`, clamps it and stores it.
    #[inline(always)]
    unsafe fn finish<S: Simd, const ROWS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        sums: [[S::f32s; VECTORS]; ROWS],
        start: usize,
    ) {
        let Self { out, out_stride, addend, clamp, columns, .. } = *self;
        let (ending, lanes) = (Ending { addend, clamp }, S::f32s::LEN);
        let at = |row: usize, v: usize| start + row * out_stride + v * lanes;
        // SAFETY: the caller's contract covers these rows of the output and of the addend.
        unsafe {
            if columns == VECTORS * lanes {
                ending.store_whole(simd, sums, out, at);
            } else {
                ending.store_part(simd, sums, out, [start, out_stride], [ROWS, columns]);
            }
        }
    }
}

/// Runs a number of tiles of one shape.
type Kernel<S> = unsafe fn(&Strip, S, usize, &mut Cursor);

/// How far a strip has come.
#[derive(Clone, Copy)]
struct Cursor {
    left: *const f32,
    /// The index in the output.
    at: usize,
    upcoming: *const u8,
    /// Bytes to prefetch for each [`UNROLL`] steps.
    pace: usize,
}

impl Cursor {
    /// Fetches what is due in [`UNROLL`] steps of a panel that is `width` wide.
    ///
    /// A line that is left out stalls a tile later. Two at a time cover a panel that many tiles
    /// share, but a few tiles need up to half the lines that they read. A lone tile waits for memory
    /// whatever it fetches.
    #[inline(always)]
    fn fetch(&mut self, width: usize) {
        const LINE_BYTES: usize = LINE * size_of::<f32>();
        let half = UNROLL * width / LINE / 2;
        if half > 2 && (2 * LINE_BYTES + 1..(half + 1) * LINE_BYTES).contains(&self.pace) {
            for line in 0..half {
                prefetch(self.upcoming.wrapping_add(line * LINE_BYTES));
            }
        } else {
            prefetch(self.upcoming);
            prefetch(self.upcoming.wrapping_add(self.pace / 2));
        }
        self.upcoming = self.upcoming.wrapping_add(self.pace);
    }
}
