//! Finds the positions of the greatest or least floats along an axis.
//!
//! Each candidate for the best few becomes one integer, with its rank above its position, so that one comparison
//! settles ties too. No axis is longer than `u32::MAX`.

use std::hint::select_unpredictable;

use bytemuck::cast_slice_mut;
use odla_kernels::{Exec, Isa, Ranking};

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
fn candidate(rank: u32, tie_breaker: u32) -> u64 {
    u64::from(rank) << 32 | u64::from(tie_breaker)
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
    /// Which element wins.
    pub ranking: Ranking,
}

impl Kernel for ArgBest {
    fn name(&self) -> String {
        if self.ranking.greatest { "argmax" } else { "argmin" }.into()
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let (&Self { isa, size, inner, ranking }, x) = (self, floats(inputs[0]));
        let out = cast_slice_mut::<_, u64>(outputs[0]);
        if inner == 1 {
            let per_task = TASK_ELEMENTS.div_ceil(size);
            exec.for_each_chunk(out, per_task, 0, |task, out, _| {
                for (out, line) in out.iter_mut().zip(x[task * per_task * size..].chunks(size)) {
                    *out = ranking.best(isa, line) as u64;
                }
            });
        } else {
            for_each_run(exec, out, [inner, 1], |outer, first, bests| {
                ranking.best_rows(isa, &x[outer * size * inner + first..], [size, inner], bests);
            });
        }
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
        let (order, best_first) =
            (if self.greatest { 0 } else { u32::MAX }, |a: &u64, b: &u64| b.cmp(a));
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
