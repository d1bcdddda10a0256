//! Sums, means, maxima and minima along one axis.

use crate::axes::element_count;
use crate::exec::{even_block, pieces_per_task};
use crate::isa::dispatch;
use crate::simd::*;
use crate::vector::{self, for_spans, inlined, load, store};
use crate::{Disjoint, Exec, Isa, math};

/// The most columns in one piece of work.
const COLUMNS: usize = 256;

/// How values are combined. NaN gives NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    /// The sum; 0 of nothing.
    Sum,
    /// The mean; NaN of nothing.
    Mean,
    /// The greatest; minus infinity of nothing.
    Max,
    /// The least; infinity of nothing.
    Min,
}

/// A reduction of the middle axis of a dense `[outer, axis, inner]` tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reduce {
    /// How values are combined.
    pub op: Reduction,
    /// The product of the dimensions before the axis.
    pub outer: usize,
    /// The length of the axis.
    pub axis: usize,
    /// The product of the dimensions after the axis.
    pub inner: usize,
}

impl Reduce {
    /// The scratch that a run needs, on any number of threads.
    pub fn scratch_len(&self, _threads: usize) -> usize {
        match self.of_parts() {
            Some(rest) => rest.outer * rest.axis * rest.inner + rest.scratch_len(1),
            None => 0,
        }
    }

    /// Reduces `input` to the `[outer, inner]` tensor `output`.
    pub fn run(&self, isa: Isa, exec: &mut Exec, input: &[f32], output: &mut [f32]) {
        assert_eq!(input.len(), element_count([self.outer, self.axis, self.inner]));
        assert_eq!(output.len(), element_count([self.outer, self.inner]));
        let divisor = if self.op == Reduction::Mean { self.axis as f32 } else { 1.0 };
        self.run_divided(isa, exec, input, divisor, output);
    }

    /// A long axis is reduced in parts, for accuracy and to feed threads.
    fn part_len(&self) -> usize {
        even_block(self.axis, pieces_per_task(self.inner).max(256))
    }

    /// The reduction of the parts' results, if there are several.
    fn of_parts(&self) -> Option<Self> {
        let parts = self.axis.div_ceil(self.part_len());
        (parts > 1).then_some(Self { axis: parts, ..*self })
    }

    fn run_divided(&self, isa: Isa, exec: &mut Exec, input: &[f32], by: f32, output: &mut [f32]) {
        let Some(rest) = self.of_parts() else {
            return self.reduce_parts(isa, exec, input, by, output);
        };
        let (partial, scratch) = exec.scratch.split_at_mut(output.len() * rest.axis);
        let exec = &mut Exec { team: exec.team, scratch };
        self.reduce_parts(isa, exec, input, 1.0, partial);
        rest.run_divided(isa, exec, partial, by, output);
    }

    /// Fills the `[outer, parts, inner]` tensor `output`.
    fn reduce_parts(&self, isa: Isa, exec: &mut Exec, input: &[f32], by: f32, output: &mut [f32]) {
        let (Self { op, outer, axis, inner }, part_len) = (*self, self.part_len());
        let (parts, strips) = (axis.div_ceil(part_len).max(1), inner.div_ceil(COLUMNS));
        if (parts, inner) == (1, 1) {
            let (rows, taps) = (pieces_per_task(axis), Taps { counts: [1, axis], strides: [0, 1] });
            return exec.for_each_chunk(output, rows, 0, |task, output, _| {
                taps.reduce(isa, op, &input[task * rows * axis..], by, output);
            });
        }
        let pieces = outer * parts * strips;
        let per_task = pieces_per_task(part_len * inner.min(COLUMNS));
        let output = Disjoint::new(output);
        exec.team.for_each(pieces.div_ceil(per_task), |task, _| {
            for piece in task * per_task..pieces.min((task + 1) * per_task) {
                let (row, column) = (piece / strips, piece % strips * COLUMNS);
                let first = row % parts * part_len;
                let taps = Taps { counts: [1, part_len.min(axis - first)], strides: [0, inner] };
                let start = (row / parts * axis + first) * inner + column;
                let columns = row * inner + column..row * inner + inner.min(column + COLUMNS);
                // SAFETY: each piece has its own columns of its own row.
                let output = unsafe { output.slice(columns) };
                taps.reduce(isa, op, input.get(start..).unwrap_or(&[]), by, output);
            }
        });
    }
}

/// A two-dimensional grid of positions in a slice, at each of which a run of channels starts.
#[derive(Clone, Copy)]
pub(crate) struct Taps {
    pub counts: [usize; 2],
    pub strides: [usize; 2],
}

impl Taps {
    /// Combines the taps for each channel of `output`. Sums and means are divided by `divisor`.
    /// One row of adjacent taps has a single channel, and then `output` is for several such rows.
    pub fn reduce(self, isa: Isa, op: Reduction, input: &[f32], divisor: f32, output: &mut [f32]) {
        macro_rules! reduce {
            ($simd:ident, $identity:expr, $divisor:expr, $a:ident, $b:ident => $result:expr) => {
                self.fold(
                    $simd,
                    input,
                    $identity,
                    $divisor,
                    output,
                    #[inline(always)]
                    |$a, $b| $result,
                )
            };
        }
        dispatch!(isa, simd => match op {
            Reduction::Sum | Reduction::Mean => reduce!(simd, 0.0, Some(divisor), a, b => a + b),
            Reduction::Max => reduce!(simd, f32::NEG_INFINITY, None, a, b => math::maximum(simd, a, b)),
            Reduction::Min => reduce!(simd, f32::INFINITY, None, a, b => math::minimum(simd, a, b)),
        });
    }

    #[inline(always)]
    fn fold<S: Simd>(
        self,
        simd: S,
        input: &[f32],
        identity: f32,
        divisor: Option<f32>,
        output: &mut [f32],
        combine: impl Fn(S::f32s, S::f32s) -> S::f32s + Copy,
    ) {
        if let Self { counts: [1, len], strides: [_, 1] } = self {
            for_spans!(simd, span in 0..output.len() => {
                let count = span.partial.unwrap_or(S::f32s::LEN);
                let all = fold_runs(simd, &input[span.at * len..], [count, len], identity, combine);
                span.store(if let Some(divisor) = divisor { all / divisor } else { all }, output);
            });
            return;
        }
        let (lanes, identity) = (S::f32s::LEN, math::splat(simd, identity));
        let finish =
            inlined!(|x: S::f32s| if let Some(divisor) = divisor { x / divisor } else { x });
        let grouped = output.len() - output.len() % (4 * lanes);
        for (index, group) in output.chunks_exact_mut(4 * lanes).enumerate() {
            let mut results = [identity; 4];
            self.for_each(
                #[inline(always)]
                |tap| {
                    let tap = &input[tap + index * 4 * lanes..][..4 * lanes];
                    for (at, result) in results.iter_mut().enumerate() {
                        *result = combine(*result, load(simd, tap, at * lanes));
                    }
                },
            );
            for (at, result) in results.into_iter().enumerate() {
                store(simd, finish(result), group, at * lanes);
            }
        }
        for_spans!(simd, span in grouped..output.len() => {
            let mut result = identity;
            self.for_each(#[inline(always)] |tap| result = combine(result, span.load(&input[tap..])));
            span.store(finish(result), output);
        });
    }

    #[inline(always)]
    fn for_each(self, mut visit: impl FnMut(usize)) {
        for row in 0..self.counts[0] {
            for column in 0..self.counts[1] {
                visit(row * self.strides[0] + column * self.strides[1]);
            }
        }
    }
}

/// Combines each of `count` runs of `len` values into a lane of its own.
#[inline(always)]
fn fold_runs<S: Simd>(
    simd: S,
    values: &[f32],
    [count, len]: [usize; 2],
    identity: f32,
    combine: impl Fn(S::f32s, S::f32s) -> S::f32s + Copy,
) -> S::f32s {
    let mut runs = [math::splat(simd, identity); MAX_LANES];
    for (at, run) in runs[..count].iter_mut().enumerate() {
        let [a, b, c, d] =
            vector::fold(simd, &values[at * len..][..len], (identity, identity), combine);
        *run = combine(combine(a, b), combine(c, d));
    }
    // Each round puts two vectors' runs into one, with half the lanes for each.
    for round in 1..=S::f32s::LEN.ilog2() {
        let half = S::f32s::LEN >> round;
        for at in 0..half.min(count) {
            let [low, high] = runs[at].to_bits().interleave(runs[at + half].to_bits());
            runs[at] = combine(low.reinterpret(), high.reinterpret());
        }
    }
    runs[0]
}
