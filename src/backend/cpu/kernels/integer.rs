//! Products of bytes.

use std::sync::Arc;

use bytemuck::cast_slice_mut;
use odla_kernels::{
    Buffer, Exec, IntegerMatmul, Isa, Left, PackedBytes, Parts, Quantized, Quantizing, Sums,
};

use super::{Epilogue, floats, floats_mut};
use crate::backend::cpu::Kernel;
use crate::error::Result;
use crate::graph::Packed;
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
        let &[k, n] = shape else { return None };
        Some(Self { matrix: PackedBytes::restore(isa, k, n, parts)?, dtype })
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

/// Multiplies bytes by packed weights. It reads the bytes, their zero points, any scales, and
/// any step.
#[derive(Debug)]
pub struct IntegerMatMul {
    /// The rows of the operand.
    pub rows: IntegerMatmul,
    /// Whether its bytes are signed.
    pub signed: bool,
    /// Whether it is in floats, which the step quantises.
    pub quantizes: bool,
    /// The weights.
    pub weights: Arc<PackedIntegers>,
    /// What follows the scaling. Without one, the result is the exact sums.
    pub epilogue: Option<Epilogue>,
}

impl Kernel for IntegerMatMul {
    fn name(&self) -> String {
        let scaled =
            if self.quantizes { "quantize+int8 matmul+scale" } else { "int8 matmul+scale" };
        self.epilogue.map_or("int8 matmul".into(), |epilogue| epilogue.name(scaled))
    }

    fn flops(&self) -> usize {
        2 * self.rows.m * self.weights.matrix.k() * self.weights.matrix.n()
    }

    fn scratch_len(&self, threads: usize) -> usize {
        self.rows.scratch_len(&self.weights.matrix, threads)
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let (signed, zero_points) = (self.signed, inputs[1]);
        let left = match self.quantizes {
            false => Left::Bytes(Quantized { bytes: inputs[0], signed, zero_points }),
            true => Left::Floats(Quantizing {
                floats: floats(inputs[0]),
                step: floats(inputs[3])[0],
                signed,
                zero_point: zero_points[0],
            }),
        };
        let sums = match self.epilogue {
            None => Sums::Exact(cast_slice_mut(outputs[0])),
            Some(epilogue) => Sums::Scaled {
                scales: floats(inputs[2]),
                epilogue: epilogue.bind(inputs),
                out: floats_mut(outputs[0]),
            },
        };
        self.rows.run(exec, left, &self.weights.matrix, sums);
        Ok(())
    }
}

/// The exact products of two stacks of matrices of bytes. It reads both, then a zero point for each
/// row of the first and for each column of the second. It packs the second, and so allocates.
#[derive(Debug)]
pub struct IntegerStacks {
    /// The instruction set that it runs on.
    pub isa: Isa,
    /// The number of matrices in a stack, then m, k and n.
    pub sizes: [usize; 4],
    /// Whether the bytes of each stack are signed.
    pub signed: [bool; 2],
}

impl Kernel for IntegerStacks {
    fn name(&self) -> String {
        "int8 matmul unpacked".into()
    }

    fn flops(&self) -> usize {
        2 * self.sizes.iter().product::<usize>()
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let ([_, m, k, n], team) = (self.sizes, exec.team);
        let rows = IntegerMatmul { m };
        for (index, sums) in cast_slice_mut(outputs[0]).chunks_exact_mut(m * n).enumerate() {
            let [left, right] = [(0, m), (1, n)].map(|(side, lines)| Quantized {
                bytes: &inputs[side][index * lines * k..][..lines * k],
                signed: self.signed[side],
                zero_points: &inputs[side + 2][index * lines..][..lines],
            });
            let weights = PackedBytes::pack(self.isa, right, k, n)?;
            let scratch = &mut Buffer::zeroed(rows.scratch_len(&weights, team.threads()))?;
            rows.run(&mut Exec { team, scratch }, Left::Bytes(left), &weights, Sums::Exact(sums));
        }
        Ok(())
    }
}
