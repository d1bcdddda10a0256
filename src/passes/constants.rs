//! Makes constants of inputs: static arguments, and what a branch or a loop takes from outside.

use std::sync::Arc;

use super::rebuild;
use crate::error::Result;
use crate::graph::primitive::{If, Loop};
use crate::graph::{Graph, Node, Op, Value, Values};
use crate::tensor::Tensor;

/// The graph in which each input that `tensors` has an entry for is that constant. It still takes
/// those inputs, and does not read them.
pub fn fix_inputs(graph: &Graph, tensors: &[Option<Tensor>]) -> Result<Graph> {
    substitute(graph, tensors, true)
}

fn substitute(graph: &Graph, tensors: &[Option<Tensor>], keeps_ports: bool) -> Result<Graph> {
    let (mut fixed, mut inputs) = (Graph::default(), Vec::new());
    for (index, port) in graph.inputs().iter().enumerate() {
        let known = tensors.get(index).cloned().flatten();
        let is_kept = keeps_ports || known.is_none();
        let input = is_kept.then(|| fixed.input(port.name.clone(), &graph[port.value]));
        let input = input.transpose()?;
        inputs.extend(known.map(|tensor| fixed.constant(tensor)).or(input));
    }
    let add = |fixed: &mut &mut Graph, node: &Node, operands: &[Value]| {
        fixed.apply_many(node.op.clone(), operands)
    };
    graph.replay(&mut fixed, &inputs, add)?;
    Ok(fixed)
}

/// Moves the constant operands of branches and loops into their graphs, where they can be packed.
pub fn sink_into_subgraphs(graph: Graph) -> Result<Graph> {
    let has_some = |node: &Node| sinkable(&graph, &node.op, &node.inputs).is_some();
    if !graph.nodes().iter().any(has_some) {
        return Ok(graph);
    }
    rebuild(graph, |builder, node, inputs| {
        // A graph that fails on these constants is left to fail when it runs, which it may never do.
        let sunk = sinkable(builder, &node.op, inputs).and_then(|tensors| {
            let left = inputs.iter().zip(&tensors).filter(|(_, tensor)| tensor.is_none());
            let left: Values = left.map(|(&value, _)| value).collect();
            builder.apply_many(with_constants(&node.op, &tensors).ok()?, &left).ok()
        });
        sunk.map_or_else(|| builder.apply_many(node.op.clone(), inputs), Ok)
    })
}

/// The elements of each operand that can move inside, if any can.
fn sinkable(graph: &Graph, op: &Op, operands: &[Value]) -> Option<Vec<Option<Tensor>>> {
    let first = match op {
        Op::If(_) => 1,
        Op::Loop(op) => 2 + op.carried,
        _ => return None,
    };
    let tensor = |(at, &x): (usize, &Value)| graph[x].constant().filter(|_| at >= first).cloned();
    let tensors: Vec<_> = operands.iter().enumerate().map(tensor).collect();
    tensors.iter().any(Option::is_some).then_some(tensors)
}

fn with_constants(op: &Op, tensors: &[Option<Tensor>]) -> Result<Op> {
    let inside = |graph: &Graph, tensors| substitute(graph, tensors, false).map(Arc::new);
    Ok(match op {
        Op::If(If { branches: [taken, other] }) => {
            If { branches: [inside(taken, &tensors[1..])?, inside(other, &tensors[1..])?] }.into()
        }
        Op::Loop(op) => Loop { body: inside(&op.body, tensors)?, carried: op.carried }.into(),
        other => other.clone(),
    })
}
