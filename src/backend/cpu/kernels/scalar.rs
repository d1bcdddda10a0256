//! Elementwise work for which there is no vector kernel, on any element type but strings.

use std::hint::select_unpredictable;
use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use odla_kernels::{Exec, vectorized};
use smallvec::SmallVec;

use super::failure::FirstFailure;
use crate::backend::cpu::Kernel;
use crate::error::Result;
use crate::graph::primitive::{Binary, Cast, Unary};
use crate::tensor::{DType, Shape};

/// The elements that one loop works on. With three operands of the widest type, they fit L1.
const CHUNK: usize = 512;
/// The elements of a task: some microseconds of work for the quickest loops.
const TASK: usize = 32 * CHUNK;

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

/// Applies one function to strided operands, a chunk at a time.
#[derive(Clone, Debug)]
pub struct ScalarMap {
    op: ScalarOp,
    dtype: DType,
    operands: SmallVec<[Operand; 3]>,
    /// The floats of scratch that take a chunk of one operand, or 0 if all are dense.
    spare_len: usize,
}

/// Where the elements of an operand lie, in the order of the result's.
#[derive(Clone, Debug)]
struct Operand {
    dtype: DType,
    /// The length and the stride of the innermost loop.
    row: (usize, usize),
    /// Those of the loops around it, from the inside out.
    outer: SmallVec<[(usize, usize); 3]>,
}

impl Operand {
    fn new(dtype: DType, shape: &[usize], strides: &[usize]) -> Self {
        let mut outer = SmallVec::<[(usize, usize); 3]>::new();
        for (&len, &stride) in shape.iter().zip(strides).rev().filter(|(len, _)| **len != 1) {
            match outer.last_mut() {
                Some((inner, step)) if *inner * *step == stride => *inner *= len,
                _ => outer.push((len, stride)),
            }
        }
        let row = if outer.is_empty() { (1, 1) } else { outer.remove(0) };
        Self { dtype, row, outer }
    }

    fn is_dense(&self) -> bool {
        self.outer.is_empty() && self.row.1 == 1
    }

    /// The elements at `positions` of the result, side by side: where they lie, or else in `spare`,
    /// which is `fresh` unless it holds the chunk before.
    fn chunk<'a>(
        &self,
        bytes: &'a [u8],
        positions: Range<usize>,
        spare: &'a mut [u8],
        fresh: bool,
    ) -> &'a [u8] {
        let size = self.dtype.size();
        if self.is_dense() {
            return &bytes[positions.start * size..positions.end * size];
        }
        let spare = &mut spare[..positions.len() * size];
        let is_uniform = self.outer.is_empty() && self.row.1 == 0;
        match size {
            _ if is_uniform && !fresh => {}
            1 => self.gather::<u8>(bytes, positions.start, spare),
            2 => self.gather::<u16>(bytes, positions.start, spare),
            4 => self.gather::<u32>(bytes, positions.start, spare),
            _ => self.gather::<u64>(bytes, positions.start, spare),
        }
        spare
    }

    /// Fills `target` with the elements from position `first` of the result on.
    fn gather<T: Pod>(&self, source: &[u8], first: usize, target: &mut [u8]) {
        let (source, mut target): (&[T], &mut [T]) = (cast_slice(source), cast_slice_mut(target));
        let (width, step) = self.row;
        let (mut row, mut column) = (first / width, first % width);
        while !target.is_empty() {
            let run;
            (run, target) = target.split_at_mut(target.len().min(width - column));
            let source = &source[self.row_start(row) + column * step..];
            match step {
                0 => run.fill(source[0]),
                1 => run.copy_from_slice(&source[..run.len()]),
                _ => run.iter_mut().enumerate().for_each(|(at, x)| *x = source[at * step]),
            }
            (row, column) = (row + 1, 0);
        }
    }

    fn row_start(&self, mut row: usize) -> usize {
        let mut start = 0;
        for &(len, stride) in &self.outer {
            start += row % len * stride;
            row /= len;
        }
        start
    }
}

impl ScalarMap {
    /// The map to a result of `dtype` and `shape`, from operands with those types and strides.
    pub fn new(
        op: ScalarOp,
        dtype: DType,
        shape: &[usize],
        operands: impl Iterator<Item = (DType, Shape)>,
    ) -> Self {
        let operands: SmallVec<[Operand; 3]> =
            operands.map(|(dtype, strides)| Operand::new(dtype, shape, &strides)).collect();
        let spare_len = match operands.iter().all(Operand::is_dense) {
            true => 0,
            false => CHUNK.min(shape.iter().product()) * (size_of::<u64>() / size_of::<f32>()),
        };
        Self { op, dtype, operands, spare_len }
    }

    fn slot_len(&self) -> usize {
        self.operands.len() * self.spare_len
    }

    /// Computes the part of the result that starts at position `first`.
    fn run_task(
        &self,
        inputs: &[&[u8]],
        first: usize,
        out: &mut [u8],
        scratch: &mut [f32],
    ) -> Result<()> {
        let (size, dtype) = (self.dtype.size(), |at: usize| self.operands[at].dtype);
        let chunk = if self.spare_len == 0 { TASK } else { CHUNK };
        for (index, out) in out.chunks_mut(chunk * size).enumerate() {
            let start = first + index * chunk;
            let positions = start..start + out.len() / size;
            let mut spares = scratch.chunks_mut(self.spare_len.max(1)).map(cast_slice_mut);
            let mut read = |at: usize| {
                let spare = spares.next().unwrap_or_default();
                self.operands[at].chunk(inputs[at], positions.clone(), spare, index == 0)
            };
            match self.op {
                ScalarOp::Unary(op) => op.apply_all(dtype(0), read(0), out),
                ScalarOp::Binary(op) => op.apply_all([0, 1].map(dtype), [0, 1].map(read), out)?,
                ScalarOp::Select => match size {
                    1 => select::<u8>([0, 1, 2].map(read), out),
                    2 => select::<u16>([0, 1, 2].map(read), out),
                    4 => select::<u32>([0, 1, 2].map(read), out),
                    _ => select::<u64>([0, 1, 2].map(read), out),
                },
            }
        }
        Ok(())
    }
}

fn select<T: Pod>([holds, yes, no]: [&[u8]; 3], out: &mut [u8]) {
    let choices = cast_slice::<_, T>(yes).iter().zip(cast_slice(no));
    vectorized!(for ((out, &holds), (&yes, &no)) in
        cast_slice_mut(out).iter_mut().zip(holds).zip(choices)
    {
        *out = select_unpredictable(holds != 0, yes, no);
    });
}

impl Kernel for ScalarMap {
    fn name(&self) -> String {
        format!("scalar {:?}", self.op)
    }

    fn scratch_len(&self, threads: usize) -> usize {
        Exec::slots_len(self.slot_len(), threads)
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let failure = FirstFailure::default();
        let task_len = TASK * self.dtype.size();
        exec.for_each_chunk(outputs[0], task_len, self.slot_len(), |task, out, scratch| {
            if let Err(error) = self.run_task(inputs, task * TASK, out, scratch) {
                failure.note(task, error);
            }
        });
        failure.into_result()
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

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let (from, to) = (self.from.size(), self.cast.to.size());
        exec.for_each_chunk(outputs[0], TASK * to, 0, |task, out, _| {
            let source = &inputs[0][task * TASK * from..][..out.len() / to * from];
            self.cast.convert(self.from, source, out);
        });
        Ok(())
    }
}
