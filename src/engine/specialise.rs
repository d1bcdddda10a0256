//! Puts the sizes of one run in place of a graph's symbols.

use std::sync::Arc;

use crate::backend::OpenAxes;
use crate::error::{ErrorKind, Result};
use crate::graph::{Graph, Node, Op, Sizing, Value, ValueType, Values};
use crate::ops::Builder;
use crate::tensor::{Shape, Tensor};

/// The same graph, given what is known of each input: its shape, and its elements. Each node's shape
/// rule checks the sizes on the way.
pub fn specialise<'a>(
    graph: &Graph,
    known: impl Iterator<Item = (Option<&'a Shape>, Option<Tensor>)>,
) -> Result<(Builder, OpenAxes)> {
    let (mut builder, mut inputs, mut open) = (Builder::default(), Vec::new(), OpenAxes::default());
    for (port, (shape, elements)) in graph.inputs().iter().zip(known) {
        let declared = &graph[port.value].ty;
        let fixed = shape.map(|shape| ValueType::fixed(declared.dtype, shape));
        let input = builder.input("", fixed.as_ref().unwrap_or(declared))?;
        open.note(
            *inputs.push_mut(elements.map_or(input, |tensor| builder.constant(tensor))),
            declared,
        );
    }
    let builder = graph.replay(builder, &inputs, |builder, node, inputs| {
        let outputs = add_sized(builder, node, inputs)?;
        outputs.iter().zip(&node.outputs).for_each(|(&new, &old)| open.note(new, &graph[old]));
        Ok(outputs)
    })?;
    Ok((builder, open))
}

/// The graph of one value, which is its only output, for inputs of the shapes that are known.
pub fn shape_query(graph: &Graph, value: Value, shapes: &[Option<Shape>]) -> Result<Builder> {
    let inputs: Vec<_> = graph.inputs().iter().map(|port| port.value).collect();
    let known = (0..).map(|input| (shapes.get(input).and_then(Option::as_ref), None));
    specialise(&graph.extract(&inputs, &[value])?, known).map(|(graph, _)| graph)
}

/// The type of each output, for inputs of the shapes that are known.
pub fn output_types(graph: &Graph, shapes: &[Option<Shape>]) -> Result<Arc<[ValueType]>> {
    let known = (0..).map(|input| (shapes.get(input).and_then(Option::as_ref), None));
    let (graph, _) = specialise(graph, known)?;
    Ok(graph.outputs().iter().map(|port| graph[port.value].anonymous()).collect())
}

/// Adds a node, after computing the operands that its shape depends on.
fn add_sized(builder: &mut Builder, node: &Node, inputs: &[Value]) -> Result<Values> {
    if let Sizing::Operands(sizes) = node.op.sizing() {
        sizes.iter().try_for_each(|&operand| fold(builder, inputs[operand]))?;
    }
    let outputs = builder.apply_many(node.op.clone(), inputs)?;
    // These read no data, so they are computed once for the plan however long they are.
    if let Op::Range(_) | Op::Sizes(_) = node.op {
        fold(builder, outputs[0])?;
    }
    Ok(outputs)
}

/// Makes a value a constant, if it follows from constants.
fn fold(builder: &mut Builder, value: Value) -> Result<()> {
    match builder.known(value) {
        Err(error) if error.kind() == ErrorKind::Unresolved => Ok(()),
        known => known.map(|tensor| builder.set_constant(value, tensor)),
    }
}
