//! Builds the tables of a [`Forest`] from trees with any kind of test.

use rustc_hash::FxHashMap;

use super::tables::Node;
use super::{Aggregate, Forest, TreeTables, keys};
use crate::error::{Result, ensure, invalid};
use crate::graph::Value;
use crate::graph::primitive::Binary;
use crate::ops::Builder;
use crate::tensor::{DType, Scalar, Tensor};

/// What a node asks of a feature.
#[derive(Clone, Copy, Debug)]
pub enum Test<'a> {
    /// Whether it is less than a bound.
    Below(f64),
    /// Whether it is no more.
    AtMost(f64),
    /// Whether it is more.
    Above(f64),
    /// Whether it is no less.
    AtLeast(f64),
    /// Whether it is one of these.
    Among(&'a [f64]),
    /// Whether it is none of them, as a NaN is.
    Outside(&'a [f64]),
}

/// A node of a tree, as a model lists it.
#[derive(Clone, Debug)]
pub enum Tree<'a> {
    /// Scores, each for a target.
    Leaf(Vec<(usize, f64)>),
    /// A test.
    Split {
        /// The column that it reads.
        feature: usize,
        /// See there.
        test: Test<'a>,
        /// The indices of the node for a test that holds, and of the other.
        children: [usize; 2],
        /// Whether the test holds for NaN.
        admits_nan: bool,
    },
}

/// Trees that may share nodes.
#[derive(Debug)]
pub struct Grove<'a> {
    /// Those of all the trees.
    pub nodes: Vec<Tree<'a>>,
    /// An index among them for each tree.
    pub roots: Vec<usize>,
    /// See there.
    pub aggregate: Aggregate,
    /// The scores of a row.
    pub targets: usize,
}

/// The first and the last target that some leaves score.
type Span = [usize; 2];

/// A feature, and whether its sign is changed.
type Column = (usize, bool);

struct Layout {
    /// The type of the features.
    floats: DType,
    nodes: Vec<[u64; 3]>,
    columns: Vec<Column>,
    column_of: FxHashMap<Column, usize>,
}

impl Layout {
    fn place(&mut self, node: Node) -> Result<u32> {
        let at =
            u32::try_from(self.nodes.len()).map_err(|_| invalid!("the trees are too large"))?;
        self.nodes.try_reserve(1)?;
        let child = if node.is_leaf() { at.into() } else { node.child as u64 };
        self.nodes.push([node.threshold, node.column as u64, child]);
        Ok(at)
    }

    /// Goes to `yes` if a column is above a bound, which may itself be enough. NaN goes either way.
    fn beyond(
        &mut self,
        column @ (feature, is_negated): Column,
        bound: f64,
        [is_inclusive, admits_nan]: [bool; 2],
        [yes, no]: [Node; 2],
    ) -> Result<Node> {
        if bound.is_nan() {
            return self.beyond(column, f64::INFINITY, [false, admits_nan], [yes, no]);
        } else if admits_nan {
            return self.beyond((feature, !is_negated), -bound, [!is_inclusive, false], [no, yes]);
        }
        let column = *self.column_of.entry(column).or_insert_with(|| {
            self.columns.push(column);
            self.columns.len()
        });
        let (child, _) = (self.place(no)? as usize, self.place(yes)?);
        Ok(Node { threshold: keys::threshold(self.floats, bound, is_inclusive), column, child })
    }

    fn test(
        &mut self,
        feature: usize,
        test: Test,
        nan: bool,
        [yes, no]: [Node; 2],
    ) -> Result<Node> {
        let [plain, negated] = [(feature, false), (feature, true)];
        match test {
            Test::Above(bound) => self.beyond(plain, bound, [false, nan], [yes, no]),
            Test::AtLeast(bound) => self.beyond(plain, bound, [true, nan], [yes, no]),
            Test::Below(bound) => self.beyond(negated, -bound, [false, nan], [yes, no]),
            Test::AtMost(bound) => self.beyond(negated, -bound, [true, nan], [yes, no]),
            Test::Outside(members) => self.test(feature, Test::Among(members), false, [no, yes]),
            Test::Among(members) => {
                let mut rest = if nan {
                    self.test(feature, Test::Above(f64::NAN), nan, [yes, no])?
                } else {
                    no
                };
                for &member in members {
                    let rest_above =
                        self.test(feature, Test::AtMost(member), false, [yes, rest])?;
                    rest = self.test(feature, Test::AtLeast(member), false, [rest_above, rest])?;
                }
                Ok(rest)
            }
        }
    }
}

impl Grove<'_> {
    /// The nodes under a root, each after its children. `seen` has the last tree that each was in.
    fn under(&self, tree: usize, seen: &mut [(usize, bool)]) -> Result<Vec<usize>> {
        let (mut order, mut pending) = (Vec::new(), vec![(self.roots[tree], false)]);
        while let Some((at, is_done)) = pending.pop() {
            let (last, is_open) =
                seen.get_mut(at).ok_or_else(|| invalid!("tree {tree} has no node {at}"))?;
            if is_done {
                *is_open = false;
                order.push(at);
            } else if *last == usize::MAX {
                (*last, *is_open) = (tree, true);
                pending.push((at, true));
                if let Tree::Split { children, .. } = self.nodes[at] {
                    pending.extend(children.map(|child| (child, false)));
                }
            } else {
                ensure!(!*is_open, "tree {tree} has a cycle");
                ensure!(*last == tree, "the trees {last} and {tree} share a node");
            }
        }
        Ok(order)
    }

    fn span(&self, nodes: &[usize]) -> Result<Span> {
        let scores = nodes.iter().flat_map(|&at| match &self.nodes[at] {
            Tree::Leaf(scores) => &scores[..],
            Tree::Split { .. } => &[],
        });
        let targets = scores.map(|&(target, _)| target);
        let (last, count) = (targets.clone().max().unwrap_or(0), self.targets);
        ensure!(last < count, "a leaf scores target {last} of {count}");
        Ok([targets.min().unwrap_or(0), last])
    }
}

impl Builder {
    /// The scores of [rows, targets] for `x`, which is [rows, features]. They are float32, unless that or
    /// a leaf is float64.
    pub fn forest(&mut self, grove: &Grove, x: Value) -> Result<Value> {
        let Grove { aggregate, targets, .. } = *grove;
        ensure!(targets <= i32::MAX as usize, "{targets} targets are too many");
        let mut seen = vec![(usize::MAX, false); grove.nodes.len()];
        let orders = (0..grove.roots.len()).map(|tree| grove.under(tree, &mut seen));
        let orders = orders.collect::<Result<Vec<_>>>()?;
        let spans = orders.iter().map(|order| grove.span(order)).collect::<Result<Vec<_>>>()?;
        let width = spans.iter().map(|[first, last]| last - first + 1).max().unwrap_or(1);
        let x = if self[x].dtype == DType::F64 { x } else { self.cast(x, DType::F32)? };
        let floats = self[x].dtype;
        let mut layout =
            Layout { floats, nodes: vec![], columns: vec![], column_of: <_>::default() };
        let (mut trees, mut leaves) = (Vec::new(), Vec::new());
        let mut made = vec![Node::default(); grove.nodes.len()];
        for ((order, [first, _]), &root) in orders.iter().zip(spans).zip(&grove.roots) {
            let first = first.min(targets - width);
            for &at in order {
                made[at] = match grove.nodes[at] {
                    Tree::Leaf(ref scores) => {
                        let start = leaves.len();
                        leaves.try_reserve(width)?;
                        leaves.resize(start + width, aggregate.identity());
                        for &(target, score) in scores {
                            let own = &mut leaves[start + target - first];
                            *own = aggregate.of(*own, score);
                        }
                        Node { threshold: (start / width) as u64, ..Node::default() }
                    }
                    Tree::Split { feature, test, children, admits_nan } => {
                        layout.test(feature, test, admits_nan, children.map(|child| made[child]))?
                    }
                };
            }
            trees.push([layout.place(made[root])?, first as u32]);
        }
        // Neighbours that score the same targets are added up in registers.
        trees.sort_unstable_by_key(|&[root, first]| (first, root));
        let is_single =
            floats != DType::F64 && leaves.iter().all(|&score| f64::from(score as f32) == score);
        let dtype = if is_single { DType::F32 } else { DType::F64 };
        let column = |&(feature, is_negated): &Column| {
            let fits =
                u32::try_from(feature).map_err(|_| invalid!("a tree reads feature {feature}"));
            Ok([fits?, is_negated.into()])
        };
        let columns = layout.columns.iter().map(column).collect::<Result<Vec<_>>>()?;
        let words = if floats == DType::F64 { DType::U64 } else { DType::U32 };
        let fields = layout.nodes.as_flattened().iter().map(|&field| Scalar::Int(field.into()));
        let forest = Forest::new(TreeTables {
            aggregate,
            targets,
            columns: Tensor::from_slice(&[columns.len(), 2], columns.as_flattened())?,
            trees: Tensor::from_slice(&[trees.len(), 2], trees.as_flattened())?,
            nodes: Tensor::from_scalars(words, &[layout.nodes.len(), 3], fields)?,
            leaves: Tensor::from_scalars(dtype, &[leaves.len() / width, width], leaves)?,
        });
        let scores = self.apply(forest?, &[x])?;
        if aggregate == Aggregate::Sum {
            return Ok(scores);
        }
        let is_unscored = self.with_scalar(Binary::Equal, scores, aggregate.identity())?;
        let zero = self.scalar_like(scores, 0)?;
        self.select(is_unscored, zero, scores)
    }
}
