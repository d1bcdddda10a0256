//! Products of bytes.

use std::sync::Arc;

use bytemuck::cast_slice_mut;
use odla_kernels::{Buffer, Exec, IntegerMatmul, Isa, PackedBytes, Parts, Quantized, Sums};

use super::{Ending, floats, floats_mut};
use crate::error::Result;
use crate::graph::Packed;
use crate::plan::Kernel;
use crate::tensor::{DType, Tensor};

/// The constant right operand of an integer product, with its zero points.
#[derive(Debug)]
pub struct PackedIntegers {
    matrix: PackedBytes,
    dtype: DType,
}

impl PackedIntegers {
    /// Packs a [k, n] matrix of bytes.
    pub fn new(isa: Isa, weights: &Tensor, zero_points: &Tensor) -> Result<Self> {
        let (dtype, shape) = (weights.dtype(), weights.shape());
        let (bytes, zero_points) = (weights.bytes(), zero_points.bytes());
        let source = Quantized { bytes, signed: dtype == DType::I8, zero_points };
        Ok(Self { matrix: PackedBytes::pack(isa, source, shape[0], shape[1])?, dtype })
    }

    /// The [k, n] matrix that was stored as `parts`, if those fit.
    pub fn restore(
        isa: Isa,
        dtype: DType,
        shape: &[usize],
        parts: &mut Parts<Buffer<u8>>,
    ) -> Option<Self> {
        Some(Self { matrix: PackedBytes::restore(isa, shape[0], shape[1], parts)?, dtype })
    }
}

impl Packed for PackedIntegers {
    fn parts(&self) -> Option<Parts<&[u8]>> {
        let mut parts = Parts::default();
        self.matrix.save(&mut parts);
        Some(parts)
    }

    fn unpack(&self) -> Result<Tensor> {
        Tensor::build(self.dtype, &[self.matrix.k(), self.matrix.n()], |bytes| {
            self.matrix.unpack(self.dtype == DType::I8, bytes);
            Ok(())
        })
    }
}

/// Multiplies bytes by packed weights. It reads the bytes, their zero points, and any scales.
#[derive(Debug)]
pub struct IntegerMatMul {
    /// The rows of the operand.
    pub rows: IntegerMatmul,
    /// Whether its bytes are signed.
    pub signed: bool,
    /// The weights.
    pub weights: Arc<PackedIntegers>,
    /// What follows the scaling. Without one, the result is the exact sums.
    pub ending: Option<Ending>,
}

impl Kernel for IntegerMatMul {
    fn name(&self) -> String {
        self.ending.map_or("int8 matmul".into(), |ending| ending.name("int8 matmul+scale"))
    }

    fn flops(&self) -> usize {
        2 * self.rows.m * self.weights.matrix.k() * self.weights.matrix.n()
    }

    fn scratch_len(&self, threads: usize) -> usize {
        self.rows.scratch_len(&self.weights.matrix, threads)
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let left = Quantized { bytes: inputs[0], signed: self.signed, zero_points: inputs[1] };
        let sums = match self.ending {
            None => Sums::Exact(cast_slice_mut(outputs[0])),
            Some(ending) => Sums::Scaled {
                scales: floats(inputs[2]),
                epilogue: ending.epilogue(inputs),
                out: floats_mut(outputs[0]),
            },
        };
        self.rows.run(exec, left, &self.weights.matrix, sums);
        Ok(())
    }
}
