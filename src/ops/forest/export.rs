//! Writes a forest as ONNX's `TreeEnsembleRegressor`, whose scores are float32.

use super::{Aggregate, TreeTables, keys};
use crate::error::{Result, ensure};
use crate::graph::onnx::{Attribute, ML_DOMAIN, OnnxWriter, unsupported};
use crate::tensor::Tensor;

/// Shared nodes are written once for each way to them, which may be very many.
const MAX_GROWTH: usize = 64;

pub(super) fn write(forest: &TreeTables, w: &mut dyn OnnxWriter, x: &str) -> Result<Vec<String>> {
    let all = forest.leaves.to_floats()?;
    if all.iter().any(|&score| f64::from(score as f32) != score) {
        return Err(unsupported("a forest with float64 scores"));
    }
    let (floats, count, width) = (forest.floats(), forest.nodes.shape()[0], forest.width());
    let (mut splits, mut tests, mut scored, mut scores) = (vec![], vec![], vec![], vec![]);
    for (tree, &[root, first]) in forest.trees().iter().enumerate() {
        let (mut queue, mut id) = (vec![root as usize], 0);
        while let Some(&at) = queue.get(id) {
            ensure!(
                splits.len() <= MAX_GROWTH * count,
                "the trees share too many nodes to be written as ONNX"
            );
            let node = forest.node(at);
            if node.is_leaf() {
                splits.push([tree, id, 0, 0, 0]);
                tests.push(("LEAF", 0.0));
                let row = &all[node.threshold as usize * width..][..width];
                for (target, &score) in (first as usize..).zip(row) {
                    if score != forest.aggregate.identity() {
                        scored.push([tree, id, target]);
                        scores.push(score as f32);
                    }
                }
            } else {
                let (feature, is_negated) = forest.column_of(node);
                splits.push([tree, id, feature, queue.len(), queue.len() + 1]);
                tests.push(test(keys::number(floats, node.threshold), is_negated));
                queue.extend([node.child, node.child + 1]);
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
    Ok(vec![w.cast(&scores[0], forest.leaves.dtype())])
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
