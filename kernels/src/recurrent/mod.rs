//! LSTM, GRU and plain recurrent layers.
//!
//! One product projects the inputs of a stretch of steps. Each step then multiplies the state by
//! the recurrent weights, with each thread taking the same units every time, so that its slice of
//! the weights stays in its own cache.

mod step;
mod variant;
mod weights;

use std::iter;

use crate::axes::element_count;
use crate::{Disjoint, Epilogue, Exec, Matmul, Target, Unary, Values};
use step::{Phase, Step};
pub use weights::RecurrentWeights;

/// The fewest rows of input to project at a time, which hide most of the fetching of the weights,
/// and the most, which make a full block of a product.
const PROJECTED_ROWS: [usize; 2] = [16, 256];

/// What a step computes, with the gate order and the default activations of ONNX.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell {
    /// One tanh gate.
    Plain,
    /// The gates update, reset and candidate.
    Gru {
        /// Whether the reset gate scales the recurrent product, and not the state that enters it.
        linear_before_reset: bool,
    },
    /// The gates input, output, forget and candidate.
    Lstm,
}

impl Cell {
    /// The number of gates.
    pub fn gates(self) -> usize {
        match self {
            Self::Plain => 1,
            Self::Gru { .. } => 3,
            Self::Lstm => 4,
        }
    }

    fn phases(self) -> &'static [Phase] {
        match self {
            Self::Plain => &[Phase::Plain],
            Self::Gru { linear_before_reset: true } => &[Phase::Gru],
            Self::Gru { .. } => &[Phase::GruGates, Phase::GruCandidate],
            Self::Lstm => &[Phase::Lstm],
        }
    }
}

/// The states of a layer, each `[batch, hidden]`. Only an LSTM has a `cell`.
#[derive(Clone, Copy, Debug, Default)]
pub struct States<T> {
    /// The hidden state, which is also a step's output.
    pub hidden: Option<T>,
    /// The cell state.
    pub cell: Option<T>,
}

/// What a layer may do otherwise than usual.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Variant {
    /// Those of the gates, of the candidate, and of an LSTM's output. A plain cell has only the first.
    pub activations: [Unary; 3],
    /// The bound on the size of each gate before its activation.
    pub clip: f32,
    /// Whether an LSTM's forget gate is one minus its input gate.
    pub coupled: bool,
}

/// What a run reads.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sequences<'a> {
    /// `[steps, batch, input size]`.
    pub input: &'a [f32],
    /// Zeros where there are none.
    pub initial: States<&'a [f32]>,
    /// The steps of each sequence, unless all have every step. Its later outputs are zeros.
    pub lengths: &'a [u32],
    /// For a [`Variant`] of an LSTM, `[3, hidden]` or none.
    pub peepholes: &'a [f32],
}

/// One direction of a recurrent layer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Recurrent {
    /// The length of the sequences.
    pub steps: usize,
    /// The number of sequences.
    pub batch: usize,
    /// Whether to go from the last step to the first.
    pub reverse: bool,
    /// See there.
    pub variant: Option<Variant>,
}

impl Recurrent {
    /// The scratch that a run on `threads` threads needs.
    pub fn scratch_len(&self, weights: &RecurrentWeights, threads: usize) -> usize {
        let [projected, state] = self.parts(weights);
        let stepping = Exec::slots_len(step::parts(weights, self.batch).iter().sum(), threads);
        let projecting = self
            .projection(weights, self.stretch(weights.cell))
            .scratch_len(&weights.input, threads);
        projected + 3 * state + stepping.max(projecting)
    }

    /// Fills `output`, which is `[steps, batch, hidden]`, and any of the `last` states.
    pub fn run(
        &self,
        exec: &mut Exec,
        weights: &RecurrentWeights,
        Sequences { input, initial, lengths, peepholes }: Sequences,
        output: &mut [f32],
        last: States<&mut [f32]>,
    ) {
        let [projected_len, state_len] = self.parts(weights);
        assert_eq!(output.len(), element_count([self.steps, state_len]));
        let (projected, scratch) = exec.scratch.split_at_mut(projected_len);
        let (start, scratch) = scratch.split_at_mut(state_len);
        let (memory, scratch) = scratch.split_at_mut(state_len);
        let (reset_state, scratch) = scratch.split_at_mut(state_len);
        let exec = &mut Exec { team: exec.team, scratch };
        for (state, initial) in [(&mut *start, initial.hidden), (&mut *memory, initial.cell)] {
            match initial {
                Some(initial) => state.copy_from_slice(initial),
                None => state.fill(0.0),
            }
        }
        let (mut previous, mut backwards) = (&*start, false);
        let (width, gates) = (weights.input.k(), weights.cell.gates());
        let epilogue = Epilogue { bias: Some(&weights.bias), ..Epilogue::default() };
        let stretch = self.stretch(weights.cell);
        let longest = lengths.iter().max().map_or(self.steps, |&most| most as usize);
        let stretches =
            output[..longest * state_len].chunks_mut((stretch * state_len).max(1)).enumerate();
        for (index, output) in self.in_order(stretches) {
            let input = &input[index * stretch * self.batch * width..];
            let projected = &mut projected[..gates * output.len()];
            let projection = self.projection(weights, output.len() / state_len);
            projection.run(
                exec,
                Values::of(input),
                &weights.input,
                epilogue,
                Target::of(projected),
            );
            let steps = projected.chunks(gates * state_len).zip(output.chunks_mut(state_len));
            for (offset, (projected, next)) in self.in_order(steps.enumerate()) {
                for &phase in weights.cell.phases() {
                    let (factor, result) = match phase {
                        Phase::GruGates => (previous, &mut *reset_state),
                        Phase::GruCandidate => (&*reset_state, &mut *next),
                        _ => (previous, &mut *next),
                    };
                    let step = Step {
                        weights,
                        phase,
                        batch: self.batch,
                        variant: self.variant.as_ref(),
                        peepholes,
                        lengths,
                        index: index * stretch + offset,
                        backwards,
                        projected,
                        previous,
                        factor,
                        memory: Disjoint::new(memory),
                        result: Disjoint::new(result),
                    };
                    step.run(exec);
                }
                (previous, backwards) = (next, !backwards);
            }
        }
        for (state, last) in [(previous, last.hidden), (&*memory, last.cell)] {
            if let Some(last) = last {
                last.copy_from_slice(state);
            }
        }
        for (sequence, &length) in lengths.iter().enumerate() {
            for step in length as usize..self.steps {
                output[step * state_len + sequence * weights.hidden()..][..weights.hidden()]
                    .fill(0.0);
            }
        }
    }

    /// Items for parts of the sequences, in the order in which the layer takes them.
    fn in_order<I: DoubleEndedIterator>(&self, mut items: I) -> impl Iterator<Item = I::Item> {
        iter::from_fn(move || if self.reverse { items.next_back() } else { items.next() })
    }

    /// The steps whose inputs are projected together: as many as need no more memory than the output.
    fn stretch(&self, cell: Cell) -> usize {
        let rows = self.steps.saturating_mul(self.batch) / cell.gates();
        let rows = rows.clamp(PROJECTED_ROWS[0], PROJECTED_ROWS[1]);
        (rows / self.batch.max(1)).max(1).min(self.steps)
    }

    /// The lengths of a stretch's projected inputs, and of one state.
    fn parts(&self, weights: &RecurrentWeights) -> [usize; 2] {
        let state = element_count([self.batch, weights.hidden()]);
        [element_count([self.stretch(weights.cell), weights.cell.gates(), state]), state]
    }

    fn projection(&self, weights: &RecurrentWeights, steps: usize) -> Matmul {
        let (m, row_stride) = (steps * self.batch, weights.input.k());
        Matmul { m, row_stride, blocks: Default::default() }
    }
}
