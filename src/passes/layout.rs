//! Keeps images channels-last through the whole graph.
//!
//! A channels-first layer is built as a channels-last one between two transpositions. This pass
//! moves the second past each node that can work in either layout, until it meets the first of the
//! next layer and both vanish.

use std::collections::HashSet;

use super::pattern::{transpose, transposed};
use super::rewrite;
use crate::error::Result;
use crate::graph::primitive::{Concat, Gather, Reduce, Slice, Softmax, Transpose};
use crate::graph::{Graph, Node, Op, Value, Values};
use crate::ops::Builder;
use crate::tensor::Shape;

pub fn keep_channels_last(graph: Graph) -> Result<Graph> {
    if !transposes_an_image(&graph) {
        return Ok(graph);
    }
    // Only these are followed, since moving other transpositions would spread a layout that
    // nothing asks for.
    let mut images = HashSet::new();
    rewrite(graph, |builder, value| {
        let Some(node) = builder.producer(value).cloned() else { return Ok(None) };
        if let Op::Transpose(by) = &node.op {
            return transpose(builder, node.inputs[0], by).map(Some);
        }
        images.extend(gives_image(&node, &images).then_some(value));
        let mut found = node.inputs.iter().filter_map(|&operand| transposed(builder, operand));
        let is_image = |(by, x): &(Transpose, Value)| {
            // With the channels in front, it is the gradient of some weights.
            let is_filter = by.order.first() == Some(&(by.order.len().max(2) - 1));
            by.order.len() == builder[value].rank() && images.contains(x) && !is_filter
        };
        let Some((by, _)) = found.find(is_image) else { return Ok(None) };
        let Some(image) = before_transposing(builder, &node, &by)? else { return Ok(None) };
        images.insert(image);
        builder.transpose(image, &by.order).map(Some)
    })
}

/// Whether the node is a layer, or joins the result of one with another value, such as its bias.
fn gives_image(node: &Node, images: &HashSet<Value>) -> bool {
    match node.op {
        Op::Conv(_) | Op::ConvTranspose(_) | Op::Pool(_) | Op::IntegerMatMul(_) => true,
        Op::Binary(_) | Op::Concat(_) => node.inputs.iter().any(|x| images.contains(x)),
        _ => false,
    }
}

fn transposes_an_image(graph: &Graph) -> bool {
    let mut images = HashSet::new();
    graph.nodes().iter().any(|node| {
        images.extend(gives_image(node, &images).then(|| node.outputs[0]));
        matches!(node.op, Op::Transpose(_)) && images.contains(&node.inputs[0])
    })
}

/// The value that becomes the result of `node` when it is transposed `by`.
fn before_transposing(builder: &mut Builder, node: &Node, by: &Transpose) -> Result<Option<Value>> {
    let (order, back) = (&by.order, by.inverse());
    let mut operands = node.inputs.clone();
    let (op, images): (Op, usize) = match &node.op {
        Op::Unary(_) | Op::Binary(_) | Op::Select(_) | Op::Cast(_) => {
            (node.op.clone(), operands.len())
        }
        Op::Concat(Concat { axis }) => (Concat { axis: order[*axis] }.into(), operands.len()),
        Op::Slice(Slice { axis }) => (Slice { axis: order[*axis] }.into(), 1),
        Op::Softmax(softmax) => (Softmax { axis: order[softmax.axis], ..*softmax }.into(), 1),
        Op::Gather(Gather { axis }) if builder[operands[1]].rank() == 1 => {
            (Gather { axis: order[*axis] }.into(), 1)
        }
        Op::Reduce(Reduce { kind, axes }) => {
            let mut axes: Shape = axes.iter().map(|&axis| order[axis]).collect();
            axes.sort_unstable();
            (Reduce { kind: *kind, axes }.into(), 1)
        }
        Op::Pad(_) if builder[operands[1]].rank() == 1 => {
            let ends =
                [0, order.len()].map(|end| back.order.iter().map(move |axis| (end + axis) as i64));
            let moved = builder.ints(&ends.into_iter().flatten().collect::<Vec<_>>())?;
            operands[1] = builder.gather(operands[1], moved, 0)?;
            (node.op.clone(), 1)
        }
        _ => return Ok(None),
    };
    let untranspose = |(position, operand): (usize, Value)| {
        let rank = builder[operand].rank();
        if position >= images || rank == 0 {
            return Ok(operand);
        }
        let missing: Vec<i64> = (0..(order.len() - rank) as i64).collect();
        let full = builder.unsqueeze(operand, &missing)?;
        transpose(builder, full, &back)
    };
    let operands = operands.into_iter().enumerate().map(untranspose).collect::<Result<Values>>()?;
    builder.apply(op, &operands).map(Some)
}
