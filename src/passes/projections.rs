//! Merges the layers that project one value into heads, such as those for Q, K and V, into one
//! product. Each projection is then a view of some of its columns.

use std::collections::{BTreeMap, HashMap};

use super::pattern::sole_readers;
use super::rebuild;
use crate::error::Result;
use crate::graph::primitive::{Binary, MatMul};
use crate::graph::{Graph, Node, Op, Value, Values};
use crate::ops::Builder;
use crate::tensor::{DType, Tensor};

/// x · weights + bias, which only a reshape reads. Merging it loses no activation or residual.
struct Projection {
    product: Value,
    result: Value,
    weights: Tensor,
    bias: Tensor,
}

pub fn merge_projections(graph: Graph) -> Result<Graph> {
    let readers = sole_readers(&graph);
    let mut groups = BTreeMap::<(Value, bool), Vec<Projection>>::new();
    for node in graph.nodes() {
        if let Op::MatMul(MatMul { transposed }) = node.op
            && let Some(projection) = projection(&graph, &readers, node)
        {
            groups.entry((node.inputs[0], transposed)).or_default().push(projection);
        }
    }
    // Each group is built at its first product.
    let groups = groups.into_values().filter(|group| group.len() > 1);
    let mut groups: HashMap<_, _> = groups.map(|group| (group[0].product, group)).collect();
    if groups.is_empty() {
        return Ok(graph);
    }
    let mut merged = HashMap::new();
    rebuild(graph, |builder, node, inputs| {
        if let (Op::MatMul(op), [product]) = (&node.op, &node.outputs[..])
            && let Some(group) = groups.remove(product)
        {
            merged.extend(merge(builder, *op, inputs[0], group)?);
        }
        match node.outputs.first().and_then(|result| merged.remove(result)) {
            Some(columns) => Ok(Values::from_elem(columns, 1)),
            None => builder.apply_many(node.op.clone(), inputs),
        }
    })
}

fn projection(graph: &Graph, readers: &[Option<usize>], node: &Node) -> Option<Projection> {
    let reader = |value: Value| readers[value.index()].map(|index| &graph.nodes()[index]);
    let (product, weights) = (node.outputs[0], graph[node.inputs[1]].constant()?.clone());
    let columns = graph[product].dims.last()?.known()?;
    // Weights that another node reads would be held twice.
    reader(node.inputs[1])
        .filter(|_| weights.dtype() == DType::F32 && weights.shape().len() == 2)?;
    let (result, bias) = match reader(product)? {
        Node { op: Op::Binary(Binary::Add), inputs, outputs, .. } => {
            let bias = inputs.iter().find_map(|&operand| graph[operand].constant())?;
            (outputs[0], Some(bias.clone()).filter(|bias| bias.shape() == [columns])?)
        }
        _ => (product, Tensor::zeros(DType::F32, &[columns]).ok()?),
    };
    matches!(reader(result)?.op, Op::Reshape(_)).then_some(Projection {
        product,
        result,
        weights,
        bias,
    })
}

/// Adds one layer for the group, and gives the part of it that each result is.
fn merge(
    builder: &mut Builder,
    op: MatMul,
    x: Value,
    group: Vec<Projection>,
) -> Result<Vec<(Value, Value)>> {
    let mut join = |part: fn(&Projection) -> &Tensor, axis| {
        let parts: Values =
            group.iter().map(|member| builder.constant(part(member).clone())).collect();
        builder.concat(&parts, axis)
    };
    let (weights, bias) = (
        join(|member| &member.weights, i64::from(!op.transposed))?,
        join(|member| &member.bias, 0)?,
    );
    let product = builder.apply(op, &[x, weights])?;
    let (all, mut end) = (builder.add(product, bias)?, 0);
    let columns = |member: Projection| {
        let start = end;
        end += member.bias.len() as i64;
        Ok((member.result, builder.slice(all, -1, [start, end, 1])?))
    };
    group.into_iter().map(columns).collect()
}
