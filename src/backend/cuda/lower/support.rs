//! Which nodes the GPU takes.

use super::MAX_ELEMENTS;
use crate::graph::primitive::{Padding, Pooling, Window};
use crate::graph::{Contents, Graph, Node, Op, Value};
use crate::tensor::DType;

/// No stride, dilation, padding or window is larger, so that kernels can count in 32 bits.
const MAX_EXTENT: usize = 1 << 14;

fn is_modest(window: &Window, taps: &[usize]) -> bool {
    let pads = match &window.padding {
        Padding::Explicit { front, back } => [&front[..], back],
        Padding::Same { .. } => [&[][..], &[]],
    };
    let sizes = [&window.strides[..], &window.dilations, taps, pads[0], pads[1]];
    window.strides.len() <= 2 && sizes.concat().iter().all(|&size| size <= MAX_EXTENT)
}

/// Whether there is a kernel for a node. The answer depends on nothing that the passes change.
pub fn supports(graph: &Graph, node: &Node) -> bool {
    let is_out_of_reach = |&value: &Value| {
        let fact = &graph[value];
        let is_huge = fact.element_count().known().is_some_and(|count| count > MAX_ELEMENTS);
        fact.dtype == DType::Str || is_huge || matches!(fact.contents, Contents::Packed(_))
    };
    let (values, dtype) = (|| node.inputs.iter().chain(&node.outputs), |&x: &Value| graph[x].dtype);
    // The host widens 16-bit floats, after which those nodes come here as float32.
    let has_halves = values().any(|x| matches!(dtype(x), DType::F16 | DType::BF16));
    let is_float = node.inputs.first().is_some_and(|x| dtype(x) == DType::F32);
    let has_kernel = match &node.op {
        Op::Append(_) | Op::Cast(_) | Op::Gather(_) | Op::Sizes(_) | Op::Range(_) => true,
        _ if has_halves => false,
        Op::Unary(_) | Op::Binary(_) | Op::Select(_) => true,
        Op::Reshape(_)
        | Op::Transpose(_)
        | Op::Broadcast(_)
        | Op::Slice(_)
        | Op::Concat(_)
        | Op::Pad(_) => true,
        Op::GatherElements(_) | Op::GatherNd(_) | Op::ScatterElements(_) | Op::ScatterNd(_) => true,
        Op::Reduce(_)
        | Op::ArgReduce(_)
        | Op::Cumulative(_)
        | Op::Softmax(_)
        | Op::Normalize(_) => true,
        Op::MatMul(_) | Op::IntegerMatMul(_) => true,
        Op::Attention(_) | Op::CachedAttention(_) | Op::Recurrent(_) => is_float,
        Op::BlockGather(_) => true,
        Op::BlockMatMul(op) => {
            let columns = graph[node.inputs[1]].dims[0].known();
            let count = columns.map(|columns| columns.saturating_mul(op.format.depth));
            is_float && count.is_some_and(|count| (1..=MAX_ELEMENTS).contains(&count))
        }
        Op::Conv(conv) => is_float && is_modest(&conv.window, &[]),
        Op::Pool(pool) => {
            is_modest(&pool.window, &pool.taps) && (is_float || pool.kind == Pooling::Max)
        }
        _ => false,
    };
    has_kernel && !values().any(is_out_of_reach)
}
