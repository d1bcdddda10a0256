//! Leaves to the run what cannot be built before it.
//!
//! A node whose operator can tell its result types is deferred alone. Any other takes all that
//! depends on it along, up to the outputs of its graph, whose types the file declares.

use std::collections::HashSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Form, Importer, Item};
use crate::distinct::distinct;
use crate::error::{Error, Result, ensure, error};
use crate::formats::onnx::model::{Name, Node, Port};
use crate::graph::primitive::Recipe;
use crate::graph::stored::Stored;
use crate::graph::{Graph, Value, Values};
use crate::ops::Builder;

/// How deep deferred nodes may nest. Each level takes stack when it runs.
const MAX_DEFERRALS: usize = 64;

/// Nodes that wait for a run.
#[derive(Default)]
pub struct Postponed {
    nodes: Vec<Arc<Node>>,
    /// What they compute.
    names: HashSet<Name>,
    /// The operands whose elements they wait for, and not just their shapes.
    awaited: HashSet<Value>,
}

impl Postponed {
    /// Whether `node` reads what one of the nodes computes.
    pub fn feeds(&self, node: &Node) -> bool {
        !self.nodes.is_empty() && node.reads().any(|name| self.names.contains(&name))
    }

    pub fn push(&mut self, node: &Arc<Node>) {
        self.nodes.push(node.clone());
        self.names.extend(node.outputs.iter().filter(|&&name| name != Name::OMITTED));
    }
}

/// The nodes that one deferred node stands for.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Remainder {
    pub nodes: Vec<Arc<Node>>,
    /// What they read from outside. The operands fill these in order.
    pub captured: Vec<(Name, Form)>,
    /// The results.
    pub ports: Vec<Port>,
    /// How many deferred nodes lie around the nodes, this one included.
    pub deferrals: usize,
}

impl Stored for Remainder {
    const TAG: &str = "onnx";
}

impl Recipe for Remainder {
    fn build(&self, graph: Graph, operands: &[Value]) -> Result<Graph> {
        Builder::complete(graph, |builder| {
            let mut importer = Importer::new(builder, self.deferrals);
            let mut operands = operands.iter().copied();
            for (name, form) in &self.captured {
                importer.bind(*name, form.filled(&mut operands));
            }
            importer.nodes(&self.nodes, &self.ports)?.iter().map(Item::tensor).collect()
        })
    }

    /// Only of a node that is deferred alone is it known which operands settle its sizes.
    fn may_size_by_data(&self, lacks_rank: bool) -> bool {
        lacks_rank || !matches!(&self.nodes[..], [node] if node.operator.shape_query.is_some())
    }
}

impl Importer<'_> {
    /// Puts off a node that failed as unresolved: at once if it can be alone, else with `rest`.
    pub fn postpone(&mut self, node: &Arc<Node>, cause: Error, rest: &mut Postponed) -> Result<()> {
        let awaited = self.awaited(node).ok_or(cause)?;
        let foreseen = node
            .operator
            .shape_query
            .map(|shape_query| shape_query(self.builder, &self.call(node)?));
        let Some(Ok(types)) = foreseen else {
            rest.awaited.extend(awaited);
            rest.push(node);
            return Ok(());
        };
        let port = |(&name, ty)| Port { name, label: node.label.clone(), ty: Ok(ty) };
        let outputs: Vec<Port> =
            node.outputs.iter().zip(types.into_iter().cycle()).map(port).collect();
        let mut alone = Postponed { awaited, ..Postponed::default() };
        alone.push(node);
        self.defer(alone, &outputs)
    }

    /// The operands whose elements `node` should be built for, unless a run can teach it nothing.
    ///
    /// Each new value of one means building again, so as few as may help are tried first: none for
    /// a missing rank, then those that look like settings, and only then all.
    fn awaited(&self, node: &Node) -> Option<HashSet<Value>> {
        let b = &*self.builder;
        let varying = |skipped: usize| {
            let values = node.reads().skip(skipped).flat_map(|name| self.item(name).values());
            values.copied().filter(|&value| !b[value].is_constant())
        };
        if varying(0).any(|value| !b[value].ranked) {
            return Some(HashSet::new());
        }
        let is_setting = |&value: &Value| {
            let few = b[value].has_few_elements();
            b[value].rank() <= 1 && few
        };
        let data = usize::from(node.inputs.len() > 1);
        let settings: HashSet<Value> = varying(data).filter(is_setting).collect();
        if !settings.is_empty() || varying(0).any(|value| b[value].known_shape().is_none()) {
            return Some(settings);
        }
        Some(varying(0).collect()).filter(|all: &HashSet<Value>| !all.is_empty())
    }

    /// Adds one deferred node for those of `outputs` that the postponed nodes compute.
    pub fn defer(&mut self, postponed: Postponed, outputs: &[Port]) -> Result<()> {
        let Postponed { nodes, names, awaited } = postponed;
        let ports: Vec<Port> =
            outputs.iter().filter(|o| names.contains(&o.name)).cloned().collect();
        if ports.is_empty() {
            return Ok(());
        }
        let (first, deferrals) = (nodes[0].label.clone(), self.deferrals.saturating_add(1));
        ensure!(
            deferrals <= MAX_DEFERRALS,
            "node {first:?} follows over {MAX_DEFERRALS} others whose ranks depend on data"
        );
        let declared = |Port { label, ty, .. }: &Port| {
            let place = format_args!("output {label:?}, which depends on node {first:?}");
            ty.clone().map_err(|cause| error!(Unresolved, "{place}: {cause}"))
        };
        let types = ports.iter().map(declared).collect::<Result<_>>()?;
        let read = nodes.iter().flat_map(|node| node.reads()).filter(|name| !names.contains(name));
        let read = distinct(read).into_iter();
        let captured: Vec<(Name, Item)> =
            read.map(|name| (name, self.item(name).clone())).collect();
        let operands: Values =
            captured.iter().flat_map(|(_, item)| item.values()).copied().collect();
        let computed: Vec<Name> = ports.iter().map(|port| port.name).collect();
        let by_value = |at: usize| awaited.contains(&operands[at]);
        self.builder.set_source(first);
        let captured = captured.iter().map(|(name, item)| (*name, item.form())).collect();
        let remainder = Remainder { nodes, captured, ports, deferrals };
        let results = self.builder.defer(&operands, by_value, types, remainder)?;
        computed.into_iter().zip(results).for_each(|(name, value)| self.bind(name, value.into()));
        Ok(())
    }
}
