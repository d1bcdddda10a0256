//! Matrix products, and the epilogue that they share with convolutions.

use std::sync::Arc;

use odla_kernels::{
    Activation, BatchedMatmul, Blocks, Buffer, Exec, Form, Isa, Matmul, PackedMatrix, Parts,
    Precision, Target, Team, Values,
};

use super::{floats, floats_mut};
use crate::backend::cpu::Kernel;
use crate::error::Result;
use crate::graph::Packed;
use crate::tensor::{DType, Shape, Tensor};

/// What a step does to its product. The bias and the residual are its last operands, in that order.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Epilogue {
    /// Whether it adds a bias.
    pub bias: bool,
    /// The form of the residual, if it adds one.
    pub residual: Option<Form>,
    /// What it applies last.
    pub activation: Activation,
    /// The form of its result.
    pub output: Form,
}

impl Epilogue {
    /// What the vector kernels take, for a step with these operands.
    pub fn bind<'a>(self, inputs: &[&'a [u8]]) -> odla_kernels::Epilogue<'a> {
        let mut last = inputs.iter().rev().copied();
        let residual = self.residual.and_then(|form| Some(Values { form, bytes: last.next()? }));
        let bias = if self.bias { last.next().map(floats) } else { None };
        odla_kernels::Epilogue { bias, residual, activation: self.activation }
    }

    /// The same for its result.
    pub fn target<'a>(self, outputs: &'a mut [&mut [u8]]) -> Target<'a> {
        Target { form: self.output, bytes: outputs[0] }
    }

    /// `product`, followed by the names of what is done to it.
    pub fn name(self, product: &str) -> String {
        let parts = [
            (true, product),
            (self.bias, "+bias"),
            (self.residual.is_some(), "+residual"),
            (self.activation != Activation::None, "+activation"),
            (true, ending(self.output)),
        ];
        parts.iter().filter(|part| part.0).map(|part| part.1).collect()
    }
}

/// What the name of a step says of the form of its result.
pub(super) fn ending(form: Form) -> &'static str {
    match form {
        Form::Floats => "",
        Form::Bfloats => " to bf16",
        Form::Bytes(_) => " to bytes",
    }
}

/// What the name of a step says of an arithmetic that is not float32.
pub(super) fn suffix(arithmetic: Option<Precision>) -> &'static str {
    match arithmetic {
        None => "",
        Some(Precision::High) => " bf16x3",
        Some(_) => " bf16",
    }
}

/// The constant right operand of a matrix product.
#[derive(Debug)]
pub struct PackedMatMul {
    matrix: PackedMatrix,
    shape: Shape,
    transposed: bool,
}

impl PackedMatMul {
    /// Packs one matrix of `shape`, which is [.., k, n] or, if `transposed`, [.., n, k]. Its `parts`
    /// lie side by side along n, and [end their panels](PackedMatrix::ends_a_panel).
    pub fn new(
        isa: Isa,
        team: &Team,
        (shape, parts): (Shape, &[&Tensor]),
        transposed: bool,
        precision: Precision,
    ) -> Result<Self> {
        let k = shape[shape.len() - if transposed { 1 } else { 2 }];
        let parts: Vec<_> =
            parts.iter().map(|part| (floats(part.bytes()), part.len() / k)).collect();
        let mut matrix = PackedMatrix::pack(isa, team, &parts, k, transposed)?;
        matrix.narrow(precision)?;
        Ok(Self { matrix, shape, transposed })
    }

    /// The matrix of this shape that was stored as `parts`, if those fit.
    pub fn restore(
        isa: Isa,
        shape: Shape,
        transposed: bool,
        parts: &mut Parts<Buffer<u8>>,
    ) -> Option<Self> {
        let (stack, &[rows, columns]) = shape.split_last_chunk()?;
        stack.iter().all(|&size| size == 1).then_some(())?;
        let (k, n) = if transposed { (columns, rows) } else { (rows, columns) };
        Some(Self { matrix: PackedMatrix::restore(isa, k, n, parts)?, shape, transposed })
    }

    /// The axis of the weights along which the columns of the product lie, if they are one matrix.
    pub fn column_axis(&self) -> Option<usize> {
        (self.shape.len() == 2).then_some(usize::from(!self.transposed))
    }

    /// The weights as the kernel reads them.
    pub fn matrix(&self) -> &PackedMatrix {
        &self.matrix
    }
}

impl Packed for PackedMatMul {
    fn parts(&self) -> Option<Parts<&[u8]>> {
        let mut parts = Parts::default();
        self.matrix.save(&mut parts);
        Some(parts)
    }

    fn unpack(&self) -> Result<Tensor> {
        unpacked(&self.matrix, self.transposed)?.reshaped(&self.shape)
    }
}

/// The elements of a packed matrix, as [k, n] or, if `transposed`, [n, k].
pub(super) fn unpacked(matrix: &PackedMatrix, transposed: bool) -> Result<Tensor> {
    let (k, n) = (matrix.k(), matrix.n());
    let plain = Tensor::build(DType::F32, &[k, n], |bytes| {
        matrix.unpack(floats_mut(bytes));
        Ok(())
    })?;
    match transposed {
        true => Tensor::collect(DType::F32, &[n, k], |at| Ok((&plain, at[1] * n + at[0]))),
        false => Ok(plain),
    }
}

/// Multiplies its first operand by packed weights.
#[derive(Debug)]
pub struct MatMul {
    /// The rows of the operand.
    pub rows: Matmul,
    /// Its form.
    pub input: Form,
    /// The weights.
    pub weights: Arc<PackedMatMul>,
    /// What follows the product.
    pub epilogue: Epilogue,
}

impl Kernel for MatMul {
    fn name(&self) -> String {
        self.epilogue.name(&format!("matmul{}", suffix(self.weights.matrix.arithmetic())))
    }

    fn blocks(&self) -> Blocks {
        self.rows.blocks
    }

    fn flops(&self) -> usize {
        2 * self.rows.m * self.weights.matrix.k() * self.weights.matrix.n()
    }

    fn scratch_len(&self, threads: usize) -> usize {
        self.rows.scratch_len(&self.weights.matrix, threads)
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let (left, out) =
            (Values { form: self.input, bytes: inputs[0] }, self.epilogue.target(outputs));
        self.rows.run(exec, left, &self.weights.matrix, self.epilogue.bind(inputs), out);
        Ok(())
    }
}

/// Multiplies its first two operands, which are stacks of matrices.
#[derive(Debug)]
pub struct Batched {
    /// The sizes and strides.
    pub product: BatchedMatmul,
    /// What follows the product.
    pub epilogue: Epilogue,
}

impl Kernel for Batched {
    fn name(&self) -> String {
        self.epilogue.name("batched matmul")
    }

    fn blocks(&self) -> Blocks {
        self.product.blocks
    }

    fn flops(&self) -> usize {
        let BatchedMatmul { batch, m, k, n, .. } = &self.product;
        2 * batch.iter().product::<usize>() * m * k * n
    }

    fn scratch_len(&self, threads: usize) -> usize {
        self.product.scratch_len(threads)
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let (epilogue, out) = (self.epilogue.bind(inputs), floats_mut(outputs[0]));
        self.product.run(exec, floats(inputs[0]), floats(inputs[1]), epilogue, out);
        Ok(())
    }
}
