//! The work of a step on a GPU: some launches, whose addresses a stream fills in.

use std::any::Any;
use std::sync::Arc;

use super::binaries::Program;
use super::driver::{Allocation, Blas, BlasProduct, Geometry};
use crate::plan::{Kernel, Step};

/// Eight bytes that a launch is given. Offsets are in bytes.
#[derive(Clone, Debug)]
pub enum Argument {
    Word(u64),
    /// An address in the step's operand with this index, from the start of its span.
    Input(usize, isize),
    /// The same for one of its results.
    Output(usize, isize),
    /// An address in the step's scratch.
    Scratch(usize),
    Constant(Arc<Allocation>, usize),
    /// The address of the stream's counters, which every kernel leaves as zeros.
    Tickets,
    /// The address of the stream's record of the first fault.
    Fault,
    /// The index of the step, and in the high half the place of a node among the step's sources.
    Site(Option<Arc<str>>),
}

#[derive(Clone, Debug)]
pub enum Callee {
    Kernel(Arc<Program>, Geometry),
    Blas(&'static Blas, BlasProduct),
}

#[derive(Clone, Debug)]
pub struct Call {
    pub callee: Callee,
    pub arguments: Vec<Argument>,
}

/// What compilation info and profiles show of a step.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    pub name: String,
    pub flops: usize,
    pub blocks: Vec<(&'static str, usize)>,
}

#[derive(Debug)]
pub struct Work {
    pub summary: Summary,
    /// In bytes.
    pub scratch: usize,
    pub calls: Vec<Call>,
}

impl Work {
    /// That of a step of this backend's.
    pub fn of(step: &Step) -> &Self {
        let own = (&*step.kernel as &dyn Any).downcast_ref();
        own.expect("a stream is given the plans of its own backend")
    }
}

impl Kernel for Work {
    fn name(&self) -> String {
        format!("cuda {}", self.summary.name)
    }

    fn blocks(&self) -> Vec<(&'static str, usize)> {
        self.summary.blocks.clone()
    }

    fn flops(&self) -> usize {
        self.summary.flops
    }

    fn scratch_size(&self, _: usize) -> usize {
        self.scratch
    }
}
