//! Maps whose results are stored as bytes, which is how tensors are quantised.

use super::Map;
use crate::isa::dispatch;
use crate::simd::*;
use crate::vector::{load, to_bytes};
use crate::{Exec, Isa};

/// A [`Map`] whose results, which must fit `i8` or `u8`, are rounded towards zero and stored as
/// such. NaN gives 0.
#[derive(Clone, Debug, PartialEq)]
pub struct ByteMap(Map);

impl From<Map> for ByteMap {
    fn from(map: Map) -> Self {
        // The last register takes the results.
        Self(Map { registers: map.registers + 1, ..map })
    }
}

impl ByteMap {
    /// The scratch that a run on `threads` threads needs.
    pub fn scratch_len(&self, threads: usize) -> usize {
        self.0.scratch_len(threads)
    }

    /// Evaluates the steps for every element of `output`.
    pub fn run(&self, isa: Isa, exec: &mut Exec, inputs: &[&[f32]], output: &mut [u8]) {
        let map = &self.0;
        map.for_each_chunk(exec, inputs, output, |starts, registers, output| {
            let (registers, results) = registers.split_at_mut(registers.len() - map.register_len());
            map.evaluate(isa, inputs, starts, registers, &mut results[..output.len()]);
            dispatch!(isa, simd => narrow(simd, results, output));
        });
    }
}

/// `values` is padded to four whole vectors.
#[inline(always)]
fn narrow<S: Simd>(simd: S, values: &[f32], output: &mut [u8]) {
    let lanes = S::i32s::BYTES;
    for (values, output) in values.chunks_exact(lanes).zip(output.chunks_mut(lanes)) {
        let mut vectors = [S::f32s::splat(simd, 0.0); 4];
        for (index, vector) in vectors.iter_mut().enumerate() {
            *vector = load(simd, values, index * S::f32s::LEN);
        }
        let bytes = to_bytes(simd, vectors);
        if output.len() == lanes {
            bytes.store_bytes(output);
        } else {
            let mut whole = [0; 4 * MAX_LANES];
            bytes.store_bytes(&mut whole[..lanes]);
            output.copy_from_slice(&whole[..output.len()]);
        }
    }
}
