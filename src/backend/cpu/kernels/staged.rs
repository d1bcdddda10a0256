//! Steps that take values of any form through their scratch, and have an epilogue as products do.

use odla_kernels::{Exec, Form, Isa, Pooling, Recode, Values};

use super::Epilogue;
use crate::backend::cpu::Kernel;
use crate::error::Result;

/// Applies a kernel to its first operand.
#[derive(Debug)]
pub struct Staged<K> {
    /// The instruction set that it runs on.
    pub isa: Isa,
    /// The kernel.
    pub kernel: K,
    /// The form of that operand.
    pub input: Form,
    /// What follows the kernel.
    pub epilogue: Epilogue,
}

impl Kernel for Staged<Recode> {
    fn name(&self) -> String {
        self.epilogue.name(if self.epilogue.output == Form::Floats { "widen" } else { "copy" })
    }

    fn scratch_len(&self, threads: usize) -> usize {
        self.kernel.scratch_len(threads)
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let (x, out) =
            (Values { form: self.input, bytes: inputs[0] }, self.epilogue.target(outputs));
        self.kernel.run(self.isa, exec, x, self.epilogue.bind(inputs), out);
        Ok(())
    }
}

impl Kernel for Staged<Pooling> {
    fn name(&self) -> String {
        self.epilogue.name("pool")
    }

    fn scratch_len(&self, threads: usize) -> usize {
        self.kernel.staged_scratch_len(threads)
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let (x, out) =
            (Values { form: self.input, bytes: inputs[0] }, self.epilogue.target(outputs));
        self.kernel.run_staged(self.isa, exec, x, self.epilogue.bind(inputs), out);
        Ok(())
    }
}
