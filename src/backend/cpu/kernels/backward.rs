//! The kernels that training needs beyond those of inference.

use odla_kernels::{Exec, FilterGradient, Isa, LooseConvolution, Pooling};

use super::conv::flops;
use super::{Epilogue, floats, floats_mut};
use crate::backend::cpu::Kernel;
use crate::error::Result;

/// Convolves its first operand with its second, which each run packs.
#[derive(Debug)]
pub struct LooseConv(pub LooseConvolution, pub Epilogue);

impl Kernel for LooseConv {
    fn name(&self) -> String {
        self.1.name(&format!("conv unpacked {}", self.0.algorithm().name()))
    }

    fn flops(&self) -> usize {
        let LooseConvolution { images, filter, .. } = &self.0;
        flops(images, filter, images.output_size(filter))
    }

    fn scratch_len(&self, threads: usize) -> usize {
        self.0.scratch_len(threads)
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        self.0.run(exec, pair(inputs), self.1.bind(inputs), floats_mut(outputs[0]));
        Ok(())
    }
}

fn pair<'a>(inputs: &[&'a [u8]]) -> [&'a [f32]; 2] {
    [floats(inputs[0]), floats(inputs[1])]
}

/// Reads an image and the gradient of its convolution.
impl Kernel for FilterGradient {
    fn name(&self) -> String {
        "filter gradient".into()
    }

    fn flops(&self) -> usize {
        flops(&self.images, &self.filter, self.output)
    }

    fn scratch_len(&self, threads: usize) -> usize {
        Self::scratch_len(self, threads)
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        Self::run(self, exec, pair(inputs), floats_mut(outputs[0]));
        Ok(())
    }
}

/// Reads an image and the gradient of its max pool.
#[derive(Debug)]
pub struct MaxPoolGradient(pub Isa, pub Pooling);

impl Kernel for MaxPoolGradient {
    fn name(&self) -> String {
        "max pool gradient".into()
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        self.1.spread_to_maxima(self.0, exec, pair(inputs), floats_mut(outputs[0]));
        Ok(())
    }
}
