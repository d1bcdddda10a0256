//! The constants of one direction of a recurrent layer.

use super::Cell;
use crate::matmul::stored::Stored;
use crate::units::Layout;
use crate::{Buffer, Form, Isa, OutOfMemory, PackedMatrix, Parts, Precision, Team};

/// With less depth, converting the values costs what a unit for bfloat16 saves.
const UNIT_FROM: usize = 64;

/// The packed weights and biases of a [`Recurrent`](super::Recurrent) layer.
#[derive(Debug)]
pub struct RecurrentWeights {
    pub(super) cell: Cell,
    /// `[input size, gates * hidden]`.
    pub(super) input: PackedMatrix,
    /// A `[hidden, hidden]` matrix for each gate, so that a thread can take the same units of all.
    pub(super) gates: Vec<PackedMatrix>,
    /// Every bias that can be added with the input's product.
    pub(super) bias: Buffer<f32>,
    /// The bias that a GRU's reset gate scales, if it is linear before the reset.
    pub(super) candidate_bias: Buffer<f32>,
}

/// The length of the candidate's bias.
fn kept_apart(cell: Cell, hidden: usize) -> usize {
    if cell == (Cell::Gru { linear_before_reset: true }) { hidden } else { 0 }
}

impl RecurrentWeights {
    /// Packs the operands of ONNX: `w` is `[gates * hidden, input_size]`, `r` is
    /// `[gates * hidden, hidden]`, and `bias` is the bias of `w` and then that of `r`.
    ///
    /// # Panics
    /// If a slice has another length.
    pub fn pack(
        isa: Isa,
        team: &Team,
        cell: Cell,
        (input_size, hidden): (usize, usize),
        [w, r, bias]: [&[f32]; 3],
    ) -> Result<Self, OutOfMemory> {
        let rows = cell.gates() * hidden;
        assert_eq!([w.len(), r.len(), bias.len()], [rows * input_size, rows * hidden, 2 * rows]);
        let input = PackedMatrix::pack(isa, team, &[(w, rows)], input_size, true)?;
        let gate = |gate: usize| {
            PackedMatrix::pack(isa, team, &[(&r[gate * hidden * hidden..], hidden)], hidden, true)
        };
        let gates = (0..cell.gates()).map(gate).collect::<Result<_, _>>()?;

        let (merged, candidate_bias) = bias[rows..].split_at(rows - kept_apart(cell, hidden));
        let mut bias = Buffer::from_slice(&bias[..rows])?;
        bias.iter_mut().zip(merged).for_each(|(sum, term)| *sum += term);
        Ok(Self { cell, input, gates, bias, candidate_bias: Buffer::from_slice(candidate_bias)? })
    }

    /// Has the products use a unit for bfloat16, if there is one for this precision. Those with the
    /// state are bound by loading their weights, and so gain nothing from two parts.
    pub fn narrow(&mut self, precision: Precision) -> Result<(), OutOfMemory> {
        let gates = self
            .gates
            .iter_mut()
            .filter(|gate| precision == Precision::BF16 && gate.k() >= UNIT_FROM);
        let mut all = gates.chain((self.input.k() >= UNIT_FROM).then_some(&mut self.input));
        all.try_for_each(|matrix| matrix.values.make_words((matrix.layout, 1), precision))
    }

    /// The precision that some of its products run at, if they use a unit for bfloat16.
    pub fn arithmetic(&self) -> Option<Precision> {
        self.gates.iter().chain([&self.input]).find_map(PackedMatrix::arithmetic)
    }

    /// That of the gates that are words, if any are.
    pub(super) fn unit(&self) -> Option<Layout> {
        self.gates.iter().find_map(|gate| match &gate.values {
            Stored::Bfloats(words) => Some(words.layout),
            _ => None,
        })
    }

    /// Takes them apart, to be stored.
    pub fn save<'a>(&'a self, parts: &mut Parts<&'a [u8]>) {
        [&self.input].into_iter().chain(&self.gates).for_each(|matrix| matrix.save(parts));
        parts.put(&self.bias);
        parts.put(&self.candidate_bias);
    }

    /// The weights that were saved, unless the parts are not those of such a layer.
    pub fn restore(
        isa: Isa,
        cell: Cell,
        (input_size, hidden): (usize, usize),
        parts: &mut Parts<Buffer<u8>>,
    ) -> Option<Self> {
        let rows = cell.gates() * hidden;
        let input = PackedMatrix::restore(isa, input_size, rows, parts)?;
        let gate = |_| {
            let gate = PackedMatrix::restore(isa, hidden, hidden, parts)?;
            (gate.values.precision() == Precision::F32 || gate.takes(Form::Bfloats)).then_some(gate)
        };
        Some(Self {
            cell,
            input,
            gates: (0..cell.gates()).map(gate).collect::<Option<_>>()?,
            bias: parts.take(rows)?,
            candidate_bias: parts.take(kept_apart(cell, hidden))?,
        })
    }

    /// `w`, transposed.
    pub fn input(&self) -> &PackedMatrix {
        &self.input
    }

    /// The size of the state.
    pub fn hidden(&self) -> usize {
        self.gates[0].k()
    }
}
