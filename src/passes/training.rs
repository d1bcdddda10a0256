//! Takes the nodes of training out of a graph, for one kind of run.

use std::collections::HashMap;
use std::sync::Arc;

use super::{apply_rules, attention};
use crate::error::Result;
use crate::graph::{Graph, Node, Op, Port, Value, Values};
use crate::ops::{Builder, Training};
use crate::tensor::{DType, Tensor};

/// What a run of a graph with variables or dropout computes.
///
/// All but the first take the variables as further inputs, in the order of their nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumCount)]
pub enum RunMode {
    /// Inference in which each variable is read when its step comes.
    Inference,
    /// Inference with an empty tensor of bools in place of each gradient.
    Forward,
    /// Inference with the gradients.
    Gradients,
    /// Training. The next elements of the variables that change are further outputs.
    Step,
}

/// Whether a graph has variables, or acts differently in training.
pub fn knows_training(graph: &Graph) -> bool {
    graph.nodes().iter().any(|Node { op, .. }| {
        Training::of(op).is_some() || op.subgraphs().iter().any(|inner| knows_training(inner))
    })
}

impl RunMode {
    /// The graph for this kind of run. Weights are shared, packed or not.
    pub fn of(self, graph: &Graph) -> Result<Graph> {
        let (mut graph, mut builder) = (graph.clone(), Builder::default());
        self.choose_outputs(&mut graph)?;
        let input = |port: &Port| builder.input(port.name.clone(), &graph[port.value]);
        let inputs = graph.inputs().iter().map(input).collect::<Result<Vec<_>>>()?;
        let mut variables = HashMap::new();
        for (variable, value) in Training::variables(&graph).filter(|_| self != Self::Inference) {
            variables
                .insert(Arc::as_ptr(variable), builder.input(variable.id.clone(), &graph[value])?);
        }
        let add = |b: &mut Builder, node: &Node, inputs: &[Value]| {
            let plain = match Training::of(&node.op) {
                Some(Training::Read(variable)) => variables.get(&Arc::as_ptr(variable)).copied(),
                Some(Training::IsOn) => Some(b.scalar(DType::Bool, self == Self::Step)?),
                // The reshape checks the size of an update in each run.
                Some(_) => Some(b.reshape(inputs[inputs.len() - 1], &b.dims(inputs[0])?)?),
                None => chosen(b, &node.op, inputs)?,
            };
            plain.map_or_else(
                || b.apply_many(node.op.clone(), inputs),
                |x| Ok(Values::from_elem(x, 1)),
            )
        };
        let mut variant = graph.replay(builder, &inputs, add)?.finish();
        for inner in variant.subgraphs_mut().filter(|inner| knows_training(inner)) {
            *inner = self.of(inner)?;
        }
        Ok(variant)
    }

    /// Like [`RunMode::of`], and joins what a dropout kept apart.
    pub fn fused(self, graph: &Graph) -> Result<Graph> {
        apply_rules(self.of(graph)?, &[attention::recognise])
    }

    fn choose_outputs(self, graph: &mut Graph) -> Result<()> {
        let own = graph.outputs().len() - Training::sealed_updates(graph);
        for (at, Port { name, value }) in graph.take_outputs().into_iter().enumerate() {
            let value = match Training::behind(graph, value) {
                Some((_, operands)) if at >= own && (self != Self::Step || operands.len() < 2) => {
                    continue;
                }
                Some((Training::Gradient, _)) if self == Self::Forward => {
                    graph.constant(Tensor::zeros(DType::Bool, &[0])?)
                }
                _ => value,
            };
            graph.output(name, value);
        }
        Ok(())
    }
}

/// The operand that a selection takes, if its condition is one constant.
fn chosen(b: &mut Builder, op: &Op, inputs: &[Value]) -> Result<Option<Value>> {
    let (Op::Select(_), &[condition, yes, no]) = (op, inputs) else { return Ok(None) };
    let Some(holds) = b.single(condition).filter(|_| b[condition].rank() == 0) else {
        return Ok(None);
    };
    let [taken, other] = if holds.is_true() { [yes, no] } else { [no, yes] };
    match b[other].rank() == 0 || b[taken].ty == b[other].ty {
        true => Ok(Some(taken)),
        false => b.broadcast(taken, &b.dims(other)?).map(Some),
    }
}
