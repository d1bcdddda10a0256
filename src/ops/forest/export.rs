//! Writes a [`Forest`] as ONNX's `TreeEnsembleRegressor`, whose scores are float32.

use bytemuck::cast_slice;

use super::{Aggregate, Forest, Node, keys};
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
    facts: &[&Fact],
) -> Result<Vec<String>> {
    let table = |fact: &&Fact| fact.to_tensor()?.ok_or_else(|| unsupported("a forest that varies"));
    let tables = facts[1..].iter().map(table).collect::<Result<Vec<_>>>()?;
    let [columns, trees, nodes, leaves] = operands(&Vec::from_iter(&tables))?;
    let all = leaves.to_floats()?;
    if all.iter().any(|&score| f64::from(score as f32) != score) {
        return Err(unsupported("a forest with float64 scores"));
    }
    let (columns, width) = (cast_slice::<_, [u32; 2]>(columns.bytes()), leaves.shape()[1]);
    let (floats, count) = (facts[0].dtype, nodes.shape()[0]);
    let (mut splits, mut tests, mut scored, mut scores) = (vec![], vec![], vec![], vec![]);
    for (tree, &[root, first]) in cast_slice::<_, [u32; 2]>(trees.bytes()).iter().enumerate() {
        let (mut queue, mut id) = (vec![root as usize], 0);
        while let Some(&at) = queue.get(id) {
            ensure!(
                splits.len() <= MAX_GROWTH * count,
                "the trees share too many nodes to be written as ONNX"
            );
            ensure!(at < count, "a forest has no node {at}");
            let node = Node::from([0, 1, 2].map(|field| nodes.get(3 * at + field).int() as u64));
            if node.is_leaf() {
                splits.push([tree, id, 0, 0, 0]);
                tests.push(("LEAF", 0.0));
                let row = all.chunks(width.max(1)).nth(node.threshold as usize);
                for (target, &score) in (first as usize..).zip(row.unwrap_or_default()) {
                    if score != forest.aggregate.identity() {
                        scored.push([tree, id, target]);
                        scores.push(score as f32);
                    }
                }
            } else {
                let &[feature, is_negated] = columns
                    .get(node.column as usize - 1)
                    .ok_or_else(|| invalid!("a forest has no column {}", node.column))?;
                splits.push([tree, id, feature as usize, queue.len(), queue.len() + 1]);
                tests.push(test(keys::number(floats, node.threshold), is_negated & 1 == 1));
                queue.extend([node.child as usize, (node.child as usize).saturating_add(1)]);
            }
            id += 1;
        }
    }
    let modes: Vec<String> = tests.iter().map(|&(mode, _)| mode.into()).collect();
    let bounds = tests.iter().map(|&(_, bound)| bound);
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
            Attribute::Tensor(Tensor::from_scalars(floats, &[tests.len()], bounds)?),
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
    attributes.extend(lists(names, &splits));
    attributes.extend(lists(["target_treeids", "target_nodeids", "target_ids"], &scored));
    let scores = w.node("TreeEnsembleRegressor", &[x.into()], &attributes, 1);
    w.move_to(ML_DOMAIN);
    Ok(vec![w.cast(&scores[0], leaves.dtype())])
}

/// The mode and the value of a test for a column that is above `bound`. The one threshold that is no
/// number lies just below minus infinity.
fn test(bound: f64, is_negated: bool) -> (&'static str, f64) {
    match (is_negated, bound.is_nan()) {
        (false, false) => ("BRANCH_GT", bound),
        (false, true) => ("BRANCH_GTE", f64::NEG_INFINITY),
        (true, false) => ("BRANCH_LT", -bound),
        (true, true) => ("BRANCH_LEQ", f64::INFINITY),
    }
}

fn lists<'a, const N: usize>(
    names: [&'a str; N],
    rows: &[[usize; N]],
) -> [(&'a str, Attribute<'a>); N] {
    std::array::from_fn(|at| {
        (names[at], Attribute::Ints(rows.iter().map(|row| row[at] as i64).collect()))
    })
}
