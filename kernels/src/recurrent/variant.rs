//! The gates of a layer with unusual options, a pass at a time over a block that is in cache.

use std::iter::zip;

use super::Variant;
use super::step::{BLOCK, Phase, Step};
use crate::Activation;

fn update(to: &mut [f32], other: &[f32], with: impl Fn(f32, f32) -> f32) {
    zip(to, other).for_each(|(to, &other)| *to = with(*to, other));
}

/// `to += a * b`.
fn add_products(to: &mut [f32], a: &[f32], b: &[f32]) {
    zip(to, zip(a, b)).for_each(|(to, (a, b))| *to += a * b);
}

impl Step<'_> {
    /// Updates the units of one sequence from `first` on, with which all the slices start.
    #[inline(never)]
    pub(super) fn vary(
        &self,
        &Variant { activations, clip, coupled }: &Variant,
        first: usize,
        [projected, previous]: [&[f32]; 2],
        [products, memory, result]: [&mut [f32]; 3],
    ) {
        let (isa, hidden, len) =
            (self.weights.input.layout.isa, self.weights.hidden(), result.len());
        let mut blocks = products.chunks_exact_mut(BLOCK);
        let [a, b, c, d] = [(); 4].map(|()| &mut blocks.next().expect("there are four")[..len]);
        let activate = |sums: &mut [f32], gate: usize, which: usize| {
            update(sums, &projected[gate * hidden..], |sum, input| sum + input);
            Activation::Clamp { low: -clip, high: clip }.apply(isa, sums);
            activations[which].apply(isa, sums);
        };
        let blend = |result: &mut [f32], kept: &[f32], candidate: &[f32]| {
            result.copy_from_slice(previous);
            zip(result, zip(kept, candidate))
                .for_each(|(to, (kept, new))| *to = new + kept * (*to - new));
        };
        match self.phase {
            Phase::Plain => {
                activate(a, 0, 0);
                result.copy_from_slice(a);
            }
            Phase::Lstm => {
                let open = |sums: &mut [f32], gate: usize, cell: &[f32]| {
                    add_products(
                        sums,
                        self.peepholes.get(gate * hidden + first..).unwrap_or_default(),
                        cell,
                    );
                    activate(sums, gate, 0);
                };
                open(a, 0, memory);
                if coupled {
                    update(c, a, |_, input| 1.0 - input)
                } else {
                    open(c, 2, memory)
                }
                activate(d, 3, 1);
                update(memory, c, |cell, forget| cell * forget);
                add_products(memory, a, d);
                open(b, 1, memory);
                result.copy_from_slice(memory);
                activations[2].apply(isa, result);
                update(result, b, |cell, output| cell * output);
            }
            Phase::Gru => {
                activate(a, 0, 0);
                activate(b, 1, 0);
                update(c, &self.weights.candidate_bias[first..], |sum, bias| sum + bias);
                update(c, b, |sum, reset| sum * reset);
                activate(c, 2, 1);
                blend(result, a, c);
            }
            Phase::GruGates => {
                activate(a, 0, 0);
                activate(b, 1, 0);
                memory.copy_from_slice(a);
                result.copy_from_slice(previous);
                update(result, b, |state, reset| state * reset);
            }
            Phase::GruCandidate => {
                activate(c, 2, 1);
                blend(result, memory, c);
            }
        }
    }
}
