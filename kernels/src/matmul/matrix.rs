//! A view of a matrix with any strides, and the copies that put blocks of it in order.

use std::ops::Range;

use crate::Isa;
use crate::copy::transpose;
use crate::isa::dispatch;
use crate::raw::{read_some, write_some};
use crate::simd::*;

/// Element `(row, column)` is `values[row * row_stride + column * column_stride]`.
#[derive(Clone, Copy)]
pub(crate) struct Matrix<'a> {
    pub values: &'a [f32],
    pub row_stride: usize,
    pub column_stride: usize,
}

impl<'a> Matrix<'a> {
    /// A matrix whose rows are contiguous.
    pub fn by_rows(values: &'a [f32], row_stride: usize) -> Self {
        Self { values, row_stride, column_stride: 1 }
    }

    /// The part of the matrix from an element on.
    pub fn from(&self, row: usize, column: usize) -> Self {
        let start = row * self.row_stride + column * self.column_stride;
        Self { values: self.values.get(start..).unwrap_or_default(), ..*self }
    }

    /// Panics unless the values hold a matrix of this size.
    pub fn check(&self, rows: usize, columns: usize) {
        if rows > 0 && columns > 0 {
            let down = (rows - 1).saturating_mul(self.row_stride);
            let last = (columns - 1).saturating_mul(self.column_stride).saturating_add(down);
            assert!(last < self.values.len(), "{} values for index {last}", self.values.len());
        }
    }

    /// Copies a block to the start of `to`, with contiguous rows that are `stride` apart.
    pub fn copy_block(
        &self,
        isa: Isa,
        rows: Range<usize>,
        columns: Range<usize>,
        to: &mut [f32],
        stride: usize,
    ) {
        if rows.is_empty() || columns.is_empty() {
            return;
        }
        let block = self.from(rows.start, columns.start);
        let size = [rows.len(), columns.len()];
        match (self.row_stride, self.column_stride) {
            (_, 1) => dispatch!(isa, simd => block.copy_rows(simd, size, to, stride)),
            (1, _) => transpose(isa, size.into(), (block.values, self.column_stride), (to, stride)),
            _ => block.gather(size, to, stride),
        }
    }

    /// Copies from contiguous rows.
    #[inline(always)]
    pub fn copy_rows<S: Simd>(
        &self,
        simd: S,
        [rows, columns]: [usize; 2],
        to: &mut [f32],
        stride: usize,
    ) {
        let lanes = S::f32s::LEN;
        Matrix { column_stride: 1, ..*self }.check(rows, columns);
        Matrix::by_rows(to, stride).check(rows, columns);
        let (from, to) = (self.values.as_ptr(), to.as_mut_ptr());
        // SAFETY: both were checked above. The last vector of a row overlaps the one before it.
        unsafe {
            macro_rules! copy {
                ($row:expr, $column:expr, $len:expr) => {
                    let value = read_some(simd, from.add($row * self.row_stride + $column), $len);
                    write_some(simd, value, to.add($row * stride + $column), $len);
                };
            }
            if columns < lanes {
                for row in 0..rows {
                    copy!(row, 0, columns);
                }
            } else if columns <= 2 * lanes {
                for row in 0..rows {
                    copy!(row, 0, lanes);
                    copy!(row, columns - lanes, lanes);
                }
            } else if columns <= 4 * lanes {
                // The longer loop goes inside.
                for column in (0..columns).step_by(lanes) {
                    for row in 0..rows {
                        copy!(row, column.min(columns - lanes), lanes);
                    }
                }
            } else {
                for row in 0..rows {
                    for column in (0..columns).step_by(lanes) {
                        copy!(row, column.min(columns - lanes), lanes);
                    }
                }
            }
        }
    }

    fn gather(&self, [rows, columns]: [usize; 2], to: &mut [f32], stride: usize) {
        for row in 0..rows {
            for column in 0..columns {
                to[row * stride + column] =
                    self.values[row * self.row_stride + column * self.column_stride];
            }
        }
    }
}
