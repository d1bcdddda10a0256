//! Constant folding.

use std::collections::HashSet;

use super::Target;
use crate::error::Result;
use crate::graph::{Fact, Graph, Node, Op, Sizing, Value, ValueType};
use crate::tensor::{DType, Tensor};

/// Values with more elements are weights, for which the reference evaluator is too slow.
const LARGE: usize = 1 << 12;

/// Computes the needed nodes whose operands are all constants. Each operand is freed after its last
/// reader, so converted weights are never all held twice. Those nodes stay, dead, until a rebuild.
pub fn fold_constants(graph: Graph, target: &dyn Target) -> Result<Graph> {
    fold_all_but(graph, &HashSet::new(), target)
}

/// Like [`fold_constants`], but leaves the joining of weights to their packing, which saves a copy.
pub fn fold_for_packing(graph: Graph, target: &dyn Target) -> Result<Graph> {
    let joining = graph.nodes().iter().filter_map(|node| target.packs_pieces(&graph, node));
    let spared = joining.map(|node| node.outputs[0]).collect();
    fold_all_but(graph, &spared, target)
}

fn fold_all_but(mut graph: Graph, spared: &HashSet<Value>, target: &dyn Target) -> Result<Graph> {
    let (_, mut readers) = graph.needed_with_readers();
    // A dead constant may share its elements with a live one, and would keep them from being freed.
    for value in graph.values() {
        if readers[value.index()] == 0 && graph[value].is_constant() {
            graph.forget(value);
        }
    }
    for index in 0..graph.nodes().len() {
        let node = &graph.nodes()[index];
        if node.outputs.iter().all(|value| readers[value.index()] == 0 || spared.contains(value)) {
            continue;
        }
        let Some(results) = evaluate(&graph, node, target) else { continue };
        let Node { inputs, outputs, .. } = graph.nodes()[index].clone();
        for (value, result) in outputs.into_iter().zip(results) {
            graph.set_constant(value, result);
        }
        for value in inputs {
            readers[value.index()] -= 1;
            if readers[value.index()] == 0 {
                graph.forget(value);
            }
        }
    }
    Ok(graph)
}

/// A node that fails is left to fail when it runs, which in a branch it may never do.
fn evaluate(graph: &Graph, node: &Node, target: &dyn Target) -> Option<Vec<Tensor>> {
    let operands: Option<Vec<&Tensor>> =
        node.inputs.iter().map(|&value| graph[value].constant()).collect();
    let operands = operands.filter(|_| node.op.is_pure() && !node.op.is_control_flow())?;
    let facts: Vec<&Fact> = node.inputs.iter().map(|&value| &graph[value]).collect();
    let types = node.op.result_types(&facts).ok()?;
    let large = |ty: &ValueType| ty.element_count().known().is_some_and(|count| count > LARGE);
    let picks = matches!(
        node.op,
        Op::Sizes(_) | Op::Slice(_) | Op::Gather(_) | Op::GatherElements(_) | Op::GatherNd(_)
    );
    let is_heavy = types.iter().any(large) || (!picks && facts.iter().any(|fact| large(fact)));
    let is_text = |ty: &ValueType| ty.dtype == DType::Str;
    let plannable = node.op.sizing() != Sizing::Data
        && !types.iter().any(is_text)
        && !facts.iter().any(|fact| is_text(fact));
    match node.op {
        _ if !plannable || !is_heavy => node.op.eval(&operands, &types).ok(),
        Op::Reshape(_) => node.op.eval(&operands, &types).ok(),
        // It is better left a view of its few elements.
        Op::Broadcast(_) => None,
        _ => target.evaluate(&node.op, &operands).ok(),
    }
}
