//! One direction of a recurrent layer, with the equations and gate orders of ONNX.

use serde::{Deserialize, Serialize};

use super::Unary;
use crate::error::{Result, ensure};
use crate::graph::stored::float;
use crate::graph::{Dim, Fact, Primitive, ValueType};
use crate::tensor::Tensor;

/// What a recurrent layer computes at each step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum Cell {
    /// One gate.
    Plain,
    /// The gates update, reset and hidden.
    Gru {
        /// Whether the reset gate scales the recurrent product, and not the state that enters it.
        linear_before_reset: bool,
    },
    /// The gates input, output, forget and cell.
    Lstm {
        /// Whether the forget gate is one minus the input gate.
        coupled: bool,
    },
}

impl Cell {
    /// The number of gates.
    pub fn gates(self) -> usize {
        match self {
            Self::Plain => 1,
            Self::Gru { .. } => 3,
            Self::Lstm { .. } => 4,
        }
    }

    /// The usual activations.
    pub fn activations(self) -> &'static [Unary] {
        match self {
            Self::Plain => &[Unary::Tanh],
            Self::Gru { .. } => &[Unary::Sigmoid, Unary::Tanh],
            Self::Lstm { .. } => &[Unary::Sigmoid, Unary::Tanh, Unary::Tanh],
        }
    }
}

/// `(x, w, r, bias, h)`, then `(c, peepholes)` for an LSTM, then `lengths` if they differ.
///
/// x is [steps, batch, in], w is [gates · hidden, in] and r is [gates · hidden, hidden]. The bias
/// is that of w and then that of r. The states h and c are [batch, hidden], the peepholes
/// [3 · hidden] and the lengths [batch]. The results are every h, as [steps, batch, hidden], the
/// last h, and for an LSTM the last c.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Recurrent {
    /// The cell.
    pub cell: Cell,
    /// Whether it runs from the last step to the first.
    pub reverse: bool,
    /// In place of [`Cell::activations`].
    pub activations: Vec<Unary>,
    /// The bound on the size of each gate before its activation.
    #[serde(with = "float")]
    pub clip: f32,
}

impl Recurrent {
    /// The number of operands before the lengths.
    pub fn fixed_operands(&self) -> usize {
        if matches!(self.cell, Cell::Lstm { .. }) { 7 } else { 5 }
    }

    /// Takes one sequence's states `h` and `c` one step on.
    fn step(&self, inputs: &[&Tensor], x: &[f64], h: &mut [f64], c: &mut [f64]) {
        let (hidden, rows) = (h.len(), inputs[1].shape()[0]);
        let product = |operand: usize, vector: &[f64], gate: usize, unit: usize| {
            let row = gate * hidden + unit;
            let weight = |k: usize| inputs[operand].get(row * vector.len() + k).float();
            let bias = inputs[3].get((operand - 1) * rows + row).float();
            vector.iter().enumerate().map(|(k, value)| value * weight(k)).sum::<f64>() + bias
        };
        let before = h.to_vec();
        let both = |gate, unit| product(1, x, gate, unit) + product(2, &before, gate, unit);
        let clip = Unary::Clamp { low: -self.clip, high: self.clip };
        let activate =
            |which: usize, sum: f64| self.activations[which].of_float(clip.of_float(sum));
        let reset: Vec<f64> = match self.cell {
            Cell::Gru { .. } => (0..hidden).map(|unit| activate(0, both(1, unit))).collect(),
            _ => Vec::new(),
        };
        let reset_state: Vec<f64> = reset.iter().zip(&before).map(|(r, h)| r * h).collect();
        for unit in 0..hidden {
            h[unit] = match self.cell {
                Cell::Plain => activate(0, both(0, unit)),
                Cell::Gru { linear_before_reset } => {
                    let recurrent = match linear_before_reset {
                        true => reset[unit] * product(2, &before, 2, unit),
                        false => product(2, &reset_state, 2, unit),
                    };
                    let update = activate(0, both(0, unit));
                    let candidate = activate(1, product(1, x, 2, unit) + recurrent);
                    (1.0 - update) * candidate + update * before[unit]
                }
                Cell::Lstm { coupled } => {
                    let gate = |gate: usize, c: f64| {
                        activate(
                            0,
                            both(gate, unit) + inputs[6].get(gate * hidden + unit).float() * c,
                        )
                    };
                    let input = gate(0, c[unit]);
                    let forget = if coupled { 1.0 - input } else { gate(2, c[unit]) };
                    c[unit] = forget * c[unit] + input * activate(1, both(3, unit));
                    gate(1, c[unit]) * self.activations[2].of_float(c[unit])
                }
            };
        }
    }
}

impl Primitive for Recurrent {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let (fixed, found) = (self.fixed_operands(), inputs.len());
        ensure!(found == fixed || found == fixed + 1, "expected {fixed} operands, found {found}");
        let (expected, found) = (self.cell.activations().len(), self.activations.len());
        ensure!(expected == found, "expected {expected} activations, found {found}");
        let x = inputs[0];
        x.expect_float()?;
        x.expect_rank(3, "the input")?;
        inputs[2].expect_rank(2, "the recurrent weights")?;
        let (batch, hidden) = (x.dims[1], inputs[2].dims[1]);
        let rows = hidden * self.cell.gates().into();
        let expected: [(&str, &[Dim]); 6] = [
            ("the weights", &[rows, x.dims[2]]),
            ("the recurrent weights", &[rows, hidden]),
            ("the bias", &[rows * Dim::int(2)]),
            ("the initial hidden state", &[batch, hidden]),
            ("the initial cell state", &[batch, hidden]),
            ("the peepholes", &[hidden * Dim::int(3)]),
        ];
        for (operand, (what, dims)) in inputs[1..fixed].iter().zip(expected) {
            operand.expect_like(x)?;
            operand.expect_dims(dims, what)?;
        }
        if let Some(lengths) = inputs.get(fixed) {
            lengths.expect_integer()?;
            lengths.expect_dims(&[batch], "the sequence lengths")?;
        }
        let mut types = vec![ValueType::new(x.dtype, [x.dims[0], batch, hidden])];
        let states = if fixed == 7 { 2 } else { 1 };
        types.resize(1 + states, ValueType::new(x.dtype, [batch, hidden]));
        Ok(types)
    }

    fn eval(&self, inputs: &[&Tensor], results: &[ValueType]) -> Result<Vec<Tensor>> {
        let (x, dtype, shape) = (inputs[0].to_floats()?, results[0].dtype, results[0].shape()?);
        let (steps, batch, hidden, width) = (shape[0], shape[1], shape[2], inputs[0].shape()[2]);
        let (mut h, mut c) = (inputs[4].to_floats()?, inputs[results.len() + 2].to_floats()?);
        let every = Tensor::build(dtype, &shape, |bytes| {
            for sequence in 0..batch {
                let lengths = inputs.get(self.fixed_operands());
                let length = lengths.map_or(steps as i64, |lengths| lengths.get(sequence).to_i64());
                let sane = (0..=steps as i64).contains(&length);
                ensure!(sane, "a sequence length of {length} is outside the {steps} steps");
                let state = sequence * hidden..(sequence + 1) * hidden;
                let (h, c) = (&mut h[state.clone()], &mut c[state]);
                for count in 0..length as usize {
                    let step = if self.reverse { length as usize - 1 - count } else { count };
                    let row = step * batch + sequence;
                    self.step(inputs, &x[row * width..][..width], h, c);
                    (0..hidden).for_each(|u| dtype.write(bytes, row * hidden + u, h[u].into()));
                }
            }
            Ok(())
        })?;
        let states = [h, c].map(|state| Tensor::from_scalars(dtype, &[batch, hidden], state));
        [Ok(every)].into_iter().chain(states).take(results.len()).collect()
    }
}
