//! One step of a recurrent layer.

use std::ops::Range;

use bytemuck::cast_slice_mut;

use super::{RecurrentWeights, Variant};
use crate::isa::dispatch;
use crate::math::{sigmoid, tanh};
use crate::matmul::bfloats::{Bfloats, convert_rows, rows_len};
use crate::matmul::grid::share;
use crate::matmul::matrix::Matrix;
use crate::matmul::stored::Stored;
use crate::matmul::tile::{Strip, panel_width, panels_at_once};
use crate::simd::*;
use crate::units::{Multiplier, Rows};
use crate::vector::{for_spans, inlined};
use crate::{Disjoint, Exec, FloatMode, PackedMatrix};

/// Units that are computed together: whole panels on every instruction set.
pub(super) const BLOCK: usize = 128;
/// Multiply-adds that make a thread's share of a step worth a fork and join.
const TASK_WORK: usize = 1 << 15;

/// What can be computed between two points at which all threads meet.
#[derive(Clone, Copy)]
pub(super) enum Phase {
    Plain,
    Lstm,
    /// All of a GRU that is linear before the reset.
    Gru,
    /// For the other GRU: the update gate into the memory, and the reset state as the result.
    GruGates,
    /// The rest of that GRU.
    GruCandidate,
}

impl Phase {
    fn gates(self) -> Range<usize> {
        match self {
            Self::Plain => 0..1,
            Self::Lstm => 0..4,
            Self::Gru => 0..3,
            Self::GruGates => 0..2,
            Self::GruCandidate => 2..3,
        }
    }
}

/// The scratch of one slot: the products of up to four gates for a block of units, and for a matrix
/// unit its left operand and its room.
pub(super) fn parts(weights: &RecurrentWeights, batch: usize) -> [usize; 3] {
    match &weights.unit() {
        Some(unit) => {
            [unit.touched(batch) * 4 * BLOCK, rows_len(unit, batch), Multiplier::room_len(unit)]
        }
        None => [batch * 4 * BLOCK, 0, 0],
    }
}

/// One phase of one step. All but `projected` are `[batch, hidden]`.
pub(super) struct Step<'a> {
    pub weights: &'a RecurrentWeights,
    pub phase: Phase,
    pub batch: usize,
    pub variant: Option<&'a Variant>,
    pub peepholes: &'a [f32],
    pub lengths: &'a [u32],
    /// That of this step in the sequences.
    pub index: usize,
    /// Whether to walk the weights from their end. Turning round at each step starts on what is
    /// still cached, where always going forwards would miss on all of a slice that barely overflows.
    pub backwards: bool,
    /// The inputs' share of the gates: `[batch, gates, hidden]`.
    pub projected: &'a [f32],
    pub previous: &'a [f32],
    /// What the recurrent weights multiply.
    pub factor: &'a [f32],
    /// An LSTM's cell state, or a GRU's update gate.
    pub memory: Disjoint<'a, f32>,
    pub result: Disjoint<'a, f32>,
}

impl Step<'_> {
    pub fn run(&self, exec: &mut Exec) {
        let (isa, hidden) = (self.weights.input.layout.isa, self.weights.hidden());
        let (unit, parts) = (self.weights.unit(), parts(self.weights, self.batch));
        let width = panel_width(isa).max(unit.map_or(0, |unit| unit.width()));
        let panels = hidden.div_ceil(width);
        let work = self.factor.len() * hidden * self.phase.gates().len();
        let tasks = (work / TASK_WORK).clamp(1, exec.team.threads().min(panels));
        exec.for_each(tasks, parts.iter().sum(), |task, mut scratch| {
            let [products, words, room] = parts.map(|len| scratch.split_off_mut(..len).expect("the scratch has all the parts"));
            let mut unit = unit.map(|unit| {
                let rows = convert_rows(&unit, Matrix::by_rows(self.factor, hidden), self.batch, words);
                (Multiplier::new(&unit, cast_slice_mut(room)), rows)
            });
            let own = share(panels, tasks, task);
            let (start, end) = (own.start * width, hidden.min(own.end * width));
            for block in self.walk(0..(end - start).div_ceil(BLOCK)) {
                let units = start + block * BLOCK..end.min(start + (block + 1) * BLOCK);
                self.multiply(units.clone(), unit.as_mut(), products);
                dispatch!(isa, simd => for (row, products) in products.chunks_exact_mut(4 * BLOCK).take(self.batch).enumerate() {
                    // SAFETY: each unit belongs to one task.
                    unsafe { self.update(simd, row, units.clone(), products) };
                });
            }
        });
    }

    fn walk(&self, range: Range<usize>) -> impl Iterator<Item = usize> {
        range
            .clone()
            .map(move |at| if self.backwards { range.start + range.end - 1 - at } else { at })
    }

    /// Fills the `[batch, gate, BLOCK]` products of `units`, which start a panel.
    fn multiply(
        &self,
        units: Range<usize>,
        mut unit: Option<&mut (Multiplier, Rows)>,
        products: &mut [f32],
    ) {
        let (hidden, _mode) = (self.weights.hidden(), FloatMode::FLUSHING.enter());
        assert!(
            self.factor.len() == self.batch * hidden && products.len() >= self.batch * 4 * BLOCK
        );
        for gate in self.walk(self.phase.gates()) {
            let PackedMatrix { layout, values } = &self.weights.gates[gate];
            if let (Stored::Bfloats(Bfloats { layout, words, .. }), Some((multiplier, rows))) =
                (values, &mut unit)
            {
                for first in units.clone().step_by(layout.width()) {
                    let panel = &words[layout.index(0, first)..][..layout.depth() * layout.width()];
                    let sums = cast_slice_mut(&mut products[gate * BLOCK + first - units.start..]);
                    multiplier.multiply(layout, *rows, [panel, &[]], (sums, 4 * BLOCK));
                }
                continue;
            }
            let width = panel_width(layout.isa);
            let widest = width * panels_at_once(layout.isa, self.batch);
            let mut first = units.start;
            while first < units.end {
                let rest = units.end - first;
                let strip = Strip {
                    rows: self.batch,
                    depth: hidden,
                    columns: if rest >= widest { widest } else { rest.min(width) },
                    left: self.factor.as_ptr(),
                    left_stride: hidden,
                    right: values.floats()[first * hidden..].as_ptr(),
                    panel_stride: width * hidden,
                    out: products[gate * BLOCK + first - units.start..].as_mut_ptr(),
                    out_stride: 4 * BLOCK,
                    upcoming: self.factor.as_ptr(),
                    ..Strip::EMPTY
                };
                // SAFETY: the lengths were checked above, and the columns are whole panels.
                unsafe { strip.run(layout.isa) };
                first += strip.columns;
            }
        }
    }

    /// Applies the gates to `units` of one sequence.
    ///
    /// # Safety
    /// No other task uses those units of the memory and the result.
    #[inline(always)]
    unsafe fn update<S: Simd>(
        &self,
        simd: S,
        row: usize,
        units: Range<usize>,
        products: &mut [f32],
    ) {
        let hidden = self.weights.hidden();
        let own = row * hidden + units.start..row * hidden + units.end;
        let projected = &self.projected[row * self.weights.cell.gates() * hidden + units.start..];
        let previous = &self.previous[own.clone()];
        // SAFETY: the caller's contract.
        let (memory, result) = unsafe { (self.memory.slice(own.clone()), self.result.slice(own)) };
        // Outside its own steps, a sequence keeps its state.
        if self.lengths.get(row).is_some_and(|&length| length as usize <= self.index) {
            return result.copy_from_slice(previous);
        }
        if let Some(variant) = self.variant {
            return self.vary(
                variant,
                units.start,
                [projected, previous],
                [products, memory, result],
            );
        }
        for_spans!(simd, span in 0..units.len() => {
            let input = inlined!(|gate: usize| span.load(&projected[gate * hidden..]));
            let product = inlined!(|gate: usize| span.load(&products[gate * BLOCK..]));
            let sum = inlined!(|gate| input(gate) + product(gate));
            let gate = inlined!(|gate| sigmoid(simd, sum(gate)));
            let blend = inlined!(|update: S::f32s, candidate| {
                update.mul_add(span.load(previous) - candidate, candidate)
            });
            let value = match self.phase {
                Phase::Plain => tanh(simd, sum(0)),
                Phase::Lstm => {
                    let cell = gate(2).mul_add(span.load(memory), gate(0) * tanh(simd, sum(3)));
                    span.store(cell, memory);
                    gate(1) * tanh(simd, cell)
                }
                Phase::Gru => {
                    let linear = product(2) + span.load(&self.weights.candidate_bias[units.start..]);
                    blend(gate(0), tanh(simd, gate(1).mul_add(linear, input(2))))
                }
                Phase::GruGates => {
                    span.store(gate(0), memory);
                    gate(1) * span.load(previous)
                }
                Phase::GruCandidate => blend(span.load(memory), tanh(simd, sum(2))),
            };
            span.store(value, result);
        });
    }
}
