//! The CPU's own passes. Each leaves alone the nodes that a device takes.

mod narrow;
mod widen;

use odla_kernels::{Algorithm, Isa};
pub use widen::widen_halves;

use crate::backend::Options;
use crate::error::Result;
use crate::graph::{Graph, Value};
use crate::ops::Builder;
use crate::passes::{EXACT_IN_FLOATS, apply_rule, recognise_dequantized, unfold_patches};

// The portable passes leave short sums of bytes to the kernels for floats, which must be exact.
const _: () = assert!(EXACT_IN_FLOATS <= Algorithm::PLAIN_GROUP_DEPTH);

/// Takes the layers of a QDQ graph to the integer kernels, where those are the faster.
pub fn multiply_bytes(graph: Graph, isa: Isa, options: &Options) -> Result<Graph> {
    // Only packed weights have a kernel that scales its sums.
    if !(options.fusing && options.optimize_data) {
        return Ok(graph);
    }
    apply_to_own(graph, options, |b, x| recognise_dequantized(b, x, isa.multiplies_bytes()))
}

/// Gives convolutions the shapes that their kernels want.
pub fn reshape_windows(graph: Graph, isa: Isa, options: &Options) -> Result<Graph> {
    // Only packed weights have a kernel that takes the windows of bytes.
    if !options.optimize_data {
        return apply_to_own(graph, options, unfold_patches);
    }
    apply_to_own(graph, options, |b, x| narrow::split_columns(b, x, isa))
}

fn apply_to_own(
    graph: Graph,
    options: &Options,
    rule: impl Fn(&mut Builder, Value) -> Result<Option<Value>>,
) -> Result<Graph> {
    apply_rule(graph, |b, x| match b.producer(x).and_then(|node| options.device_for(b, node)) {
        Some(_) => Ok(None),
        None => rule(b, x),
    })
}
