//! Products of bytes.

use std::sync::Arc;

use bytemuck::cast_slice_mut;
use odla_kernels::{
    Buffer, Exec, Form, Grid, IntegerMatmul, Isa, Left, PackedBytes, Parts, Quantized, Quantizing,
    Sums, Target, Values, Windows,
};

use super::matmul::ending;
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
    /// Packs a [k, n] matrix of bytes, whose rows are so many `lines` of a filter.
    pub fn new(isa: Isa, weights: &Tensor, zero_points: &Tensor, lines: usize) -> Result<Self> {
        let (dtype, shape) = (weights.dtype(), weights.shape());
        let (bytes, zero_points) = (weights.bytes(), zero_points.bytes());
        let source = Quantized { bytes, signed: dtype == DType::I8, zero_points };
        Ok(Self {
            matrix: PackedBytes::pack(isa, source, [lines, shape[0] / lines], shape[1])?,
            dtype,
        })
    }

    /// The [k, n] matrix that was stored as `parts`, if those fit.
    pub fn restore(
        isa: Isa,
        dtype: DType,
        (shape, lines): (&[usize], usize),
        parts: &mut Parts<Buffer<u8>>,
    ) -> Option<Self> {
        let &[k, n] = shape else { return None };
        Some(Self { matrix: PackedBytes::restore(isa, [lines, k / lines], n, parts)?, dtype })
    }

    /// The lines of its filter, and the rows in each.
    pub fn lines(&self) -> [usize; 2] {
        self.matrix.lines()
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

/// What becomes of the sums of an integer product.
#[derive(Clone, Copy, Debug)]
pub enum Ending {
    /// They are the result.
    Exact,
    /// They are scaled, and then this follows.
    Scaled(Epilogue),
    /// They are scaled, and go to a grid.
    Requantized {
        /// To which, and with what.
        how: Requantizing,
        /// The grid's bytes, or its numbers.
        output: Form,
    },
}

/// The bias and the residual are the step's last operands, in that order.
#[derive(Clone, Copy, Debug)]
pub struct Requantizing {
    /// Whether it adds a bias.
    pub bias: bool,
    /// Whether that is whole numbers, which are added before the sums are scaled.
    pub is_bias_first: bool,
    /// That of the product.
    pub grid: Grid,
    /// If it adds a residual: the form of that, and the grid of the total.
    pub residual: Option<(Form, Grid)>,
}

impl Requantizing {
    fn bind<'a>(self, inputs: &[&'a [u8]]) -> odla_kernels::Requantizing<'a> {
        let (last, grid) = (inputs[inputs.len() - 1], self.grid);
        let residual = self.residual.map(|(form, total)| (Values { form, bytes: last }, total));
        let bias =
            self.bias.then(|| floats(inputs[inputs.len() - 1 - usize::from(residual.is_some())]));
        odla_kernels::Requantizing {
            scales: floats(inputs[2]),
            bias,
            is_bias_first: self.is_bias_first,
            grid,
            residual,
        }
    }
}

/// Multiplies bytes by packed weights. It reads the bytes, their zero points, any scales, and
/// any step.
#[derive(Clone, Debug)]
pub struct IntegerMatMul {
    /// The rows of the operand.
    pub rows: IntegerMatmul,
    /// Whether its bytes are signed.
    pub signed: bool,
    /// Whether it is in floats, which the step quantises.
    pub quantizes: bool,
    /// The weights.
    pub weights: Arc<PackedIntegers>,
    /// What follows the product.
    pub ending: Ending,
}

impl Kernel for IntegerMatMul {
    fn name(&self) -> String {
        let start = if self.quantizes { "quantize+" } else { "" };
        let product = if self.rows.windows.lines()[0] > 1 { "int8 conv" } else { "int8 matmul" };
        let scaled = &format!("{start}{product}+scale");
        match self.ending {
            Ending::Exact => product.into(),
            Ending::Scaled(epilogue) => epilogue.name(scaled),
            Ending::Requantized { how: Requantizing { bias, residual, .. }, output } => {
                let epilogue =
                    Epilogue { bias, residual: residual.map(|own| own.0), ..Epilogue::default() };
                epilogue.name(scaled) + "+requantize" + ending(output)
            }
        }
    }

    fn flops(&self) -> usize {
        2 * self.rows.windows.count() * self.weights.matrix.k() * self.weights.matrix.n()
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
        let sums = match self.ending {
            Ending::Exact => Sums::Exact(cast_slice_mut(outputs[0])),
            Ending::Requantized { how, output } => {
                Sums::Requantized(how.bind(inputs), Target { form: output, bytes: outputs[0] })
            }
            Ending::Scaled(epilogue) => Sums::Scaled {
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
        let rows = IntegerMatmul { windows: Windows::of_rows(m, k, k) };
        for (index, sums) in cast_slice_mut(outputs[0]).chunks_exact_mut(m * n).enumerate() {
            let [left, right] = [(0, m), (1, n)].map(|(side, lines)| Quantized {
                bytes: &inputs[side][index * lines * k..][..lines * k],
                signed: self.signed[side],
                zero_points: &inputs[side + 2][index * lines..][..lines],
            });
            let weights = PackedBytes::pack(self.isa, right, [1, k], n)?;
            let scratch = &mut Buffer::zeroed(rows.scratch_len(&weights, team.threads()))?;
            rows.run(&mut Exec { team, scratch }, Left::Bytes(left), &weights, Sums::Exact(sums));
        }
        Ok(())
    }
}
