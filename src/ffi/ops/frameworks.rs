//! The conventions of Caffe and TensorFlow that reach us unspoken, in the calls that HALO emits.

use rustc_hash::FxHashSet;

use crate::error::Result;
use crate::graph::primitive::{Binary, Reshape};
use crate::graph::{Dim, Dims, Graph, Value};
use crate::ops::Builder;
use crate::tensor::DType;

/// Makes int32 of the int64 sizes among `operands`, if another of them is int32.
///
/// TensorFlow's shapes are int32, but `odla_Shape` is not told so.
pub(super) fn narrow_sizes(call: &mut Builder, operands: &mut [Value]) -> Result<()> {
    if operands.iter().any(|&operand| call[operand].dtype == DType::I32) {
        for operand in operands {
            if call[*operand].dtype == DType::I64 && holds_sizes(call, *operand) {
                *operand = call.cast(*operand, DType::I32)?;
            }
        }
    }
    Ok(())
}

/// Whether `value` is a few integers that follow from shapes and constants, and fit in int32.
fn holds_sizes(graph: &Graph, value: Value) -> bool {
    let fits = |size: &Dim| i32::try_from(size.factor()).is_ok();
    if !graph[value].elements().is_some_and(|sizes| sizes.iter().all(fits)) {
        return false;
    }
    let (mut pending, mut seen) = (vec![value], FxHashSet::default());
    while let Some(value) = pending.pop() {
        if graph[value].is_constant() || !seen.insert(value) {
            continue;
        }
        let Some(node) = graph.producer(value).filter(|node| node.op.is_pure()) else {
            return false;
        };
        if node.op.reads_elements() {
            pending.extend(&node.inputs);
        }
    }
    true
}

/// `operand` in a shape that broadcasts along `axis` of `dims`, if it is a vector of that axis's
/// length. One that is as long as the last axis keeps numpy's meaning, and runs along that.
pub(super) fn align_vector(
    call: &mut Builder,
    operand: Value,
    dims: &[Dim],
    axis: usize,
) -> Result<Value> {
    let (&[length], Some(from_axis @ &[size, .., last])) =
        (&call[operand].dims[..], dims.get(axis..))
    else {
        return Ok(operand);
    };
    if length == last || length == Dim::ONE || !length.may_equal(size) {
        return Ok(operand);
    }
    let trailing = from_axis.len() - 1;
    if !length.may_equal(last) {
        return call.along_axis(operand, trailing);
    }
    // Only a run's shapes can tell.
    let [along_last, along_axis] = [trailing, 0].map(|place| {
        let mut dims = Dims::from_elem(Dim::ONE, trailing + 1);
        dims[place] = length;
        call.sizes(&dims)
    });
    let lengths = [call.size_value(length)?, call.size_value(last)?];
    let fits_last = call.apply(Binary::Equal, &lengths)?;
    let shape = call.select(fits_last, along_last?, along_axis?)?;
    call.apply(Reshape { zero_copies: false }, &[operand, shape])
}
