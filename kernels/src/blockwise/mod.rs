//! Products with block-quantised weights, which stay codes of a few bits in memory.
//!
//! `bytes` rounds the left operand to bytes too, and multiplies integers. `floats` decodes the
//! weights just before use, and is as exact as any other product of floats.

mod bytes;
mod dot;
mod factors;
mod floats;
mod packed;

pub use packed::{BlockCoding, BlockMatrix};

use crate::matmul::grid::{CROSSING_COST, Work};
use crate::matmul::matrix::Matrix;
use crate::matmul::product::{Blocking, Left, Product, Right};
use crate::matmul::tile::panel_width;
use crate::{Disjoint, Epilogue, Exec, cache};

/// How far ahead a single row fetches the weights, in words. It does nothing but wait for them.
const AHEAD: usize = 512;

/// Multiplies an `m` by `k` matrix by a [`BlockMatrix`], into a dense output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockMatmul {
    /// Rows of the left operand.
    pub m: usize,
    /// The distance between those rows, each of which is contiguous.
    pub row_stride: usize,
    /// Whether the left operand may be rounded to bytes, with a scale for every 32 at most.
    pub may_round: bool,
}

/// One of the ways to compute a product.
enum Method {
    Bytes(bytes::Records),
    /// A single row of floats, for which each weight is decoded in a register.
    Row,
    /// Floats, for which a panel at a time is decoded.
    Panels(Blocking),
}

/// What the tasks of one product share.
#[derive(Clone, Copy)]
struct Operands<'a> {
    left: Matrix<'a>,
    weights: &'a BlockMatrix,
    epilogue: Epilogue<'a>,
    out: Disjoint<'a, f32>,
}

impl BlockMatmul {
    /// Whether it multiplies integers.
    pub fn rounds(&self, weights: &BlockMatrix) -> bool {
        matches!(self.method(weights), Method::Bytes(_))
    }

    /// The scratch that a run on `threads` threads needs.
    pub fn scratch_len(&self, weights: &BlockMatrix, threads: usize) -> usize {
        Exec::slots_len(self.slot_len(weights), threads)
    }

    fn method(&self, weights: &BlockMatrix) -> Method {
        match bytes::Records::new(&weights.coding).filter(|_| self.may_round) {
            Some(records) => Method::Bytes(records),
            None if self.m == 1 && floats::suits_row(&weights.coding) => Method::Row,
            None => Method::Panels(Blocking::new(1, self.m, weights.layout).in_place(true, false)),
        }
    }

    fn slot_len(&self, weights: &BlockMatrix) -> usize {
        match self.method(weights) {
            Method::Bytes(records) => records.scratch_len(weights, self.work(weights).max_rows),
            Method::Row => weights.coding.padded_depth(),
            Method::Panels(blocking) => blocking.task_scratch_len(),
        }
    }

    fn work(&self, weights: &BlockMatrix) -> Work {
        let depth = weights.coding.padded_depth();
        Work {
            count: 1,
            rows: self.m,
            columns: weights.n(),
            // Integers take half the time of floats.
            depth: depth / 2,
            panel_width: panel_width(weights.layout.isa),
            row_unit: bytes::TILE_ROWS.min(self.m).max(1),
            // Their bytes fill half the cache.
            max_rows: (2 * cache::second_level() / depth.max(1))
                .clamp(16, 256)
                .next_multiple_of(bytes::TILE_ROWS)
                .min(self.m.next_multiple_of(bytes::TILE_ROWS.min(self.m).max(1))),
            row_cost: 24,
            column_cost: 2,
            preparing: [0; 2],
            crossing_cost: CROSSING_COST,
        }
    }

    /// Computes `out = epilogue(left * weights)`.
    pub fn run(
        &self,
        exec: &mut Exec,
        left: &[f32],
        weights: &BlockMatrix,
        epilogue: Epilogue,
        out: &mut [f32],
    ) {
        epilogue.check(out.len(), self.m, weights.n());
        let (left, out) = (Matrix::by_rows(left, self.row_stride), Disjoint::new(out));
        left.check(self.m, weights.k());
        let operands = Operands { left, weights, epilogue, out };
        let (work, slot_len) = (self.work(weights), self.slot_len(weights));
        // SAFETY: all lengths were checked, and each block goes to one task.
        unsafe {
            match self.method(weights) {
                Method::Bytes(records) => {
                    work.for_each_flushing(exec, slot_len, |block, scratch| {
                        records.multiply(operands, block, scratch);
                    })
                }
                Method::Row => work.for_each_flushing(exec, slot_len, |block, scratch| {
                    floats::multiply_row(operands, block, scratch);
                }),
                Method::Panels(blocking) => blocking.for_each(exec, &|block, scratch| {
                    let (left, right) = (Left::Matrix(left), Right::Blocks(weights));
                    let out_stride = weights.n();
                    Product { blocking, left, right, epilogue, out, origin: 0, out_stride }
                        .run(block, scratch);
                }),
            }
        }
    }
}
