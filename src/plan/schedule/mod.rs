//! Scheduling: puts lowered steps in order, trades time for memory if asked to, and places buffers.
//!
//! Each of these rewrites a list of steps. A recomputation is the same kernel again, into a buffer
//! of its own, and a spill is a step like any other, so the runner knows nothing of them.

mod budget;
mod checkpoints;
mod eviction;
mod gaps;
mod order;
mod placement;
mod precedence;
mod replay;
mod swap;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use placement::Layout;
pub use precedence::Order;
use smallvec::SmallVec;

use crate::error::{Result, error};
use crate::graph::ValueType;
use crate::plan::{Arena, Home, Kernel, Plan, SharedArena, Slot, Span, Step, usage};
use crate::tensor::Tensor;

/// No run could write more bytes than this, and sums of sizes below it cannot overflow.
const MAX_BYTES: usize = isize::MAX as usize >> 6;

/// How a plan may trade time for memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Saving {
    /// Not at all.
    #[default]
    None,
    /// It keeps checkpoints, and computes what lies between them once more.
    Sublinear,
    /// It evicts values to meet the budget, and computes them again.
    Evict,
    /// It evicts values to meet the budget, into a file in this directory.
    Swap(Arc<Path>),
}

/// What is asked of the arena of each plan.
#[derive(Clone, Debug, Default)]
pub struct Memory {
    /// How to make it smaller.
    pub saving: Saving,
    /// The most bytes that it may have.
    pub budget: Option<usize>,
    /// The arena to run in, in place of the workspace's.
    pub shared: Option<Arc<SharedArena>>,
}

/// The memory of one value, which is read only after all the steps that write it.
#[derive(Clone)]
pub struct Buffer {
    /// Its bytes.
    pub size: usize,
    /// Where it lies.
    pub home: Home,
    /// Its type.
    pub slot: Slot,
}

impl Buffer {
    /// The bytes of the arena that it takes.
    fn room(&self) -> usize {
        if self.home == Home::Arena { self.size.next_multiple_of(Arena::ALIGNMENT) } else { 0 }
    }
}

/// Some bytes of the buffer with this index.
pub type Region = (usize, Range<usize>);

/// A [`Step`] whose operands have no place yet. Its fields mean what that one's do.
#[expect(missing_docs)]
#[derive(Clone)]
pub struct Operation {
    pub kernel: Arc<dyn Kernel>,
    pub inputs: SmallVec<[Region; 3]>,
    pub outputs: SmallVec<[Region; 1]>,
    pub result: ValueType,
    pub source: Arc<str>,
    pub fused: Vec<Arc<str>>,
}

impl Operation {
    /// The buffers that it reads.
    pub fn reads(&self) -> impl Iterator<Item = usize> + Clone {
        self.inputs.iter().map(|part| part.0)
    }

    /// The buffers that it writes.
    pub fn writes(&self) -> impl Iterator<Item = usize> + Clone {
        self.outputs.iter().map(|part| part.0)
    }

    /// The buffers that it reads or writes, which may repeat.
    pub fn touches(&self) -> impl Iterator<Item = usize> + Clone {
        self.reads().chain(self.writes())
    }

    fn cost(&self) -> usize {
        self.kernel.cost(self.inputs.iter().chain(&self.outputs).map(|part| part.1.len()).sum())
    }

    /// The ids of the nodes whose work it does.
    pub fn nodes(&self) -> impl Iterator<Item = &Arc<str>> {
        std::iter::once(&self.source).chain(&self.fused)
    }
}

/// Steps, in an order in which they can run, and their buffers.
#[derive(Clone)]
pub struct Schedule {
    /// The buffers.
    pub buffers: Vec<Buffer>,
    /// The steps.
    pub steps: Vec<Operation>,
    /// The most threads that will run a step.
    pub threads: usize,
}

impl Schedule {
    /// The same steps, in the order that `order` asks for.
    pub fn ordered(self, order: &Order) -> Result<Self> {
        if self.buffers.iter().map(Buffer::room).fold(0, usize::saturating_add) > MAX_BYTES {
            return Err(error!(OutOfMemory, "the values of one run fit no memory"));
        }
        order::reorder(self, order)
    }

    /// The plan of an [ordered](Self::ordered) schedule, in the arena that `memory` asks for.
    pub fn place(
        self,
        constants: Vec<Tensor>,
        [inputs, outputs]: [Vec<Slot>; 2],
        memory: &Memory,
    ) -> Result<Plan> {
        let (Self { buffers, steps, .. }, layout) = budget::meet(self, memory)?;
        let Layout { starts, scratch, .. } = layout;
        let span = |&(buffer, ref bytes): &Region| {
            let start = starts[buffer];
            Span {
                home: buffers[buffer].home,
                bytes: start + bytes.start..start + bytes.end,
                buffer,
            }
        };
        let place = |(step, scratch): (Operation, _)| {
            let Operation { kernel, inputs, outputs, result, source, fused } = step;
            let (inputs, outputs) =
                (inputs.iter().map(span).collect(), outputs.iter().map(span).collect());
            Step { kernel, inputs, outputs, scratch, result, source, fused }
        };
        let steps = steps.into_iter().zip(scratch).map(place).collect();
        let buffers = buffers.into_iter().map(|buffer| buffer.slot).collect();
        Plan::new(steps, constants, [inputs, outputs, buffers])
    }

    /// The bytes of scratch that a step needs.
    fn scratch(&self, step: &Operation) -> usize {
        step.kernel.scratch_size(self.threads).min(MAX_BYTES).next_multiple_of(Arena::ALIGNMENT)
    }

    /// For each buffer, the times from its first use to its last, if the steps ran in this order.
    fn lives(&self, order: impl Iterator<Item = usize>) -> Vec<Range<usize>> {
        let mut lives = vec![0..0; self.buffers.len()];
        for (time, step) in order.enumerate() {
            for buffer in self.steps[step].touches() {
                let life = &mut lives[buffer];
                *life = if life.end == 0 { time } else { life.start }..time + 1;
            }
        }
        lives
    }

    /// The bytes of values that are in the arena at each time, if the steps ran in this order.
    fn usage(&self, order: impl Iterator<Item = usize>) -> Vec<usize> {
        let sizes = self.buffers.iter().map(Buffer::room);
        usage(self.steps.len(), sizes.zip(self.lives(order)))
    }

    /// The most bytes of values and scratch that are in use at once, which no placement can beat.
    fn peak(&self) -> usize {
        let usage = self.usage(0..self.steps.len()).into_iter().zip(&self.steps);
        usage.map(|(values, step)| values + self.scratch(step)).max().unwrap_or(0)
    }
}
