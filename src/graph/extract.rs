//! Copies part of a graph into a graph of its own.
//!
//! Branches and loop bodies are built in line, in the graph around them, and then extracted. What
//! stays behind is dead, and goes with all other dead code.

use std::collections::BinaryHeap;
use std::collections::hash_map::Entry;
use std::ops::DerefMut;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Graph, Node, Value, Values};
use crate::distinct::distinct;
use crate::error::{Result, invalid};

/// A moment in the building of a graph.
#[derive(Clone, Copy, Debug)]
pub struct Mark(usize);

impl Mark {
    /// Whether `value` existed at that moment.
    pub fn follows(self, value: Value) -> bool {
        value.index() < self.0
    }
}

impl Graph {
    /// The present moment.
    pub fn mark(&self) -> Mark {
        Mark(self.value_count())
    }

    /// The nodes that compute `results` from constants and the values that are `given`, in order.
    pub fn needed_nodes(&self, results: &[Value], given: impl Fn(Value) -> bool) -> Vec<&Node> {
        let computing = |&value: &Value| {
            self.producers[value.index()].filter(|_| !given(value) && !self[value].is_constant())
        };
        // The latest node comes out first, so all its readers have asked for it by then.
        let mut pending: BinaryHeap<u32> = results.iter().filter_map(computing).collect();
        let (mut needed, mut last) = (Vec::new(), None);
        while let Some(index) = pending.pop() {
            if last.replace(index) != Some(index) {
                let node = &self.nodes[index as usize];
                pending.extend(node.inputs.iter().filter_map(computing));
                needed.push(node);
            }
        }
        needed.reverse();
        needed
    }

    /// The nodes that the outputs need, and how often those and the outputs read each value.
    pub fn needed_with_readers(&self) -> (Vec<&Node>, Vec<u32>) {
        let outputs = self.output_values();
        let (nodes, mut readers) =
            (self.needed_nodes(&outputs, |_| false), vec![0; self.value_count()]);
        let read = nodes.iter().flat_map(|node| &node.inputs).chain(&outputs);
        read.for_each(|value| readers[value.index()] += 1);
        (nodes, readers)
    }

    /// The values from before `mark`, constants aside, that `results` are computed from.
    pub fn captures(&self, mark: Mark, results: &[Value]) -> Vec<Value> {
        self.frontier(results, |value| mark.follows(value))
    }

    /// The same for the values that are `given`.
    pub fn frontier(&self, results: &[Value], given: impl Fn(Value) -> bool) -> Vec<Value> {
        let nodes = self.needed_nodes(results, &given);
        let read = nodes.into_iter().flat_map(|node| &node.inputs).chain(results).copied();
        let captured = read.filter(|&value| given(value) && !self[value].is_constant());
        distinct(captured).into_iter().collect()
    }

    /// Adds this graph's outputs to `target`, which has `inputs` in place of this graph's.
    /// `add` is given each node that the outputs need, with its operands in `target`.
    pub fn replay<T: DerefMut<Target = Graph>>(
        &self,
        mut target: T,
        inputs: &[Value],
        add: impl FnMut(&mut T, &Node, &[Value]) -> Result<Values>,
    ) -> Result<T> {
        let results = self.inline(&mut target, inputs, add)?;
        for (port, result) in self.outputs.iter().zip(results) {
            target.output(port.name.clone(), result);
        }
        Ok(target)
    }

    /// Like [`Graph::replay`], but gives the results and does not make them outputs.
    pub fn inline<T: DerefMut<Target = Graph>>(
        &self,
        target: &mut T,
        inputs: &[Value],
        add: impl FnMut(&mut T, &Node, &[Value]) -> Result<Values>,
    ) -> Result<Values> {
        let given = self.inputs.iter().map(|port| port.value).zip(inputs.iter().copied());
        self.copy_into(target, given.collect(), &self.output_values(), add)
    }

    /// The graph that computes `results` from `parameters`. Its ports have no names.
    pub fn extract(&self, parameters: &[Value], results: &[Value]) -> Result<Graph> {
        let mut part = Graph::default();
        let inputs = parameters.iter().map(|&value| Ok((value, part.input("", &self[value])?)));
        let inputs = inputs.collect::<Result<_>>()?;
        let add = |part: &mut &mut Graph, node: &Node, inputs: &[Value]| {
            part.apply_many(node.op.clone(), inputs)
        };
        for result in self.copy_into(&mut &mut part, inputs, results, add)? {
            part.output("", result);
        }
        Ok(part)
    }

    /// Computes `results` in `target`, from constants and the values that have `copies` there.
    fn copy_into<T: DerefMut<Target = Graph>>(
        &self,
        target: &mut T,
        mut copies: FxHashMap<Value, Value>,
        results: &[Value],
        mut add: impl FnMut(&mut T, &Node, &[Value]) -> Result<Values>,
    ) -> Result<Values> {
        let copy_all = |target: &mut T, copies: &mut FxHashMap<_, _>, values: &[Value]| {
            let copy = |&value: &Value| match copies.entry(value) {
                Entry::Occupied(copy) => Ok(*copy.get()),
                Entry::Vacant(copy) if self[value].is_constant() => {
                    Ok(*copy.insert(target.adopt(self[value].clone())))
                }
                Entry::Vacant(_) => Err(invalid!("a value is used outside the loop that it is of")),
            };
            values.iter().map(copy).collect::<Result<Values>>()
        };
        let nodes = self.needed_nodes(results, |value| copies.contains_key(&value));
        Arc::make_mut(&mut target.nodes).try_reserve(nodes.len())?;
        let values = self.facts.len().min(3 * nodes.len());
        Arc::make_mut(&mut target.facts).try_reserve(values)?;
        copies.try_reserve(values)?;
        for node in nodes {
            target.set_source(node.source.clone());
            let inputs = copy_all(target, &mut copies, &node.inputs);
            let outputs = inputs.and_then(|inputs| add(target, node, &inputs));
            for (&old, new) in node.outputs.iter().zip(outputs.map_err(|error| node.blame(error))?)
            {
                copies.entry(old).or_insert(new);
            }
        }
        copy_all(target, &mut copies, results)
    }
}
