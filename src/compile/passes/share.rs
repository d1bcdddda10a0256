//! Common subexpressions: equal small constants, and equal nodes on equal operands, become one.

use std::mem::discriminant;

use rustc_hash::FxHashMap;

use super::rebuild;
use crate::error::Result;
use crate::graph::{Fact, Graph, Op, Value, Values};

pub fn share_equal_values(graph: Graph) -> Result<Graph> {
    let mut constants = FxHashMap::default();
    let mut nodes = FxHashMap::<_, Vec<(Op, Values)>>::default();
    rebuild(graph, |builder, node, inputs| {
        let first_equal = |&value: &Value| match builder[value].constant() {
            Some(tensor) if tensor.len() <= Fact::FEW => {
                *constants.entry(tensor.clone()).or_insert(value)
            }
            _ => value,
        };
        let inputs: Values = inputs.iter().map(first_equal).collect();
        let similar = nodes.entry((discriminant(&node.op), inputs.clone())).or_default();
        if let Some((_, outputs)) = similar.iter().find(|(op, _)| *op == node.op && op.is_pure()) {
            return Ok(outputs.clone());
        }
        let outputs = builder.apply_many(node.op.clone(), &inputs)?;
        similar.push((node.op.clone(), outputs.clone()));
        Ok(outputs)
    })
}
