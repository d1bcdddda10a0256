//! Any chain of elementwise operators, with broadcasts, as one pass over memory.
//!
//! The output is cut into chunks that fit L1, and each step is a vector loop over a chunk. Every
//! chunk is a box of the same shape, so an input that repeats is expanded once and then reused.

mod bytes;
mod input;
mod ops;
mod program;
mod series;

use std::slice;

use crate::axes::{self, Axis};
use crate::exec::{even_block, pieces_per_task};
use crate::simd::MAX_LANES;
use crate::vector::Mapping;
use crate::{Disjoint, Exec, Isa};
pub use bytes::ByteMap;
pub use input::MapInput;
use ops::Chunk;
pub use ops::{Binary, Unary};
pub use program::{MapStep, Operand};

const INPUTS: usize = 8;
/// The most elements in a chunk: several registers and the streams fit a 32 KB L1.
const CHUNK: usize = 1024;

/// How an input is read over one chunk.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Access {
    Uniform,
    /// Floats are read in place.
    Dense,
    Gathered,
}

/// A small program of elementwise `f32` operators over broadcast inputs.
#[derive(Clone, Debug, PartialEq)]
pub struct Map {
    steps: Vec<MapStep>,
    step_registers: Vec<usize>,
    /// Each input has one, and those of the steps follow.
    registers: usize,
    /// Each input's access, and the least length of its slice.
    inputs: Vec<(Access, usize)>,
    len: usize,
    /// The loops around a chunk. The last one steps from chunk to chunk along the split axis.
    outer: Vec<Axis<INPUTS>>,
    /// The loops of a whole chunk. The first one is its share of the split axis.
    inner: Vec<Axis<INPUTS>>,
    /// Elements in the split axis and all within it.
    row_len: usize,
    chunk_len: usize,
}

impl Map {
    /// The most inputs of one map.
    pub const MAX_INPUTS: usize = INPUTS;

    /// Plans `steps`, the last of which gives a dense output of `dims`.
    ///
    /// Each input has a stride, in elements, for each of `dims`; 0 broadcasts.
    ///
    /// # Panics
    /// Without steps, with too many inputs, or if a step reads what does not exist yet.
    pub fn new(dims: &[usize], input_strides: &[impl AsRef<[usize]>], steps: &[MapStep]) -> Self {
        assert!(!steps.is_empty() && input_strides.len() <= INPUTS);
        let missing = |x| matches!(x, Operand::Input(index) if index >= input_strides.len());
        assert!(!steps.iter().flat_map(MapStep::operands).any(missing), "a missing input is read");
        let (mut step_registers, registers) = program::assign_registers(steps);
        step_registers.iter_mut().for_each(|register| *register += input_strides.len());
        let registers = registers + input_strides.len();

        let len = axes::element_count(dims.iter().copied());
        let nest = if len == 0 { Vec::new() } else { loop_nest(dims, input_strides) };
        let (outer, inner, row_len) = split(&nest);
        let input = |input| {
            let reach = if len == 0 { 0 } else { axes::reach(&nest, input, 0) };
            let alone =
                |axis: &Axis<INPUTS>| Axis { len: axis.len, strides: [axis.strides[input]] };
            match axes::merge(inner.iter().map(alone))[..] {
                [] | [Axis { strides: [0], .. }] => (Access::Uniform, reach),
                [Axis { strides: [1], .. }] => (Access::Dense, reach),
                _ => (Access::Gathered, reach),
            }
        };
        let inputs = (0..input_strides.len()).map(input).collect();
        let (steps, chunk_len) = (steps.to_vec(), axes::count(&inner));
        Self { steps, step_registers, registers, inputs, len, outer, inner, row_len, chunk_len }
    }

    /// The scratch that a run on `threads` threads needs.
    pub fn scratch_len(&self, threads: usize) -> usize {
        Exec::slots_len(self.registers * self.register_len(), threads)
    }

    /// Evaluates the steps for every element of `output`.
    pub fn run(&self, isa: Isa, exec: &mut Exec, inputs: &[MapInput], output: &mut [f32]) {
        self.for_each_chunk(isa, exec, inputs, output, |starts, registers, output| {
            _ = self.evaluate(isa, &self.steps, inputs, starts, registers, output);
        });
    }

    /// Calls `body(starts of the inputs, registers, chunk)` once the chunk's inputs are gathered.
    fn for_each_chunk<T: Send>(
        &self,
        isa: Isa,
        exec: &mut Exec,
        inputs: &[MapInput],
        output: &mut [T],
        body: impl Fn(&[usize; INPUTS], &mut [f32], &mut [T]) + Sync,
    ) {
        assert_eq!((inputs.len(), output.len()), (self.inputs.len(), self.len));
        for (input, &(_, reach)) in inputs.iter().zip(&self.inputs) {
            assert!(input.len() >= reach, "an input of {} elements for {reach}", input.len());
        }
        let chunks_per_row = self.row_len.div_ceil(self.chunk_len);
        let chunks = self.len / self.row_len * chunks_per_row;
        let per_task = pieces_per_task(self.chunk_len);
        let output = Disjoint::new(output);
        let per_slot = self.registers * self.register_len();
        exec.for_each(chunks.div_ceil(per_task), per_slot, |task, registers| {
            let mut gathered = [(0, 0); INPUTS];
            let (first, (mut start, mut within, mut starts)) =
                (task * per_task, (0, self.row_len, [0; INPUTS]));
            for chunk in first..chunks.min(first + per_task) {
                // Along a row, each chunk follows from the one before it, with no divisions.
                (start, within) = (start + self.chunk_len, within + self.chunk_len);
                if let Some(along) = self.outer.last().filter(|_| within < self.row_len) {
                    starts = std::array::from_fn(|at| starts[at] + along.strides[at] as usize);
                } else {
                    within = chunk % chunks_per_row * self.chunk_len;
                    start = chunk / chunks_per_row * self.row_len + within;
                    starts = axes::offsets(&self.outer, chunk).map(|offset| offset as usize);
                }
                let len = self.chunk_len.min(self.row_len - within);
                for (index, (&input, &(access, _))) in inputs.iter().zip(&self.inputs).enumerate() {
                    let whole = [Axis { len, strides: [1; INPUTS] }];
                    let nest = match (access, input) {
                        (Access::Uniform, _) | (Access::Dense, MapInput::Floats(_)) => continue,
                        _ if gathered[index].0 == starts[index] && gathered[index].1 >= len => {
                            continue;
                        }
                        (Access::Dense, _) => &whole[..],
                        (Access::Gathered, _) => &self.inner,
                    };
                    let register = &mut registers[index * self.register_len()..][..len];
                    input.gather(isa, (nest, index), starts[index], register);
                    gathered[index] = (starts[index], len);
                }
                // SAFETY: each chunk belongs to one task.
                body(&starts, registers, unsafe { output.slice(start..start + len) });
            }
        });
    }

    fn register_len(&self) -> usize {
        self.chunk_len.next_multiple_of(4 * MAX_LANES)
    }

    /// Runs the first `steps` over one chunk, whose inputs begin at `starts`. It gives the way to
    /// what later steps would read.
    fn evaluate(
        &self,
        isa: Isa,
        steps: &[MapStep],
        inputs: &[MapInput],
        starts: &[usize; INPUTS],
        registers: &mut [f32],
        output: &mut [f32],
    ) -> impl Fn(Operand) -> Chunk {
        let (len, output, registers) = (output.len(), output.as_mut_ptr(), registers.as_mut_ptr());
        let register = move |index: usize| registers.wrapping_add(index * self.register_len());
        let result = move |step: usize| {
            self.step_registers.get(step).map_or(output, |&index| register(index))
        };
        let in_place = move |index: usize| match (self.inputs[index].0, inputs[index]) {
            (Access::Dense, MapInput::Floats(all)) => Some(all[starts[index]..][..len].as_ptr()),
            _ => None,
        };
        // Each binary step fetches the next chunk of one stream, so that memory is never idle.
        let streams = (0..inputs.len()).filter_map(in_place).chain([output.cast_const()]);
        let mut upcoming = streams.map(|start| start.wrapping_add(len));
        let read = move |operand| match operand {
            Operand::Constant(value) => Chunk::Uniform(value),
            Operand::Step(step) => Chunk::Dense(result(step)),
            Operand::Input(index) if self.inputs[index].0 == Access::Uniform => {
                Chunk::Uniform(inputs[index].get(starts[index]))
            }
            Operand::Input(index) => Chunk::Dense(in_place(index).unwrap_or(register(index))),
        };
        for (index, &step) in steps.iter().enumerate() {
            let target = result(index);
            // SAFETY: registers, dense inputs and the output all have `len` elements, and any two
            // of them are the same or apart.
            unsafe {
                match step {
                    MapStep::Binary(op, a, b) => {
                        let upcoming = upcoming.next().unwrap_or(target);
                        op.apply(isa, [read(a), read(b)], target, len, upcoming);
                    }
                    MapStep::Unary(op, x) => {
                        let source = match read(x) {
                            Chunk::Dense(x) => x,
                            Chunk::Uniform(x) => {
                                slice::from_raw_parts_mut(target, len).fill(x);
                                target
                            }
                        };
                        op.map(isa, Mapping::new(source, target, len));
                    }
                }
            }
        }
        read
    }
}

fn loop_nest(dims: &[usize], input_strides: &[impl AsRef<[usize]>]) -> Vec<Axis<INPUTS>> {
    let mut nest: Vec<_> = dims.iter().map(|&len| Axis { len, ..Axis::ONCE }).collect();
    for (input, strides) in input_strides.iter().enumerate() {
        assert_eq!(strides.as_ref().len(), dims.len(), "the strides of input {input}");
        for (axis, &stride) in nest.iter_mut().zip(strides.as_ref()) {
            axis.strides[input] = isize::try_from(stride).expect("a stride fits a slice");
        }
    }
    axes::merge(nest)
}

/// Cuts the innermost axis that overflows a chunk. Returns the fields of [`Map`] that say where.
fn split(nest: &[Axis<INPUTS>]) -> (Vec<Axis<INPUTS>>, Vec<Axis<INPUTS>>, usize) {
    let at = (0..nest.len()).rfind(|&at| axes::count(&nest[at..]) > CHUNK).unwrap_or(0);
    let (mut outer, mut inner) = (nest[..at].to_vec(), nest[at..].to_vec());
    let row_len = axes::count(&inner);
    if let Some(axis) = inner.first_mut() {
        let within = row_len / axis.len;
        let share = even_block(axis.len, CHUNK / within);
        // Whole vectors, where the axis is cut element by element.
        let share = if within == 1 { share.next_multiple_of(16).min(axis.len) } else { share };
        let strides = axis.strides.map(|stride| stride.wrapping_mul(share as isize));
        outer.push(Axis { len: axis.len.div_ceil(share), strides });
        axis.len = share;
    }
    (outer, inner, row_len)
}
