//! Finds the positions of the greatest or least floats along an axis.
//!
//! Each candidate becomes one integer, with its rank above its position, so that one comparison
//! settles ties too. No axis is longer than `u32::MAX`.

use std::hint::select_unpredictable;

use bytemuck::cast_slice_mut;
use odla_kernels::{Exec, Isa, Ranking, first_extreme};

use super::{floats, for_each_run};
use crate::backend::cpu::Kernel;
use crate::error::Result;

/// Elements that are worth a task of their own.
const TASK_ELEMENTS: usize = 8 << 10;

/// A number that is ordered as `x` is. The two zeros are equal, and NaN is the greatest.
#[inline(always)]
fn rank(x: f32) -> u32 {
    let (bits, zero) = (x.to_bits(), 1 << 31);
    let size = bits & !zero;
    let number = select_unpredictable(bits == size, zero + size, zero - size);
    select_unpredictable(size > f32::INFINITY.to_bits(), u32::MAX, number)
}

#[inline(always)]
fn better(a: u64, b: u64) -> u64 {
    select_unpredictable(a > b, a, b)
}

#[inline(always)]
fn candidate(rank: u32, tie_breaker: u32) -> u64 {
    u64::from(rank) << 32 | u64::from(tie_breaker)
}

/// The bits that reverse an order if they flip it.
fn flips(reverses: bool) -> u32 {
    if reverses { u32::MAX } else { 0 }
}

/// Reads floats of [outer, size, inner], and writes int64 positions of [outer, inner]. NaN is both
/// the greatest and the least. Nothing is empty.
#[derive(Debug)]
pub struct ArgBest {
    /// The instruction set.
    pub isa: Isa,
    /// The size.
    pub size: usize,
    /// The inner size.
    pub inner: usize,
    /// Whether to find the greatest.
    pub greatest: bool,
    /// Whether the last of equal elements wins.
    pub last: bool,
}

impl Kernel for ArgBest {
    fn name(&self) -> String {
        if self.greatest { "argmax" } else { "argmin" }.into()
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let (&Self { size, inner, .. }, x) = (self, floats(inputs[0]));
        let (sign, ties) = (flips(!self.greatest) << 31, flips(!self.last));
        let entry =
            |&x: &f32, step: u32| candidate(rank(f32::from_bits(x.to_bits() ^ sign)), step ^ ties);
        let position = |best: u64| u64::from(best as u32 ^ ties);
        let out = cast_slice_mut::<_, u64>(outputs[0]);
        if inner == 1 {
            let per_task = TASK_ELEMENTS.div_ceil(size);
            exec.for_each_chunk(out, per_task, 0, |task, out, _| {
                for (out, line) in out.iter_mut().zip(x[task * per_task * size..].chunks(size)) {
                    let slowly = || {
                        position(line.iter().zip(0..).map(|(x, at)| entry(x, at)).fold(0, better))
                    };
                    let quickly =
                        (!self.last).then(|| first_extreme(self.isa, line, self.greatest));
                    *out = quickly.flatten().map_or_else(slowly, |at| at as u64);
                }
            });
            return Ok(());
        }
        for_each_run(exec, out, [inner, 1], |outer, first, bests| {
            let ranking = Ranking { greatest: self.greatest, last: self.last };
            ranking.best_rows(self.isa, &x[outer * size * inner + first..], [size, inner], bests);
        });
        Ok(())
    }
}

/// Reads floats of [rows, size], and writes the int64 positions of the best `k` of each row, the
/// best first. NaN is the greatest, and equal elements keep their order. Nothing is empty.
#[derive(Debug)]
pub struct TopPositions {
    /// The size.
    pub size: usize,
    /// How many to find.
    pub k: usize,
    /// Whether to find the greatest.
    pub greatest: bool,
}

impl TopPositions {
    /// The floats of a thread's scratch, which holds twice the candidates that will be kept.
    fn slot_len(&self) -> usize {
        2 * (2 * self.k).max(32).min(self.size + 1)
    }

    /// Whenever `shortlist` is full, all but its best go, and the worst of those sets the bar.
    fn select(&self, row: &[f32], shortlist: &mut [u64], out: &mut [u64]) {
        let (order, best_first) = (flips(!self.greatest), |a: &u64, b: &u64| b.cmp(a));
        let (mut len, mut bar) = (0, 0);
        for (&x, step) in row.iter().zip(0_u32..) {
            let entry = candidate(rank(x) ^ order, !step);
            if entry >= bar {
                shortlist[len] = entry;
                len += 1;
                if len == shortlist.len() {
                    (len, bar) =
                        (self.k, *shortlist.select_nth_unstable_by(self.k - 1, best_first).1);
                }
            }
        }
        shortlist[..len].sort_unstable_by(best_first);
        out.iter_mut()
            .zip(shortlist)
            .for_each(|(out, &mut entry)| *out = u64::from(!(entry as u32)));
    }
}

impl Kernel for TopPositions {
    fn name(&self) -> String {
        "top k".into()
    }

    fn scratch_len(&self, threads: usize) -> usize {
        Exec::slots_len(self.slot_len(), threads)
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let (per_task, out) = (TASK_ELEMENTS.div_ceil(self.size), cast_slice_mut(outputs[0]));
        exec.for_each_chunk(out, per_task * self.k, self.slot_len(), |task, out, scratch| {
            let rows = floats(inputs[0])[task * per_task * self.size..].chunks(self.size);
            for (out, row) in out.chunks_mut(self.k).zip(rows) {
                self.select(row, cast_slice_mut(scratch), out);
            }
        });
        Ok(())
    }
}
