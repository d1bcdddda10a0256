//! Puts the sizes of one run in place of a graph's symbols.

use std::sync::Arc;

use crate::backend::OpenAxes;
use crate::error::{ErrorKind, Result};
use crate::graph::primitive::{Deferred, If, Loop};
use crate::graph::{Dim, Graph, Node, Op, Port, Sizing, Value, ValueType, Values};
use crate::ops::Builder;
use crate::tensor::{DType, Shape, Tensor};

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
    settle(&graph.extract(&inputs, &[value])?, shapes)
}

/// The type of each output, for inputs of the shapes that are known.
pub fn output_types(graph: &Graph, shapes: &[Option<Shape>]) -> Result<Arc<[ValueType]>> {
    let graph = settle(graph, shapes)?;
    Ok(graph.outputs().iter().map(|port| graph[port.value].anonymous()).collect())
}

/// A graph that cannot run, but has all the sizes that follow from the shapes, through control flow too.
fn settle(graph: &Graph, shapes: &[Option<Shape>]) -> Result<Builder> {
    let mut builder = Builder::default();
    let input = |(at, port): (usize, &Port)| {
        let declared = &graph[port.value].ty;
        let fixed = shapes
            .get(at)
            .and_then(Option::as_ref)
            .map(|own| ValueType::fixed(declared.dtype, own));
        builder.input("", fixed.as_ref().unwrap_or(declared))
    };
    let inputs = graph.inputs().iter().enumerate().map(input).collect::<Result<Vec<_>>>()?;
    graph.replay(builder, &inputs, add_settled)
}

fn add_settled(builder: &mut Builder, node: &Node, inputs: &[Value]) -> Result<Values> {
    let settled = match &node.op {
        Op::If(op) => settle_branches(builder, op, inputs),
        Op::Loop(op) => settle_loop(builder, op, inputs),
        Op::Deferred(op) => settle_deferred(builder, op, inputs),
        _ => None,
    };
    settled.map_or_else(|| add_sized(builder, node, inputs), Ok)
}

/// Whether a condition holds, if that is known.
fn holds(builder: &Builder, condition: Value) -> Option<bool> {
    Some(builder.known_single(condition, "the condition").ok()?.is_true())
}

/// A branch that fails on these shapes has no say.
fn settle_branches(builder: &mut Builder, op: &If, inputs: &[Value]) -> Option<Values> {
    let take = |builder: &mut Builder, which: usize| {
        op.branches[which].inline(builder, &inputs[1..], add_settled).ok()
    };
    if let Some(holds) = holds(builder, inputs[0]) {
        return take(builder, usize::from(!holds));
    }
    let (first, second) = (take(builder, 0), take(builder, 1));
    let (first, second) =
        (first.as_ref().or(second.as_ref())?, second.as_ref().or(first.as_ref())?);
    let either = |(&a, &b): (&Value, &Value)| {
        let ty = builder[a].anonymous().join(&builder[b].anonymous()).ok()?;
        builder.placeholder(&ty).ok()
    };
    first.iter().zip(second).map(either).collect()
}

/// It knows the loops whose carried values keep their shapes.
fn settle_loop(builder: &mut Builder, op: &Loop, inputs: &[Value]) -> Option<Values> {
    let carried: Vec<_> =
        inputs[2..2 + op.carried].iter().map(|&own| builder[own].anonymous()).collect();
    let mut parameters = inputs.to_vec();
    parameters[0] = builder.placeholder(&ValueType::fixed(DType::I64, &[])).ok()?;
    parameters[1] = builder.scalar(DType::Bool, true).ok()?;
    for (parameter, ty) in parameters[2..].iter_mut().zip(&carried) {
        *parameter = builder.placeholder(ty).ok()?;
    }
    let results = op.body.inline(builder, &parameters, add_settled).ok()?;
    let mut types: Vec<_> = results[1..].iter().map(|&own| builder[own].anonymous()).collect();
    let is_counted = [inputs[1], results[0]].iter().all(|&own| holds(builder, own) == Some(true));
    let trips = builder.known_int(inputs[0]).ok().filter(|&trips| is_counted && trips > 0);
    (types[..op.carried] == carried && (trips.is_some() || types.len() == op.carried))
        .then_some(())?;
    types[op.carried..]
        .iter_mut()
        .for_each(|ty| ty.dims.insert_many(0, trips.filter(|_| ty.ranked).map(Dim::int)));
    types.iter().map(|ty| builder.placeholder(ty).ok()).collect()
}

fn settle_deferred(builder: &mut Builder, op: &Deferred, inputs: &[Value]) -> Option<Values> {
    let (mut graph, mut arguments) = (Graph::default(), Vec::new());
    let operand = |(&x, &by_value): (&Value, &bool)| match by_value {
        true => Some(graph.constant(builder.known(x).ok()?)),
        false => builder[*arguments.push_mut(x)]
            .known_shape()
            .and_then(|_| graph.input("", &builder[x]).ok()),
    };
    let operands = inputs.iter().zip(&op.by_value).map(operand).collect::<Option<Vec<_>>>()?;
    let results =
        op.recipe.build(graph, &operands).ok()?.inline(builder, &arguments, add_settled).ok()?;
    (results.len() == op.results.len()).then_some(results)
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
