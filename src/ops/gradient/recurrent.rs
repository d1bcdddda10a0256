//! A recurrent layer as a loop of plain nodes, which is how it gets its gradients.

use smallvec::smallvec;

use super::views::flip;
use crate::error::Result;
use crate::graph::primitive::{Cell, MatMul, Recurrent, Unary};
use crate::graph::{Dim, Value, Values};
use crate::ops::Builder;
use crate::ops::term::{Term, less, select, unary};
use crate::tensor::DType;

const LINEAR: MatMul = MatMul { transposed: true };

/// What every step of a layer reads.
struct Layer<'a> {
    op: &'a Recurrent,
    /// The recurrent weights and their bias, for all gates or for each.
    weights: Values,
    biases: Values,
    peepholes: Values,
}

impl Builder {
    /// The results of a [`Recurrent`] with these operands, from a loop over its steps.
    pub fn recurrent_as_loop(&mut self, op: &Recurrent, inputs: &[Value]) -> Result<Values> {
        as_loop(self, op, inputs)
    }
}

/// The lengths of the sequences as int64. A gather fails the run if one is not from 0 to `steps`.
fn checked(b: &mut Builder, lengths: Value, steps: Dim) -> Result<Value> {
    let (lengths, allowed) =
        (b.cast(lengths, DType::I64)?, [b.positions(steps, 0)?, b.sizes(&[steps])?]);
    let places =
        b.compute(select(less(lengths, 0.0), lengths - allowed[1] - 1.0, lengths), lengths)?;
    let allowed = b.concat(&allowed, 0)?;
    b.gather(allowed, places, 0)
}

fn as_loop(b: &mut Builder, op: &Recurrent, inputs: &[Value]) -> Result<Values> {
    let (x, is_lstm) = (inputs[0], matches!(op.cell, Cell::Lstm { .. }));
    let [steps, batch, _] = b.dims_of_rank(x, "the input")?;
    let (bias, hidden) = (b.split_evenly(inputs[3], 0, 2)?, b.dim(inputs[2], 1)?);
    let parts = if let Cell::Gru { .. } = op.cell { 3 } else { 1 };
    let layer = Layer {
        op,
        weights: b.split_evenly(inputs[2], 0, parts)?,
        biases: b.split_evenly(bias[1], 0, parts)?,
        peepholes: if is_lstm { b.split_evenly(inputs[6], 0, 3)? } else { Values::new() },
    };
    let projected = b.apply(LINEAR, &[x, inputs[1]])?;
    let mut scanned = vec![b.add(projected, bias[0])?];
    if let Some(&lengths) = inputs.get(op.fixed_operands()) {
        let lengths = checked(b, lengths, steps)?;
        let (step, lengths) = (b.positions(steps, 2)?, b.along_axis(lengths, 1)?);
        scanned.push(b.compute(less(step, lengths), step)?);
    }
    let in_order = |b: &mut Builder, x| if op.reverse { flip(b, x, 0) } else { Ok(x) };
    let scanned = scanned.into_iter().map(|x| in_order(b, x)).collect::<Result<Vec<_>>>()?;
    let states = &inputs[4..5 + usize::from(is_lstm)];
    let mut results = Builder::scan(b, states, &scanned, &|b, arguments| {
        // The loop has forgotten that these share one batch size.
        let tied = arguments.iter().map(|&x| b.reshape(x, &[batch, b[x].dims[1]]));
        let arguments = tied.collect::<Result<Values>>()?;
        let (states, slices) = arguments.split_at(states.len());
        let mut next = layer.step(b, states, slices[0])?;
        next.push(next[0]);
        // A sequence that has ended keeps its states, and gives zeros.
        if let Some(&goes_on) = slices.get(1) {
            let kept = states.iter().map(|&state| state.into()).chain([Term::from(0.0)]);
            for (next, kept) in next.iter_mut().zip(kept) {
                *next = b.compute(select(goes_on, *next, kept), *next)?;
            }
        }
        Ok(next)
    })?;
    results.rotate_right(1);
    let every: [Dim; 3] = [steps, batch, hidden];
    results[0] = b.reshape(results[0], &every).and_then(|every| in_order(b, every))?;
    for last in &mut results[1..] {
        *last = b.reshape(*last, &every[1..])?;
    }
    Ok(results)
}

impl Layer<'_> {
    fn activate(&self, which: usize, sum: Term) -> Term {
        let clip = Unary::Clamp { low: -self.op.clip, high: self.op.clip };
        unary(self.op.activations[which], unary(clip, sum))
    }

    /// The product of a state and a part of the recurrent weights, with its bias.
    fn recur(&self, b: &mut Builder, state: Value, part: usize) -> Result<Term> {
        Ok(b.apply(LINEAR, &[state, self.weights[part]])? + self.biases[part])
    }

    /// The next states, given the product of the input and its weights.
    fn step(&self, b: &mut Builder, states: &[Value], input: Value) -> Result<Values> {
        let h = states[0];
        let first = self.recur(b, h, 0)?;
        match self.op.cell {
            Cell::Plain => Ok(smallvec![b.compute(self.activate(0, input + first), h)?]),
            Cell::Gru { linear_before_reset } => {
                let inputs = b.split_evenly(input, 1, 3)?;
                let update = b.compute(self.activate(0, inputs[0] + first), h)?;
                let reset = self.activate(0, inputs[1] + self.recur(b, h, 1)?);
                let recurrent = match linear_before_reset {
                    true => reset * self.recur(b, h, 2)?,
                    false => b.compute(reset * h, h).and_then(|state| self.recur(b, state, 2))?,
                };
                let candidate = self.activate(1, inputs[2] + recurrent);
                Ok(smallvec![b.compute((1.0 - update) * candidate + update * h, h)?])
            }
            Cell::Lstm { coupled } => {
                let sums = b.compute(input + first, h)?;
                let (sums, c) = (b.split_evenly(sums, 1, 4)?, states[1]);
                let gate = |at: usize, c| self.activate(0, sums[at] + self.peepholes[at] * c);
                let opening = b.compute(gate(0, c), h)?;
                let forget = if coupled { 1.0 - opening } else { gate(2, c) };
                let c = b.compute(forget * c + opening * self.activate(1, sums[3].into()), h)?;
                Ok(smallvec![b.compute(gate(1, c) * unary(self.op.activations[2], c), h)?, c])
            }
        }
    }
}
