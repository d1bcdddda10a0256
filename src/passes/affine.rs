//! Folds the constant scales and offsets that follow a layer, such as a batch norm, into its
//! weights and one bias.

use std::collections::HashMap;
use std::iter::zip;

use super::pattern::sole_readers;
use super::rebuild;
use crate::error::Result;
use crate::graph::primitive::{Binary, MatMul};
use crate::graph::{Graph, Node, Op, Value, Values};
use crate::tensor::{Buffer, DType, Tensor, try_collect};
use bytemuck::{cast_slice, cast_slice_mut};

/// A larger scale could overflow a weight. A larger offset is how a model rounds to whole numbers,
/// and must not cancel with the one that takes it away again.
const LARGEST: f64 = (1 << 22) as f64;

/// The nodes after a layer, as one scale and one offset for each output channel.
struct Chain {
    results: Vec<Value>,
    scales: Vec<f64>,
    offsets: Vec<f64>,
}

pub fn fold_into_weights(mut graph: Graph) -> Result<Graph> {
    let readers = sole_readers(&graph);
    // For each folded node, its operand in the chain, and the bias if it is the last.
    let mut folded = HashMap::<Value, (usize, Option<Tensor>)>::new();
    for index in 0..graph.nodes().len() {
        let layer = &graph.nodes()[index];
        let Some((weights, channels, run)) = channels(&graph, layer) else { continue };
        let chain = follow(&graph, &readers, layer.outputs[0], channels);
        let scales = chain.scales.iter().any(|&scale| scale != 1.0);
        if readers[layer.inputs[1].index()].is_none() || (!scales && chain.results.len() <= 2) {
            continue;
        }
        let scaled = scale(weights, &chain.scales, run)?;
        for pair in chain.results.windows(2) {
            let second = graph.producer(pair[1]).is_some_and(|node| node.inputs[1] == pair[0]);
            folded.insert(pair[1], (usize::from(second), None));
        }
        if let Some((_, bias)) = chain.results.last().and_then(|last| folded.get_mut(last)) {
            *bias = Some(Tensor::from_scalars(DType::F32, &[channels], chain.offsets)?);
        }
        graph.set_constant(layer.inputs[1], scaled);
    }
    if folded.is_empty() {
        return Ok(graph);
    }
    rebuild(graph, |builder, node, inputs| {
        let result = match node.outputs.first().and_then(|result| folded.remove(result)) {
            None => return builder.apply_many(node.op.clone(), inputs),
            Some((operand, None)) => inputs[operand],
            Some((operand, Some(bias))) => {
                let bias = builder.constant(bias);
                builder.add(inputs[operand], bias)?
            }
        };
        Ok(Values::from_elem(result, 1))
    })
}

/// The weights of a layer, its output channels, and how many weights in a row belong to one.
fn channels<'a>(graph: &'a Graph, layer: &Node) -> Option<(&'a Tensor, usize, usize)> {
    let weights = graph[*layer.inputs.get(1)?].constant()?;
    let shape =
        Some(weights.shape()).filter(|_| weights.dtype() == DType::F32 && !weights.is_empty())?;
    match (&layer.op, shape) {
        (Op::Conv(_), [channels, ..]) => Some((weights, *channels, weights.len() / channels)),
        (Op::MatMul(MatMul { transposed: true }), [.., channels, run]) => {
            Some((weights, *channels, *run))
        }
        (Op::MatMul(_), [.., channels]) => Some((weights, *channels, 1)),
        _ => None,
    }
}

/// The longest chain from `start` in which each value has one reader, and no number is too large.
fn follow(graph: &Graph, readers: &[Option<usize>], start: Value, channels: usize) -> Chain {
    let mut chain =
        Chain { results: vec![start], scales: vec![1.0; channels], offsets: vec![0.0; channels] };
    let mut last = start;
    while let Some(node) = readers[last.index()].map(|index| &graph.nodes()[index])
        && let Some((op, numbers)) = per_channel(graph, node, last, channels)
    {
        let apply = |terms: &[f64]| -> Option<Vec<f64>> {
            let pairs = terms.iter().zip(numbers.iter().cycle());
            let results = pairs.map(|(&term, &number)| op.apply(term.into(), number.into()).ok());
            results.map(|result| Some(result?.float()).filter(|x| x.abs() <= LARGEST)).collect()
        };
        let scales = if matches!(op, Binary::Mul | Binary::Div) {
            apply(&chain.scales)
        } else {
            Some(chain.scales.clone())
        };
        let Some((scales, offsets)) = scales.zip(apply(&chain.offsets)) else { break };
        (last, chain.scales, chain.offsets) = (node.outputs[0], scales, offsets);
        chain.results.push(last);
    }
    chain
}

/// The function and its numbers, if `node` scales or shifts each channel of `x` by a constant.
fn per_channel<'a>(
    graph: &'a Graph,
    node: &Node,
    x: Value,
    channels: usize,
) -> Option<(Binary, &'a [f32])> {
    let (op, operand) = match (&node.op, &node.inputs[..]) {
        (&Op::Binary(op @ (Binary::Add | Binary::Mul)), &[a, b]) => {
            (op, if a == x { b } else { a })
        }
        (&Op::Binary(op @ (Binary::Sub | Binary::Div)), &[a, b]) if a == x => (op, b),
        _ => return None,
    };
    let tensor =
        graph[operand].constant().filter(|tensor| tensor.shape().len() <= graph[x].rank())?;
    let vector = tensor.len() == channels && tensor.shape().last() == Some(&channels);
    Some((op, tensor.as_slice().filter(|_| vector || tensor.len() == 1)?))
}

fn scale(weights: &Tensor, scales: &[f64], run: usize) -> Result<Tensor> {
    let scales = try_collect(scales.iter().map(|&scale| Ok(scale as f32)))?;
    let mut bytes = Buffer::to_overwrite(weights.bytes().len())?;
    let (from, to) = (cast_slice::<_, f32>(weights.bytes()), cast_slice_mut::<_, f32>(&mut bytes));
    if run == 1 {
        for (to, from) in to.chunks_mut(scales.len()).zip(from.chunks(scales.len())) {
            zip(to, from).zip(&scales).for_each(|((to, from), scale)| *to = from * scale);
        }
    } else {
        for ((to, from), scale) in
            zip(to.chunks_mut(run), from.chunks(run)).zip(scales.iter().cycle())
        {
            zip(to, from).for_each(|(to, from)| *to = from * scale);
        }
    }
    Tensor::from_buffer(DType::F32, weights.shape(), bytes)
}
