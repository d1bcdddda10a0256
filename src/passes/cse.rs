//! Common subexpressions: equal small constants, equal block-quantised weights, and equal nodes on
//! equal operands, become one.

use std::mem::discriminant;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::rebuild;
use crate::error::Result;
use crate::graph::{Fact, Graph, Op, Value, Values};

pub fn share_equal_values(graph: Graph) -> Result<Graph> {
    #[expect(
        clippy::mutable_key_type,
        reason = "fetching a tensor leaves its elements as they are"
    )]
    let mut constants = FxHashMap::default();
    let mut nodes = FxHashMap::<_, SmallVec<[Value; 1]>>::default();
    nodes.try_reserve(graph.nodes().len())?;
    let mut tables = FxHashMap::default();
    rebuild(graph, |builder, node, inputs| {
        let first_equal = |&value: &Value| match builder[value].constant() {
            Some(tensor) if tensor.len() <= Fact::FEW => {
                *constants.entry(tensor.clone()).or_insert(value)
            }
            // A sample tells weights apart, but for a table that is tied to a product.
            Some(tensor) if matches!(node.op, Op::BlockMatMul(_) | Op::BlockGather(_)) => {
                let sample = tensor.bytes().iter().step_by((tensor.bytes().len() / Fact::FEW) | 1);
                let first =
                    *tables.entry((tensor.len(), Vec::from_iter(sample.copied()))).or_insert(value);
                if builder[first].constant() == Some(tensor) { first } else { value }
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
