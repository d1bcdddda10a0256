//! Products with block-quantised weights, and embeddings that read the weights of a product.

use std::sync::Arc;

use odla_kernels::{BlockCoding, BlockMatmul, BlockMatrix, Buffer, Exec, Isa, Parts, Team};

use super::indices::Indices;
use super::{Epilogue, PackedMatMul, floats, floats_mut, for_each_run};
use crate::backend::cpu::Kernel;
use crate::error::Result;
use crate::graph::Packed;
use crate::graph::primitive::{BlockFormat, Codebook};
use crate::tensor::{DType, Shape, Tensor};

/// Block-quantised weights, in place of their codes: one matrix, or one for each expert.
#[derive(Debug)]
pub struct PackedBlocks {
    /// The matrices.
    pub matrices: Vec<BlockMatrix>,
    shape: Shape,
}

/// The number of matrices that codes of this shape have, and how the columns of each are coded.
fn layout(
    format: BlockFormat,
    shape: &[usize],
    has_zero_points: bool,
) -> (usize, (BlockCoding, usize)) {
    let BlockFormat { bits, depth, block, codebook } = format;
    let (block, codebook) = (block.min(depth), codebook.map(Codebook::numbers));
    let coding = BlockCoding { bits, depth, block, has_zero_points, codebook };
    (shape[..shape.len() - 2].iter().product(), (coding, shape[shape.len() - 2]))
}

impl PackedBlocks {
    /// Packs the operands of a node, which are not empty.
    pub fn new(isa: Isa, team: &Team, format: BlockFormat, weights: &[&Tensor]) -> Result<Self> {
        let (count, columns) = layout(format, weights[0].shape(), weights.len() == 3);
        let pack = |index: usize| {
            let part = |own: &&'_ Tensor| {
                own.bytes().len() / count * index..own.bytes().len() / count * (index + 1)
            };
            let [codes, scales] = [weights[0], weights[1]].map(|own| &own.bytes()[part(&own)]);
            let zero_points = weights.get(2).map(|own| floats(&own.bytes()[part(own)]));
            Ok(BlockMatrix::pack(isa, team, columns, codes, floats(scales), zero_points)?)
        };
        Ok(Self {
            matrices: (0..count).map(pack).collect::<Result<_>>()?,
            shape: weights[0].shape().into(),
        })
    }

    /// The codes of this shape that were stored as `parts`, if those fit.
    pub fn restore(
        isa: Isa,
        (format, has_zero_points): (BlockFormat, bool),
        shape: Shape,
        parts: &mut Parts<Buffer<u8>>,
    ) -> Option<Self> {
        let (count, (coding, n)) = layout(format, &shape, has_zero_points);
        let restore = |_| BlockMatrix::restore(isa, coding, n, parts).filter(|_| coding.depth > 0);
        Some(Self { matrices: (0..count).map(restore).collect::<Option<_>>()?, shape })
    }
}

impl Packed for PackedBlocks {
    fn parts(&self) -> Option<Parts<&[u8]>> {
        let mut parts = Parts::default();
        self.matrices.iter().for_each(|matrix| matrix.save(&mut parts));
        Some(parts)
    }

    fn unpack(&self) -> Result<Tensor> {
        Tensor::build(DType::U8, &self.shape, |bytes| {
            let parts = bytes.chunks_mut(bytes.len() / self.matrices.len());
            self.matrices.iter().zip(parts).for_each(|(matrix, codes)| matrix.unpack(codes));
            Ok(())
        })
    }
}

/// The scales or the zero points of packed weights, which hold them already.
#[derive(Debug)]
pub struct PackedFactors {
    /// Those weights.
    pub weights: Arc<PackedBlocks>,
    /// Whether these are the scales.
    pub are_scales: bool,
}

impl Packed for PackedFactors {
    fn unpack(&self) -> Result<Tensor> {
        let PackedBlocks { matrices, shape } = &*self.weights;
        let shape = [&shape[..shape.len() - 1], &[matrices[0].coding().blocks()]].concat();
        Tensor::build(DType::F32, &shape, |bytes| {
            let out = floats_mut(bytes).iter_mut();
            match self.are_scales {
                true => out
                    .zip(matrices.iter().flat_map(BlockMatrix::scales))
                    .for_each(|(to, x)| *to = x),
                false => out
                    .zip(matrices.iter().flat_map(BlockMatrix::zero_points))
                    .for_each(|(to, x)| *to = x),
            }
            Ok(())
        })
    }
}

/// Multiplies its first operand by block-quantised weights.
#[derive(Debug)]
pub struct BlockMatMul {
    /// The rows of the operand.
    pub rows: BlockMatmul,
    /// The weights.
    pub weights: Arc<PackedBlocks>,
    /// What follows the product.
    pub epilogue: Epilogue,
}

impl Kernel for BlockMatMul {
    fn name(&self) -> String {
        let matrix = &self.weights.matrices[0];
        let left = if self.rows.rounds(matrix) { " by int8" } else { "" };
        self.epilogue.name(&format!("matmul {}-bit{left}", matrix.coding().bits))
    }

    fn flops(&self) -> usize {
        2 * self.rows.m * self.weights.matrices[0].k() * self.weights.matrices[0].n()
    }

    fn scratch_len(&self, threads: usize) -> usize {
        self.rows.scratch_len(&self.weights.matrices[0], threads)
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let (left, out) = (floats(inputs[0]), floats_mut(outputs[0]));
        self.rows.run(exec, left, &self.weights.matrices[0], self.epilogue.bind(inputs), out);
        Ok(())
    }
}

/// Packed weights, whose columns are the rows of an embedding.
#[derive(Debug)]
pub enum Table {
    /// Those of a product of floats.
    Floats(Arc<PackedMatMul>),
    /// Block-quantised ones.
    Blocks(Arc<PackedBlocks>),
}

/// Writes the rows of a table at the indices that it reads.
#[derive(Debug)]
pub struct Embedding {
    /// The table.
    pub table: Table,
    /// The type of the indices.
    pub index_type: DType,
}

impl Kernel for Embedding {
    fn name(&self) -> String {
        "embedding".into()
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let [len, rows] = match &self.table {
            Table::Floats(own) => [own.matrix().k(), own.matrix().n()],
            Table::Blocks(own) => [own.matrices[0].k(), own.matrices[0].n()],
        };
        let (sizes, out) = ([rows], floats_mut(outputs[0]));
        let indices = Indices::check(self.index_type, inputs[0], &sizes)?;
        let count = out.len() / len;
        for_each_run(exec, out, [count, len], |_, first, out| {
            for (out, row) in out.chunks_mut(len).zip(first..) {
                match &self.table {
                    Table::Floats(own) => own.matrix().column(indices.position(row), out),
                    Table::Blocks(own) => own.matrices[0].column(indices.position(row), out),
                }
            }
        });
        Ok(())
    }
}
