//! Copies the blocks that indices point to.

use std::sync::atomic::{AtomicBool, Ordering};

use bytemuck::cast_slice;
use odla_kernels::Exec;

use super::for_each_run;
use super::indices::Indices;
use crate::backend::cpu::Kernel;
use crate::error::Result;
use crate::tensor::{DType, Shape};

/// Reads data of [outer, sizes.., block] and indices of [rows, sizes.len()], and writes
/// [outer, rows, block]. Nothing is empty.
#[derive(Clone, Debug)]
pub struct Gather {
    /// The sizes that one row of indices addresses.
    pub sizes: Shape,
    /// The rows of indices for each outer position.
    pub rows: usize,
    /// Whether each outer position has rows of its own.
    pub batched: bool,
    /// The bytes in a block.
    pub block: usize,
    /// The type of the indices.
    pub index_type: DType,
}

impl Gather {
    /// The bytes of data at one outer position.
    pub(super) fn slab_len(&self) -> usize {
        self.sizes.iter().product::<usize>() * self.block
    }
}

/// Copies the blocks of `N` bytes that indices point to, unless one is out of range.
fn copy_small<const N: usize>(
    slab: &[u8],
    indices: impl Iterator<Item = i64>,
    out: &mut [u8],
) -> Option<()> {
    let blocks = slab.as_chunks::<N>().0;
    for (out, index) in out.as_chunks_mut().0.iter_mut().zip(indices) {
        *out = blocks[position(index, blocks.len())?];
    }
    Some(())
}

/// Likewise, for blocks of any length.
fn copy(
    block: usize,
    slab: &[u8],
    mut indices: impl Iterator<Item = i64>,
    out: &mut [u8],
) -> Option<()> {
    let count = slab.len() / block;
    for out in out.chunks_exact_mut(block) {
        out.copy_from_slice(&slab[position(indices.next()?, count)? * block..][..block]);
    }
    Some(())
}

#[inline(always)]
fn position(index: i64, count: usize) -> Option<usize> {
    if (index as usize) < count {
        return Some(index as usize);
    }
    std::hint::cold_path();
    count.checked_add_signed(index as isize).filter(|&at| at < count)
}

impl Gather {
    /// Fills `out` by the indices that start at each row, and says whether all were in range.
    fn copy_all<I: Iterator<Item = i64>>(
        &self,
        exec: &mut Exec,
        data: &[u8],
        indices: impl Fn(usize) -> I + Sync,
        out: &mut [u8],
    ) -> bool {
        let (slab_len, is_whole) = (self.slab_len(), AtomicBool::new(true));
        for_each_run(exec, out, [self.rows, self.block], |outer, row, out| {
            let slab = &data[outer * slab_len..][..slab_len];
            let indices = indices(if self.batched { outer * self.rows + row } else { row });
            let done = match self.block {
                4 => copy_small::<4>(slab, indices, out),
                8 => copy_small::<8>(slab, indices, out),
                block => copy(block, slab, indices, out),
            };
            if done.is_none() {
                is_whole.store(false, Ordering::Relaxed);
            }
        });
        is_whole.into_inner()
    }
}

impl Kernel for Gather {
    fn name(&self) -> String {
        "gather".into()
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        // The usual indices are checked as they are used. If one is out of range, `Indices` names it.
        let longs = |row| cast_slice::<_, i64>(inputs[1])[row..].iter().copied();
        let are_usual = self.index_type == DType::I64 && self.sizes.len() == 1;
        if !(are_usual && self.copy_all(exec, inputs[0], longs, outputs[0])) {
            let indices = Indices::check(self.index_type, inputs[1], &self.sizes)?;
            let positions = |first| (first..).map(|row| indices.position(row) as i64);
            self.copy_all(exec, inputs[0], positions, outputs[0]);
        }
        Ok(())
    }
}
