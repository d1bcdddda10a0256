//! Attention over a KV cache, and appending to a copy of one.

use bytemuck::{cast_slice, cast_slice_mut};
use odla_kernels::{Attention, AttentionInputs, Exec, Isa};

use super::matmul::suffix;
use super::{floats, floats_mut, for_each_run};
use crate::backend::cpu::Kernel;
use crate::error::Result;
use crate::graph::primitive::{Append, CachedAttention};

/// Reads the operands of its primitive.
#[derive(Debug)]
pub struct OverCache {
    /// The instruction set.
    pub isa: Isa,
    /// The primitive.
    pub op: CachedAttention,
    /// The sizes and the strides.
    pub kernel: Attention,
    /// Those of the mask.
    pub columns: i64,
}

impl OverCache {
    /// The floats of scratch that hold the spans, however those are aligned.
    fn spans_len(&self) -> usize {
        6 * self.kernel.batch[0] + 1
    }
}

impl Kernel for OverCache {
    fn name(&self) -> String {
        format!("attention{}", suffix(self.kernel.arithmetic(self.isa)))
    }

    fn flops(&self) -> usize {
        let Attention { batch, queries, keys, past, depth, value_depth, .. } = self.kernel;
        2 * batch.iter().product::<usize>()
            * queries
            * (past.capacity + keys)
            * (depth + value_depth)
    }

    fn scratch_len(&self, threads: usize) -> usize {
        self.kernel.scratch_len(self.isa, threads).saturating_add(self.spans_len())
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let (all, mut kernel) = (self.op.operands(inputs)?, self.kernel);
        let (given, limits): (&[[i64; 3]], [i64; 2]) =
            (cast_slice(all.spans), cast_slice(all.limits)[0]);
        let (room, scratch) = exec.scratch.split_at_mut(self.spans_len());
        let skip = room.as_ptr().addr() % size_of::<i64>() / size_of::<f32>();
        let spans: &mut [[i64; 3]] = cast_slice_mut(&mut room[skip..][..6 * given.len()]);
        let sizes = [kernel.past.capacity as i64, kernel.keys as i64, self.columns];
        for (span, &given) in spans.iter_mut().zip(given) {
            *span = self.op.resolve(given, limits, sizes)?;
        }
        kernel.mask.iter_mut().filter(|_| limits[1] == 1).for_each(|mask| mask.column = 0);
        let [past_key, past_value] = all.past.unwrap_or_default().map(floats_or_none);
        let ([key, value], query) = (all.new.map(floats_or_none), floats(all.q));
        let [mask, sinks] =
            [all.mask, all.sinks].map(|own| floats_or_none(own.unwrap_or_default()));
        let inputs =
            AttentionInputs { query, key, value, mask, past_key, past_value, spans, sinks };
        kernel.run(
            self.isa,
            &mut Exec { team: exec.team, scratch },
            inputs,
            floats_mut(outputs[0]),
        );
        Ok(())
    }
}

/// An operand that may be empty, and then lies anywhere.
fn floats_or_none(bytes: &[u8]) -> &[f32] {
    if bytes.is_empty() { &[] } else { floats(bytes) }
}

/// Reads a dense past, dense new rows and their starts.
#[derive(Debug)]
pub struct Appending {
    /// The rows of the past, the new ones, and those of the result.
    pub rows: [usize; 3],
    /// The bytes of a row.
    pub row_len: usize,
}

impl Kernel for Appending {
    fn name(&self) -> String {
        "append".into()
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let ([past, new, all], starts): (_, &[i64]) =
            (self.rows.map(|rows| rows * self.row_len), cast_slice(inputs[2]));
        let check = |&start| Append::check_start(start, self.rows[1], self.rows[2]).map(drop);
        starts.iter().try_for_each(check)?;
        let slabs = outputs[0].len() / all;
        for_each_run(exec, outputs[0], [slabs, all], |_, first, out| {
            for (out, slab) in out.chunks_mut(all).zip(first..) {
                out[..past].copy_from_slice(&inputs[0][slab * past..][..past]);
                out[past..].fill(0);
                let start = starts[slab / (slabs / starts.len())] as usize * self.row_len;
                out[start..][..new].copy_from_slice(&inputs[1][slab * new..][..new]);
            }
        });
        Ok(())
    }
}
