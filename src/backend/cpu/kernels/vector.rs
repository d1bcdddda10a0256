//! The vector kernels that have no weights.

use odla_kernels::{
    Attention, AttentionInputs, ByteMap, Exec, Isa, Map, Norm, Pooling, Reduce, Softmax,
    StridedCopy,
};
use smallvec::SmallVec;

use super::matmul::suffix;
use super::{floats, floats_mut};
use crate::backend::cpu::Kernel;
use crate::error::Result;

/// A kernel, and the instruction set that it runs on.
#[derive(Clone, Debug)]
pub struct OnIsa<K>(pub Isa, pub K);

impl Kernel for OnIsa<StridedCopy> {
    fn name(&self) -> String {
        "copy".into()
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        self.1.run(self.0, exec, inputs[0], outputs[0]);
        Ok(())
    }
}

impl Kernel for OnIsa<Map> {
    fn name(&self) -> String {
        "map".into()
    }

    fn scratch_len(&self, threads: usize) -> usize {
        self.1.scratch_len(threads)
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        self.1.run(self.0, exec, &map_inputs(inputs), floats_mut(outputs[0]));
        Ok(())
    }
}

impl Kernel for OnIsa<ByteMap> {
    fn name(&self) -> String {
        "map to bytes".into()
    }

    fn scratch_len(&self, threads: usize) -> usize {
        self.1.scratch_len(threads)
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        self.1.run(self.0, exec, &map_inputs(inputs), outputs[0]);
        Ok(())
    }
}

fn map_inputs<'a>(inputs: &[&'a [u8]]) -> SmallVec<[&'a [f32]; Map::MAX_INPUTS]> {
    inputs.iter().map(|x| floats(x)).collect()
}

impl Kernel for OnIsa<Reduce> {
    fn name(&self) -> String {
        "reduce".into()
    }

    fn scratch_len(&self, threads: usize) -> usize {
        self.1.scratch_len(threads)
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        self.1.run(self.0, exec, floats(inputs[0]), floats_mut(outputs[0]));
        Ok(())
    }
}

impl Kernel for OnIsa<Softmax> {
    fn name(&self) -> String {
        "softmax".into()
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        self.1.run(self.0, exec, floats(inputs[0]), floats_mut(outputs[0]));
        Ok(())
    }
}

impl Kernel for OnIsa<Pooling> {
    fn name(&self) -> String {
        "pool".into()
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        self.1.run(self.0, exec, floats(inputs[0]), floats_mut(outputs[0]));
        Ok(())
    }
}

/// Reads q, k, v and any mask.
impl Kernel for OnIsa<Attention> {
    fn name(&self) -> String {
        format!("attention{}", suffix(self.1.arithmetic(self.0)))
    }

    fn flops(&self) -> usize {
        let Attention { batch, queries, keys, depth, value_depth, .. } = self.1;
        2 * batch.iter().product::<usize>() * queries * keys * (depth + value_depth)
    }

    fn scratch_len(&self, threads: usize) -> usize {
        self.1.scratch_len(self.0, threads)
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let [query, key, value, mask] =
            [0, 1, 2, 3].map(|at| inputs.get(at).map_or(&[][..], |x| floats(x)));
        let inputs = AttentionInputs { query, key, value, mask, ..AttentionInputs::default() };
        self.1.run(self.0, exec, inputs, floats_mut(outputs[0]));
        Ok(())
    }
}

/// A layer or RMS norm. It reads the rows, then any scale, then any offset.
#[derive(Clone, Debug)]
pub struct Normalize {
    /// The rows.
    pub norm: Norm,
    /// Whether there is a scale.
    pub scaled: bool,
}

impl Kernel for OnIsa<Normalize> {
    fn name(&self) -> String {
        if self.1.norm.centered { "layer norm" } else { "rms norm" }.into()
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let mut affine = inputs[1..].iter().map(|operand| floats(operand));
        let scale = if self.1.scaled { affine.next() } else { None };
        let (x, out) = (floats(inputs[0]), floats_mut(outputs[0]));
        self.1.norm.run(self.0, exec, x, scale, affine.next(), out);
        Ok(())
    }
}
