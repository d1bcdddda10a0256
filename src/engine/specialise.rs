//! Puts the sizes of one run in place of a graph's symbols.

use crate::error::{ErrorKind, Result};
use crate::graph::{Graph, Node, Op, Sizing, Value, ValueType, Values};
use crate::ops::Builder;
use crate::tensor::{Shape, Tensor};

/// The same graph for inputs of the given shapes, and of the given elements where there are some.
/// Each node's shape rule checks the sizes on the way.
pub fn specialise(graph: &Graph, key: &[(Shape, Option<Tensor>)]) -> Result<Graph> {
    let (mut builder, mut inputs) = (Builder::default(), Vec::new());
    for (port, (shape, elements)) in graph.inputs().iter().zip(key) {
        let input = builder.input("", &ValueType::fixed(graph[port.value].dtype, shape))?;
        inputs.push(elements.clone().map_or(input, |tensor| builder.constant(tensor)));
    }
    graph.replay(builder, &inputs, add_sized).map(Builder::finish)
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
        Ok(tensor) => builder.set_constant(value, tensor),
        Err(error) if error.kind() == ErrorKind::Unresolved => {}
        Err(error) => return Err(error),
    }
    Ok(())
}

/// The type of an output for inputs of these shapes, as far as it is known without a run.
pub fn output_type(graph: &Graph, output: usize, shapes: Vec<Shape>) -> Result<ValueType> {
    let key: Vec<_> = shapes.into_iter().map(|shape| (shape, None)).collect();
    let graph = specialise(graph, &key)?;
    Ok(graph[graph.outputs()[output].value].anonymous())
}

/// The graph of one value, which is its only output, for inputs of the shapes that are known.
pub fn shape_query(graph: &Graph, value: Value, shapes: &[Option<Shape>]) -> Result<Builder> {
    let inputs: Vec<_> = graph.inputs().iter().map(|port| port.value).collect();
    let (own, mut builder) = (graph.extract(&inputs, &[value])?, Builder::default());
    let input = |(index, &input): (usize, &Value)| match shapes.get(index) {
        Some(Some(shape)) => builder.input("", &ValueType::fixed(graph[input].dtype, shape)),
        _ => builder.input("", &graph[input]),
    };
    let inputs = inputs.iter().enumerate().map(input).collect::<Result<Vec<_>>>()?;
    own.replay(builder, &inputs, add_sized)
}
