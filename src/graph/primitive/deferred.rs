//! A part of a graph that cannot be built until a run shows its operands.
//!
//! Most operators take their axes or sizes as constants, but may be given them as data. Deferring
//! lets each be written once, for known operands, and still run in the general case.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::error::{Result, ensure};
use crate::graph::stored::Store;
use crate::graph::{Fact, Graph, Primitive, Sizing, Value, ValueType};
use crate::tensor::Tensor;

/// What a deferred node builds. It is plain data, so that it can be stored.
pub trait Recipe: Any + Store + Send + Sync {
    /// Adds nodes and outputs to a graph that has only the given operands.
    fn build(&self, graph: Graph, operands: &[Value]) -> Result<Graph>;

    /// Whether it may build nodes whose sizes depend on the elements of any operand, given whether
    /// some of those lack a rank.
    fn may_size_by_data(&self, _lacks_rank: bool) -> bool {
        false
    }
}

/// Builds a graph for the shapes of all its operands and the elements of some, and runs it.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Deferred {
    /// For each operand, whether it enters the graph as a constant, and not as an input.
    pub by_value: Vec<bool>,
    /// What is known of the results beforehand.
    pub results: Vec<ValueType>,
    /// Builds the graph.
    pub recipe: Arc<dyn Recipe>,
    /// The source of the nodes that it builds.
    pub source: Arc<str>,
}

impl Deferred {
    /// The graph for these operands. Its inputs are [`Deferred::arguments`].
    pub fn specialise(&self, inputs: &[&Tensor]) -> Result<Graph> {
        let mut graph = Graph::default();
        let operand = |(&tensor, &by_value): (&&Tensor, &bool)| match by_value {
            true => Ok(graph.constant(tensor.clone())),
            false => graph.input("", &tensor.into()),
        };
        let operands =
            inputs.iter().zip(&self.by_value).map(operand).collect::<Result<Vec<_>>>()?;
        graph.set_source(self.source.clone());
        let graph = self.recipe.build(graph, &operands)?;
        let (expected, found) = (self.results.len(), graph.outputs().len());
        ensure!(expected == found, "expected {expected} results, found {found}");
        self.expect(graph.outputs().iter().map(|port| graph[port.value].ty.clone()))?;
        Ok(graph)
    }

    /// The results of that graph, unless sizes that only its run could show are not the declared ones.
    /// Later nodes and the caller's buffers rely on those.
    pub fn checked(&self, results: Vec<Tensor>) -> Result<Vec<Tensor>> {
        self.expect(results.iter().map(ValueType::from)).map(|()| results)
    }

    fn expect(&self, types: impl Iterator<Item = ValueType>) -> Result<()> {
        for (declared, found) in self.results.iter().zip(types) {
            ensure!(
                declared.may_equal(&found),
                "expected a result of type {declared}, found {found}"
            );
        }
        Ok(())
    }

    /// The operands that are inputs of the graph.
    pub fn arguments(&self, inputs: &[&Tensor]) -> Vec<Tensor> {
        let arguments = inputs.iter().zip(&self.by_value).filter(|(_, by_value)| !**by_value);
        arguments.map(|(&tensor, _)| tensor.clone()).collect()
    }
}

impl Primitive for Deferred {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let (expected, found) = (self.by_value.len(), inputs.len());
        ensure!(expected == found, "expected {expected} operands, found {found}");
        Ok(self.results.iter().map(ValueType::anonymous).collect())
    }

    fn eval(&self, inputs: &[&Tensor], _: &[ValueType]) -> Result<Vec<Tensor>> {
        self.checked(self.specialise(inputs)?.evaluate(&self.arguments(inputs))?)
    }

    fn sizing(&self) -> Sizing {
        Sizing::Data
    }

    /// What it will build is not known, and may draw random numbers.
    fn is_pure(&self) -> bool {
        false
    }
}

/// Recipes are not compared, so no two are taken for the same.
impl PartialEq for Deferred {
    fn eq(&self, _: &Self) -> bool {
        false
    }
}

impl fmt::Debug for Deferred {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Deferred")
    }
}
