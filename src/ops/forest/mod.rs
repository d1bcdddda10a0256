//! Ensembles of decision trees, in one table whose every test is `column > threshold`.

mod export;
mod grow;

use std::any::Any;
use std::array;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
pub use grow::{Grove, Test, Tree};
use serde::{Deserialize, Serialize};

use crate::error::{Result, ensure, invalid};
use crate::graph::onnx::OnnxWriter;
use crate::graph::stored::Stored;
use crate::graph::{Dim, Fact, Opaque, Primitive, RowKernel, ValueType, operands};
use crate::tensor::{DType, Tensor};

/// Walks that go on side by side, so that none waits for memory or for a branch.
const LANES: usize = 8;
/// The rows of a task, which all take one tree while that is in cache.
const TASK_ROWS: usize = 256;

/// How the leaves of a row make its score for a target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Aggregate {
    Sum,
    Min,
    Max,
}

impl Aggregate {
    /// The score that changes no other.
    pub fn identity(self) -> f64 {
        match self {
            Self::Sum => 0.0,
            Self::Min => f64::INFINITY,
            Self::Max => f64::NEG_INFINITY,
        }
    }

    #[inline(always)]
    fn of(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Sum => a + b,
            Self::Min => a.min(b),
            Self::Max => a.max(b),
        }
    }
}

/// `(x, trees, nodes, leaves)`: float64 scores of [rows, targets], for a float64 x of [rows, columns].
///
/// A row of the int32 `trees` is a root and the first target that its leaves score. The int64 `nodes`
/// has a row for each [`Node`], and `leaves` one of float32 or float64 scores for each leaf.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Forest {
    /// See there.
    pub aggregate: Aggregate,
    /// The scores of a row.
    pub targets: usize,
}

/// The bits of a threshold, then a column with a child's index above it. A row goes on to that child,
/// or to the next if it is above the threshold. A leaf is its own child, and its threshold is a NaN
/// whose low half is its row of scores.
#[derive(Clone, Copy, Debug)]
pub struct Node([u64; 2]);

impl Node {
    fn split(column: u32, threshold: f64, child: u32) -> Self {
        Self([threshold.to_bits(), u64::from(column) | u64::from(child) << 32])
    }

    fn threshold(self) -> f64 {
        f64::from_bits(self.0[0])
    }

    fn column(self) -> usize {
        self.0[1] as u32 as usize
    }

    fn child(self) -> usize {
        (self.0[1] >> 32) as usize
    }

    fn leaf(self) -> usize {
        self.0[0] as u32 as usize
    }
}

impl Primitive for Forest {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let [x, trees, nodes, leaves] = operands(inputs)?;
        let types = [x, trees, nodes].map(|own| own.dtype);
        let fit = types == [DType::F64, DType::I32, DType::I64];
        ensure!(
            fit && matches!(leaves.dtype, DType::F32 | DType::F64),
            "expected a forest's tables"
        );
        [x, leaves].iter().try_for_each(|own| own.expect_rank(2, "the rows and the leaves"))?;
        [trees, nodes]
            .iter()
            .try_for_each(|own| own.expect_dims(&[Dim::UNKNOWN, Dim::int(2)], "a table"))?;
        Ok(vec![ValueType::new(DType::F64, [x.dims[0], self.targets.into()])])
    }

    fn eval(&self, inputs: &[&Tensor], results: &[ValueType]) -> Result<Vec<Tensor>> {
        self.walker(&inputs[0].into(), &inputs[3].into())?.evaluate(inputs, &results[0])
    }
}

impl Stored for Forest {
    const TAG: &str = "forest";
}

impl Opaque for Forest {
    fn name(&self) -> &'static str {
        "Forest"
    }

    fn export(&self, w: &mut dyn OnnxWriter, x: &[String], facts: &[&Fact]) -> Result<Vec<String>> {
        export::write(*self, w, &x[0], &facts[1..])
    }

    fn kernel(&self, types: &[&ValueType]) -> Result<Option<Box<dyn Any>>> {
        Ok(Some(self.walker(types[0], types[3])?.into_any()))
    }

    fn keeps_apart(&self, axis: usize, _: usize) -> bool {
        axis == 0
    }
}

impl Forest {
    fn walker(self, x: &ValueType, leaves: &ValueType) -> Result<Walker> {
        let (columns, width) = (x.shape()?[1], leaves.shape()?[1]);
        Ok(Walker { forest: self, columns, width, is_single: leaves.dtype == DType::F32 })
    }
}

#[derive(Debug)]
struct Walker {
    forest: Forest,
    columns: usize,
    /// The scores of a leaf.
    width: usize,
    is_single: bool,
}

impl RowKernel for Walker {
    fn task(&self) -> [usize; 2] {
        [self.forest.targets * size_of::<f64>(), TASK_ROWS]
    }

    fn run(&self, inputs: &[&[u8]], first: usize, out: &mut [u8], _: &mut [f32]) -> Result<()> {
        let walked = match self.is_single {
            true => self.score::<f32>(inputs, first, cast_slice_mut(out)),
            false => self.score::<f64>(inputs, first, cast_slice_mut(out)),
        };
        walked.ok_or_else(|| invalid!("the tables of a forest do not fit one another"))
    }
}

impl Walker {
    /// Each row takes its trees in order, so its bits do not depend on the rows around it.
    fn score<T: Pod + Into<f64>>(
        &self,
        inputs: &[&[u8]],
        first: usize,
        out: &mut [f64],
    ) -> Option<()> {
        let (x, trees): (&[f64], &[[u32; 2]]) = (cast_slice(inputs[0]), cast_slice(inputs[1]));
        let (nodes, leaves): (_, &[T]) = (cast_slice(inputs[2]), cast_slice(inputs[3]));
        let Self { forest: Forest { aggregate, targets }, columns, width, .. } = *self;
        let (x, rows) = (&x[first * columns..], out.len() / targets);
        out.fill(aggregate.identity());
        let mut add = |row: usize, target: u32, leaf: Node| {
            let to = out.get_mut(row * targets + target as usize..)?.get_mut(..width)?;
            match (aggregate, to, leaves.get(leaf.leaf() * width..)?.get(..width)?) {
                (Aggregate::Sum, [to], &[score]) => *to += score.into(),
                (Aggregate::Sum, to, scores) => {
                    to.iter_mut().zip(scores).for_each(|(to, &own)| *to += own.into())
                }
                (_, to, scores) => to
                    .iter_mut()
                    .zip(scores)
                    .for_each(|(to, &own)| *to = aggregate.of(*to, own.into())),
            }
            Some(())
        };
        let whole = rows / LANES * LANES;
        for &[root, target] in trees.iter().filter(|_| whole > 0) {
            for row in (0..whole).step_by(LANES) {
                let found = walk(nodes, [root; LANES], &x[row * columns..], columns)?;
                (row..).zip(found).try_for_each(|(row, leaf)| add(row, target, leaf))?;
            }
        }
        for row in whole..rows {
            for trees in trees.chunks(LANES) {
                let roots = array::from_fn(|lane| trees[lane.min(trees.len() - 1)][0]);
                let found = walk(nodes, roots, &x[row * columns..], 0)?;
                trees.iter().zip(found).try_for_each(|(tree, leaf)| add(row, tree[1], leaf))?;
            }
        }
        Some(())
    }
}

/// The leaves under some roots, for rows of `x` that are `stride` apart.
#[inline(always)]
fn walk(
    nodes: &[[u64; 2]],
    roots: [u32; LANES],
    x: &[f64],
    stride: usize,
) -> Option<[Node; LANES]> {
    let mut places = roots.map(|root| root as usize);
    for _ in 0..=nodes.len() {
        let mut moved = 0;
        for (lane, at) in places.iter_mut().enumerate() {
            let node = Node(*nodes.get(*at)?);
            let is_above = *x.get(lane * stride + node.column())? > node.threshold();
            let next = node.child() + usize::from(is_above);
            (moved, *at) = (moved | next ^ *at, next);
        }
        if moved == 0 {
            return Some(places.map(|at| Node(nodes[at])));
        }
    }
    None
}
