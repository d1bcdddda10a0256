//! Random numbers in two steps, of which only the first, tiny one has a state. So the numbers need
//! not be kept: the second step gives the same ones again.

use bytemuck::pod_read_unaligned;
use odla_kernels::Exec;

use crate::backend::cpu::Kernel;
use crate::error::Result;
use crate::graph::primitive::{Distribution, Random};
use crate::tensor::DType;

/// Writes the next seed of a series, as one `u64`.
#[derive(Debug)]
pub struct NextSeed(pub Random);

impl Kernel for NextSeed {
    fn name(&self) -> String {
        "seed".into()
    }

    fn is_pure(&self) -> bool {
        false
    }

    fn run(&self, _: &mut Exec, _: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        outputs[0].copy_from_slice(&self.0.next_seed().to_ne_bytes());
        Ok(())
    }
}

/// Fills its result with the numbers that follow from the seed that is its operand.
#[derive(Debug)]
pub struct Draw {
    /// How they are spread.
    pub distribution: Distribution,
    /// Their type.
    pub dtype: DType,
}

impl Kernel for Draw {
    fn name(&self) -> String {
        "random".into()
    }

    fn run(&self, _: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        self.distribution.fill(pod_read_unaligned(inputs[0]), self.dtype, outputs[0]);
        Ok(())
    }
}
