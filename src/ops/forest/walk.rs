//! The kernel of a [`Forest`], which takes many rows down many trees side by side.

use std::ops::Add;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::keys::Word;
use super::{Aggregate, Forest, Node};
use crate::error::{Result, invalid};
use crate::graph::{RowKernel, ValueType, operands};
use crate::tensor::DType;

/// Walks that go on side by side, so that none waits for memory or for a branch.
const WALKS: usize = 256;
/// Those of them that are in registers together.
const GROUP: usize = 4;
/// The levels after which the walks that have ended are dropped.
const LEVELS: usize = 4;
/// The trees that the rows of a task take at a time, while their keys and those trees are in cache.
const TREES: usize = 4;

trait Score: Pod + Add<Output = Self> + PartialOrd {}
impl<T: Pod + Add<Output = T> + PartialOrd> Score for T {}

/// The index of a node, and a tag: where the keys of the row start, times [`WALKS`], plus the walk's number.
type Walk = [u32; 2];

#[derive(Debug)]
pub(super) struct Walker {
    forest: Forest,
    floats: DType,
    features: usize,
    /// The keys of a row, with that of column 0.
    columns: usize,
    /// Those of a task.
    rows: usize,
    /// The scores of a leaf.
    width: usize,
    scores: DType,
}

impl RowKernel for Walker {
    fn task(&self) -> [usize; 2] {
        [self.forest.targets * self.scores.size(), self.rows]
    }

    fn scratch_len(&self) -> usize {
        self.rows * self.columns * self.floats.size() / size_of::<f32>()
    }

    fn run(&self, inputs: &[&[u8]], first: usize, out: &mut [u8], keys: &mut [f32]) -> Result<()> {
        let keys = &mut keys[..self.scratch_len()];
        match self.floats {
            DType::F32 => self.score::<u32>(inputs, first, cast_slice_mut(keys), out),
            _ => self.score::<u64>(inputs, first, cast_slice_mut(keys), out),
        }
    }
}

impl Walker {
    pub fn new(forest: Forest, types: &[&ValueType]) -> Result<Self> {
        let [x, columns, trees, _, leaves] = operands(&types[..5])?;
        let (shape, columns) = (x.shape()?, columns.shape()?[0] + 1);
        let taggable = u32::MAX as usize / WALKS / columns;
        let rows = shape[0].min(WALKS / trees.shape()?[0].clamp(1, TREES)).min(taggable).max(1);
        Ok(Self {
            forest,
            floats: x.dtype,
            features: shape[1],
            columns,
            rows,
            width: leaves.shape()?[1],
            scores: leaves.dtype,
        })
    }

    fn score<W: Word>(
        &self,
        inputs: &[&[u8]],
        first: usize,
        keys: &mut [W],
        out: &mut [u8],
    ) -> Result<()> {
        let (x, columns): (&[W], &[[u32; 2]]) = (cast_slice(inputs[0]), cast_slice(inputs[1]));
        let (features, rows) = (self.features, out.len() / self.task()[0]);
        for (row, keys) in (first..first + rows).zip(keys.chunks_exact_mut(self.columns)) {
            let x = &x[row * features..][..features];
            keys[0] = W::NAN;
            for (key, &[feature, is_negated]) in keys[1..].iter_mut().zip(columns) {
                let &bits = x
                    .get(feature as usize)
                    .ok_or_else(|| invalid!("a tree reads feature {feature} of {features}"))?;
                *key = bits.negated_if(is_negated & 1 == 1);
            }
        }
        let keys = &mut keys[..rows * self.columns];
        keys.iter_mut().for_each(|bits| *bits = bits.key());
        self.walk(cast_slice(inputs[2]), cast_slice(inputs[3]), inputs[4], keys, out)
            .ok_or_else(|| invalid!("the tables of a forest do not fit one another"))
    }

    /// Each row takes its trees in order, so its bits do not depend on the rows around it.
    fn walk<W: Word>(
        &self,
        trees: &[[u32; 2]],
        nodes: &[[W; 3]],
        leaves: &[u8],
        keys: &[W],
        out: &mut [u8],
    ) -> Option<()> {
        let rows = out.len() / self.task()[0];
        let start = self.forest.aggregate.identity();
        match self.scores {
            DType::F32 => cast_slice_mut(out).fill(start as f32),
            _ => cast_slice_mut(out).fill(start),
        }
        let (mut walks, mut found) = ([[0; 2]; WALKS], [0; WALKS]);
        for trees in trees.chunks(WALKS / rows) {
            let mut free = walks.iter_mut();
            for row in 0..rows {
                let first = (row * self.columns * WALKS + row * trees.len()) as u32;
                for ((&[root, _], walk), tag) in trees.iter().zip(&mut free).zip(first..) {
                    *walk = [root, tag];
                }
            }
            let descend = if rows == 1 { descend::<W, true> } else { descend::<W, false> };
            descend(nodes, keys, &mut walks, rows * trees.len(), &mut found)?;
            match self.scores {
                DType::F32 => {
                    self.add::<f32>(trees, &found, cast_slice(leaves), cast_slice_mut(out))
                }
                _ => self.add::<f64>(trees, &found, cast_slice(leaves), cast_slice_mut(out)),
            }?;
        }
        Some(())
    }

    /// Takes into the scores of each row the leaves that it has `found` in some trees.
    #[inline(never)]
    fn add<T: Score>(
        &self,
        trees: &[[u32; 2]],
        found: &[u32; WALKS],
        leaves: &[T],
        out: &mut [T],
    ) -> Option<()> {
        let mut tree = 0;
        for alike in trees.chunk_by(|[_, a], [_, b]| a == b) {
            let mut lane = 0;
            while lane < self.width {
                let (target, leaves) = (alike[0][1] as usize + lane, leaves.get(lane..)?);
                let rows =
                    out.chunks_exact_mut(self.forest.targets).enumerate().map(|(row, out)| {
                        Some((
                            out.get_mut(target..)?,
                            &found[row * trees.len() + tree..][..alike.len()],
                        ))
                    });
                lane += match self.width - lane {
                    1 => self.add_lanes::<T, 1>(rows, leaves),
                    2 => self.add_lanes::<T, 2>(rows, leaves),
                    3 => self.add_lanes::<T, 3>(rows, leaves),
                    _ => self.add_lanes::<T, 4>(rows, leaves),
                }?;
            }
            tree += alike.len();
        }
        Some(())
    }

    /// The same for the first few scores of each row and leaf, which stay in registers. Says how many.
    #[inline(always)]
    fn add_lanes<'a, T: Score, const LANES: usize>(
        &self,
        rows: impl Iterator<Item = Option<(&'a mut [T], &'a [u32])>>,
        leaves: &[T],
    ) -> Option<usize> {
        let (aggregate, width) = (self.forest.aggregate, self.width);
        for row in rows {
            let (out, found) = row?;
            let out: &mut [T; LANES] = out.first_chunk_mut()?;
            *out = found.iter().try_fold(*out, |total, &leaf| {
                let scores: &[T; LANES] = leaves.get(leaf as usize * width..)?.first_chunk()?;
                Some(match aggregate {
                    Aggregate::Sum => std::array::from_fn(|lane| total[lane] + scores[lane]),
                    _ => std::array::from_fn(|lane| aggregate.of(total[lane], scores[lane])),
                })
            })?;
        }
        Some(LANES)
    }
}

/// Takes `count` walks down a few levels at a time, and notes the leaf that each has `found`. Between
/// those, the walks that go on are moved together. Neither needs a branch.
#[inline(never)]
fn descend<W: Word, const ONE_ROW: bool>(
    nodes: &[[W; 3]],
    keys: &[W],
    walks: &mut [Walk; WALKS],
    mut count: usize,
    found: &mut [u32; WALKS],
) -> Option<()> {
    let node = |at: u32| nodes.get(at as usize).map(|&fields| Node::from(fields));
    let next = |node: Node<W>, tag: u32| {
        let row = if ONE_ROW { 0 } else { tag as usize / WALKS };
        let is_above = *keys.get(row.wrapping_add(node.column.into() as usize))? > node.threshold;
        Some((node.child.into() as u32).wrapping_add(is_above.into()))
    };
    let mut goes_on = [false; WALKS];
    for _ in 0..=nodes.len() {
        let (whole, any) = (count.next_multiple_of(GROUP), walks[0]);
        walks[count..whole].fill(any);
        for group in walks[..whole].as_chunks_mut::<GROUP>().0 {
            let mut own = *group;
            for _ in 1..LEVELS {
                for [at, tag] in &mut own {
                    *at = next(node(*at)?, *tag)?;
                }
            }
            *group = own;
        }
        for ([at, tag], goes_on) in walks[..count].iter_mut().zip(&mut goes_on) {
            let node = node(*at)?;
            found[*tag as usize % WALKS] = node.threshold.into() as u32;
            (*goes_on, *at) = (!node.is_leaf(), next(node, *tag)?);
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
