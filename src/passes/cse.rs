//! Common subexpressions: equal small constants, and equal nodes on equal operands, become one.

use std::mem::discriminant;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::rebuild;
use crate::error::Result;
use crate::graph::{Fact, Graph, Value, Values};

pub fn share_equal_values(graph: Graph) -> Result<Graph> {
    #[expect(
        clippy::mutable_key_type,
        reason = "fetching a tensor leaves its elements as they are"
    )]
    let mut constants = FxHashMap::default();
    let mut nodes = FxHashMap::<_, SmallVec<[Value; 1]>>::default();
    nodes.try_reserve(graph.nodes().len())?;
    rebuild(graph, |builder, node, inputs| {
        let first_equal = |&value: &Value| match builder[value].constant() {
            Some(tensor) if tensor.len() <= Fact::FEW => {
                *constants.entry(tensor.clone()).or_insert(value)
            }
            _ => value,
        };
        let inputs: Values = inputs.iter().map(first_equal).collect();
        // The first result of each node of this kind that has these operands.
        let similar = nodes.entry((discriminant(&node.op), inputs.clone())).or_default();
        let mut earlier = similar.iter().filter_map(|&result| builder.producer(result));
        if let Some(equal) = earlier.find(|other| other.op == node.op && node.op.is_pure()) {
            return Ok(equal.outputs.clone());
        }
        let outputs = builder.apply_many(node.op.clone(), &inputs)?;
        similar.extend(outputs.first().copied());
        Ok(outputs)
    })
}
