//! Recurrent layers, whose weights are first brought into the arrangement of ONNX.

use std::mem::MaybeUninit;

use crate::error::{Result, ensure};
use crate::ffi::abi::*;
use crate::ffi::operator::{Call, operators};
use crate::graph::primitive::{Cell, Pad};
use crate::graph::{Dim, Value, Values};
use crate::ops::{Direction, RecurrentLayer};

/// How the caller has arranged the weights of a layer.
struct Packing {
    cell: Cell,
    direction: Direction,
    hidden: Dim,
    /// Whether the inputs come before the gates.
    inputs_first: bool,
    /// For each gate in the order of ONNX, its place in the caller's order.
    gates: &'static [i64],
}

impl Packing {
    unsafe fn read(
        cell: Cell,
        format: MaybeUninit<odla_rnn_weight_format>,
        order: Option<odla_rnn_gate_order>,
        direction: MaybeUninit<odla_rnn_direction>,
        hidden_size: odla_int32,
    ) -> Result<Self> {
        use {odla_rnn_direction::*, odla_rnn_gate_order::*};
        // SAFETY: passed on to the caller.
        let (format, direction) = unsafe { (CEnum::read(format)?, CEnum::read(direction)?) };
        let gates: &[i64] = match order {
            None => &[0],
            Some(ODLA_RNN_URO) => &[0, 1, 2],
            Some(ODLA_RNN_IOFC) => &[0, 1, 2, 3],
            Some(ODLA_RNN_IFCO) => &[0, 3, 1, 2],
            Some(ODLA_RNN_IFOC) => &[0, 2, 1, 3],
            Some(ODLA_RNN_ICOF) => &[0, 2, 3, 1],
        };
        let (expected, found) = (cell.gates(), gates.len());
        ensure!(expected == found, "expected an order of {expected} gates, found one of {found}");
        ensure!(hidden_size > 0, "the hidden size must be positive, found {hidden_size}");
        let direction = match direction {
            ODLA_RNN_FORWARD => Direction::Forward,
            ODLA_RNN_REVERSE => Direction::Reverse,
            ODLA_RNN_BIDIRECTIONAL => Direction::Both,
        };
        let inputs_first = format == odla_rnn_weight_format::ODLA_RNN_LDIGO;
        Ok(Self { cell, direction, hidden: Dim::int(hidden_size.into()), inputs_first, gates })
    }

    /// The layer with the operands that every cell has, of which the last three are optional.
    fn layer(
        &self,
        call: &mut Call,
        input: Value,
        [w, r, b, lengths, initial_h]: [odla_value; 5],
        weight_dims: &odla_value_shape,
    ) -> Result<RecurrentLayer> {
        let ([w, r], b) = (call.operands([w, r])?, call.optional(b)?);
        call[input].expect_rank(3, "the input")?;
        let (w, width) = (call.declared(w, weight_dims)?, call[input].dims[2]);
        Ok(RecurrentLayer {
            cell: self.cell,
            direction: self.direction,
            activations: Vec::new(),
            clip: None,
            weights: self.matrix(call, w, width, "the weights")?,
            recurrence: self.matrix(call, r, self.hidden, "the recurrent weights")?,
            bias: b.map(|b| self.bias(call, b)).transpose()?,
            lengths: call.optional(lengths)?,
            initial_h: call.optional(initial_h)?,
            initial_c: None,
            peepholes: None,
        })
    }

    /// The number of directions, and the number of rows of all gates together.
    fn sizes(&self) -> [Dim; 2] {
        [self.direction.count().into(), self.hidden * self.gates.len().into()]
    }

    /// `weights` as [directions, gates · hidden, `width`].
    fn matrix(&self, call: &mut Call, weights: Value, width: Dim, what: &str) -> Result<Value> {
        let [directions, rows] = self.sizes();
        let dims =
            if self.inputs_first { [directions, width, rows] } else { [directions, rows, width] };
        // In any other rank, a dimension of layers was added or the gates have one of their own.
        if call.rank(weights)? == 3 {
            call[weights].expect_dims(&dims, what)?;
        }
        let shaped = call.reshape(weights, &dims).map_err(|error| error.within(what))?;
        let shaped = if self.inputs_first { call.move_axis(shaped, 1, 2)? } else { shaped };
        self.reorder(call, shaped, [directions, width])
    }

    /// `bias` as [directions, 2 · gates · hidden]. If it is one sum, the second half is zeros.
    fn bias(&self, call: &mut Call, bias: Value) -> Result<Value> {
        let [directions, rows] = self.sizes();
        let halves =
            if call[bias].element_count() == directions * rows * Dim::int(2) { 2 } else { 1 };
        let dims = [directions, rows * Dim::int(halves)];
        let shaped = call.reshape(bias, &dims).map_err(|error| error.within("the bias"))?;
        let ordered = self.reorder(call, shaped, [directions * Dim::int(halves), Dim::ONE])?;
        let amounts = call.sizes(&[Dim::int(0), rows * Dim::int(2 - halves)])?;
        call.pad(Pad::Constant, [ordered, amounts], None, Some(&[1]))
    }

    /// `x`, which holds [`outer`, gates, hidden, `inner`], with its gates in the order of ONNX.
    fn reorder(&self, call: &mut Call, x: Value, [outer, inner]: [Dim; 2]) -> Result<Value> {
        if self.gates.is_sorted() {
            return Ok(x);
        }
        let (dims, order) = (call.dims(x)?, call.ints(self.gates)?);
        let split = call.reshape(x, &[outer, self.gates.len().into(), self.hidden * inner])?;
        let ordered = call.gather(split, order, 1)?;
        call.reshape(ordered, &dims)
    }
}

/// Every hidden state, and then those of the last states that are asked for and that the cell has.
fn select(mut results: Values, wanted: odla_rnn_outputs) -> Values {
    match wanted {
        odla_rnn_outputs::ODLA_RNN_NO_STATE => results.truncate(1),
        odla_rnn_outputs::ODLA_RNN_HIDDEN_STATE => results.truncate(2),
        odla_rnn_outputs::ODLA_RNN_CELL_STATE => _ = results.remove(1),
        odla_rnn_outputs::ODLA_RNN_HIDDEN_CELL_STATE => {}
    }
    results
}

/// A recurrent layer with tanh, over an input of [steps, batch, in].
///
/// With ODLA_RNN_LDGOI, `w` is [directions, gates * hidden, in] and `r` is [directions, gates *
/// hidden, hidden]; ODLA_RNN_LDIGO swaps the last two dimensions. `b` is [directions, gates *
/// hidden], or twice as wide for the two biases of ONNX. `sequence_lens` is [batch], and a state is
/// [directions, batch, hidden]. The bias, the lengths and the initial states may be NULL.
///
/// Returns every hidden state, as [steps, directions, batch, hidden], and then the last states that
/// `outputs` asks for.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_RNN(
    input: odla_value,
    weight_format: MaybeUninit<odla_rnn_weight_format>,
    weight_dims: odla_value_shape,
    w: odla_value,
    r: odla_value,
    b: odla_value,
    sequence_lens: odla_value,
    initial_h: odla_value,
    hidden_size: odla_int32,
    direction: MaybeUninit<odla_rnn_direction>,
    outputs: MaybeUninit<odla_rnn_outputs>,
    value_ids: odla_value_ids,
) -> odla_values {
    // SAFETY: the enums and the ids are the caller's.
    unsafe {
        operators("odla_RNN", &value_ids, |call| {
            let packing = Packing::read(Cell::Plain, weight_format, None, direction, hidden_size)?;
            let input = call.operand(input)?;
            let operands = [w, r, b, sequence_lens, initial_h];
            let layer = packing.layer(call, input, operands, &weight_dims)?;
            Ok(select(call.recurrent(&layer, input)?, CEnum::read(outputs)?))
        })
    }
}

/// A gated recurrent layer, with operands and results as in `odla_RNN`. The gate order must be
/// ODLA_RNN_URO.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_GRU(
    input: odla_value,
    weight_format: MaybeUninit<odla_rnn_weight_format>,
    gate_order: MaybeUninit<odla_rnn_gate_order>,
    weight_dims: odla_value_shape,
    w: odla_value,
    r: odla_value,
    b: odla_value,
    sequence_lens: odla_value,
    initial_h: odla_value,
    hidden_size: odla_int32,
    direction: MaybeUninit<odla_rnn_direction>,
    linear_before_reset: odla_bool,
    outputs: MaybeUninit<odla_rnn_outputs>,
    value_ids: odla_value_ids,
) -> odla_values {
    // SAFETY: the enums and the ids are the caller's.
    unsafe {
        operators("odla_GRU", &value_ids, |call| {
            let packing = Packing::read(
                Cell::Gru { linear_before_reset: linear_before_reset != 0 },
                weight_format,
                Some(CEnum::read(gate_order)?),
                direction,
                hidden_size,
            )?;
            let input = call.operand(input)?;
            let operands = [w, r, b, sequence_lens, initial_h];
            let layer = packing.layer(call, input, operands, &weight_dims)?;
            Ok(select(call.recurrent(&layer, input)?, CEnum::read(outputs)?))
        })
    }
}

/// A long short-term memory layer, with operands and results as in `odla_RNN`. The optional
/// peepholes `p` are [directions, 3 * hidden], for the input, output and forget gates in that
/// order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_LSTM(
    input: odla_value,
    weight_format: MaybeUninit<odla_rnn_weight_format>,
    gate_order: MaybeUninit<odla_rnn_gate_order>,
    weight_dims: odla_value_shape,
    w: odla_value,
    r: odla_value,
    b: odla_value,
    sequence_lens: odla_value,
    initial_h: odla_value,
    initial_c: odla_value,
    p: odla_value,
    hidden_size: odla_int32,
    direction: MaybeUninit<odla_rnn_direction>,
    outputs: MaybeUninit<odla_rnn_outputs>,
    value_ids: odla_value_ids,
) -> odla_values {
    // SAFETY: the enums and the ids are the caller's.
    unsafe {
        operators("odla_LSTM", &value_ids, |call| {
            let packing = Packing::read(
                Cell::Lstm { coupled: false },
                weight_format,
                Some(CEnum::read(gate_order)?),
                direction,
                hidden_size,
            )?;
            let input = call.operand(input)?;
            let operands = [w, r, b, sequence_lens, initial_h];
            let mut layer = packing.layer(call, input, operands, &weight_dims)?;
            (layer.initial_c, layer.peepholes) = (call.optional(initial_c)?, call.optional(p)?);
            Ok(select(call.recurrent(&layer, input)?, CEnum::read(outputs)?))
        })
    }
}
