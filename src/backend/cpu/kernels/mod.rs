//! The kernels that steps run: the vector kernels with their operands in a fixed order, and plain
//! loops for the work that only moves elements or is not in `f32`.

mod backward;
mod blend;
mod blockwise;
mod by_rows;
mod conv;
mod experts;
mod failure;
mod fold;
mod gather;
mod indices;
mod integer;
mod kv_cache;
mod lookup;
mod matmul;
mod plain_matmul;
mod random;
mod ranking;
mod recurrent;
mod reference;
mod scalar;
mod scatter;
mod staged;
mod vector;
mod wave;

pub use backward::{LooseConv, MaxPoolGradient};
pub use blend::Blend;
pub use blockwise::{BlockMatMul, Embedding, PackedBlocks, PackedFactors, Table};
pub use by_rows::ByRows;
use bytemuck::{cast_slice, cast_slice_mut};
pub use conv::{Conv, ExpandedConv, PackedConv};
pub use experts::{Experts, PackedExperts, Weights};
pub use fold::{Fold, Totals};
pub use gather::Gather;
pub use integer::{Ending, IntegerMatMul, IntegerStacks, PackedIntegers, Requantizing};
pub use kv_cache::{Appending, OverCache};
pub use lookup::Lookup;
pub use matmul::{Batched, Epilogue, MatMul, PackedMatMul};
use odla_kernels::Exec;
pub use plain_matmul::PlainMatMul;
pub use random::{Draw, NextSeed};
pub use ranking::{ArgBest, TopPositions};
pub use recurrent::{PackedRecurrent, Recurrent, RecurrentSource};
pub use reference::Reference;
pub use scalar::{Convert, ScalarMap, ScalarOp};
pub use scatter::{AddRuns, Scatter, Update};
pub use staged::Staged;
pub use vector::{Mapping, Normalize, OnIsa, Planar};
pub use wave::{Member, Wave};

/// An operand that holds `f32`s.
pub fn floats(bytes: &[u8]) -> &[f32] {
    cast_slice(bytes)
}

/// A result that holds `f32`s.
pub fn floats_mut(bytes: &mut [u8]) -> &mut [f32] {
    cast_slice_mut(bytes)
}

/// Shares out a result of [outer, rows, row_len] that is not empty, for a kernel that is bound by
/// memory. It calls `body(outer position, first row, some rows)`.
fn for_each_run<T: Send>(
    exec: &mut Exec,
    out: &mut [T],
    [rows, row_len]: [usize; 2],
    body: impl Fn(usize, usize, &mut [T]) + Sync,
) {
    /// Some microseconds of work.
    const TASK_BYTES: usize = 64 << 10;
    let per_task = TASK_BYTES.div_ceil(row_len * size_of::<T>());
    exec.for_each_chunk(out, per_task * row_len, 0, |task, mut rest, _| {
        let (mut outer, mut first) = (task * per_task / rows, task * per_task % rows);
        while !rest.is_empty() {
            let run;
            (run, rest) = rest.split_at_mut(rest.len().min((rows - first) * row_len));
            body(outer, first, run);
            (outer, first) = (outer + 1, 0);
        }
    });
}
