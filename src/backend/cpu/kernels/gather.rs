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

/// Copies the blocks at some positions, unless one is out of range. Always inlined, so that a `block`
/// which is a constant makes each copy one move.
#[inline(always)]
fn copy(block: usize, slab: &[u8], positions: impl Iterator<Item = usize>, out: &mut [u8]) -> bool {
    let count = slab.len() / block;
    for (out, position) in out.chunks_exact_mut(block).zip(positions) {
        if position >= count {
            return false;
        }
        out.copy_from_slice(&slab[position * block..][..block]);
    }
    true
}

impl Gather {
    /// Fills `out` by the positions that start at each row, and says whether all were in range.
    fn copy_all<P: Iterator<Item = usize>>(
        &self,
        exec: &mut Exec,
        data: &[u8],
        positions: impl Fn(usize) -> P + Sync,
        out: &mut [u8],
    ) -> bool {
        let (slab_len, is_whole) = (self.slab_len(), AtomicBool::new(true));
        for_each_run(exec, out, [self.rows, self.block], |outer, row, out| {
            let slab = &data[outer * slab_len..][..slab_len];
            let positions = positions(if self.batched { outer * self.rows + row } else { row });
            let is_done = match self.block {
                4 => copy(4, slab, positions, out),
                8 => copy(8, slab, positions, out),
                block => copy(block, slab, positions, out),
            };
            if !is_done {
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
        // The usual indices are the positions themselves, and then one pass over them is enough.
        let plain = |row| cast_slice::<_, u64>(inputs[1])[row..].iter().map(|&at| at as usize);
        let may_be_plain = self.index_type == DType::I64 && self.sizes.len() == 1;
        if !(may_be_plain && self.copy_all(exec, inputs[0], plain, outputs[0])) {
            let indices = Indices::check(self.index_type, inputs[1], &self.sizes)?;
            self.copy_all(
                exec,
                inputs[0],
                |first| (first..).map(|row| indices.position(row)),
                outputs[0],
            );
        }
        Ok(())
    }
}
