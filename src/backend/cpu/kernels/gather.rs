//! Copies the blocks that indices point to.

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

/// Always inlined, so that a `block` which is a constant makes each copy one move.
#[inline(always)]
fn copy(block: usize, slab: &[u8], indices: Indices, first_row: usize, out: &mut [u8]) {
    let (outs, at) =
        (out.chunks_exact_mut(block), |position: usize| &slab[position * block..][..block]);
    match indices.plain(first_row) {
        Some(positions) => {
            outs.zip(positions).for_each(|(out, &from)| out.copy_from_slice(at(from as usize)))
        }
        None => outs
            .zip(first_row..)
            .for_each(|(out, row)| out.copy_from_slice(at(indices.position(row)))),
    }
}

impl Kernel for Gather {
    fn name(&self) -> String {
        "gather".into()
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let (data, indices) = (inputs[0], Indices::check(self.index_type, inputs[1], &self.sizes)?);
        let slab_len = self.slab_len();
        for_each_run(exec, outputs[0], [self.rows, self.block], |outer, row, out| {
            let slab = &data[outer * slab_len..];
            let row = if self.batched { outer * self.rows + row } else { row };
            match self.block {
                4 => copy(4, slab, indices, row, out),
                8 => copy(8, slab, indices, row, out),
                block => copy(block, slab, indices, row, out),
            }
        });
        Ok(())
    }
}
