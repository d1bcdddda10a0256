//! The passes, which run once and hold for every input shape.
//!
//! Most are a rule that looks at one value and the nodes before it, and either gives an equal value
//! or declines. What a rule matched is left in place, so a value that has other readers or is an
//! output is never lost; whatever nothing reads any more goes at the next rewrite.

mod activations;
mod affine;
mod attention;
mod fold;
mod layout;
mod narrow;
mod norms;
mod pattern;
mod phases;
mod projections;
mod quantized;
mod recurrence;
mod share;
mod simplify;
mod snap;
mod training;
mod widen;
mod windows;

use odla_kernels::Team;
pub use training::{Variant, knows_training};

use super::Options;
use super::lower::pack_weights;
use crate::error::{ErrorKind, Result};
use crate::graph::{Graph, Node, Op, Value, Values};
use crate::ops::Builder;

/// Gives a value that equals the one that was just computed, or declines.
type Rule = fn(&mut Builder, Value) -> Result<Option<Value>>;

/// The rules that find one operator in the pieces that exporters emit. They take only `f32`,
/// since the operator holds its numbers with that precision.
const RECOGNISERS: &[Rule] =
    &[snap::recognise, activations::recognise, norms::recognise, attention::recognise];

/// Runs every pass, and packs the weights.
pub fn optimise(mut graph: Graph, options: &Options, team: &Team) -> Result<Graph> {
    let fold = |graph| fold::fold_constants(graph, options, team);
    let mut count = 0..;
    let mut after = |pass: &str, graph: Graph| match (&options.observer, count.next()) {
        (Some(observer), Some(index)) => observer.passed(index, pass, &graph).map(|()| graph),
        _ => Ok(graph),
    };
    graph = after("source", graph)?;
    graph = after("widen", widen::widen_halves(graph)?)?;
    let rules: [Rule; 2] = [quantized::recognise, simplify::absorb_transposition];
    graph = apply_rules(graph, &rules)?;
    // Only packed weights have a kernel that scales its sums.
    let scales_sums = options.fusing && options.optimize_data;
    if scales_sums {
        graph = apply_rule(graph, |b, x| quantized::recognise_dequantized(b, x, options.isa))?;
    }
    graph = after("quantized", graph)?;
    graph = recurrence::loop_trained_layers(after("fold", prune(fold(graph)?)?)?)?;
    graph = after("simplify", apply_rules(graph, &[simplify::simplify])?)?;
    if options.optimize_data {
        graph = after("layout", layout::keep_channels_last(graph)?)?;
    }
    graph = apply_rules(graph, &[phases::split, windows::flatten])?;
    if options.optimize_data {
        graph = apply_rule(graph, |b, x| narrow::split_columns(b, x, options.isa))?;
    }
    graph = after("windows", graph)?;
    graph = after("fold", fold(graph)?)?;
    graph = after("share", share::share_equal_values(graph)?)?;
    if options.fusing {
        let scaling = scales_sums.then_some(quantized::fuse_scaling as Rule);
        let rules = [scaling.as_slice(), RECOGNISERS].concat();
        graph = after("recognise", apply_rules(graph, &rules)?)?;
        graph = after("affine", affine::fold_into_weights(prune(graph)?)?)?;
        graph = after("projections", projections::merge_projections(graph)?)?;
    }
    graph = after("fold", prune(fold::fold_for_packing(graph, options, team)?)?)?;
    for subgraph in graph.subgraphs_mut() {
        let unobserved = Options { observer: None, ..options.clone() };
        *subgraph = optimise(std::mem::take(subgraph), &unobserved, team)?;
    }
    if !options.optimize_data {
        return after("subgraphs", graph);
    }
    pack_weights(&mut graph, options, team)?;
    after("pack", prune(graph)?)
}

/// Makes products of the convolutions of bytes, as [`optimise`] does, and changes nothing else.
pub fn unfold_byte_convolutions(graph: Graph) -> Result<Graph> {
    apply_rule(graph, |builder, value| match pattern::source(builder, value) {
        Some((Op::Conv(_), _)) => quantized::recognise(builder, value),
        _ => Ok(None),
    })
}

/// Builds the graph again without its dead nodes, with `add` adding each of the others.
fn rebuild(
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
fn prune(graph: Graph) -> Result<Graph> {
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
fn rewrite(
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
fn apply_rules(graph: Graph, rules: &[Rule]) -> Result<Graph> {
    apply_rule(graph, |builder, value| {
        rules.iter().find_map(|rule| rule(builder, value).transpose()).transpose()
    })
}

fn apply_rule(
    graph: Graph,
    offer: impl Fn(&mut Builder, Value) -> Result<Option<Value>>,
) -> Result<Graph> {
    // Most rules find nothing in most graphs, and asking is far cheaper than rebuilding.
    let (mut values, mut builder) = (graph.values(), Builder::from(graph));
    let applies = values.any(|value| offer(&mut builder, value) != Ok(None));
    if applies { rewrite(builder.finish(), offer) } else { Ok(builder.finish()) }
}
