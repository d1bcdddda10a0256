//! The products of a mixture of experts: each expert multiplies the rows that have chosen it.

use std::sync::Arc;

use odla_kernels::{
    BlockMatmul, Blocks, Buffer, Epilogue, Exec, Isa, Matmul, Parts, Precision, Target, Team,
    Values,
};

use super::indices::Indices;
use super::{PackedBlocks, PackedMatMul, floats, floats_mut};
use crate::backend::cpu::Kernel;
use crate::error::Result;
use crate::graph::Packed;
use crate::tensor::{DType, Shape, Tensor};

/// The most rows that an expert takes at a time.
const BATCH: usize = 192;

/// Weights of [experts, n, k] that are floats.
#[derive(Debug)]
pub struct PackedExperts(Vec<PackedMatMul>);

impl PackedExperts {
    /// Packs weights that are not empty.
    pub fn new(isa: Isa, team: &Team, weights: &Tensor, precision: Precision) -> Result<Self> {
        let shape = &weights.shape()[1..];
        let pack = |bytes| {
            let own = Tensor::from_bytes(DType::F32, shape, bytes)?;
            PackedMatMul::new(isa, team, (shape.into(), &[&own]), true, precision)
        };
        let each = weights.bytes().len() / weights.shape()[0];
        weights.bytes().chunks(each).map(pack).collect::<Result<_>>().map(Self)
    }

    /// The weights of this shape that were stored as `parts`, if those fit.
    pub fn restore(isa: Isa, shape: &[usize], parts: &mut Parts<Buffer<u8>>) -> Option<Self> {
        let restore = |_| PackedMatMul::restore(isa, Shape::from(&shape[1..]), true, parts);
        (0..shape[0]).map(restore).collect::<Option<_>>().map(Self)
    }
}

impl Packed for PackedExperts {
    fn parts(&self) -> Option<Parts<&[u8]>> {
        let mut parts = Parts::default();
        self.0.iter().for_each(|own| own.matrix().save(&mut parts));
        Some(parts)
    }

    fn unpack(&self) -> Result<Tensor> {
        let first = self.0[0].matrix();
        Tensor::build(DType::F32, &[self.0.len(), first.n(), first.k()], |bytes| {
            let columns = self.0.iter().flat_map(|own| (0..first.n()).map(move |at| (own, at)));
            let rows = floats_mut(bytes).chunks_mut(first.k());
            columns.zip(rows).for_each(|((own, at), row)| own.matrix().column(at, row));
            Ok(())
        })
    }
}

/// The weights of all the experts.
#[derive(Debug)]
pub enum Weights {
    /// Floats.
    Floats(Arc<PackedExperts>),
    /// Block-quantised ones, with whether the rows may be rounded to bytes.
    Blocks(Arc<PackedBlocks>, bool),
}

/// Reads dense rows and the choices, and writes a row for each choice.
#[derive(Debug)]
pub struct Experts {
    /// The weights.
    pub weights: Weights,
    /// The number of choices, over all tokens.
    pub choices: usize,
    /// How many neighbours among them read one row.
    pub sharing: usize,
    /// Their type.
    pub index_type: DType,
}

impl Experts {
    /// The number of experts, and the depth and the columns of each.
    fn sizes(&self) -> [usize; 3] {
        match &self.weights {
            Weights::Floats(own) => [own.0.len(), own.0[0].matrix().k(), own.0[0].matrix().n()],
            Weights::Blocks(own, _) => {
                [own.matrices.len(), own.matrices[0].k(), own.matrices[0].n()]
            }
        }
    }

    fn multiply(&self, exec: &mut Exec, expert: usize, left: &[f32], out: &mut [f32]) {
        let ([_, row_stride, _], none) = (self.sizes(), Epilogue::default());
        let m = left.len() / row_stride;
        match self.weights {
            Weights::Floats(ref own) => Matmul { m, row_stride, blocks: Blocks::default() }.run(
                exec,
                Values::of(left),
                own.0[expert].matrix(),
                none,
                Target::of(out),
            ),
            Weights::Blocks(ref own, may_round) => {
                BlockMatmul { m, row_stride, may_round }.run(
                    exec,
                    left,
                    &own.matrices[expert],
                    none,
                    out,
                );
            }
        }
    }
}

impl Kernel for Experts {
    fn name(&self) -> String {
        "experts".into()
    }

    fn flops(&self) -> usize {
        let [_, k, n] = self.sizes();
        2 * self.choices * k * n
    }

    fn scratch_len(&self, threads: usize) -> usize {
        let ([_, row_stride, n], most) = (self.sizes(), BATCH.min(self.choices));
        let own = |m| match self.weights {
            // Each expert has the precision that its own weights allow.
            Weights::Floats(ref all) => {
                let rows = Matmul { m, row_stride, blocks: Blocks::default() };
                all.0.iter().map(|own| rows.scratch_len(own.matrix(), threads)).max().unwrap_or(0)
            }
            Weights::Blocks(ref all, may_round) => {
                BlockMatmul { m, row_stride, may_round }.scratch_len(&all.matrices[0], threads)
            }
        };
        most * (row_stride + n) + (1..=most).map(own).max().unwrap_or(0)
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let ([count, k, n], most) = (self.sizes(), BATCH.min(self.choices));
        let (x, sizes, out) = (floats(inputs[0]), [count], floats_mut(outputs[0]));
        let choices = Indices::check(self.index_type, inputs[1], &sizes)?;
        let (left, rest) = exec.scratch.split_at_mut(most * k);
        let (products, scratch) = rest.split_at_mut(most * n);
        let exec = &mut Exec { team: exec.team, scratch };
        for expert in 0..count {
            let mut own = (0..self.choices).filter(|&choice| choices.position(choice) == expert);
            loop {
                let batch = own.clone().take(most);
                let copy = |(to, choice): (&mut [f32], usize)| {
                    to.copy_from_slice(&x[choice / self.sharing * k..][..k])
                };
                let rows = left.chunks_mut(k).zip(batch).map(copy).count();
                if rows == 0 {
                    break;
                }
                self.multiply(exec, expert, &left[..rows * k], &mut products[..rows * n]);
                for (product, choice) in products[..rows * n].chunks(n).zip(&mut own) {
                    out[choice * n..][..n].copy_from_slice(product);
                }
            }
        }
        Ok(())
    }
}
