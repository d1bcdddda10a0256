//! Writes blocks where indices point.

use odla_kernels::Exec;

use super::indices::Indices;
use super::{Gather, floats, floats_mut, for_each_run};
use crate::backend::cpu::Kernel;
use crate::error::Result;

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
            slab.copy_from_slice(&inputs[0][outer * slab_len..][..slab_len]);
            let updates = inputs[2][outer * rows * block..].chunks_exact(block);
            for (update, row) in updates.zip(outer * rows..(outer + 1) * rows) {
                let place = &mut slab[indices.position(row) * block..][..block];
                match self.update {
                    Update::Replace => place.copy_from_slice(update),
                    Update::Add => {
                        let pairs = floats_mut(place).iter_mut().zip(floats(update));
                        pairs.for_each(|(x, term)| *x += term);
                    }
                }
            }
        });
        Ok(())
    }
}
