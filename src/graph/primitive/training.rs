//! The nodes that tie a graph to its variables.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use super::Variable;
use crate::error::{Result, ensure, invalid};
use crate::graph::stored::named_field;
use crate::graph::{Fact, Graph, Op, Primitive, Value, ValueType, operands};
use crate::tensor::{DType, Tensor};

named_field!(variable);

/// The primitives that tie a graph to its training. Evaluated, they act as in inference.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, IntoStaticStr)]
pub enum Training {
    /// The elements of a variable. A graph has one such node for each.
    #[serde(with = "variable")]
    Read(Arc<Variable>),
    /// `(variable, next)` or `(variable)`: what a training step leaves in the variable.
    Update,
    /// A bool that says whether the run is a training step.
    IsOn,
    /// `(x)`: x, as an output that inference need not compute.
    Gradient,
}

impl Training {
    /// The primitive, if `op` is one of these.
    pub fn of(op: &Op) -> Option<&Self> {
        if let Op::Training(training) = op { Some(training) } else { None }
    }

    /// The primitive that computes `value` and its operands, if that is one of these.
    pub fn behind(graph: &Graph, value: Value) -> Option<(&Self, &[Value])> {
        graph.producer(value).and_then(|node| Some((Self::of(&node.op)?, &node.inputs[..])))
    }

    /// The variable that `value` is.
    pub fn variable(graph: &Graph, value: Value) -> Option<&Arc<Variable>> {
        match Self::behind(graph, value)? {
            (Self::Read(variable), _) => Some(variable),
            _ => None,
        }
    }

    /// Each variable and its value, in the order of the nodes.
    pub fn variables(graph: &Graph) -> impl Iterator<Item = (&Arc<Variable>, Value)> {
        graph.nodes().iter().filter_map(|node| match Self::of(&node.op)? {
            Self::Read(variable) => Some((variable, node.outputs[0])),
            _ => None,
        })
    }

    /// For each variable that has an update, the result of the last that was declared.
    pub fn updates(graph: &Graph) -> FxHashMap<Value, Value> {
        let nodes = graph.nodes().iter();
        let updates = nodes.filter(|node| matches!(Self::of(&node.op), Some(Self::Update)));
        updates.map(|node| (node.inputs[0], node.outputs[0])).collect()
    }

    /// How many outputs at the end of a graph are updates.
    pub fn sealed_updates(graph: &Graph) -> usize {
        let behind = graph.outputs().iter().rev().map(|port| Self::behind(graph, port.value));
        behind.take_while(|found| matches!(found, Some((Self::Update, _)))).count()
    }

    /// Appends an output for each variable, its update, so that no pass drops either.
    pub fn seal(graph: &mut Graph) -> Result<()> {
        let variables: Vec<Value> = Self::variables(graph).map(|(_, value)| value).collect();
        if !variables.is_empty() && Self::sealed_updates(graph) == 0 {
            let updates = Self::updates(graph);
            for variable in variables {
                let update = match updates.get(&variable) {
                    Some(&update) => update,
                    None => graph.apply(Self::Update, &[variable])?,
                };
                graph.output("", update);
            }
        }
        Ok(())
    }
}

impl Primitive for Training {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        Ok(vec![match (self, inputs) {
            (Self::Read(variable), []) => (&variable.get()).into(),
            (Self::IsOn, []) => ValueType::fixed(DType::Bool, &[]),
            (Self::Update, [variable, next]) => {
                let (expected, found) = (&variable.ty, &next.ty);
                ensure!(
                    expected.may_equal(found),
                    "expected an update of {expected}, found {found}"
                );
                expected.clone()
            }
            (Self::Update | Self::Gradient, _) => operands::<_, 1>(inputs)?[0].ty.clone(),
            _ => return Err(invalid!("expected 0 operands, found {}", inputs.len())),
        }])
    }

    fn eval(&self, inputs: &[&Tensor], _: &[ValueType]) -> Result<Vec<Tensor>> {
        Ok(vec![match self {
            Self::Read(variable) => variable.get(),
            Self::IsOn => Tensor::zeros(DType::Bool, &[])?,
            Self::Update | Self::Gradient => inputs[inputs.len() - 1].clone(),
        }])
    }

    fn is_pure(&self) -> bool {
        false
    }
}
