//! Shares out the rows of a primitive that brings its own code.

use odla_kernels::Exec;

use super::failure::FirstFailure;
use crate::backend::cpu::Kernel;
use crate::error::Result;
use crate::graph::RowKernel;

/// The name of a primitive, and its code.
#[derive(Debug)]
pub struct ByRows(pub &'static str, pub Box<dyn RowKernel>);

impl Kernel for ByRows {
    fn name(&self) -> String {
        self.0.into()
    }

    fn scratch_len(&self, threads: usize) -> usize {
        Exec::slots_len(self.1.scratch_len(), threads)
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let ([row_len, rows], failure) = (self.1.task(), FirstFailure::default());
        exec.for_each_chunk(
            outputs[0],
            row_len * rows,
            self.1.scratch_len(),
            |task, out, scratch| {
                if let Err(error) = self.1.run(inputs, task * rows, out, scratch) {
                    failure.note(task, error);
                }
            },
        );
        failure.into_result()
    }
}
