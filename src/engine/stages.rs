//! Wires the parts of a graph together as the stages of a program.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use super::control::Control;
use super::partition::{Part, partition_nodes};
use super::segment::Segment;
use crate::backend::Options;
use crate::error::{Result, error};
use crate::graph::{Graph, Value};
use crate::tensor::Tensor;

/// One result of one stage.
#[derive(Clone, Copy, Debug)]
pub struct ResultId {
    pub stage: usize,
    pub index: usize,
}

/// Where a stage finds an operand.
#[derive(Clone, Debug)]
pub enum Source {
    Input(usize),
    Constant(Tensor),
    Result(ResultId),
}

#[derive(Debug)]
pub enum Work {
    Segment(Segment),
    /// One node, and its source.
    Control(Control, Arc<str>),
    /// Copies inputs that a later act reads, or outputs that no stage of its own act computes.
    Forward,
}

#[derive(Debug)]
pub struct Stage {
    pub operands: Vec<Source>,
    pub work: Work,
}

struct Wiring<'a> {
    graph: &'a Graph,
    options: &'a Options,
    /// For each value that leaves its part, the output that it is, if it is no more than that.
    leaving: HashMap<Value, Option<usize>>,
    stages: Vec<Stage>,
    sources: HashMap<Value, Source>,
}

impl Wiring<'_> {
    fn push(&mut self, work: Work, operands: &[Value], results: &[Value]) -> Result<()> {
        let source =
            |value: &Value| match (self.sources.get(value), self.graph[*value].to_tensor()?) {
                (Some(source), _) => Ok(source.clone()),
                (None, Some(tensor)) => Ok(Source::Constant(tensor)),
                (None, None) => Err(error!(Internal, "nothing computes {value:?}")),
            };
        let (stage, operands) =
            (self.stages.len(), operands.iter().map(source).collect::<Result<_>>()?);
        for (index, &value) in results.iter().enumerate() {
            self.sources.insert(value, Source::Result(ResultId { stage, index }));
        }
        self.stages.push(Stage { operands, work });
        Ok(())
    }

    fn result(&self, value: Value) -> Option<ResultId> {
        let Source::Result(result) = self.sources.get(&value)? else { return None };
        Some(*result)
    }

    fn forward(&mut self, values: &[Value]) -> Result<()> {
        if values.is_empty() { Ok(()) } else { self.push(Work::Forward, values, values) }
    }

    fn part(&mut self, part: &Part, parameters: &[Value]) -> Result<()> {
        let graph = self.graph;
        match part {
            Part::Alone(node) => {
                let control = Control::new(graph, node, self.options)?;
                self.push(Work::Control(control, node.source.clone()), &node.inputs, &node.outputs)
            }
            Part::Planned(nodes, wanted) => {
                let computed = nodes.iter().flat_map(|node| &node.outputs);
                let leaves =
                    computed.filter_map(|&value| Some((value, *self.leaving.get(&value)?)));
                let (results, sole_outputs): (Vec<_>, _) = leaves.unzip();
                let by_value = parameters.iter().map(|value| wanted.contains(value)).collect();
                let segment =
                    Segment::new(graph.extract(parameters, &results)?, by_value, sole_outputs);
                self.push(Work::Segment(segment), parameters, &results)
            }
        }
    }
}

/// The work of one call: all of a program, unless that was cut by its outputs.
struct Act<'a> {
    /// Its outputs, each with its index.
    outputs: Vec<(usize, Value)>,
    /// Each with its parameters.
    parts: Vec<(Part<'a>, Vec<Value>)>,
    /// The outputs that none of those computes.
    given: Vec<Value>,
}

impl<'a> Act<'a> {
    /// `acts` has the act of each output. Those beyond its end are in the last.
    fn all(graph: &'a Graph, acts: &[usize]) -> Vec<Self> {
        let (last, mut computed) = (acts.iter().copied().max().unwrap_or(0), HashSet::new());
        let act = |act: usize| {
            let mut outputs: Vec<_> = graph.output_values().into_iter().enumerate().collect();
            outputs.retain(|(output, _)| *acts.get(*output).unwrap_or(&last) == act);
            let mut given: Vec<_> = outputs.iter().map(|&(_, value)| value).collect();
            let nodes = graph.needed_nodes(&given, |value| computed.contains(&value));
            let own: HashSet<_> = nodes.iter().flat_map(|node| &node.outputs).copied().collect();
            given.retain(|value| !own.contains(value));
            computed.extend(own.into_iter().filter(|_| act < last));
            let with_parameters = |part: Part<'a>| {
                let parameters = part.parameters(graph);
                (part, parameters)
            };
            let parts = partition_nodes(graph, nodes).into_iter().map(with_parameters).collect();
            Self { outputs, parts, given }
        };
        (0..=last).map(act).collect()
    }

    /// The values that its stages take from other stages, or from the caller.
    fn reads(&self) -> impl Iterator<Item = Value> {
        self.parts.iter().flat_map(|(_, parameters)| parameters).chain(&self.given).copied()
    }
}

/// The stages of a program.
pub struct Wired {
    pub stages: Vec<Stage>,
    /// The result that each output is.
    pub outputs: Vec<ResultId>,
    /// The stages of each act.
    pub acts: Vec<Range<usize>>,
}

/// The stages of an optimised graph. `acts` says for each output which of several calls computes
/// it, and is empty if one call does all.
pub fn wire(graph: &Graph, acts: &[usize], options: &Options) -> Result<Wired> {
    let acts = Act::all(graph, acts);
    let mut last_readers = HashMap::new();
    for (index, act) in acts.iter().enumerate() {
        last_readers.extend(act.reads().map(|value| (value, index)));
    }
    let mut leaving: HashMap<_, _> = last_readers.keys().map(|&value| (value, None)).collect();
    for (output, value) in graph.output_values().into_iter().enumerate() {
        leaving.entry(value).and_modify(|sole| *sole = None).or_insert(Some(output));
    }
    let inputs =
        graph.inputs().iter().enumerate().map(|(at, port)| (port.value, Source::Input(at)));
    let mut wiring =
        Wiring { graph, options, leaving, stages: Vec::new(), sources: inputs.collect() };
    let (mut results, mut ranges) = (vec![None; graph.outputs().len()], Vec::new());
    for (index, act) in acts.iter().enumerate() {
        let first = wiring.stages.len();
        // The caller may change an input between two acts.
        let is_kept = |value: &Value| {
            last_readers[value] > index
                && matches!(wiring.sources.get(value), Some(Source::Input(_)))
        };
        let kept: BTreeSet<_> = act.reads().filter(is_kept).collect();
        wiring.forward(&Vec::from_iter(kept))?;
        act.parts.iter().try_for_each(|(part, parameters)| wiring.part(part, parameters))?;
        wiring.forward(&act.given)?;
        act.outputs.iter().for_each(|&(output, value)| results[output] = wiring.result(value));
        ranges.push(first..wiring.stages.len());
    }
    Ok(Wired {
        stages: wiring.stages,
        outputs: results.into_iter().flatten().collect(),
        acts: ranges,
    })
}
