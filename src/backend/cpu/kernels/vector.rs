//! The vector kernels that have no weights.

use bytemuck::{cast_slice, cast_slice_mut};
use odla_kernels::{
    Attention, AttentionInputs, ByteMap, DoubleMatmul, Exec, Extremes, Isa, Map, MapInput, Norm,
    Pooling, Reduce, Sampling, Softmax, StridedCopy,
};
use smallvec::SmallVec;

use super::indices::Indices;
use super::matmul::suffix;
use super::{floats, floats_mut};
use crate::backend::cpu::Kernel;
use crate::error::Result;
use crate::tensor::DType;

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

/// A map, and the element types of its inputs.
#[derive(Clone, Debug)]
pub struct Mapping<M>(pub M, pub SmallVec<[DType; Map::MAX_INPUTS]>);

impl<M> Mapping<M> {
    fn inputs<'a>(&self, inputs: &[&'a [u8]]) -> SmallVec<[MapInput<'a>; Map::MAX_INPUTS]> {
        let typed = |(&x, dtype): (&&'a [u8], &DType)| match dtype {
            DType::U8 | DType::Bool => MapInput::Unsigned(x),
            DType::I8 => MapInput::Signed(cast_slice(x)),
            _ => MapInput::Floats(floats(x)),
        };
        inputs.iter().zip(&self.1).map(typed).collect()
    }
}

impl Kernel for OnIsa<Mapping<Map>> {
    fn name(&self) -> String {
        "map".into()
    }

    fn scratch_len(&self, threads: usize) -> usize {
        self.1.0.scratch_len(threads)
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        self.1.0.run(self.0, exec, &self.1.inputs(inputs), floats_mut(outputs[0]));
        Ok(())
    }
}

impl Kernel for OnIsa<Mapping<ByteMap>> {
    fn name(&self) -> String {
        "map to bytes".into()
    }

    fn scratch_len(&self, threads: usize) -> usize {
        self.1.0.scratch_len(threads)
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        self.1.0.run(self.0, exec, &self.1.inputs(inputs), outputs[0]);
        Ok(())
    }
}

impl Kernel for OnIsa<Extremes> {
    fn name(&self) -> String {
        "extremes".into()
    }

    fn scratch_len(&self, _: usize) -> usize {
        self.1.scratch_len()
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        floats_mut(outputs[0]).copy_from_slice(&self.1.run(self.0, exec, floats(inputs[0])));
        Ok(())
    }
}

impl Kernel for OnIsa<DoubleMatmul> {
    fn name(&self) -> String {
        "float64 matmul".into()
    }

    fn flops(&self) -> usize {
        let DoubleMatmul { batch, m, k, n } = self.1;
        [batch, m, k, n].into_iter().fold(2, usize::saturating_mul)
    }

    fn scratch_len(&self, threads: usize) -> usize {
        self.1.scratch_len(threads)
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let operands = [inputs[0], inputs[1]].map(cast_slice);
        self.1.run(self.0, exec, operands, cast_slice_mut(outputs[0]));
        Ok(())
    }
}

impl Kernel for OnIsa<Sampling> {
    fn name(&self) -> String {
        "sample".into()
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        Indices::check(DType::I64, inputs[1], &[self.1.pixels])?;
        let taps = (cast_slice(inputs[1]), floats(inputs[2]));
        self.1.run(self.0, exec, floats(inputs[0]), taps, floats_mut(outputs[0]));
        Ok(())
    }
}

/// A pool of NCHW images.
#[derive(Clone, Debug)]
pub struct Planar(pub Pooling);

impl Kernel for OnIsa<Planar> {
    fn name(&self) -> String {
        "planar pool".into()
    }

    fn scratch_len(&self, threads: usize) -> usize {
        self.1.0.planar_scratch_len(threads)
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        self.1.0.run_planar(self.0, exec, floats(inputs[0]), floats_mut(outputs[0]));
        Ok(())
    }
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
