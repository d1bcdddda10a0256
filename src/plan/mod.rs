//! Plans: what runs for one set of input shapes, as a list of steps over one arena.
//!
//! A plan is plain data. Running it allocates nothing and looks nothing up by name, unless it has a
//! step for which no kernel exists, which the listing shows as `reference`.

mod arena;
mod builder;
mod io;
mod run;
pub mod schedule;
mod swap;
mod usage;
mod view;

use std::any::Any;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

pub use arena::{Allocator, Arena, Block, SharedArena, Turn};
pub use builder::{PlanBuilder, Sources};
pub(crate) use io::overlapping;
pub use io::{CallerBuffer, Input, Output};
pub use run::{Launch, Operands, Watcher};
pub use schedule::{Memory, Order, Saving};
use smallvec::SmallVec;
pub use swap::{Direction, Transfer};
pub use usage::{LiveBuffer, usage};
pub use view::{Strides, View};

use crate::error::{Error, Result, error};
use crate::graph::ValueType;
use crate::tensor::{DType, Shape, Tensor};

/// About what a core computes in the time that it takes to move a byte to or from memory.
const FLOPS_PER_BYTE: usize = 4;

/// Which memory a [`Span`] lies in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Home {
    /// The arena of the run.
    Arena,
    /// The input with this index.
    Input(usize),
    /// The output with this index.
    Output(usize),
    /// The plan's constant with this index.
    Constant(usize),
}

/// The memory that a step reads or writes as one operand.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    /// Where it lies.
    pub home: Home,
    /// Which bytes of that it is.
    pub bytes: Range<usize>,
    /// Which of [`Plan::buffers`] it is part of.
    pub buffer: usize,
}

impl Span {
    fn overlaps(&self, other: &Self) -> bool {
        self.home == other.home && overlap(&self.bytes, &other.bytes)
    }
}

fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

/// The work of one step, with every size and choice fixed. Only its backend knows how to run it.
pub trait Kernel: Any + fmt::Debug + Send + Sync {
    /// What kind of work it is, for listings and profiles.
    fn name(&self) -> String;

    /// The sizes that tuning or a hint chose for it, each with its name.
    fn blocks(&self) -> Vec<(&'static str, usize)> {
        Vec::new()
    }

    /// The floating-point operations of the plain algorithm, if they are what takes the time.
    fn flops(&self) -> usize {
        0
    }

    /// What it costs with operands of so many bytes, in floating-point operations. It is never 0.
    fn cost(&self, bytes: usize) -> usize {
        bytes.saturating_mul(FLOPS_PER_BYTE).saturating_add(self.flops()).max(1)
    }

    /// Whether equal operands give equal results and nothing else happens, so that it may run again.
    fn is_pure(&self) -> bool {
        true
    }

    /// Itself, if it needs the swap file, which the runner has.
    fn as_transfer(&self) -> Option<&Transfer> {
        None
    }

    /// The bytes of scratch that a run on `threads` threads needs.
    fn scratch_size(&self, _threads: usize) -> usize {
        0
    }

    /// An error of its run, said to have happened in the step's `source`.
    fn blame(&self, source: &str, error: Error) -> Error {
        error.within(format_args!("node {source:?}"))
    }
}

/// One kernel and its operands.
#[derive(Clone, Debug)]
pub struct Step {
    /// The work.
    pub kernel: Arc<dyn Kernel>,
    /// What it reads.
    pub inputs: SmallVec<[Span; 3]>,
    /// What it writes.
    pub outputs: SmallVec<[Span; 1]>,
    /// The bytes of the arena that are its scratch.
    pub scratch: Range<usize>,
    /// The type of its first result.
    pub result: ValueType,
    /// The id of the call or node that it mainly comes from.
    pub source: Arc<str>,
    /// The ids of the nodes that joined it, which may repeat.
    pub fused: Vec<Arc<str>>,
}

impl Step {
    /// The most operands that the runner hands to a kernel without allocating.
    pub const USUAL_INPUTS: usize = 32;
    /// The most results that it does.
    pub const USUAL_OUTPUTS: usize = 8;
}

/// The type of an input or output of a plan.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slot {
    /// The type of the elements, which is never a string.
    pub dtype: DType,
    /// The shape.
    pub shape: Shape,
}

impl Slot {
    /// The number of elements.
    pub fn element_count(&self) -> usize {
        self.shape.iter().product()
    }

    /// The number of bytes.
    pub fn size(&self) -> usize {
        self.element_count() * self.dtype.size()
    }
}

/// Steps, in the order in which they run.
#[derive(Debug)]
pub struct Plan {
    steps: Vec<Step>,
    constants: Vec<Tensor>,
    outputs: Vec<Slot>,
    buffers: Vec<Slot>,
    arena_size: usize,
    /// For each output, how many steps it takes to complete it.
    completions: Vec<usize>,
    /// The bytes of each input, and of each output.
    sizes: [Vec<usize>; 2],
}

impl Plan {
    /// Checks that no step reaches outside its memory or writes what it also reads.
    pub fn new(
        steps: Vec<Step>,
        constants: Vec<Tensor>,
        [inputs, outputs, buffers]: [Vec<Slot>; 3],
    ) -> Result<Self> {
        let spans = steps.iter().flat_map(|step| step.inputs.iter().chain(&step.outputs));
        let ends = spans.filter(|span| span.home == Home::Arena).map(|span| span.bytes.end);
        let arena_size = ends.chain(steps.iter().map(|step| step.scratch.end)).max().unwrap_or(0);
        let arena_size = arena_size.next_multiple_of(Arena::ALIGNMENT);
        let completions = completions(&steps, outputs.len());
        let sizes = [&inputs, &outputs].map(|slots| slots.iter().map(Slot::size).collect());
        let plan = Self { steps, constants, outputs, buffers, arena_size, completions, sizes };
        match plan.steps.iter().find(|step| !plan.is_sound(step)) {
            Some(step) => Err(error!(Internal, "the operands of {step:?} are misplaced")),
            None => Ok(plan),
        }
    }

    fn is_sound(&self, step: &Step) -> bool {
        let fits = |span: &Span| {
            let size = match span.home {
                Home::Arena => Some(self.arena_size),
                Home::Input(index) => self.sizes[0].get(index).copied(),
                Home::Output(index) => self.sizes[1].get(index).copied(),
                Home::Constant(index) => self.constants.get(index).map(|c| c.bytes().len()),
            };
            span.bytes.start <= span.bytes.end && size.is_some_and(|size| span.bytes.end <= size)
        };
        let exclusive = |(at, output): (usize, &Span)| {
            let mut others = step.inputs.iter().chain(&step.outputs[..at]);
            matches!(output.home, Home::Arena | Home::Output(_))
                && !others.any(|other| other.overlaps(output))
        };
        let is_clear =
            |span: &Span| span.home != Home::Arena || !overlap(&span.bytes, &step.scratch);
        step.inputs.iter().chain(&step.outputs).all(|span| fits(span) && is_clear(span))
            && step.outputs.iter().enumerate().all(exclusive)
    }

    /// The steps.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// The type of each output.
    pub fn outputs(&self) -> &[Slot] {
        &self.outputs
    }

    /// The bytes of each output.
    pub fn output_sizes(&self) -> &[usize] {
        &self.sizes[1]
    }

    /// The type of each buffer that the steps read or write parts of.
    pub fn buffers(&self) -> &[Slot] {
        &self.buffers
    }

    /// How many steps it takes to complete an output.
    pub fn completion(&self, output: usize) -> usize {
        self.completions[output]
    }

    /// The bytes of arena that a run needs.
    pub fn arena_size(&self) -> usize {
        self.arena_size
    }
}

/// An output that no step writes is empty, and counts as complete with the last.
fn completions(steps: &[Step], outputs: usize) -> Vec<usize> {
    let mut completions = vec![steps.len(); outputs];
    for (index, step) in steps.iter().enumerate() {
        for span in &step.outputs {
            if let Home::Output(output) = span.home
                && let Some(completion) = completions.get_mut(output)
            {
                *completion = index + 1;
            }
        }
    }
    completions
}

/// One line a step. It leaves out the sources, so equal networks have equal listings.
impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |spans: &[Span]| {
            let place = |Span { home, bytes, .. }: &Span| format!("{home:?}[{bytes:?}]");
            spans.iter().map(place).collect::<Vec<_>>().join(", ")
        };
        write!(f, "plan of {} steps, arena of {} bytes", self.steps.len(), self.arena_size())?;
        for (index, Step { kernel, inputs, outputs, result, .. }) in self.steps.iter().enumerate() {
            let (name, inputs, outputs) = (kernel.name(), list(inputs), list(outputs));
            write!(f, "\n{index:4} {name} {result}: {inputs} -> {outputs}")?;
        }
        Ok(())
    }
}
