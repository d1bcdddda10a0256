//! Products of `f64` matrices.

use bytemuck::cast_slice_mut;

use crate::axes::element_count;
use crate::exec::even_block;
use crate::isa::dispatch;
use crate::simd::*;
use crate::{Disjoint, Exec, Isa};

/// The rows of a tile.
const ROWS: usize = 6;
/// The columns of a task, which are those of the widest tile.
const COLUMNS: usize = 32;
/// The depth of a panel, which then fills 32 KB of L1.
const DEPTH: usize = 128;
/// The most rows of a task, which share the packing of each panel.
const TASK_ROWS: usize = 32 * ROWS;

/// Products of dense `[batch, m, k]` and `[batch, k, n]` operands, where `k` is not 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DoubleMatmul {
    /// The number of products.
    pub batch: usize,
    /// The rows of a result.
    pub m: usize,
    /// The terms of each sum.
    pub k: usize,
    /// The columns of a result.
    pub n: usize,
}

/// Some rows and columns of one product. Its operands and its result start at their first elements.
#[derive(Clone, Copy)]
struct Block<'a> {
    left: &'a [f64],
    right: &'a [f64],
    out: Disjoint<'a, f64>,
    rows: usize,
    columns: usize,
}

impl DoubleMatmul {
    /// The scratch that a run on `threads` threads needs.
    pub fn scratch_len(&self, threads: usize) -> usize {
        Exec::slots_len(self.panel_floats(), threads)
    }

    fn panel_floats(&self) -> usize {
        2 * self.k.min(DEPTH) * COLUMNS
    }

    /// Fills the dense `[batch, m, n]` tensor `out`.
    pub fn run(&self, isa: Isa, exec: &mut Exec, [left, right]: [&[f64]; 2], out: &mut [f64]) {
        let Self { batch, m, k, n } = *self;
        let lens = [[batch, m, k], [batch, k, n], [batch, m, n]].map(element_count);
        assert!(k > 0 && [left.len(), right.len(), out.len()] == lens, "operands for {self:?}");
        let height = even_block(m, TASK_ROWS).next_multiple_of(ROWS);
        let (down, along, out) = (m.div_ceil(height), n.div_ceil(COLUMNS), Disjoint::new(out));
        exec.for_each(batch * down * along, self.panel_floats(), |task, scratch| {
            let (product, row) = (task / along / down, task / along % down * height);
            let column = task % along * COLUMNS;
            let block = Block {
                left: &left[(product * m + row) * k..],
                right: &right[product * k * n + column..],
                out: out.part((product * m + row) * n + column..lens[2]),
                rows: height.min(m - row),
                columns: COLUMNS.min(n - column),
            };
            // SAFETY: each task has a block of its own.
            dispatch!(isa, simd => unsafe { self.multiply(simd, block, cast_slice_mut(scratch)) });
        });
    }

    /// # Safety
    /// No other task uses the block's part of the result.
    #[inline(always)]
    unsafe fn multiply<S: Simd>(&self, simd: S, block: Block, panel: &mut [f64]) {
        // SAFETY: the caller's contract.
        unsafe {
            // Only the widest vectors come with 32 registers on x86.
            match S::f64s::LEN {
                8 => self.by_tiles::<S, 4>(simd, block, panel),
                _ => self.by_tiles::<S, 2>(simd, block, panel),
            }
        }
    }

    /// [`Self::multiply`], with tiles that are so many vectors wide.
    #[inline(always)]
    unsafe fn by_tiles<S: Simd, const VECTORS: usize>(
        &self,
        simd: S,
        block: Block,
        panel: &mut [f64],
    ) {
        let (Self { k, n, .. }, width) = (*self, VECTORS * S::f64s::LEN);
        for first in (0..k).step_by(DEPTH) {
            for column in (0..block.columns).step_by(width) {
                let (depth, used) = (DEPTH.min(k - first), width.min(block.columns - column));
                let panel = &mut panel[..depth * width];
                for (line, at) in panel.chunks_exact_mut(width).zip(first..) {
                    copy_line(&block.right[at * n + column..][..used], line);
                }
                for top in (0..block.rows).step_by(ROWS) {
                    let mut lines = [block.left; ROWS];
                    for (line, row) in lines.iter_mut().zip(top..) {
                        *line = &block.left[row.min(block.rows - 1) * k + first..][..depth];
                    }
                    for (sums, row) in tile::<S, VECTORS>(simd, lines, panel).into_iter().zip(top..)
                    {
                        if row < block.rows {
                            // SAFETY: the caller's contract.
                            let out = unsafe {
                                block.out.slice(row * n + column..row * n + column + used)
                            };
                            store::<S, VECTORS>(simd, sums, first > 0, out);
                        }
                    }
                }
            }
        }
    }
}

/// Copies `from`, and fills the rest of `to` with zeros.
#[inline(always)]
fn copy_line(from: &[f64], to: &mut [f64]) {
    // The usual case has a constant length.
    if from.len() == to.len() {
        return to.copy_from_slice(from);
    }
    to.fill(0.0);
    to[..from.len()].copy_from_slice(from);
}

#[inline(always)]
fn tile<S: Simd, const VECTORS: usize>(
    simd: S,
    lines: [&[f64]; ROWS],
    panel: &[f64],
) -> [[S::f64s; VECTORS]; ROWS] {
    let (lanes, zeros) = (S::f64s::LEN, [S::f64s::splat(simd, 0.0); VECTORS]);
    let mut sums = [zeros; ROWS];
    for (at, line) in panel.chunks_exact(VECTORS * lanes).enumerate() {
        let mut right = zeros;
        for (vector, values) in right.iter_mut().zip(line.chunks_exact(lanes)) {
            *vector = S::f64s::from_slice(simd, values);
        }
        for row in 0..ROWS {
            let left = S::f64s::splat(simd, lines[row][at]);
            for index in 0..VECTORS {
                sums[row][index] = left.mul_add(right[index], sums[row][index]);
            }
        }
    }
    sums
}

/// Stores the first of `sums` in `out`, or adds them to it.
#[inline(always)]
fn store<S: Simd, const VECTORS: usize>(
    simd: S,
    sums: [S::f64s; VECTORS],
    adds: bool,
    out: &mut [f64],
) {
    let lanes = S::f64s::LEN;
    if out.len() == VECTORS * lanes {
        for (sum, out) in sums.into_iter().zip(out.chunks_exact_mut(lanes)) {
            if adds { sum + S::f64s::from_slice(simd, out) } else { sum }.store_slice(out);
        }
        return;
    }
    let mut all = [0.0; COLUMNS];
    for (sum, place) in sums.into_iter().zip(all.chunks_exact_mut(lanes)) {
        sum.store_slice(place);
    }
    out.iter_mut().zip(all).for_each(|(out, sum)| *out = if adds { *out + sum } else { sum });
}
