//! Compilation info: what the compiler made of a model, as JSON. docs/inspecting.md describes it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use serde_json::{Value, json};

use crate::backend::Options;
use crate::distinct::distinct;
use crate::engine::{Allocation, PlanReport, StepReport};
use crate::graph::{Graph, Port, ValueType};
use crate::passes::FusedInto;

/// The info of the program that has this graph, these options and this report.
pub fn info(
    graph: &Graph,
    options: &Options,
    report: &PlanReport,
    fused_into: &FusedInto,
) -> Value {
    let fused = fused_nodes(report, graph, fused_into);
    let steps = report.steps.iter().zip(fused).map(|(own, fused)| step(own, &fused, options));
    let port = |Port { name, value }: &Port| typed(&graph[*value], json!({"name": **name}));
    json!({
        "version": 1,
        "library": env!("CARGO_PKG_VERSION"),
        "device": options.device_description(),
        "precision": options.precision.name(),
        "isa": options.host.name(),
        "threads": options.threads,
        "fusing": options.fusing,
        "optimize_data": options.optimize_data,
        "timed_candidates": options.tuner.as_ref().map_or(0, |tuner| tuner.timed()),
        "arena_bytes": report.arena_size,
        "weight_bytes": weight_bytes(graph),
        "inputs": graph.inputs().iter().map(port).collect::<Value>(),
        "outputs": graph.outputs().iter().map(port).collect::<Value>(),
        "steps": steps.collect::<Value>(),
        "tensors": report.tensors.iter().map(|own| tensor(own, graph)).collect::<Value>(),
        "edges": edges(report),
    })
}

fn step(step: &StepReport, fused: &[&str], options: &Options) -> Value {
    let StepReport { name, kernel, device, planned, stage, within, .. } = step;
    let blocks = planned.iter().flat_map(|planned| planned.kernel.blocks());
    let scratch = planned.as_ref().map_or(0..0, |planned| planned.scratch.clone());
    let hints = step.fused.iter().chain([name]).filter_map(|id| options.hints.0.get(id));
    json!({
        "name": **name,
        "kernel": kernel,
        "device": device,
        "blocks": blocks.collect::<Value>(),
        "fused": fused,
        "stage": stage,
        "cores": distinct(hints.filter_map(|hint| hint.core)),
        "within": within,
        "flops": flops(step),
        "result": planned.as_ref().map(|planned| planned.result.to_string()),
        "scratch": {"offset": scratch.start, "bytes": scratch.len()},
        "inputs": step.inputs,
        "outputs": step.outputs,
    })
}

fn flops(step: &StepReport) -> usize {
    step.planned.as_ref().map_or(0, |planned| planned.kernel.flops())
}

fn tensor((ty, allocation): &(ValueType, Allocation), graph: &Graph) -> Value {
    let name = |ports: &[Port], at: usize| Some(ports[at].name.to_string());
    let (allocation, name, offset) = match *allocation {
        Allocation::Input(at) => ("input", name(graph.inputs(), at), None),
        Allocation::Output(at) => ("output", name(graph.outputs(), at), None),
        Allocation::Arena(offset) => ("arena", None, Some(offset)),
        Allocation::Constant => ("constant", None, None),
        Allocation::Packed => ("packed", None, None),
        Allocation::Heap => ("heap", None, None),
    };
    typed(ty, json!({"name": name, "allocation": allocation, "offset": offset, "bytes": bytes(ty)}))
}

/// `entry`, with a type and a shape. An open size or an unknown shape is null.
fn typed(ty: &ValueType, mut entry: Value) -> Value {
    entry["type"] = ty.dtype.to_string().into();
    entry["shape"] =
        ty.ranked.then(|| ty.dims.iter().map(|dim| dim.known()).collect::<Value>()).into();
    entry
}

fn bytes(ty: &ValueType) -> Option<usize> {
    ty.element_count().known().map(|count| count.saturating_mul(ty.dtype.size()))
}

/// The size of the constants that the graph and those inside it read, as their types give it.
fn weight_bytes(graph: &Graph) -> usize {
    let read: HashSet<_> = graph.nodes().iter().flat_map(|node| &node.inputs).collect();
    let constants = read.into_iter().map(|&value| &graph[value]).filter(|fact| fact.is_constant());
    let inner = graph.nodes().iter().flat_map(|node| node.op.subgraphs());
    constants.filter_map(|fact| bytes(fact)).chain(inner.map(|graph| weight_bytes(graph))).sum()
}

/// An edge from each step that writes a tensor to each that reads it.
fn edges(report: &PlanReport) -> Value {
    let (mut writers, mut edges) = (vec![Vec::new(); report.tensors.len()], BTreeSet::new());
    for (to, step) in report.steps.iter().enumerate() {
        for &tensor in &step.inputs {
            edges.extend(writers[tensor].iter().map(|&from| (to, from, tensor)));
        }
        step.outputs.iter().for_each(|&tensor| writers[tensor].push(to));
    }
    let edge = |(to, from, tensor)| json!({"from": from, "to": to, "tensor": tensor});
    edges.into_iter().map(edge).collect()
}

/// For each step, the ids besides its own whose work it does: those that joined it in lowering,
/// those that only view its result, and those that the passes merged into any of these.
fn fused_nodes<'a>(
    report: &'a PlanReport,
    graph: &'a Graph,
    fused_into: &'a FusedInto,
) -> Vec<Vec<&'a str>> {
    let ids = |step: &'a StepReport| [&step.name].into_iter().chain(&step.fused);
    let mut fused: Vec<Vec<&str>> =
        report.steps.iter().map(|step| ids(step).map(|id| &**id).collect()).collect();
    // A node with several steps counts as being in the one that computes most.
    let mut homes = HashMap::<&Arc<str>, usize>::new();
    for (at, step) in report.steps.iter().enumerate() {
        for id in ids(step) {
            let home = homes.entry(id).or_insert(at);
            *home = if flops(step) >= flops(&report.steps[*home]) { at } else { *home };
        }
    }
    let views = graph.nodes().iter().filter_map(|node| {
        Some((&node.source, &node.inputs.iter().find_map(|&value| graph.producer(value))?.source))
    });
    for (id, host) in views.chain(fused_into) {
        if let (None, Some(&home)) = (homes.get(id), homes.get(host)) {
            homes.insert(id, home);
            fused[home].push(id);
        }
    }
    for ids in &mut fused {
        let mut seen = HashSet::new();
        ids.retain(|&id| seen.insert(id));
        ids.remove(0);
    }
    fused
}
