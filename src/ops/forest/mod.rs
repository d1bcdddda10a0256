//! Ensembles of decision trees, in one table whose every test is `column > threshold`.

mod export;
mod grow;

use std::any::Any;
use std::ops::Add;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
pub use grow::{Grove, Test, Tree};
use serde::{Deserialize, Serialize};

use crate::error::{Result, ensure, invalid};
use crate::graph::onnx::OnnxWriter;
use crate::graph::stored::Stored;
use crate::graph::{Dim, Fact, Opaque, Primitive, RowKernel, ValueType, operands};
use crate::tensor::{DType, Tensor};

/// Walks that go on side by side, so that none waits for memory or for a branch. They are also the rows
/// of a task, which all take one tree while that is in cache.
const WALKS: usize = 256;
/// The levels after which the walks that have ended are dropped.
const LEVELS: usize = 4;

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
    fn of<T: Add<Output = T> + PartialOrd>(self, a: T, b: T) -> T {
        match self {
            Self::Sum => a + b,
            Self::Min if b < a => b,
            Self::Max if b > a => b,
            _ => a,
        }
    }
}

/// `(x, trees, nodes, leaves)`: scores of [rows, targets] in the type of the leaves, for a float64 x of [rows, columns].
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

    /// Where the row that starts at `x[offset]` goes from here.
    #[inline(always)]
    fn next(self, x: &[f64], offset: usize) -> Option<u32> {
        let is_above = *x.get(offset + self.column())? > self.threshold();
        Some((self.child() as u32).wrapping_add(is_above.into()))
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
        Ok(vec![ValueType::new(leaves.dtype, [x.dims[0], self.targets.into()])])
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
        [self.forest.targets * if self.is_single { 4 } else { 8 }, WALKS]
    }

    fn run(&self, inputs: &[&[u8]], first: usize, out: &mut [u8], _: &mut [f32]) -> Result<()> {
        let start = self.forest.aggregate.identity();
        let walked = match (self.is_single, out.len() == self.task()[0]) {
            (true, true) => self.score::<_, true>(inputs, first, start as f32, cast_slice_mut(out)),
            (true, false) => {
                self.score::<_, false>(inputs, first, start as f32, cast_slice_mut(out))
            }
            (false, _) => self.score::<_, false>(inputs, first, start, cast_slice_mut(out)),
        };
        walked.ok_or_else(|| invalid!("the tables of a forest do not fit one another"))
    }
}

/// The index of a node, and the number of the walk that is there.
type Walk = [u32; 2];

impl Walker {
    /// Each row takes its trees in order, so its bits do not depend on the rows around it. A row
    /// that is `ALONE` has no loops over rows.
    fn score<T, const ALONE: bool>(
        &self,
        inputs: &[&[u8]],
        first: usize,
        start: T,
        out: &mut [T],
    ) -> Option<()>
    where
        T: Pod + Add<Output = T> + PartialOrd,
    {
        let (x, trees): (&[f64], &[[u32; 2]]) = (cast_slice(inputs[0]), cast_slice(inputs[1]));
        let (nodes, leaves): (_, &[T]) = (cast_slice(inputs[2]), cast_slice(inputs[3]));
        let Self { forest: Forest { aggregate, targets }, columns, width, .. } = *self;
        let (x, rows) = (&x[first * columns..], if ALONE { 1 } else { out.len() / targets });
        let offsets: [usize; WALKS] = std::array::from_fn(|walk| walk % rows * columns);
        let (mut walks, mut found) = ([[0; 2]; WALKS], [0; WALKS]);
        out.fill(start);
        for trees in trees.chunks(WALKS / rows) {
            for (at, &[root, _]) in trees.iter().enumerate() {
                for walk in at * rows..(at + 1) * rows {
                    walks[walk % WALKS] = [root, walk as u32];
                }
            }
            descend::<ALONE>(nodes, (x, &offsets), &mut walks, trees.len() * rows, &mut found)?;
            for (at, &[_, target]) in trees.iter().enumerate() {
                for row in 0..rows {
                    let leaf = found[(at * rows + row) % WALKS];
                    let to = out[row * targets..][..targets]
                        .get_mut(target as usize..)?
                        .get_mut(..width)?;
                    match (aggregate, to, leaves.get(leaf as usize * width..)?.get(..width)?) {
                        (Aggregate::Sum, [to], &[score]) => *to = *to + score,
                        (Aggregate::Sum, [a, b], &[x, y]) => [*a, *b] = [*a + x, *b + y],
                        (Aggregate::Sum, [a, b, c], &[x, y, z]) => {
                            [*a, *b, *c] = [*a + x, *b + y, *c + z]
                        }
                        (Aggregate::Sum, to, scores) => {
                            to.iter_mut().zip(scores).for_each(|(to, &own)| *to = *to + own)
                        }
                        (_, to, scores) => to
                            .iter_mut()
                            .zip(scores)
                            .for_each(|(to, &own)| *to = aggregate.of(*to, own)),
                    }
                }
            }
        }
        Some(())
    }
}

/// Takes `count` walks down a few levels at a time, and notes the leaf that each has `found`. Between
/// those, the walks that go on are moved together. Neither needs a branch.
#[inline(never)]
fn descend<const ALONE: bool>(
    nodes: &[[u64; 2]],
    (x, offsets): (&[f64], &[usize; WALKS]),
    walks: &mut [Walk; WALKS],
    mut count: usize,
    found: &mut [u32; WALKS],
) -> Option<()> {
    let offset = |walk: u32| if ALONE { 0 } else { offsets[walk as usize % WALKS] };
    let mut goes_on = [false; WALKS];
    for _ in 0..=nodes.len() {
        for _ in 1..LEVELS {
            for [at, walk] in &mut walks[..count] {
                *at = Node(*nodes.get(*at as usize)?).next(x, offset(*walk))?;
            }
        }
        for ([at, walk], goes_on) in walks[..count].iter_mut().zip(&mut goes_on) {
            let (node, own) = (Node(*nodes.get(*at as usize)?), *walk as usize % WALKS);
            (found[own], *goes_on) = (node.leaf() as u32, node.child() != *at as usize);
            *at = node.next(x, offset(*walk))?;
        }
        let mut kept = 0;
        for (index, &goes_on) in goes_on[..count].iter().enumerate() {
            walks[kept % WALKS] = walks[index];
            kept += usize::from(goes_on);
        }
        if kept == 0 {
            return Some(());
        }
        count = kept;
    }
    None
}
