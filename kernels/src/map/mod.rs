//! Any chain of elementwise operators, with broadcasts, as one pass over memory.
//!
//! The output is cut into chunks that fit L1, and each step is a vector loop over a chunk. Every
//! chunk is a box of the same shape, so an input that repeats is expanded once and then reused.

mod affine;
mod bytes;
mod input;
mod ops;
mod program;
mod select;
mod series;
mod zip;

use std::slice;

use crate::axes::{self, Axis};
use crate::exec::{even_block, pieces_per_task};
use crate::simd::MAX_LANES;
use crate::vector::{Mapping, inlined};
use crate::{Disjoint, Exec, Isa};
pub use bytes::ByteMap;
use bytes::Ending;
pub use input::MapInput;
pub use ops::{Binary, Unary};
use program::Pass;
pub use program::{MapStep, Operand};
pub use select::Comparison;
use zip::{Chunk, Zip};

const INPUTS: usize = 8;
/// The most elements in a chunk: several registers and the streams fit a 32 KB L1.
const CHUNK: usize = 1024;
/// And where one loop does it all, so that little has to stay there.
const LONG_CHUNK: usize = 8192;

/// How an input is read over one chunk.
#[derive(Clone, Debug, PartialEq)]
enum Access {
    Uniform,
    Dense,
    /// In place, a row at a time, with this step from each to the next.
    Rows(usize),
    /// Into a register, by these loops.
    Gathered(usize, Vec<Axis<1>>),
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
        Self::with_bytes(dims, input_strides, steps, &[])
    }

    /// Likewise, and lets the inputs with these indices be bytes.
    pub fn with_bytes(
        dims: &[usize],
        input_strides: &[impl AsRef<[usize]>],
        steps: &[MapStep],
        bytes: &[usize],
    ) -> Self {
        assert!(!steps.is_empty() && input_strides.len() <= INPUTS);
        let missing = |x| matches!(x, Operand::Input(index) if index >= input_strides.len());
        assert!(!steps.iter().flat_map(MapStep::operands).any(missing), "a missing input is read");
        let len = axes::element_count(dims.iter().copied());
        let nest = if len == 0 { Vec::new() } else { loop_nest(dims, input_strides) };
        let (step_registers, registers, passes) = program::compile(steps);
        let is_one_loop = Ending::of(&passes).map_or(1, Ending::len) == passes.len();
        let plan = |limit| {
            let (outer, inner, row_len) = split(&nest, limit);
            let (passes, step_registers, chunk_len) =
                (passes.clone(), step_registers.clone(), axes::count(&inner));
            let mut map = Self {
                passes,
                step_registers,
                registers,
                inputs: Vec::new(),
                len,
                outer,
                inner,
                row_len,
                chunk_len,
            };
            for input in 0..input_strides.len() {
                let access = map.access(input, steps, bytes.contains(&input));
                map.inputs.push((access, if len == 0 { 0 } else { axes::reach(&nest, input, 0) }));
            }
            map
        };
        // What is gathered has to stay in L1.
        match plan(if is_one_loop { LONG_CHUNK } else { CHUNK }) {
            map if map.chunk_len > CHUNK && map.registers > registers => {
                plan(CHUNK.max(LONG_CHUNK / 2 / (map.registers - registers)))
            }
            map => map,
        }
    }

    /// How an input is read. One that is gathered is given a register.
    fn access(&mut self, input: usize, steps: &[MapStep], is_bytes: bool) -> Access {
        let is_mapped = steps
            .iter()
            .any(|step| matches!(*step, MapStep::Unary(_, x) if x == Operand::Input(input)));
        let walk = axes::merge(
            self.inner.iter().map(|own| Axis { len: own.len, strides: [own.strides[input]] }),
        );
        match walk[..] {
            [] | [Axis { strides: [0], .. }] => Access::Uniform,
            [Axis { strides: [1], .. }] if !is_bytes => Access::Dense,
            [Axis { strides: [down @ (1..)], .. }, Axis { strides: [1], .. }]
                if self.has_long_rows() && !is_mapped && !is_bytes =>
            {
                Access::Rows(down as usize)
            }
            _ => {
                self.registers += 1;
                Access::Gathered(self.registers - 1, walk)
            }
        }
    }

    /// Whether a chunk is a matrix whose rows waste few lanes.
    fn has_long_rows(&self) -> bool {
        matches!(self.inner[..], [_, Axis { len, .. }] if len % MAX_LANES == 0 || len > 4 * MAX_LANES)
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
                for (index, (input, (access, _))) in inputs.iter().zip(&self.inputs).enumerate() {
                    if let Access::Gathered(register, walk) = access
                        && (gathered[index].0 != starts[index] || gathered[index].1 < len)
                    {
                        let register = &mut registers[register * self.register_len()..][..len];
                        input.gather(isa, walk, starts[index], register);
                        gathered[index] = (starts[index], len);
                    }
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
        // Every input was found to be long enough for all its chunks.
        let in_place = move |index: usize| match inputs[index] {
            MapInput::Floats(all) => all[starts[index]..].as_ptr(),
            _ => panic!("input {index} was not meant to be bytes"),
        };
        let read = inlined!(move |operand| match operand {
            Operand::Constant(value) => Chunk::Uniform(value),
            Operand::Step(step) => Chunk::Dense(result(step)),
            Operand::Input(index) => match self.inputs[index].0 {
                Access::Uniform => Chunk::Uniform(inputs[index].get(starts[index])),
                Access::Dense => Chunk::Dense(in_place(index)),
                Access::Rows(down) => Chunk::Rows(in_place(index), down),
                Access::Gathered(own, _) => Chunk::Dense(register(own)),
            },
        });
        // Of several loops, each that zips fetches the next chunk of one stream, so that memory is never
        // idle. One loop alone is served better by the hardware.
        let dense =
            (0..inputs.len()).filter(|&index| matches!(self.inputs[index].0, Access::Dense));
        let streams = dense.map(in_place).chain([output.cast_const()]);
        let mut upcoming =
            streams.take_while(|_| passes.len() > 1).map(|start| start.wrapping_add(len));
        let columns = self.inner.last().map_or(1, |axis| axis.len);
        for (pass, step) in passes {
            let target = result(*step);
            let mut zip = || Zip { target, len, columns, upcoming: upcoming.next() };
            // SAFETY: registers, inputs that are read in place and the output all have the chunk's
            // elements, and any two of them that are not both inputs are the same or apart.
            unsafe {
                match *pass {
                    Pass::Affine(ref affine) => {
                        let [a, b, c, d] = affine.operands;
                        affine.apply(isa, [read(a), read(b), read(c), read(d)], zip());
                    }
                    Pass::Step(MapStep::Select(test, [a, b, yes, no])) => {
                        test.select(isa, [read(a), read(b), read(yes), read(no)], zip());
                    }
                    Pass::Step(MapStep::Binary(op, a, b)) => {
                        op.apply(isa, [read(a), read(b)], zip())
                    }
                    Pass::Step(MapStep::Unary(op, x)) => {
                        let source = match read(x) {
                            Chunk::Dense(x) => x,
                            Chunk::Uniform(x) => {
                                slice::from_raw_parts_mut(target, len).fill(x);
                                target
                            }
                            Chunk::Rows(..) => unreachable!("what is mapped is gathered"),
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

/// Cuts the innermost axis that overflows [`CHUNK`] into shares of up to `limit` elements. Returns
/// the fields of [`Map`] that say where.
fn split(nest: &[Axis<INPUTS>], limit: usize) -> (Vec<Axis<INPUTS>>, Vec<Axis<INPUTS>>, usize) {
    let at = (0..nest.len()).rfind(|&at| axes::count(&nest[at..]) > CHUNK).unwrap_or(0);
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
