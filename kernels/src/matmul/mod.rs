//! Matrix products.
//!
//! `tile` is the register kernel, `product` blocks it for the caches, and `grid` cuts the output
//! into tasks. Convolutions are built on the same three.

mod batched;
pub(crate) mod bfloats;
mod blocks;
pub(crate) mod claims;
mod doubles;
pub(crate) mod epilogue;
pub(crate) mod grid;
pub(crate) mod matrix;
mod packed;
pub(crate) mod panels;
pub(crate) mod product;
pub(crate) mod stored;
pub(crate) mod tile;
pub(crate) mod tiling;

pub use batched::{BatchedMatmul, MatrixStrides};
pub use blocks::Blocks;
pub use doubles::DoubleMatmul;
pub use epilogue::Epilogue;
pub use grid::Load;
use matrix::Matrix;
pub use packed::PackedMatrix;
use product::{Blocking, Left, Product};
pub use stored::Precision;
use stored::Stored;

use crate::{Disjoint, Exec, Target, Values, Windows};

/// Multiplies an `m` by `k` matrix by a [`PackedMatrix`], into a dense output.
#[derive(Clone, Debug, PartialEq)]
pub struct Matmul {
    /// Rows of the left operand.
    pub m: usize,
    /// The distance between those rows, each of which is contiguous.
    pub row_stride: usize,
    /// How it is cut.
    pub blocks: Blocks,
}

impl Matmul {
    /// The scratch that a run on `threads` threads needs.
    pub fn scratch_len(&self, weights: &PackedMatrix, threads: usize) -> usize {
        match &weights.values {
            Stored::Bfloats(words) => {
                words.scratch_len(self.windows(weights), self.blocks, threads)
            }
            _ => self.blocking(weights).scratch_len(threads),
        }
    }

    /// How a run loads `threads` threads.
    pub fn load(&self, weights: &PackedMatrix, threads: usize) -> Load {
        match &weights.values {
            Stored::Bfloats(words) => {
                words.blocking(self.windows(weights), self.blocks).work().load(threads)
            }
            _ => self.blocking(weights).work().load(threads),
        }
    }

    /// The ways to cut it that are worth timing, its own first.
    pub fn candidates(&self, weights: &PackedMatrix) -> Vec<Blocks> {
        self.blocking(weights).candidates()
    }

    fn windows(&self, weights: &PackedMatrix) -> Windows {
        Windows::of_rows(self.m, weights.k(), self.row_stride)
    }

    fn blocking(&self, weights: &PackedMatrix) -> Blocking {
        let has_panels = weights.values.precision() == Precision::F32;
        Blocking::new(1, self.m, weights.layout).in_place(true, has_panels).cut_into(self.blocks)
    }

    /// Computes `out = epilogue(left * weights)`, in forms that the weights [take](PackedMatrix::takes).
    pub fn run(
        &self,
        exec: &mut Exec,
        left: Values,
        weights: &PackedMatrix,
        epilogue: Epilogue,
        out: Target,
    ) {
        epilogue.check(out.len(), self.m, weights.n());
        if let Stored::Bfloats(words) = &weights.values {
            let left = (left, self.windows(weights), self.blocks);
            // SAFETY: the output is borrowed whole.
            return unsafe { words.multiply(exec, left, epilogue, (out.share(), weights.n())) };
        }
        let (left, out) =
            (Matrix::by_rows(left.floats(), self.row_stride), Disjoint::new(out.floats()));
        left.check(self.m, weights.k());
        let blocking = self.blocking(weights);
        blocking.for_each(exec, &|block, scratch| {
            let product = Product {
                blocking,
                left: Left::Matrix(left),
                right: weights.values.operand(0),
                epilogue,
                out,
                origin: 0,
                out_stride: weights.n(),
            };
            // SAFETY: all lengths were checked, and each block goes to one task.
            unsafe { product.run(block, scratch) };
        });
    }
}
