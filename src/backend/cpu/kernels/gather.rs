//! Copies the blocks that indices point to.

use odla_kernels::Exec;

use super::indices::{Running, Visitor, visit};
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

/// Copies the blocks of `N` bytes at some positions, unless one is out of range.
fn copy_small<const N: usize>(
    slab: &[u8],
    positions: impl Iterator<Item = usize>,
    out: &mut [u8],
) -> Option<()> {
    let blocks = slab.as_chunks::<N>().0;
    for (out, position) in out.as_chunks_mut().0.iter_mut().zip(positions) {
        *out = *blocks.get(position)?;
    }
    Some(())
}

/// Likewise, for blocks of any length.
fn copy(
    block: usize,
    slab: &[u8],
    mut positions: impl Iterator<Item = usize>,
    out: &mut [u8],
) -> Option<()> {
    for out in out.chunks_exact_mut(block) {
        out.copy_from_slice(slab.get(positions.next()?.checked_mul(block)?..)?.get(..block)?);
    }
    Some(())
}

impl Visitor for Running<'_, '_, Gather> {
    fn visit<P: Iterator<Item = usize>>(&mut self, positions: impl Fn(usize) -> P + Sync) -> bool {
        let (&Gather { rows, batched, block, .. }, data) = (self.kernel, self.inputs[0]);
        let slab_len = self.kernel.slab_len();
        self.all_runs([rows, block], |outer, row, out| {
            let slab = &data[outer * slab_len..][..slab_len];
            let positions = positions(if batched { outer * rows + row } else { row });
            match block {
                4 => copy_small::<4>(slab, positions, out),
                8 => copy_small::<8>(slab, positions, out),
                block => copy(block, slab, positions, out),
            }
        })
    }
}

impl Kernel for Gather {
    fn name(&self) -> String {
        "gather".into()
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        visit(
            self.index_type,
            inputs[1],
            &self.sizes,
            Running { kernel: self, exec, inputs, out: outputs[0] },
        )
    }
}
