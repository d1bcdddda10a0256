//! Recurrent layers with constant weights.

use std::sync::Arc;

use odla_kernels::{Buffer, Cell, Exec, Isa, Parts, Precision, RecurrentWeights, States, Team};

use super::matmul::{suffix, unpacked};
use super::{floats, floats_mut};
use crate::backend::cpu::Kernel;
use crate::error::Result;
use crate::graph::Packed;
use crate::tensor::Tensor;

/// All the weights of a layer. In a graph it takes the place of the input weights.
#[derive(Debug)]
pub struct PackedRecurrent {
    weights: RecurrentWeights,
    /// The multiplications for one step of one sequence.
    products: usize,
}

impl PackedRecurrent {
    /// Packs the input weights, the recurrent weights and the bias.
    pub fn new(
        isa: Isa,
        team: &Team,
        cell: Cell,
        tensors: [&Tensor; 3],
        precision: Precision,
    ) -> Result<Self> {
        let [w, r, _] = tensors;
        let (sizes, values) = ((w.shape()[1], r.shape()[1]), tensors.map(|t| floats(t.bytes())));
        let mut weights = RecurrentWeights::pack(isa, team, cell, sizes, values)?;
        weights.narrow(precision)?;
        Ok(Self { weights, products: w.len() + r.len() })
    }

    /// The weights that were stored as `parts`, if those fit input weights of this shape.
    pub fn restore(
        isa: Isa,
        cell: Cell,
        shape: &[usize],
        parts: &mut Parts<Buffer<u8>>,
    ) -> Option<Self> {
        let (input_size, hidden) = (shape[1], shape[0] / cell.gates());
        let weights = RecurrentWeights::restore(isa, cell, (input_size, hidden), parts)?;
        Some(Self { weights, products: shape[0] * (input_size + hidden) })
    }
}

impl Packed for PackedRecurrent {
    fn parts(&self) -> Option<Parts<&[u8]>> {
        let mut parts = Parts::default();
        self.weights.save(&mut parts);
        Some(parts)
    }

    fn unpack(&self) -> Result<Tensor> {
        unpacked(self.weights.input(), true)
    }
}

/// Reads the sequences and the first states, and writes every hidden state and the last states.
#[derive(Debug)]
pub struct Recurrent {
    /// The sequences.
    pub layer: odla_kernels::Recurrent,
    /// The weights.
    pub weights: Arc<PackedRecurrent>,
}

impl Kernel for Recurrent {
    fn name(&self) -> String {
        format!("recurrent{}", suffix(self.weights.weights.arithmetic()))
    }

    fn flops(&self) -> usize {
        2 * self.layer.steps * self.layer.batch * self.weights.products
    }

    fn scratch_len(&self, threads: usize) -> usize {
        self.layer.scratch_len(&self.weights.weights, threads)
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let (every, last) = outputs.split_at_mut(1);
        let mut first = inputs[1..].iter().map(|state| floats(state));
        let mut last = last.iter_mut().map(|state| floats_mut(state));
        let first = States { hidden: first.next(), cell: first.next() };
        let last = States { hidden: last.next(), cell: last.next() };
        let (x, every) = (floats(inputs[0]), floats_mut(every[0]));
        self.layer.run(exec, &self.weights.weights, x, first, every, last);
        Ok(())
    }
}
