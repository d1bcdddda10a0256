//! Makes a loop of each recurrent layer whose weights are being trained.
//!
//! The layer's own kernel needs constant weights, and the products of a loop do not.

use super::{knows_training, rebuild};
use crate::error::Result;
use crate::graph::{Graph, Op, Value};
use crate::tensor::DType;

pub fn loop_trained_layers(graph: Graph) -> Result<Graph> {
    let has_layer = graph.nodes().iter().any(|node| matches!(node.op, Op::Recurrent(_)));
    if !has_layer || !knows_training(&graph) {
        return Ok(graph);
    }
    rebuild(graph, |builder, node, inputs| {
        let varies = |&x: &Value| !builder[x].is_constant() && builder[x].dtype == DType::F32;
        let is_sized = |&x: &Value| builder[x].known_shape().is_some();
        match &node.op {
            Op::Recurrent(layer)
                if inputs[1..4].iter().any(varies) && inputs[1..4].iter().all(is_sized) =>
            {
                builder.recurrent_as_loop(layer, inputs)
            }
            op => builder.apply_many(op.clone(), inputs),
        }
    })
}
