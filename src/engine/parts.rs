//! One graph as several programs that run in order, and keep values between them.
//!
//! The parts are ranges of the stages of one program. What a later part needs is the result of a
//! stage, so it lies in the workspace and outside the arena.

use std::ops::Range;

use super::stages::{self, Source, Wired};
use super::{Job, Program};
use crate::error::{Result, error};
use crate::plan::Watcher;

/// A program, cut by its outputs.
#[derive(Debug)]
pub struct Parts {
    program: Program,
    /// The stages of each part.
    stages: Vec<Range<usize>>,
    /// For each input, the one part that reads it. Later ones read a copy.
    readers: Vec<Option<usize>>,
}

impl Program {
    /// Cuts it, so that each output is computed by the part that `parts` gives for it. Those beyond
    /// the end of `parts` belong to the last. The weights are shared.
    pub fn cut(&self, parts: &[usize]) -> Result<Parts> {
        let graph = self.graph()?;
        let Wired { stages: all, outputs, acts: stages } =
            stages::wire(&graph, parts, &self.options)?;
        let mut readers = vec![None; graph.inputs().len()];
        for (part, own) in stages.iter().enumerate() {
            for source in all[own.clone()].iter().flat_map(|stage| &stage.operands) {
                if let Source::Input(input) = *source {
                    readers[input] = Some(part);
                }
            }
        }
        let program = Self::of_stages(graph, &self.options, all, outputs)?;
        Ok(Parts { program, stages, readers })
    }
}

impl Parts {
    /// Whether a part reads an input. It may be given anything for the others.
    pub fn reads(&self, part: usize, input: usize) -> bool {
        self.readers[input] == Some(part)
    }

    /// Runs a part. Any but the first must follow a run of the one before it in the same workspace.
    pub fn run(&self, part: usize, job: Job, watcher: &mut dyn Watcher) -> Result<()> {
        let Job { inputs, outputs, workspace } = job;
        let next = workspace.state.next_part(self.program.id);
        if part != 0 && part != next {
            return Err(error!(
                Failure,
                "the parts run in order: expected part {next}, found {part}"
            ));
        }
        workspace.forget_outputs();
        self.program.check_inputs(inputs, |input| self.reads(part, input))?;
        workspace.state.next_part = part;
        let job = Job { inputs, outputs, workspace };
        self.program.run_stages(self.stages[part].clone(), job, watcher, None)?;
        workspace.state.next_part = (part + 1) % self.stages.len();
        Ok(())
    }
}
