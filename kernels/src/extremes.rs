//! The least and the greatest of some values, and where they are.

use std::hint::select_unpredictable;

use crate::exec::pieces_per_task;
use crate::isa::dispatch;
use crate::simd::*;
use crate::vector::for_spans;
use crate::{Exec, Isa, math};

/// The columns whose winners are found together, in L1.
const COLUMNS: usize = 256;

/// The least and the greatest of so many values, in one pass. NaN gives NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extremes(pub usize);

impl Extremes {
    /// The scratch that a run needs, on any number of threads.
    pub fn scratch_len(&self) -> usize {
        2 * self.0.div_ceil(pieces_per_task(1))
    }

    /// The least value and the greatest.
    pub fn run(&self, isa: Isa, exec: &mut Exec, input: &[f32]) -> [f32; 2] {
        assert_eq!(input.len(), self.0);
        let of = |values: &[f32]| dispatch!(isa, simd => extremes(simd, values));
        let (parts, part_len) = (&mut exec.scratch[..self.scratch_len()], pieces_per_task(1));
        Exec { team: exec.team, scratch: &mut [] }.for_each_chunk(parts, 2, 0, |task, pair, _| {
            let rest = &input[task * part_len..];
            pair.copy_from_slice(&of(&rest[..part_len.min(rest.len())]));
        });
        of(parts)
    }
}

/// The first position of `wanted`. No branch depends on where that is, since none could be foreseen.
#[inline(always)]
fn position<S: Simd>(simd: S, values: &[f32], wanted: f32) -> Option<usize> {
    let mut first = usize::MAX;
    for_spans!(simd, span in 0..values.len() => {
        let lacks_it = span.load_or(values, f32::NAN).simd_eq(wanted).all_false();
        first = first.min(select_unpredictable(lacks_it, usize::MAX, span.at));
    });
    let rest = values.get(first..)?;
    let Some(group) = rest.first_chunk::<MAX_LANES>() else {
        return Some(first + rest.iter().position(|&x| x == wanted)?);
    };
    let mut matches = 0_u32;
    for (lane, &x) in group.iter().enumerate() {
        matches |= u32::from(x == wanted) << lane;
    }
    Some(first + matches.trailing_zeros() as usize)
}

#[inline(always)]
fn extremes<S: Simd>(simd: S, values: &[f32]) -> [f32; 2] {
    let Some(&first) = values.first() else { return [f32::INFINITY, f32::NEG_INFINITY] };
    let start = math::splat(simd, first);
    let (mut low, mut high, mut has_nan) = (start, start, start.is_nan());
    for_spans!(simd, span in 0..values.len() => {
        let x = span.load_or(values, first);
        (low, high, has_nan) = (low.min(x), high.max(x), has_nan | x.is_nan());
    });
    if has_nan.all_false() { [-(-low).reduce_max(), high.reduce_max()] } else { [f32::NAN; 2] }
}

/// Which of several values wins. NaN is both the greatest and the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ranking {
    /// Whether the greatest does, and not the least.
    pub greatest: bool,
    /// Whether the last of equal ones does, and not the first.
    pub last: bool,
}

impl Ranking {
    /// The position of the winner among some values, of which there is at least one.
    pub fn best(self, isa: Isa, values: &[f32]) -> usize {
        let found = dispatch!(isa, simd => {
            let best = extremes(simd, values)[usize::from(self.greatest)];
            let wins = |x: &f32| *x == best || x.is_nan();
            match self.last {
                true => values.iter().rposition(wins),
                false => position(simd, values, best).or_else(|| values.iter().position(wins)),
            }
        });
        found.expect("there is a value")
    }

    /// Fills `out` with the row of the winner in each column of a matrix, which has at least one row,
    /// and no more than `u32` counts. Its rows lie `stride` apart.
    pub fn best_rows(self, isa: Isa, matrix: &[f32], [rows, stride]: [usize; 2], out: &mut [u64]) {
        for (strip, out) in out.chunks_mut(COLUMNS).enumerate() {
            dispatch!(isa, simd => self.strip(simd, &matrix[strip * COLUMNS..], [rows, stride], out));
        }
    }

    #[inline(always)]
    fn strip<S: Simd>(self, simd: S, matrix: &[f32], [rows, stride]: [usize; 2], out: &mut [u64]) {
        // From the end, the last of equal values is the first. Rows are held as the bits of floats.
        let row_at = |step: usize| if self.last { rows - 1 - step } else { step };
        let (mut bests, mut winners) =
            ([f32::NEG_INFINITY; COLUMNS], [f32::from_bits(row_at(0) as u32); COLUMNS]);
        let sign = math::splat(simd, if self.greatest { 0.0 } else { -0.0 });
        for row in (0..rows).map(row_at) {
            let (line, own) =
                (&matrix[row * stride..], math::splat(simd, f32::from_bits(row as u32)));
            for_spans!(simd, span in 0..out.len() => {
                let (x, best) = (span.load(line).xor_bits(sign), span.load(&bests));
                let stays = x.simd_le(best) | best.is_nan();
                span.store(stays.select(best, x), &mut bests);
                span.store(stays.select(span.load(&winners), own), &mut winners);
            });
        }
        for (out, &winner) in out.iter_mut().zip(&winners) {
            *out = winner.to_bits().into();
        }
    }
}
