//! Cuts a graph where planning has to wait for data.
//!
//! Most graphs are one segment. A node whose shape depends on data, or which handles strings, runs
//! on its own between two segments. A size that is computed from data ends its segment too, and the
//! next is planned for its value.

use std::collections::{BTreeSet, HashSet};

use crate::graph::{Fact, Graph, Node, Sizing, Value};
use crate::tensor::DType;

/// Nodes that run together.
pub enum Part<'a> {
    /// Nodes that are planned together, and the operands whose elements planning needs.
    Planned(Vec<&'a Node>, HashSet<Value>),
    /// A node that cannot be planned.
    Alone(&'a Node),
}

impl<'a> Part<'a> {
    pub fn nodes(&self) -> &[&'a Node] {
        match self {
            Self::Planned(nodes, _) => nodes,
            Self::Alone(node) => std::slice::from_ref(node),
        }
    }

    /// The values that it reads and does not compute, constants aside.
    pub fn parameters(&self, graph: &Graph) -> Vec<Value> {
        let own: HashSet<&Value> = self.nodes().iter().flat_map(|node| &node.outputs).collect();
        let read = self.nodes().iter().flat_map(|node| &node.inputs);
        let outer = read.filter(|&value| !own.contains(value) && !graph[*value].is_constant());
        outer.copied().collect::<BTreeSet<_>>().into_iter().collect()
    }
}

/// The segment that is being filled.
#[derive(Default)]
struct Segment<'a> {
    nodes: Vec<&'a Node>,
    /// The values that its nodes compute.
    own: HashSet<Value>,
    /// Those of them that planning could not compute from shapes and small operands.
    from_data: HashSet<Value>,
    /// The values whose elements planning needs.
    wanted: HashSet<Value>,
}

impl<'a> Segment<'a> {
    fn push(&mut self, graph: &Graph, node: &'a Node) {
        let small = |fact: &Fact| fact.has_few_elements();
        let is_data = |value: &Value| match self.own.contains(value) {
            true => self.from_data.contains(value),
            false => !graph[*value].is_constant() && !small(&graph[*value]),
        };
        if !node.op.is_pure() || (node.op.reads_elements() && node.inputs.iter().any(is_data)) {
            self.from_data.extend(&node.outputs);
        }
        self.own.extend(&node.outputs);
        self.nodes.push(node);
    }

    /// Notes that planning needs the elements of `sizes`, and so of all that they come from.
    fn want(&mut self, graph: &Graph, mut sizes: Vec<Value>) {
        while let Some(value) = sizes.pop() {
            if self.wanted.insert(value) && self.own.contains(&value) {
                let producer = graph.producer(value).filter(|node| node.op.reads_elements());
                sizes.extend(producer.into_iter().flat_map(|node| &node.inputs));
            }
        }
    }

    fn close(&mut self, parts: &mut Vec<Part<'a>>) {
        let Self { nodes, wanted, .. } = std::mem::take(self);
        if !nodes.is_empty() {
            parts.push(Part::Planned(nodes, wanted));
        }
    }
}

/// The parts of a graph, in an order in which they can run.
pub fn partition(graph: &Graph) -> Vec<Part<'_>> {
    partition_nodes(graph, graph.needed_nodes(&graph.output_values(), |_| false))
}

/// The same for some of its nodes, which are in such an order.
pub fn partition_nodes<'a>(graph: &'a Graph, nodes: Vec<&'a Node>) -> Vec<Part<'a>> {
    let (mut parts, mut segment) = (Vec::new(), Segment::default());
    for node in nodes {
        let mut values = node.inputs.iter().chain(&node.outputs);
        let has_text = values.any(|&value| graph[value].dtype == DType::Str);
        let sizes: Vec<Value> = match node.op.sizing() {
            Sizing::Shapes if !has_text => Vec::new(),
            Sizing::Operands(sizes) if !has_text => {
                sizes.iter().map(|&at| node.inputs[at]).collect()
            }
            _ => {
                if node.inputs.iter().any(|value| segment.own.contains(value)) {
                    segment.close(&mut parts);
                }
                parts.push(Part::Alone(node));
                continue;
            }
        };
        if sizes.iter().any(|size| segment.from_data.contains(size)) {
            segment.close(&mut parts);
        }
        segment.want(graph, sizes);
        segment.push(graph, node);
    }
    segment.close(&mut parts);
    parts
}
