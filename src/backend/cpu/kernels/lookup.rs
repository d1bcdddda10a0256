//! Replaces each byte with its entry in a table.

use bytemuck::{Pod, cast_slice_mut, pod_read_unaligned};
use odla_kernels::Exec;

use crate::backend::cpu::Kernel;
use crate::error::Result;

/// Some microseconds of work.
const TASK: usize = 16 << 10;

/// An entry for each byte.
#[derive(Debug)]
pub enum Lookup {
    /// Of one byte.
    Bytes(Box<[u8; 256]>),
    /// Of four.
    Words(Box<[u32; 256]>),
}

impl Lookup {
    /// The table whose entries are all these bytes.
    pub fn of(entries: &[u8]) -> Self {
        Box::<[u8]>::from(entries)
            .try_into()
            .map_or_else(|_| Self::Words(Box::new(pod_read_unaligned(entries))), Self::Bytes)
    }

    fn fill<T: Pod + Send + Sync>(
        entries: &[T; 256],
        exec: &mut Exec,
        codes: &[u8],
        out: &mut [u8],
    ) {
        exec.for_each_chunk(cast_slice_mut(out), TASK, 0, |task, out: &mut [T], _| {
            let codes = &codes[task * TASK..][..out.len()];
            let ((groups, rest), (words, last)) = (out.as_chunks_mut::<8>(), codes.as_chunks());
            // Eight codes take one load.
            for (group, &word) in groups.iter_mut().zip(words) {
                let word = u64::from_le_bytes(word);
                *group = std::array::from_fn(|at| entries[usize::from((word >> (8 * at)) as u8)]);
            }
            rest.iter_mut().zip(last).for_each(|(to, &code)| *to = entries[usize::from(code)]);
        });
    }
}

impl Kernel for Lookup {
    fn name(&self) -> String {
        "lookup".into()
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        match self {
            Self::Bytes(entries) => Self::fill(entries, exec, inputs[0], outputs[0]),
            Self::Words(entries) => Self::fill(entries, exec, inputs[0], outputs[0]),
        }
        Ok(())
    }
}
