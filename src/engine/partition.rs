//! Cuts a graph where planning has to wait for data, and where the backend changes.
//!
//! Most graphs are one segment. A node whose shape depends on data, or which handles strings, runs
//! on its own between two segments. A size that is computed from data ends its segment too, and the
//! next is planned for its value.

use std::mem;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::backend::{Backend, Options};
use crate::distinct::distinct;
use crate::graph::{Graph, Node, Sizing, Value};
use crate::tensor::DType;

/// Nodes that are planned together, or one that cannot be planned, or none.
#[derive(Default)]
pub struct Group<'a> {
    pub nodes: Vec<&'a Node>,
    /// The backend that plans them.
    pub backend: Option<&'a Arc<dyn Backend>>,
    /// The values that it takes from elsewhere. A segment holds its constants itself.
    pub operands: Vec<Value>,
    /// The values whose elements planning needs.
    pub wanted: FxHashSet<Value>,
}

/// The segment that is being filled.
#[derive(Default)]
struct Open<'a> {
    group: Group<'a>,
    /// The values that its nodes compute.
    own: FxHashSet<Value>,
    /// Those of them that planning could not compute from shapes and small operands.
    from_data: FxHashSet<Value>,
}

impl<'a> Open<'a> {
    /// Adds a node. Planning needs the elements of `sizes`, and so of all that they come from.
    fn push(&mut self, graph: &Graph, node: &'a Node, mut sizes: Vec<Value>) {
        while let Some(value) = sizes.pop() {
            if self.group.wanted.insert(value) && self.own.contains(&value) {
                let producer = graph.producer(value).filter(|node| node.op.reads_elements());
                sizes.extend(producer.into_iter().flat_map(|node| &node.inputs));
            }
        }
        let is_data = |value: &Value| match self.own.contains(value) {
            true => self.from_data.contains(value),
            false => !graph[*value].is_constant() && !graph[*value].has_few_elements(),
        };
        if !node.op.is_pure() || (node.op.reads_elements() && node.inputs.iter().any(is_data)) {
            self.from_data.extend(&node.outputs);
        }
        self.own.extend(&node.outputs);
        self.group.nodes.push(node);
    }

    fn close(&mut self, graph: &Graph, groups: &mut Vec<Group<'a>>) {
        let Self { mut group, own, .. } = mem::take(self);
        let read = group.nodes.iter().flat_map(|node| &node.inputs);
        let outer = read.filter(|&value| !own.contains(value) && !graph[*value].is_constant());
        group.operands.extend(distinct(outer.copied()));
        groups.extend((!group.nodes.is_empty()).then_some(group));
    }
}

/// The groups of some nodes of a graph. Both are in an order in which they can run.
pub fn partition<'a>(graph: &Graph, nodes: Vec<&'a Node>, options: &'a Options) -> Vec<Group<'a>> {
    let (mut groups, mut open) = (Vec::new(), Open::default());
    for node in nodes {
        let mut values = node.inputs.iter().chain(&node.outputs);
        let has_text = values.any(|&value| graph[value].dtype == DType::Str);
        let sizes: Vec<Value> = match node.op.sizing() {
            Sizing::Shapes if !has_text => Vec::new(),
            Sizing::Operands(at) if !has_text => at.iter().map(|&at| node.inputs[at]).collect(),
            _ => {
                if node.inputs.iter().any(|value| open.own.contains(value)) {
                    open.close(graph, &mut groups);
                }
                let operands = node.inputs.to_vec();
                groups.push(Group { nodes: vec![node], operands, ..Group::default() });
                continue;
            }
        };
        let backend = options.backend_for(graph, node);
        if open.group.backend.is_some_and(|own| !Arc::ptr_eq(own, backend))
            || sizes.iter().any(|size| open.from_data.contains(size))
        {
            open.close(graph, &mut groups);
        }
        open.group.backend = Some(backend);
        open.push(graph, node, sizes);
    }
    open.close(graph, &mut groups);
    groups
}
