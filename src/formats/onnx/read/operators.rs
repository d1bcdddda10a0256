//! Finds what each node calls: one of our operators, a registered kernel, or a model's function.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use crate::backend::external::registry;
use crate::error::{Result, error};
use crate::formats::onnx::import::Operator;
use crate::formats::onnx::proto::{Function, Graph, Node, TRAINING_DOMAIN};

/// What a node calls.
pub enum Callee<'a> {
    /// With its kernel, if that is a registered one.
    Operator(&'static Operator, Option<Arc<registry::Operator>>),
    Function(&'a Function),
}

/// The functions of a model, by domain, name and overload.
pub struct Functions<'a>(HashMap<[&'a str; 3], &'a Function>);

impl<'a> Functions<'a> {
    pub fn new(functions: &'a [Function]) -> Self {
        Self(functions.iter().map(|f| ([&*f.domain, &f.name, &f.overload], f)).collect())
    }

    /// What `node` calls, if that exists.
    pub fn callee(&self, node: &'a Node) -> Option<Callee<'a>> {
        match self.0.get(&[&*node.domain, &node.op_type, &node.overload]) {
            Some(function) if node.domain != TRAINING_DOMAIN => Some(Callee::Function(function)),
            _ => match Operator::find(&node.domain, &node.op_type) {
                Some(operator) => Some(Callee::Operator(operator, None)),
                None => registry::find(&format!("{}.{}", node.domain, node.op_type))
                    .or_else(|| registry::find(&node.op_type))
                    .map(|kernel| Callee::Operator(Operator::custom(), Some(kernel))),
            },
        }
    }

    /// Names every operator that `graph` needs and we lack, so that one attempt shows them all.
    pub fn check_supported(&self, graph: &'a Graph) -> Result<()> {
        let mut missing: BTreeMap<[&str; 2], Vec<&str>> = BTreeMap::new();
        let (mut pending, mut seen) = (vec![&graph.nodes], HashSet::new());
        while let Some(nodes) = pending.pop() {
            for node in nodes {
                pending.extend(node.subgraphs().map(|graph| &graph.nodes));
                match self.callee(node) {
                    Some(Callee::Function(f)) if seen.insert(&raw const *f) => {
                        pending.push(&f.nodes)
                    }
                    Some(_) => {}
                    None => {
                        missing
                            .entry([&node.domain, &node.op_type])
                            .or_default()
                            .push(node.label());
                    }
                }
            }
        }
        if missing.is_empty() {
            return Ok(());
        }
        if missing
            .keys()
            .any(|[domain, _]| matches!(*domain, "com.microsoft.nchwc" | "com.ms.internal.nhwc"))
        {
            let advice = "save it with the optimisation level ORT_ENABLE_EXTENDED";
            return Err(error!(
                UnsupportedOp,
                "ONNX Runtime saved the model in the layout of one CPU: {advice}"
            ));
        }
        let list: Vec<String> = missing.into_iter().map(describe).collect();
        Err(error!(UnsupportedOp, "unsupported operators: {}", list.join("; ")))
    }
}

fn describe(([domain, name], nodes): ([&str; 2], Vec<&str>)) -> String {
    const SHOWN: usize = 5;
    let dot = if domain.is_empty() { "" } else { "." };
    let shown: Vec<String> = nodes.iter().take(SHOWN).map(|node| format!("{node:?}")).collect();
    let shown = shown.join(", ");
    match nodes.len() {
        1 => format!("{domain}{dot}{name} (node {shown})"),
        ..=SHOWN => format!("{domain}{dot}{name} (nodes {shown})"),
        count => format!("{domain}{dot}{name} (nodes {shown} and {} more)", count - SHOWN),
    }
}
