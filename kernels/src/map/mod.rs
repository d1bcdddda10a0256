//! Any chain of elementwise operators, with broadcasts, as one pass over memory.
//!
//! The output is cut into chunks that fit L1, and each step is a vector loop over a chunk. Every
//! chunk is a box of the same shape, so an input that repeats is expanded once and then reused.

mod affine;
mod bytes;
mod input;
mod ops;
mod program;
mod series;

use std::slice;

use crate::axes::{self, Axis};
use crate::exec::{even_block, pieces_per_task};
use crate::simd::MAX_LANES;
use crate::vector::{Mapping, inlined};
use crate::{Disjoint, Exec, Isa};
pub use bytes::ByteMap;
pub use input::MapInput;
use ops::Chunk;
pub use ops::{Binary, Unary};
use program::Pass;
pub use program::{MapStep, Operand};

const INPUTS: usize = 8;
/// The most elements in a chunk: several registers and the streams fit a 32 KB L1.
const CHUNK: usize = 1024;
/// And where one loop does it all, so that little has to stay there.
const LONG_CHUNK: usize = 4096;

/// How an input is read over one chunk.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Access {
    Uniform,
    Dense,
    /// Adjacent bytes.
    Converted {
        register: usize,
    },
    Gathered {
        register: usize,
    },
}

/// A small program of elementwise `f32` operators over broadcast inputs.
#[derive(Clone, Debug, PartialEq)]
pub struct Map {
    passes: Vec<(Pass, usize)>,
    step_registers: Vec<usize>,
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
        let (step_registers, mut registers) = program::assign_registers(steps);
        let passes = program::passes(steps);
        let is_one_loop = passes.len() == 1 || bytes::is_only_quantizing(&passes);

        let len = axes::element_count(dims.iter().copied());
        let nest = if len == 0 { Vec::new() } else { loop_nest(dims, input_strides) };
        let (outer, inner, row_len) = split(&nest, if is_one_loop { LONG_CHUNK } else { CHUNK });
        let input = |input| {
            let reach = if len == 0 { 0 } else { axes::reach(&nest, input, 0) };
            let alone =
                |axis: &Axis<INPUTS>| Axis { len: axis.len, strides: [axis.strides[input]] };
            match axes::merge(inner.iter().map(alone))[..] {
                [] | [Axis { strides: [0], .. }] => (Access::Uniform, reach),
                [Axis { strides: [1], .. }] => (Access::Dense, reach),
                _ => {
                    registers += 1;
                    (Access::Gathered { register: registers - 1 }, reach)
                }
            }
        };
        let inputs = (0..input_strides.len()).map(input).collect();
        let chunk_len = axes::count(&inner);
        Self { passes, step_registers, registers, inputs, len, outer, inner, row_len, chunk_len }
    }

    /// Lets an input be bytes.
    pub fn with_bytes(mut self, input: usize) -> Self {
        if self.inputs[input].0 == Access::Dense {
            self.inputs[input].0 = Access::Converted { register: self.registers };
            self.registers += 1;
        }
        self
    }

    /// The scratch that a run on `threads` threads needs.
    pub fn scratch_len(&self, threads: usize) -> usize {
        Exec::slots_len(self.registers * self.register_len(), threads)
    }

    /// Evaluates the steps for every element of `output`.
    pub fn run(&self, isa: Isa, exec: &mut Exec, inputs: &[MapInput], output: &mut [f32]) {
        self.for_each_chunk(isa, exec, inputs, output, |starts, registers, output| {
            _ = self.evaluate(isa, &self.passes, inputs, starts, registers, output);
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
                    let whole;
                    let (nest, register) = match access {
                        Access::Uniform | Access::Dense => continue,
                        _ if gathered[index].0 == starts[index] && gathered[index].1 >= len => {
                            continue;
                        }
                        Access::Converted { register } => {
                            whole = [Axis { len, strides: [1; INPUTS] }];
                            (&whole[..], register)
                        }
                        Access::Gathered { register } => (&self.inner[..], register),
                    };
                    let register = &mut registers[register * self.register_len()..][..len];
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

    /// Runs the first `passes` over one chunk, whose inputs begin at `starts`. It gives the way to
    /// what later ones would read.
    fn evaluate(
        &self,
        isa: Isa,
        passes: &[(Pass, usize)],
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
        let in_place = move |index: usize| match inputs[index] {
            MapInput::Floats(all) => all[starts[index]..][..len].as_ptr(),
            _ => panic!("input {index} was not meant to be bytes"),
        };
        // Each loop of several operands fetches the next chunk of one stream, so that memory is never idle.
        let dense = (0..inputs.len()).filter(|&index| self.inputs[index].0 == Access::Dense);
        let mut upcoming =
            dense.map(in_place).chain([output.cast_const()]).map(|start| start.wrapping_add(len));
        let read = inlined!(move |operand| match operand {
            Operand::Constant(value) => Chunk::Uniform(value),
            Operand::Step(step) => Chunk::Dense(result(step)),
            Operand::Input(index) => match self.inputs[index].0 {
                Access::Uniform => Chunk::Uniform(inputs[index].get(starts[index])),
                Access::Dense => Chunk::Dense(in_place(index)),
                Access::Converted { register: own } | Access::Gathered { register: own } =>
                    Chunk::Dense(register(own)),
            },
        });
        for (pass, step) in passes {
            let target = result(*step);
            // SAFETY: registers, dense inputs and the output all have `len` elements, and any two
            // of them are the same or apart.
            unsafe {
                match *pass {
                    Pass::Affine(ref affine) => {
                        let ([a, b, c, d], upcoming) =
                            (affine.operands, upcoming.next().unwrap_or(target));
                        affine.apply(
                            isa,
                            [read(a), read(b), read(c), read(d)],
                            target,
                            len,
                            upcoming,
                        );
                    }
                    Pass::Step(MapStep::Binary(op, a, b)) => {
                        let upcoming = upcoming.next().unwrap_or(target);
                        op.apply(isa, [read(a), read(b)], target, len, upcoming);
                    }
                    Pass::Step(MapStep::Unary(op, x)) => {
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
fn split(nest: &[Axis<INPUTS>], limit: usize) -> (Vec<Axis<INPUTS>>, Vec<Axis<INPUTS>>, usize) {
    let at = (0..nest.len()).rfind(|&at| axes::count(&nest[at..]) > limit).unwrap_or(0);
    let (mut outer, mut inner) = (nest[..at].to_vec(), nest[at..].to_vec());
    let row_len = axes::count(&inner);
    if let Some(axis) = inner.first_mut() {
        let within = row_len / axis.len;
        let share = even_block(axis.len, limit / within);
        // Whole vectors, where the axis is cut element by element.
        let share = if within == 1 { share.next_multiple_of(16).min(axis.len) } else { share };
        let strides = axis.strides.map(|stride| stride.wrapping_mul(share as isize));
        outer.push(Axis { len: axis.len.div_ceil(share), strides });
        axis.len = share;
    }
    (outer, inner, row_len)
}
