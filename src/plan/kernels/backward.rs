//! The kernels that training needs beyond those of inference.

use odla_kernels::{Exec, FilterGradient, Isa, LooseConvolution, Pooling};

use super::conv::flops;
use super::indices::Indices;
use super::{Ending, floats, floats_mut, for_each_run};
use crate::error::Result;
use crate::plan::Kernel;
use crate::tensor::{DType, Shape};

/// Convolves its first operand with its second, which each run packs.
#[derive(Debug)]
pub struct LooseConv(pub LooseConvolution, pub Ending);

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
        self.0.run(exec, pair(inputs), self.1.epilogue(inputs), floats_mut(outputs[0]));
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

/// Reads floats of [sizes.., block], indices of [rows, sizes.len()] and updates of [rows, block].
/// It writes the floats with each update added where its indices point. Nothing is empty.
#[derive(Debug)]
pub struct ScatterAdd {
    /// The sizes that one row of indices addresses.
    pub sizes: Shape,
    /// The floats in a block.
    pub block: usize,
    /// The type of the indices.
    pub index_type: DType,
}

impl Kernel for ScatterAdd {
    fn name(&self) -> String {
        "scatter add".into()
    }

    fn run(&self, _: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let indices = Indices::check(self.index_type, inputs[1], &self.sizes)?;
        outputs[0].copy_from_slice(inputs[0]);
        let out = floats_mut(outputs[0]);
        for (row, update) in floats(inputs[2]).chunks_exact(self.block).enumerate() {
            out[indices.position(row) * self.block..]
                .iter_mut()
                .zip(update)
                .for_each(|(sum, term)| *sum += term);
        }
        Ok(())
    }
}

/// Reads floats of [outer, size, inner] and indices of [outer, count, inner], as a loss does to pick
/// the score of each label. Nothing is empty.
///
/// It writes the float that each index points to. With updates as a third operand, it writes all
/// the floats instead, with each update added where its index points.
#[derive(Debug)]
pub struct AtElements {
    /// The size, the count and the inner size.
    pub sizes: [usize; 3],
    /// The type of the indices.
    pub index_type: DType,
}

impl Kernel for AtElements {
    fn name(&self) -> String {
        "at elements".into()
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let ([size, count, inner], data) = (self.sizes, floats(inputs[0]));
        let indices = Indices::check(self.index_type, inputs[1], &self.sizes[..1])?;
        // Where the indices of one outer position point, from some row on.
        let places = |outer: usize, row: usize| {
            let numbered = (0..inner).cycle().zip((outer * count + row) * inner..);
            numbered.map(move |(lane, at)| (outer * size + indices.position(at)) * inner + lane)
        };
        let out = floats_mut(outputs[0]);
        let Some(updates) = inputs.get(2) else {
            for_each_run(exec, out, [count, inner], |outer, row, out| {
                out.iter_mut().zip(places(outer, row)).for_each(|(out, place)| *out = data[place]);
            });
            return Ok(());
        };
        out.copy_from_slice(data);
        for (outer, updates) in floats(updates).chunks_exact(count * inner).enumerate() {
            updates.iter().zip(places(outer, 0)).for_each(|(update, place)| out[place] += update);
        }
        Ok(())
    }
}
