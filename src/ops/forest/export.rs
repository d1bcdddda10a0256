//! Writes a [`Forest`] as ONNX's `TreeEnsembleRegressor`, whose scores are float32.

use bytemuck::cast_slice;

use super::{Aggregate, Forest, Node};
use crate::error::{Result, ensure, invalid};
use crate::graph::onnx::{Attribute, ML_DOMAIN, OnnxWriter, unsupported};
use crate::graph::{Fact, operands};
use crate::tensor::Tensor;

/// Shared nodes are written once for each way to them, which may be very many.
const MAX_GROWTH: usize = 64;

pub(super) fn write(
    forest: Forest,
    w: &mut dyn OnnxWriter,
    x: &str,
    tables: &[&Fact],
) -> Result<Vec<String>> {
    let table = |fact: &&Fact| fact.to_tensor()?.ok_or_else(|| unsupported("a forest that varies"));
    let tables = tables.iter().map(table).collect::<Result<Vec<_>>>()?;
    let [trees, nodes, leaves] = operands(&Vec::from_iter(&tables))?;
    let all = leaves.to_floats()?;
    if all.iter().any(|&score| f64::from(score as f32) != score) {
        return Err(unsupported("a forest with float64 scores"));
    }
    let (nodes, width): (&[[u64; 2]], _) = (cast_slice(nodes.bytes()), leaves.shape()[1]);
    let (mut splits, mut thresholds, mut scored, mut scores) = (vec![], vec![], vec![], vec![]);
    for (tree, &[root, first]) in cast_slice::<_, [u32; 2]>(trees.bytes()).iter().enumerate() {
        let (mut queue, mut id) = (vec![root as usize], 0);
        while let Some(&at) = queue.get(id) {
            ensure!(
                splits.len() <= MAX_GROWTH * nodes.len(),
                "the trees share too many nodes to be written as ONNX"
            );
            let node = Node(*nodes.get(at).ok_or_else(|| invalid!("a forest has no node {at}"))?);
            if node.child() == at {
                splits.push([tree, id, 0, 0, 0]);
                let row = all.chunks(width.max(1)).nth(node.leaf());
                for (target, &score) in (first as usize..).zip(row.unwrap_or_default()) {
                    if score != forest.aggregate.identity() {
                        scored.push([tree, id, target]);
                        scores.push(score as f32);
                    }
                }
            } else {
                splits.push([tree, id, node.column(), queue.len(), queue.len() + 1]);
                queue.extend([node.child(), node.child() + 1]);
            }
            thresholds.push(if node.child() == at { 0.0 } else { node.threshold() });
            id += 1;
        }
    }
    let mode = |split: &[usize; 5]| String::from(if split[3] == 0 { "LEAF" } else { "BRANCH_GT" });
    let modes: Vec<String> = splits.iter().map(mode).collect();
    let aggregate = match forest.aggregate {
        Aggregate::Sum => "SUM",
        Aggregate::Min => "MIN",
        Aggregate::Max => "MAX",
    };
    let mut attributes = vec![
        ("aggregate_function", Attribute::Text(aggregate)),
        ("n_targets", forest.targets.into()),
        ("nodes_modes", Attribute::Texts(&modes)),
        (
            "nodes_values_as_tensor",
            Attribute::Tensor(Tensor::from_slice(&[thresholds.len()], &thresholds)?),
        ),
        ("target_weights", Attribute::Floats(scores)),
    ];
    let names = [
        "nodes_treeids",
        "nodes_nodeids",
        "nodes_featureids",
        "nodes_falsenodeids",
        "nodes_truenodeids",
    ];
    attributes.extend(columns(names, &splits));
    attributes.extend(columns(["target_treeids", "target_nodeids", "target_ids"], &scored));
    let scores = w.node("TreeEnsembleRegressor", &[x.into()], &attributes, 1);
    w.move_to(ML_DOMAIN);
    Ok(vec![w.cast(&scores[0], leaves.dtype())])
}

fn columns<'a, const N: usize>(
    names: [&'a str; N],
    rows: &[[usize; N]],
) -> [(&'a str, Attribute<'a>); N] {
    std::array::from_fn(|at| {
        (names[at], Attribute::Ints(rows.iter().map(|row| row[at] as i64).collect()))
    })
}
