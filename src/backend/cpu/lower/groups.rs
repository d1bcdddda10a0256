//! Finds the nodes that become one step, from the last of them back. Their first is a gather, whose
//! result would be several times as large as the step's.

use rustc_hash::FxHashMap;

use super::Lowering;
use super::blend::Sum;
use super::sampling::Samples;
use crate::error::Result;
use crate::graph::{Node, Value};

/// The nodes of such a step.
pub enum Group<'a> {
    Blend(Sum<'a>),
    Samples(Samples<'a>),
}

impl<'a> Lowering<'a> {
    /// Finds the groups by their results, and takes their other nodes out of `nodes`.
    pub(super) fn find_groups(&self, nodes: &mut Vec<&'a Node>) -> FxHashMap<Value, Group<'a>> {
        let (mut groups, mut is_member) = (FxHashMap::default(), vec![false; self.readers.len()]);
        let is_taken = |node: &Node, is_member: &[bool]| {
            node.outputs.first().is_some_and(|value| is_member[value.index()])
        };
        for node in nodes.iter().rev().filter(|_| self.chooser.options.fusing) {
            if !is_taken(node, &is_member)
                && let Some(group) = self.find_group(node)
                && !self.chooser.options.hints.wants_reference(&node.source)
            {
                let members = match &group {
                    Group::Blend(sum) => &sum.members[..],
                    Group::Samples(samples) => &samples.members,
                };
                members.iter().for_each(|member| is_member[member.outputs[0].index()] = true);
                groups.insert(node.outputs[0], group);
            }
        }
        nodes.retain(|node| !is_taken(node, &is_member));
        groups
    }

    fn find_group(&self, node: &'a Node) -> Option<Group<'a>> {
        self.find_blend(node)
            .map(Group::Blend)
            .or_else(|| self.find_samples(node).map(Group::Samples))
    }

    /// The node of a value that has one reader, if it may join that reader's step.
    pub(super) fn member(&self, value: Value) -> Option<&'a Node> {
        let node = self.graph.producer(value).filter(|_| self.readers[value.index()] == 1)?;
        (!self.chooser.options.hints.wants_reference(&node.source)).then_some(node)
    }

    /// Adds the step of a group, whose last node is `node`.
    pub(super) fn group(&mut self, node: &Node, group: Group) -> Result<()> {
        match group {
            Group::Blend(sum) => self.blend(node, sum),
            Group::Samples(samples) => self.sample(node, samples),
        }
    }
}
