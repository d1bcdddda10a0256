//! The gradient of a node that is built in each run is another such node.

use serde::{Deserialize, Serialize};

use super::{Terms, Whole, no_gradient};
use crate::error::{Result, ensure};
use crate::graph::primitive::{Deferred, Recipe};
use crate::graph::stored::Stored;
use crate::graph::{Graph, Value};
use crate::ops::Builder;

/// Builds a deferred node and takes it back. Its operands are those of that node, and then the
/// gradients of some results.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Backward {
    /// The node.
    pub forward: Deferred,
    /// For each of its operands, whether it gets a gradient.
    pub wanted: Vec<bool>,
    /// For each of its results, whether it has one.
    pub given: Vec<bool>,
}

fn chosen(values: &[Value], flags: &[bool]) -> Vec<Value> {
    values.iter().zip(flags).filter_map(|(&value, &flag)| flag.then_some(value)).collect()
}

pub fn defer(b: &mut Builder, forward: &Deferred, whole: Whole) -> Result<Terms> {
    let wanted: Vec<bool> = whole.inputs.iter().map(|x| whole.wanted.contains(x)).collect();
    if wanted.iter().zip(&forward.by_value).any(|(&wanted, &by_value)| wanted && by_value) {
        return Err(no_gradient("an operand that an operator is built from in each run"));
    }
    let varying = chosen(whole.inputs, &wanted);
    let types = varying.iter().map(|&x| b[x].anonymous()).collect();
    let operands: Vec<Value> =
        whole.inputs.iter().chain(whole.gradients.iter().flatten()).copied().collect();
    let given = whole.gradients.iter().map(Option::is_some).collect();
    let by_value = |at: usize| forward.by_value.get(at) == Some(&true);
    let terms =
        b.defer(&operands, by_value, types, Backward { forward: forward.clone(), wanted, given })?;
    Ok(varying.into_iter().zip(terms).collect())
}

impl Stored for Backward {
    const TAG: &str = "backward";
}

impl Recipe for Backward {
    fn build(&self, graph: Graph, operands: &[Value]) -> Result<Graph> {
        let (expected, found) = (self.forward.by_value.len(), operands.len());
        ensure!(expected <= found, "expected {expected} operands or more, found {found}");
        let (inputs, gradients) = operands.split_at(expected);
        let mut graph = self.forward.recipe.build(graph, inputs)?;
        if !graph.is_pure() {
            return Err(no_gradient("an operator that may give other results a second time"));
        }
        let results: Vec<Value> = graph.take_outputs().iter().map(|port| port.value).collect();
        let seeds: Terms =
            chosen(&results, &self.given).into_iter().zip(gradients.to_vec()).collect();
        let varying = chosen(inputs, &self.wanted);
        Builder::complete(graph, |b| {
            let found = b.pull(&seeds, &varying, None)?;
            varying.iter().map(|&x| b.or_zeros(found.get(&x).copied(), x)).collect()
        })
    }
}
