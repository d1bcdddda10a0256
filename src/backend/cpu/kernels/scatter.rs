//! Writes blocks where indices point.

use std::ops::Range;

use bytemuck::{cast_slice_mut, pod_read_unaligned};
use odla_kernels::{Exec, vectorized};

use super::indices::Indices;
use super::{Gather, floats, floats_mut, for_each_run};
use crate::backend::cpu::Kernel;
use crate::error::Result;
use crate::tensor::shape::resolve_index;
use crate::tensor::try_collect;

/// What a scatter does with an element that an update lands on.
#[derive(Clone, Copy, Debug)]
pub enum Update {
    /// Replaces it.
    Replace,
    /// Adds to it. The elements are floats.
    Add,
}

/// Reads the operands of a [`Gather`], and updates that are laid out as its result. It writes the
/// data with each update, in their order, where that would read.
#[derive(Debug)]
pub struct Scatter {
    /// The sizes. It is batched, or has one outer position.
    pub gather: Gather,
    /// What an update does.
    pub update: Update,
    /// Whether the data is one element, which stands for all.
    pub is_uniform: bool,
}

impl Scatter {
    fn apply(&self, slab: &mut [u8], positions: impl Iterator<Item = usize>, updates: &[u8]) {
        let replace = |place: &mut [u8], update: &[u8]| place.copy_from_slice(update);
        let add = |place: &mut [u8], update: &[u8]| {
            floats_mut(place).iter_mut().zip(floats(update)).for_each(|(x, term)| *x += term);
        };
        match (self.update, self.gather.block) {
            (Update::Replace, 4) => each(4, slab, positions, updates, replace),
            (Update::Replace, block) => each(block, slab, positions, updates, replace),
            (Update::Add, 4) => each(4, slab, positions, updates, add),
            (Update::Add, block) => each(block, slab, positions, updates, add),
        }
    }
}

/// Always inlined, so that a `block` which is a constant leaves no inner loop.
#[inline(always)]
fn each(
    block: usize,
    slab: &mut [u8],
    positions: impl Iterator<Item = usize>,
    updates: &[u8],
    update: impl Fn(&mut [u8], &[u8]),
) {
    for (position, own) in positions.zip(updates.chunks_exact(block)) {
        update(&mut slab[position * block..][..block], own);
    }
}

/// Fills `slab` with copies of an element.
fn fill(slab: &mut [u8], element: &[u8]) {
    match element {
        [byte, rest @ ..] if rest.iter().all(|own| own == byte) => slab.fill(*byte),
        [_, _] => cast_slice_mut(slab).fill(pod_read_unaligned::<u16>(element)),
        [_, _, _, _] => cast_slice_mut(slab).fill(pod_read_unaligned::<u32>(element)),
        _ => cast_slice_mut(slab).fill(pod_read_unaligned::<u64>(element)),
    }
}

impl Kernel for Scatter {
    fn name(&self) -> String {
        match self.update {
            Update::Replace => "scatter".into(),
            Update::Add => "scatter add".into(),
        }
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let Gather { ref sizes, rows, block, index_type, .. } = self.gather;
        let indices = Indices::check(index_type, inputs[1], sizes)?;
        let slab_len = self.gather.slab_len();
        for_each_run(exec, outputs[0], [1, slab_len], |outer, _, slab| {
            match self.is_uniform {
                true => fill(slab, inputs[0]),
                false => slab.copy_from_slice(&inputs[0][outer * slab_len..][..slab_len]),
            }
            let (first, updates) =
                (outer * rows, &inputs[2][outer * rows * block..][..rows * block]);
            match indices.plain(first) {
                Some(plain) => self.apply(slab, plain.iter().map(|&at| at as usize), updates),
                None => self.apply(
                    slab,
                    (first..first + rows).map(|row| indices.position(row)),
                    updates,
                ),
            }
        });
        Ok(())
    }
}

/// Adds floats of [planes, updates] to zeros of [planes, size], by constant indices that mostly follow
/// one another, as those of a window's taps do.
#[derive(Debug)]
pub struct AddRuns {
    size: usize,
    /// The positions that the updates go to, in their order.
    runs: Vec<Range<usize>>,
}

impl AddRuns {
    /// With shorter runs than this on average, vectors gain nothing.
    const LEAST_RUN: usize = 8;

    /// The kernel for these indices, if they are in range and have such runs.
    pub fn new(indices: &[i64], size: usize) -> Option<Self> {
        let runs = || indices.chunk_by(|&a, &b| b != 0 && a.checked_add(1) == Some(b));
        (runs().count() * Self::LEAST_RUN <= indices.len()).then_some(())?;
        let places = |run: &[i64]| {
            Ok(resolve_index(run[0], size)?..resolve_index(run[run.len() - 1], size)? + 1)
        };
        Some(Self { size, runs: try_collect(runs().map(places)).ok()? })
    }
}

impl Kernel for AddRuns {
    fn name(&self) -> String {
        "scatter add of runs".into()
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let (updates, out) = (floats(inputs[0]), floats_mut(outputs[0]));
        let count = updates.len() / (out.len() / self.size);
        for_each_run(exec, out, [1, self.size], |plane, _, sums| {
            let mut rest = &updates[plane * count..];
            sums.fill(0.0);
            vectorized!(for run in &self.runs {
                for (sum, term) in sums[run.clone()].iter_mut().zip(rest) {
                    *sum += term;
                }
                rest = &rest[run.len()..];
            });
        });
        Ok(())
    }
}
