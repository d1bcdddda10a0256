//! Products of two operands that are both known only at run time.

use super::Blocks;
use super::epilogue::Epilogue;
use super::matrix::Matrix;
use super::panels::PanelLayout;
use super::product::{Blocking, Left, Product, Right};
use crate::{Disjoint, Exec, Isa};

/// Where the elements of a batch of matrices lie, in elements.
#[derive(Clone, Debug, PartialEq)]
pub struct MatrixStrides {
    /// One for each batch dimension; 0 broadcasts.
    pub batch: Vec<usize>,
    /// From one row to the next.
    pub row: usize,
    /// From one column to the next.
    pub column: usize,
}

/// Multiplies a batch of `m` by `k` matrices by a batch of `k` by `n` ones, into a dense output.
#[derive(Clone, Debug, PartialEq)]
pub struct BatchedMatmul {
    /// The instruction set to run on.
    pub isa: Isa,
    /// The batch dimensions of the output, outermost first.
    pub batch: Vec<usize>,
    /// Rows of the left operand.
    pub m: usize,
    /// Columns of the left operand and rows of the right one.
    pub k: usize,
    /// Columns of the right operand.
    pub n: usize,
    /// The layout of the left operand.
    pub left: MatrixStrides,
    /// The layout of the right operand.
    pub right: MatrixStrides,
    /// How each product is cut.
    pub blocks: Blocks,
}

impl BatchedMatmul {
    /// The scratch that a run on `threads` threads needs.
    pub fn scratch_len(&self, threads: usize) -> usize {
        self.blocking().scratch_len(threads)
    }

    /// Computes `out = epilogue(left * right)`.
    pub fn run(
        &self,
        exec: &mut Exec,
        left: &[f32],
        right: &[f32],
        epilogue: Epilogue,
        out: &mut [f32],
    ) {
        epilogue.check(out.len(), self.batch.iter().product::<usize>() * self.m, self.n);
        let (blocking, out) = (self.blocking(), Disjoint::new(out));
        blocking.for_each(exec, &|block, scratch| {
            let index = block.output;
            let product = Product {
                blocking,
                left: Left::Matrix(self.matrix(left, &self.left, index, [self.m, self.k])),
                right: Right::Matrix(self.matrix(right, &self.right, index, [self.k, self.n])),
                epilogue,
                out,
                origin: index * self.m * self.n,
                out_stride: self.n,
            };
            // SAFETY: all lengths were checked, and each block goes to one task.
            unsafe { product.run(block, scratch) };
        });
    }

    /// The ways to cut it that are worth timing, its own first.
    pub fn candidates(&self) -> Vec<Blocks> {
        self.blocking().candidates()
    }

    fn blocking(&self) -> Blocking {
        let right = PanelLayout { isa: self.isa, depth: self.k, columns: self.n };
        Blocking::new(self.batch.iter().product(), self.m, right)
            .in_place(self.left.column == 1, false)
            .cut_into(self.blocks)
    }

    /// An operand's matrix for item `index` of the batch, checked to be of this `size`.
    fn matrix<'a>(
        &self,
        values: &'a [f32],
        strides: &MatrixStrides,
        mut index: usize,
        size: [usize; 2],
    ) -> Matrix<'a> {
        assert_eq!(strides.batch.len(), self.batch.len(), "number of batch strides");
        let mut start = 0;
        for (len, stride) in self.batch.iter().zip(&strides.batch).rev() {
            start += index % len * stride;
            index /= len;
        }
        let values = values.get(start..).unwrap_or_default();
        let matrix = Matrix { values, row_stride: strides.row, column_stride: strides.column };
        matrix.check(size[0], size[1]);
        matrix
    }
}
