//! Writes blocks where indices point.

use std::iter::zip;
use std::ops::Range;

use bytemuck::{cast_slice_mut, pod_read_unaligned};
use odla_kernels::{Exec, vectorized};

use super::indices::{Running, Visitor, visit};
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
    /// Updates some whole slabs, given the positions for each. It stops at one that is out of range.
    fn apply<P: Iterator<Item = usize>>(
        &self,
        run: &mut [u8],
        positions: impl Fn(usize) -> P,
        updates: &[u8],
    ) -> Option<()> {
        let Gather { block, rows, .. } = self.gather;
        let sizes = [self.gather.slab_len() / block, rows];
        match (self.update, block) {
            (Update::Replace, 4) => each(
                sizes,
                run.as_chunks_mut::<4>().0,
                positions,
                updates.as_chunks().0,
                |x, new| *x = new,
            ),
            (Update::Add, 4) => {
                each(sizes, floats_mut(run), positions, floats(updates), |x, term| *x += term)
            }
            _ => {
                let slabs = zip(run.chunks_mut(sizes[0] * block), updates.chunks(rows * block));
                slabs
                    .enumerate()
                    .try_for_each(|(at, (slab, own))| self.apply_blocks(slab, positions(at), own))
            }
        }
    }

    fn apply_blocks(
        &self,
        slab: &mut [u8],
        positions: impl Iterator<Item = usize>,
        updates: &[u8],
    ) -> Option<()> {
        let block = self.gather.block;
        for (own, position) in zip(updates.chunks_exact(block), positions) {
            let place = slab.get_mut(position.checked_mul(block)?..)?.get_mut(..block)?;
            match self.update {
                Update::Replace => place.copy_from_slice(own),
                Update::Add => zip(floats_mut(place), floats(own)).for_each(|(x, term)| *x += term),
            }
        }
        Some(())
    }
}

/// For updates of one element, in slabs of `count` elements and `rows` updates.
fn each<T: Copy, P: Iterator<Item = usize>>(
    [count, rows]: [usize; 2],
    run: &mut [T],
    positions: impl Fn(usize) -> P,
    updates: &[T],
    update: impl Fn(&mut T, T),
) -> Option<()> {
    if rows == 1 {
        // The positions of the first slab go on into the others.
        let mut all = zip(run.chunks_exact_mut(count), zip(updates, positions(0)));
        return all.try_for_each(|(slab, (&own, at))| slab.get_mut(at).map(|x| update(x, own)));
    }
    for at in 0..run.len() / count {
        let slab = &mut run[at * count..][..count];
        for (&own, position) in zip(&updates[at * rows..][..rows], positions(at)) {
            update(slab.get_mut(position)?, own);
        }
    }
    Some(())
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
        let Gather { sizes, index_type, .. } = &self.gather;
        visit(
            *index_type,
            inputs[1],
            sizes,
            Running { kernel: self, exec, inputs, out: outputs[0] },
        )
    }
}

impl Visitor for Running<'_, '_, Scatter> {
    fn visit<P: Iterator<Item = usize>>(&mut self, positions: impl Fn(usize) -> P + Sync) -> bool {
        let (kernel @ Scatter { gather, .. }, inputs) = (self.kernel, self.inputs);
        let (slab_len, len) = (gather.slab_len(), gather.rows * gather.block);
        self.all_runs([self.out.len() / slab_len, slab_len], |_, first, run| {
            match kernel.is_uniform {
                true => fill(run, inputs[0]),
                false => run.copy_from_slice(&inputs[0][first * slab_len..][..run.len()]),
            }
            let positions = |slab| positions((first + slab) * gather.rows);
            kernel.apply(run, positions, &inputs[2][first * len..])
        })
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
