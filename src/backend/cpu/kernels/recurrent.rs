//! Recurrent layers.

use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use odla_kernels::{
    Buffer, Cell, Exec, Isa, Parts, Precision, RecurrentWeights, Sequences, States, Team,
};

use super::matmul::{suffix, unpacked};
use super::{floats, floats_mut};
use crate::backend::cpu::Kernel;
use crate::error::{Result, invalid};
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

/// Where the weights of a step are.
#[derive(Debug)]
pub enum RecurrentSource {
    /// Constants.
    Packed(Arc<PackedRecurrent>),
    /// Three of its operands, for an input and a state of these sizes. Each run packs them.
    Operands(Isa, Cell, (usize, usize)),
}

/// Reads the sequences, the first states, an LSTM's peepholes, any weights and any int64 lengths.
/// Writes every hidden state and the last states.
#[derive(Debug)]
pub struct Recurrent {
    /// The sequences.
    pub layer: odla_kernels::Recurrent,
    /// The weights.
    pub weights: RecurrentSource,
    /// Whether it reads lengths.
    pub has_lengths: bool,
}

impl Recurrent {
    fn packed(&self) -> Option<&PackedRecurrent> {
        if let RecurrentSource::Packed(own) = &self.weights { Some(own) } else { None }
    }
}

impl Kernel for Recurrent {
    fn name(&self) -> String {
        format!("recurrent{}", suffix(self.packed().and_then(|own| own.weights.arithmetic())))
    }

    fn flops(&self) -> usize {
        2 * self.layer.steps * self.layer.batch * self.packed().map_or(0, |own| own.products)
    }

    fn scratch_len(&self, threads: usize) -> usize {
        let own = self.packed().map_or(0, |own| self.layer.scratch_len(&own.weights, threads));
        own + self.layer.batch
    }

    fn run(&self, exec: &mut Exec, mut inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let given = self.has_lengths.then(|| inputs.split_off_last()).flatten();
        let (given, steps): (&[i64], _) =
            (given.map_or(&[], |own| cast_slice(own)), self.layer.steps);
        let (mut scratch, lengths) = exec.scratch.split_at_mut(exec.scratch.len() - given.len());
        for (own, &length) in cast_slice_mut::<_, u32>(lengths).iter_mut().zip(given) {
            let sane = u32::try_from(length).ok().filter(|&own| own as usize <= steps);
            *own = sane.ok_or_else(|| {
                invalid!("a sequence length of {length} is outside the {steps} steps")
            })?;
        }
        let (fresh, mut room);
        let weights = match self.weights {
            RecurrentSource::Packed(ref own) => &own.weights,
            RecurrentSource::Operands(isa, cell, sizes) => {
                let values = [3, 2, 1].map(|back| floats(inputs[inputs.len() - back]));
                fresh = RecurrentWeights::pack(isa, exec.team, cell, sizes, values)?;
                room = Buffer::to_overwrite(self.layer.scratch_len(&fresh, exec.team.threads()))?;
                scratch = &mut room;
                &fresh
            }
        };
        let of_lstm = |at: usize| (outputs.len() == 3).then(|| floats(inputs[at]));
        let sequences = Sequences {
            input: floats(inputs[0]),
            initial: States { hidden: Some(floats(inputs[1])), cell: of_lstm(2) },
            lengths: cast_slice(lengths),
            peepholes: of_lstm(3).unwrap_or_default(),
        };
        let (every, last) = outputs.split_at_mut(1);
        let mut last = last.iter_mut().map(|state| floats_mut(state));
        let last = States { hidden: last.next(), cell: last.next() };
        self.layer.run(
            &mut Exec { team: exec.team, scratch },
            weights,
            sequences,
            floats_mut(every[0]),
            last,
        );
        Ok(())
    }
}
