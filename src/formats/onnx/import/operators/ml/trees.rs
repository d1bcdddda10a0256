//! The three operators for ensembles of trees.

use rustc_hash::FxHashMap;

use super::super::{Call, Operator, many, one};
use super::{TRANSFORMS, Transform, both_classes, classified, labels, numbers, row, rows};
use crate::error::{Result, ensure, invalid};
use crate::formats::onnx::model::size;
use crate::graph::primitive::Binary;
use crate::graph::{Value, Values};
use crate::ops::{Aggregate, Builder, Grove, Test, Tree};
use crate::tensor::DType;

pub const OPERATORS: &[Operator] = &[
    one("TreeEnsemble", ensemble),
    many("TreeEnsembleClassifier", classifier),
    one("TreeEnsembleRegressor", regressor),
];

/// In the order of their codes, and each with whether it is divided by the number of trees.
const AGGREGATES: [(&str, (Aggregate, bool)); 4] = [
    ("AVERAGE", (Aggregate::Sum, true)),
    ("SUM", (Aggregate::Sum, false)),
    ("MIN", (Aggregate::Min, false)),
    ("MAX", (Aggregate::Max, false)),
];
/// Likewise.
const MODES: [&str; 6] =
    ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"];

fn test(mode: usize, value: &f64) -> Option<Test<'_>> {
    let alone = std::slice::from_ref(value);
    let tests = [Test::AtMost, Test::Below, Test::AtLeast, Test::Above].map(|test| test(*value));
    tests.into_iter().chain([Test::Among(alone), Test::Outside(alone)]).nth(mode)
}

/// Lists of integers, each of which has `len`.
fn lists<'a, const N: usize>(
    n: &'a Call,
    prefix: &str,
    names: [&str; N],
    len: usize,
) -> Result<[&'a [i64]; N]> {
    let mut all = [&[][..]; N];
    for (list, name) in all.iter_mut().zip(names) {
        *list = n.or(&format!("{prefix}_{name}"), *list)?;
        ensure!(list.len() == len, "expected {len} {prefix}_{name}, found {}", list.len());
    }
    Ok(all)
}

fn admits_nan<'a>(n: &'a Call) -> Result<impl Fn(usize) -> bool + 'a> {
    let flags = n.or::<&[i64]>("nodes_missing_value_tracks_true", &[])?;
    Ok(move |at| flags.get(at).is_some_and(|&flag| flag != 0))
}

fn scores(b: &mut Builder, n: &Call, grove: &Grove, is_mean: bool, dtype: DType) -> Result<Value> {
    let total = rows(b, n).and_then(|x| b.forest(grove, x))?;
    let scores = b.cast(total, dtype)?;
    if is_mean { b.with_scalar(Binary::Div, scores, grove.roots.len()) } else { Ok(scores) }
}

/// The scores of the older operators, which know a node by its tree and its id. Their attributes for
/// leaves start with `prefix`.
fn by_ids(b: &mut Builder, n: &Call, prefix: &str, targets: usize) -> Result<Value> {
    let (modes, values): (&[String], _) = (n.required("nodes_modes")?, numbers(n, "nodes_values")?);
    let names = ["treeids", "nodeids", "featureids", "truenodeids", "falsenodeids"];
    let ([trees, ids, features, yes, no], admits_nan) =
        (lists(n, "nodes", names, modes.len())?, admits_nan(n)?);
    ensure!(
        values.len() == modes.len(),
        "expected {} nodes_values, found {}",
        modes.len(),
        values.len()
    );
    let places: FxHashMap<_, _> = trees.iter().copied().zip(ids.iter().copied()).zip(0..).collect();
    ensure!(places.len() == ids.len(), "a tree has two nodes with one id");
    let find = |tree, id| {
        places.get(&(tree, id)).copied().ok_or_else(|| invalid!("tree {tree} has no node {id}"))
    };
    let node = |(at, mode): (usize, &String)| {
        if mode == "LEAF" {
            return Ok(Tree::Leaf(Vec::new()));
        }
        let test =
            MODES.iter().position(|own| own == mode).and_then(|mode| test(mode, &values[at]));
        Ok(Tree::Split {
            feature: size(features[at])?,
            test: test.ok_or_else(|| invalid!("{mode:?} is no mode of a node"))?,
            children: [find(trees[at], yes[at])?, find(trees[at], no[at])?],
            admits_nan: admits_nan(at),
        })
    };
    let mut nodes = modes.iter().enumerate().map(node).collect::<Result<Vec<_>>>()?;
    let weights = numbers(n, &format!("{prefix}_weights"))?;
    let [of_trees, of_nodes, of_targets] =
        lists(n, prefix, ["treeids", "nodeids", "ids"], weights.len())?;
    for (at, weight) in weights.into_iter().enumerate() {
        if let Tree::Leaf(scores) = &mut nodes[find(of_trees[at], of_nodes[at])?] {
            scores.push((size(of_targets[at])?, weight));
        }
    }
    // A tree's first node is its root.
    let mut seen = FxHashMap::default();
    let roots = (0..trees.len()).filter(|&at| *seen.entry(trees[at]).or_insert(at) == at).collect();
    let [mean, sum, min, max] = AGGREGATES;
    let (aggregate, is_mean) = n.choice("aggregate_function", &[sum, mean, min, max])?;
    let grove = Grove { nodes, roots, aggregate, targets };
    let (scores, base) =
        (scores(b, n, &grove, is_mean, DType::F32)?, row(b, n, "base_values", targets.into())?);
    b.affine(scores, None, base)
}

fn regressor(b: &mut Builder, n: &Call) -> Result<Value> {
    let scores = by_ids(b, n, "target", n.required("n_targets")?)?;
    Transform::of(n)?.apply(b, scores)
}

/// Of two classes, converters score only the second, and call it class 0.
fn classifier(b: &mut Builder, n: &Call) -> Result<Values> {
    let (classes, scored) = (labels(n)?.len(), n.or::<&[i64]>("class_ids", &[])?);
    let is_single =
        classes == 2 && scored.iter().all(|&id| id == 0) && numbers(n, "base_values")?.len() < 2;
    let mut scores = by_ids(b, n, "class", if is_single { 1 } else { classes })?;
    if is_single {
        let are_chances = Transform::of(n)? == Transform::None
            && numbers(n, "class_weights")?.iter().all(|&weight| weight >= 0.0);
        scores = both_classes(b, scores, are_chances.into())?;
    }
    classified(b, n, scores)
}

/// The newer operator lists splits and leaves apart.
fn ensemble(b: &mut Builder, n: &Call) -> Result<Value> {
    let [modes, splits, weights, members] =
        ["nodes_modes", "nodes_splits", "leaf_weights", "membership_values"]
            .map(|name| numbers(n, name));
    let (modes, splits, weights, members) = (modes?, splits?, weights?, members?);
    let names = ["featureids", "truenodeids", "trueleafs", "falsenodeids", "falseleafs"];
    let [features, yes, yes_ends, no, no_ends] = lists(n, "nodes", names, modes.len())?;
    let ([targets], admits_nan) = (lists(n, "leaf", ["targetids"], weights.len())?, admits_nan(n)?);
    ensure!(
        splits.len() == modes.len(),
        "expected {} nodes_splits, found {}",
        modes.len(),
        splits.len()
    );
    let split = |id: i64| {
        size(id)
            .ok()
            .filter(|&id| id < modes.len())
            .ok_or_else(|| invalid!("there is no node {id}"))
    };
    let (mut sets, mut leaves) = (members.split(|member| member.is_nan()), Vec::new());
    // Trees may share a leaf, so each use gets a copy.
    let mut child = |id: i64, is_leaf: i64| {
        if is_leaf == 0 {
            return split(id);
        }
        let at = size(id)
            .ok()
            .filter(|&id| id < weights.len())
            .ok_or_else(|| invalid!("there is no leaf {id}"))?;
        leaves.push(Tree::Leaf(vec![(size(targets[at])?, weights[at])]));
        Ok(modes.len() + leaves.len() - 1)
    };
    let node = |(at, &mode): (usize, &f64)| {
        let test = match mode as usize {
            6 => Some(Test::Among(sets.next().unwrap_or_default())),
            mode => test(mode, &splits[at]),
        };
        Ok(Tree::Split {
            feature: size(features[at])?,
            test: test.ok_or_else(|| invalid!("{mode} is no mode of a node"))?,
            children: [child(yes[at], yes_ends[at])?, child(no[at], no_ends[at])?],
            admits_nan: admits_nan(at),
        })
    };
    let mut nodes = modes.iter().enumerate().map(node).collect::<Result<Vec<_>>>()?;
    nodes.append(&mut leaves);
    let roots =
        n.required::<&[i64]>("tree_roots")?.iter().map(|&id| split(id)).collect::<Result<_>>()?;
    let (aggregate, is_mean) = coded(n, "aggregate_function", 1, &AGGREGATES)?;
    let grove = Grove { nodes, roots, aggregate, targets: n.required("n_targets")? };
    let scores = scores(b, n, &grove, is_mean, b[n.input(0)?].dtype)?;
    coded(n, "post_transform", 0, &TRANSFORMS)?.apply(b, scores)
}

fn coded<T: Copy>(n: &Call, name: &str, default: usize, options: &[(&str, T)]) -> Result<T> {
    let code = n.or(name, default)?;
    options.get(code).map(|&(_, own)| own).ok_or_else(|| invalid!("{code} is no {name}"))
}
