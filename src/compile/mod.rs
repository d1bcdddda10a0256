//! Turns a graph into a program: passes once, then a plan for each set of input shapes.

mod hints;
mod lineage;
mod lower;
mod passes;
mod program;
mod schedule;
mod tune;

use std::fmt::Debug;
use std::sync::Arc;

pub use hints::{Hint, Hints, KernelHint};
pub use lineage::{Heirs, Lineage};
pub use lower::Unassembled;
use odla_kernels::{Isa, Precision};
pub use passes::{Variant, knows_training, unfold_byte_convolutions};
pub use program::{
    Allocation, Job, Listener, Merger, Parts, Program, Progress, Route, Survey, SurveyedStep,
    SurveyedTensor, Workspace, foresee, output_type,
};
pub use schedule::{Memory, Order, Saving};
pub use tune::{Choice, Journal, Position, Tuner, Winners};

use crate::error::Result;
use crate::graph::Graph;

/// Sees the graph before the first pass, which has the index 0, and after each pass.
pub trait Observer: Debug + Send + Sync {
    /// An error ends the compilation.
    fn passed(&self, index: usize, pass: &str, graph: &Graph) -> Result<()>;
}

/// How to compile.
#[derive(Clone, Debug)]
pub struct Options {
    /// The instruction set of the kernels.
    pub isa: Isa,
    /// The most threads that a team which runs the program will have.
    pub threads: usize,
    /// How the weights of matrix products and of large direct convolutions are held.
    pub precision: Precision,
    /// Whether several nodes may become one node or one step.
    pub fusing: bool,
    /// Whether images stay channels-last between layers, and weights are packed ahead.
    pub optimize_data: bool,
    /// What is asked of the arena.
    pub memory: Memory,
    /// What is asked of the order of steps.
    pub order: Arc<Order>,
    /// What is asked of single nodes.
    pub hints: Arc<Hints>,
    /// Chooses algorithms and blocks, in place of the kernels' formulas.
    pub tuner: Option<Arc<Tuner>>,
    /// Sees the passes over the outermost graph.
    pub observer: Option<Arc<dyn Observer>>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            isa: Isa::best(),
            threads: 1,
            precision: Precision::F32,
            fusing: true,
            optimize_data: true,
            memory: Memory::default(),
            order: Arc::default(),
            hints: Arc::default(),
            tuner: None,
            observer: None,
        }
    }
}
