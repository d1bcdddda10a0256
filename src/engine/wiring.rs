//! Wires the groups of a graph together as the blocks of a program.
//!
//! A graph that is cut by its outputs has several parts, each a range of blocks. What a later part
//! needs is the result of a block, so it lies in the workspace and outside the arena.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::partition::{Group, partition};
use super::segment::Segment;
use crate::backend::Options;
use crate::distinct::distinct;
use crate::error::{Result, error};
use crate::graph::{Graph, Node, Value, ValueType};
use crate::tensor::Tensor;

/// One result of one block.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ResultId {
    pub block: usize,
    pub index: usize,
}

/// Where a block finds an operand.
#[derive(Clone, Debug)]
pub enum Origin {
    Input(usize),
    Constant(Tensor),
    Result(ResultId),
}

#[derive(Debug)]
pub enum Work {
    Segment(Segment),
    /// A node that cannot be planned.
    Node(Box<Node>),
    /// Copies inputs that a later part reads, or outputs that no block of their own part computes.
    Forward,
}

#[derive(Debug)]
pub struct Block {
    pub operands: Vec<Origin>,
    pub work: Work,
    /// The type of each result, and the output of the program that it is if nothing else reads it.
    pub results: Vec<(ValueType, Option<usize>)>,
}

/// Where a graph is cut, besides where it has to be.
#[derive(Clone, Copy, Default)]
pub struct Cuts<'a> {
    /// The part that computes each output. Those beyond its end belong to the last.
    pub parts: &'a [usize],
    /// Whether all that comes before any layer is planned on its own, so that a new shape there
    /// costs no new plan for the rest.
    pub has_prelude: bool,
}

/// The blocks of a graph.
#[derive(Debug, Default)]
pub struct Wiring {
    pub blocks: Vec<Block>,
    /// The result that each output is.
    pub outputs: Vec<ResultId>,
    /// The blocks of each part.
    pub parts: Vec<Range<usize>>,
    /// For each input, the one part that reads it. Later ones read a copy.
    pub readers: Vec<Option<usize>>,
}

fn forwarding<'a>(operands: Vec<Value>) -> Option<Group<'a>> {
    (!operands.is_empty()).then(|| Group { operands, ..Group::default() })
}

/// The groups that compute `outputs`, beyond what has been `computed`.
fn groups_for<'a>(
    graph: &'a Graph,
    mut outputs: Vec<Value>,
    computed: &mut FxHashSet<Value>,
    (has_prelude, options): (bool, &'a Options),
) -> Vec<Group<'a>> {
    let nodes = graph.needed_nodes(&outputs, |value| computed.contains(&value));
    let own: FxHashSet<_> = nodes.iter().flat_map(|node| &node.outputs).copied().collect();
    outputs.retain(|value| !own.contains(value));
    computed.extend(own);
    let mut late = FxHashSet::<Value>::default();
    let is_early = |node: &&Node| {
        let is_late =
            !has_prelude || node.op.is_layer() || node.inputs.iter().any(|x| late.contains(x));
        late.extend(node.outputs.iter().filter(|_| is_late && has_prelude));
        !is_late
    };
    let (prelude, rest) = nodes.into_iter().partition(is_early);
    let groups = [prelude, rest].into_iter().flat_map(|nodes| partition(graph, nodes, options));
    groups.chain(forwarding(outputs)).collect()
}

impl Wiring {
    pub fn new(
        graph: &Graph,
        Cuts { parts: cut, has_prelude }: Cuts,
        options: &Options,
    ) -> Result<Self> {
        let (outputs, last) = (graph.output_values(), cut.iter().copied().max().unwrap_or(0));
        let outputs_of =
            |part| (0..outputs.len()).filter(move |&at| *cut.get(at).unwrap_or(&last) == part);
        let (mut parts, mut computed, mut last_readers) =
            (vec![], FxHashSet::default(), FxHashMap::default());
        for part in 0..=last {
            let own = outputs_of(part).map(|output| outputs[output]).collect();
            parts.push(groups_for(graph, own, &mut computed, (has_prelude, options)));
            let read = parts[part].iter().flat_map(|group| &group.operands);
            last_readers.extend(read.map(|&value| (value, part)));
        }
        let mut leaving: FxHashMap<_, _> =
            last_readers.keys().map(|&value| (value, None)).collect();
        for (output, &value) in outputs.iter().enumerate() {
            leaving.entry(value).and_modify(|sole| *sole = None).or_insert(Some(output));
        }
        let inputs = graph.inputs().iter().enumerate();
        let mut origins = inputs.map(|(at, port)| (port.value, Origin::Input(at))).collect();
        let mut wiring = Self::default();
        wiring.outputs.resize(outputs.len(), ResultId::default());
        wiring.readers.resize(graph.inputs().len(), None);
        for (part, groups) in parts.into_iter().enumerate() {
            let (first, origins): (_, &mut FxHashMap<_, _>) = (wiring.blocks.len(), &mut origins);
            // The caller may change an input between two parts.
            let mut kept = distinct(groups.iter().flat_map(|g| g.operands.clone()));
            kept.retain(|x| {
                last_readers[x] > part && matches!(origins.get(x), Some(Origin::Input(_)))
            });
            for group in forwarding(kept).into_iter().chain(groups) {
                wiring.push((graph, options), group, &leaving, origins)?;
            }
            for output in outputs_of(part) {
                if let Origin::Result(result) = origins[&outputs[output]] {
                    wiring.outputs[output] = result;
                }
            }
            wiring.parts.push(first..wiring.blocks.len());
        }
        Ok(wiring)
    }

    /// `leaving` has each value that leaves its group, with the output that it is if it is no more.
    fn push(
        &mut self,
        (graph, options): (&Graph, &Options),
        Group { nodes, backend, operands: read, wanted }: Group,
        leaving: &FxHashMap<Value, Option<usize>>,
        origins: &mut FxHashMap<Value, Origin>,
    ) -> Result<()> {
        let mut results: Vec<_> = nodes.iter().flat_map(|node| &node.outputs).copied().collect();
        let work = match (backend, nodes.first()) {
            (Some(backend), _) => {
                results.retain(|value| leaving.contains_key(value));
                let by_value = read.iter().map(|value| wanted.contains(value)).collect();
                let own = backend.legalise(graph.extract(&read, &results)?, options)?;
                Work::Segment(Segment::new(own.into(), backend.clone(), by_value))
            }
            (None, Some(&node)) => Work::Node(node.clone().into()),
            (None, None) => {
                results.clone_from(&read);
                Work::Forward
            }
        };
        let mut operands = Vec::new();
        for value in read {
            let origin = match origins.get(&value) {
                Some(origin) => Some(origin.clone()),
                None => graph[value].to_tensor()?.map(Origin::Constant),
            };
            if let Some(Origin::Input(input)) = origin {
                self.readers[input] = Some(self.parts.len());
            }
            operands.push(origin.ok_or_else(|| error!(Internal, "nothing computes {value:?}"))?);
        }
        let block = self.blocks.len();
        let ids = (0..).map(|index| Origin::Result(ResultId { block, index }));
        origins.extend(results.iter().copied().zip(ids));
        let describe = |x: &Value| (graph[*x].anonymous(), leaving.get(x).copied().flatten());
        self.blocks.push(Block { operands, work, results: results.iter().map(describe).collect() });
        Ok(())
    }
}
