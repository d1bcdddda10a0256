//! The ways in which passes go over a graph.

use crate::error::{ErrorKind, Result};
use crate::graph::{Graph, Node, Value, Values};
use crate::ops::Builder;

/// Gives a value that equals the one that was just computed, or declines.
pub type Rule = fn(&mut Builder, Value) -> Result<Option<Value>>;

/// Builds the graph again without its dead nodes, with `add` adding each of the others.
pub fn rebuild(
    graph: Graph,
    add: impl FnMut(&mut Builder, &Node, &[Value]) -> Result<Values>,
) -> Result<Graph> {
    let mut builder = Builder::default();
    let inputs =
        graph.inputs().iter().map(|port| builder.input(port.name.clone(), &graph[port.value]));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    graph.replay(builder, &inputs, add).map(Builder::finish)
}

/// Drops the nodes and constants that no output depends on.
pub fn prune(graph: Graph) -> Result<Graph> {
    let all_needed =
        graph.needed_nodes(&graph.output_values(), |_| false).len() == graph.nodes().len();
    let readers = graph.reader_counts();
    if all_needed
        && graph.values().all(|value| readers[value.index()] > 0 || !graph[value].is_constant())
    {
        return Ok(graph);
    }
    rebuild(graph, |builder, node, inputs| builder.apply_many(node.op.clone(), inputs))
}

/// Offers the first result of each node to a rule.
pub fn rewrite(
    graph: Graph,
    mut rule: impl FnMut(&mut Builder, Value) -> Result<Option<Value>>,
) -> Result<Graph> {
    rebuild(graph, |builder, node, inputs| {
        let mut outputs = builder.apply_many(node.op.clone(), inputs)?;
        let Some(first) = outputs.first_mut() else { return Ok(outputs) };
        match rule(builder, *first) {
            Ok(Some(equal)) if builder[equal].may_equal(&builder[*first]) => *first = equal,
            Err(error) if error.kind() != ErrorKind::Unresolved => return Err(error),
            _ => {}
        }
        Ok(outputs)
    })
}

/// Offers each value to the rules, until one takes it.
pub fn apply_rules(graph: Graph, rules: &[Rule]) -> Result<Graph> {
    apply_rule(graph, |builder, value| {
        rules.iter().find_map(|rule| rule(builder, value).transpose()).transpose()
    })
}

/// Offers each value to one rule.
pub fn apply_rule(
    graph: Graph,
    offer: impl Fn(&mut Builder, Value) -> Result<Option<Value>>,
) -> Result<Graph> {
    // Most rules find nothing in most graphs, and asking is far cheaper than rebuilding.
    let (mut values, mut builder) = (graph.values(), Builder::from(graph));
    let applies = values.any(|value| offer(&mut builder, value) != Ok(None));
    if applies { rewrite(builder.finish(), offer) } else { Ok(builder.finish()) }
}
