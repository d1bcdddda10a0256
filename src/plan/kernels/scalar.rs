//! Elementwise work for which there is no vector kernel, on any element type but strings.

use std::iter;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use odla_kernels::Exec;
use smallvec::SmallVec;

use crate::error::Result;
use crate::graph::primitive::{Binary, Cast, Unary};
use crate::plan::Kernel;
use crate::tensor::{DType, Shape};

/// The function of a [`ScalarMap`].
#[derive(Clone, Copy, Debug)]
pub enum ScalarOp {
    /// Of one operand.
    Unary(Unary),
    /// Of two.
    Binary(Binary),
    /// Of a condition and two choices.
    Select,
}

/// Applies one function to strided operands, row by row.
#[derive(Clone, Debug)]
pub struct ScalarMap {
    /// The function.
    pub op: ScalarOp,
    /// The shape of the result, which has an axis and is not empty.
    pub shape: Shape,
    /// The element type of the result.
    pub dtype: DType,
    /// The element type and the strides of each operand.
    pub operands: SmallVec<[(DType, Shape); 3]>,
}

/// One row of an operand.
#[derive(Clone, Copy)]
struct Row<'a> {
    dtype: DType,
    bytes: &'a [u8],
    step: usize,
}

impl ScalarMap {
    fn row<'a>(&self, inputs: &[&'a [u8]], operand: usize, mut row: usize) -> Row<'a> {
        let (dtype, strides) = &self.operands[operand];
        let mut start = 0;
        for (&size, stride) in self.shape.iter().zip(strides).rev().skip(1) {
            start += row % size * stride;
            row /= size;
        }
        let bytes = &inputs[operand][start * dtype.size()..];
        Row { dtype: *dtype, bytes, step: strides[strides.len() - 1] }
    }
}

fn select<T: Pod>([condition, a, b]: [Row; 3], out: &mut [u8]) {
    let (yes, no): (&[T], &[T]) = (cast_slice(a.bytes), cast_slice(b.bytes));
    let (holds, out) = (condition.bytes, cast_slice_mut::<_, T>(out));
    // Where a mask fills a dense operand, the loop has no checks, and so uses vectors.
    match [condition.step, a.step, b.step] {
        [1, 0, 1] => choose(out, holds.iter(), iter::repeat(&yes[0]), no.iter()),
        [1, 1, 0] => choose(out, holds.iter(), yes.iter(), iter::repeat(&no[0])),
        [1, 1, 1] => choose(out, holds.iter(), yes.iter(), no.iter()),
        _ => choose(out, strided(holds, condition), strided(yes, a), strided(no, b)),
    }
}

fn strided<'a, T>(
    values: &'a [T],
    Row { step, .. }: Row,
) -> impl Iterator<Item = &'a T> + use<'a, T> {
    (0..).map(move |at| &values[at * step])
}

fn choose<'a, T: Pod>(
    out: &mut [T],
    holds: impl Iterator<Item = &'a u8>,
    yes: impl Iterator<Item = &'a T>,
    no: impl Iterator<Item = &'a T>,
) {
    for (((out, &holds), &yes), &no) in out.iter_mut().zip(holds).zip(yes).zip(no) {
        *out = if holds != 0 { yes } else { no };
    }
}

impl Kernel for ScalarMap {
    fn name(&self) -> String {
        format!("scalar {:?}", self.op)
    }

    fn run(&self, _: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let (dtype, width) = (self.dtype, self.shape[self.shape.len() - 1]);
        let read = |row: Row, at: usize| row.dtype.read(row.bytes, at * row.step);
        for (index, out) in outputs[0].chunks_exact_mut(width * dtype.size()).enumerate() {
            let row = |operand| self.row(inputs, operand, index);
            match self.op {
                ScalarOp::Unary(op) => {
                    let x = row(0);
                    (0..width).for_each(|at| dtype.write(out, at, op.apply(read(x, at))));
                }
                ScalarOp::Binary(op) => {
                    let (a, b) = (row(0), row(1));
                    for at in 0..width {
                        dtype.write(out, at, op.apply(read(a, at), read(b, at))?);
                    }
                }
                ScalarOp::Select => match dtype.size() {
                    1 => select::<u8>([0, 1, 2].map(row), out),
                    2 => select::<u16>([0, 1, 2].map(row), out),
                    4 => select::<u32>([0, 1, 2].map(row), out),
                    _ => select::<u64>([0, 1, 2].map(row), out),
                },
            }
        }
        Ok(())
    }
}

/// Converts a dense operand to another element type.
#[derive(Clone, Debug)]
pub struct Convert {
    /// The element type of the operand.
    pub from: DType,
    /// The conversion.
    pub cast: Cast,
}

impl Kernel for Convert {
    fn name(&self) -> String {
        "cast".into()
    }

    fn run(&self, _: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        self.cast.convert(self.from, inputs[0], outputs[0]);
        Ok(())
    }
}
