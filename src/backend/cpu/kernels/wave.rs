//! Independent kernels, each too small to split, that run side by side as one step.

use std::ops::Range;
use std::sync::Arc;

use odla_kernels::{Blocks, Exec, Team};

use super::failure::FirstFailure;
use crate::backend::cpu::{Kernel, kernel};
use crate::error::{Error, Result};
use crate::plan;

/// One kernel of a [`Wave`]. It writes the step's result that has its own index.
#[derive(Debug)]
pub struct Member {
    /// The work.
    pub kernel: Arc<dyn plan::Kernel>,
    /// Which of the step's operands it reads.
    pub inputs: Range<usize>,
    /// The id of the call or node that it comes from.
    pub source: Arc<str>,
}

/// Gives each member to one thread.
#[derive(Debug)]
pub struct Wave {
    members: Vec<Member>,
    member_scratch: usize,
}

impl Wave {
    /// A wave of kernels of which none reads what another writes.
    pub fn new(members: Vec<Member>) -> Self {
        let member_scratch =
            members.iter().map(|member| kernel::of(&*member.kernel).scratch_len(1)).max();
        Self { member_scratch: member_scratch.unwrap_or(0), members }
    }
}

impl Kernel for Wave {
    fn name(&self) -> String {
        match &self.members[..] {
            [only] => only.kernel.name(),
            members => format!("{} side by side", members.len()),
        }
    }

    fn blocks(&self) -> Blocks {
        if let [only] = &self.members[..] {
            kernel::of(&*only.kernel).blocks()
        } else {
            Blocks::default()
        }
    }

    fn flops(&self) -> usize {
        self.members.iter().map(|member| member.kernel.flops()).sum()
    }

    fn scratch_len(&self, threads: usize) -> usize {
        Exec::slots_len(self.member_scratch, threads)
    }

    /// The member has been named already.
    fn blame(&self, _: &str, error: Error) -> Error {
        error
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let failure = FirstFailure::default();
        exec.for_each_chunk(outputs, 1, self.member_scratch, |index, output, scratch| {
            let Member { kernel, inputs: own, source } = &self.members[index];
            let exec = &mut Exec { team: &Team::solo(), scratch };
            if let Err(error) = kernel::of(&**kernel).run(exec, &inputs[own.clone()], output) {
                failure.note(index, kernel.blame(source, error));
            }
        });
        failure.into_result()
    }
}
