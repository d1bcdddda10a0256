//! Computes in `f32` what a graph asks for in 16-bit floats, which have no kernels.
//!
//! A chain of nodes stays wide from end to end. It is rounded where it leaves the graph, is cast,
//! or meets a node that is not widened, so results are at least as exact as asked for.

use std::collections::{HashMap, HashSet};

use crate::backend::Options;
use crate::error::Result;
use crate::graph::{Graph, Op, Value, Values};
use crate::passes::rebuild;
use crate::tensor::DType;

fn is_half(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16)
}

pub fn widen_halves(graph: Graph, options: &Options) -> Result<Graph> {
    if !graph.values().any(|value| is_half(graph[value].dtype)) {
        return Ok(graph);
    }
    let taken = graph.nodes().iter().filter(|node| options.device_for(&graph, node).is_some());
    let on_device: HashSet<Value> = taken.flat_map(|node| node.outputs.clone()).collect();
    let is_input = |value: Value| graph.producer(value).is_none() && !graph[value].is_constant();
    let appends = |&value: &Value| {
        graph.producer(value).is_some_and(|node| node.inputs.first().copied().is_some_and(is_input))
    };
    let caches: HashSet<Value> = graph.output_values().into_iter().filter(appends).collect();
    let mut wide = HashMap::<Value, Value>::new();
    rebuild(graph, |builder, node, inputs| {
        let computes = match node.op {
            _ if node.outputs.iter().any(|value| on_device.contains(value)) => false,
            Op::Cast(_) | Op::Sizes(_) | Op::Range(_) | Op::Other(_) => false,
            Op::AtMaxima(_) | Op::Random(_) | Op::Training(_) => false,
            // A cache stays as it is, so that it can grow in place.
            Op::Append(_) => false,
            Op::Concat(_) if caches.contains(&node.outputs[0]) => false,
            // An embedding table stays small.
            Op::Gather(_) => wide.contains_key(&inputs[0]),
            ref op => !op.is_control_flow(),
        };
        let narrow = builder.apply_many(node.op.clone(), inputs)?;
        if !computes || !inputs.iter().any(|&value| is_half(builder[value].dtype)) {
            return Ok(narrow);
        }
        let mut operands = Values::from(inputs);
        for operand in &mut operands {
            if is_half(builder[*operand].dtype) {
                let known = wide.get(operand).copied();
                let widened = known.map_or_else(|| builder.cast(*operand, DType::F32), Ok)?;
                *operand = *wide.entry(*operand).or_insert(widened);
            }
        }
        let results = builder.apply_many(node.op.clone(), &operands)?;
        let round = |(result, like): (Value, Value)| {
            let rounded = builder.cast(result, builder[like].dtype)?;
            wide.insert(rounded, result);
            Ok(rounded)
        };
        results.into_iter().zip(narrow).map(round).collect()
    })
}
