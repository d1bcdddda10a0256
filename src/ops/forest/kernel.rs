//! The kernel of a [`Forest`]: it finds the leaves of some rows, and adds up their scores.

use std::ops::Add;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::keys::Word;
use super::walk::{self, WALKS};
use super::{Aggregate, Forest};
use crate::error::Result;
use crate::graph::RowKernel;
use crate::tensor::DType;

/// The trees that the rows of a task walk at a time, while their keys and those trees are in cache.
const TREES: usize = 4;

trait Score: Pod + Add<Output = Self> + PartialOrd {}
impl<T: Pod + Add<Output = T> + PartialOrd> Score for T {}

#[derive(Debug)]
pub(super) struct Scorer {
    forest: Forest,
    features: usize,
    /// The keys of a row, with that of column 0.
    columns: usize,
    /// Those of a task.
    rows: usize,
}

impl RowKernel for Scorer {
    fn task(&self) -> [usize; 2] {
        [self.forest.tables.targets * self.forest.tables.leaves.dtype().size(), self.rows]
    }

    fn scratch_len(&self) -> usize {
        self.rows * self.columns * self.forest.tables.floats().size() / size_of::<f32>()
    }

    fn run(&self, inputs: &[&[u8]], first: usize, out: &mut [u8], keys: &mut [f32]) -> Result<()> {
        let (tables, keys) = (&self.forest.tables, &mut keys[..self.scratch_len()]);
        match tables.leaves.dtype() {
            DType::F32 => cast_slice_mut(out).fill(tables.aggregate.identity() as f32),
            _ => cast_slice_mut(out).fill(tables.aggregate.identity()),
        }
        match tables.floats() {
            DType::F32 => self.score::<u32>(cast_slice(inputs[0]), first, keys, out),
            _ => self.score::<u64>(cast_slice(inputs[0]), first, keys, out),
        }
        Ok(())
    }
}

impl Scorer {
    /// The kernel for rows of this shape.
    pub fn new(forest: Forest, shape: &[usize]) -> Self {
        let (columns, trees) = (forest.tables.columns().len() + 1, forest.tables.trees().len());
        let rows = shape[0].min(WALKS / trees.clamp(1, TREES)).min(walk::KEYS / columns).max(1);
        Self { forest, features: shape[1], columns, rows }
    }

    /// Each row takes its trees in order, so its bits do not depend on the rows around it.
    fn score<W: Word>(&self, x: &[W], first: usize, scratch: &mut [f32], out: &mut [u8]) {
        let (tables, row_len, mut found) = (&self.forest.tables, self.task()[0], [0; WALKS]);
        let rows = out.len() / row_len;
        let x = (first..first + rows).map(|row| &x[row * self.features..][..self.features]);
        if let Some(masks) = &self.forest.masks {
            for (masks, trees) in masks.iter().zip(Forest::groups(tables)) {
                for (x, out) in x.clone().zip(out.chunks_exact_mut(row_len)) {
                    masks.find(x, cast_slice_mut(scratch), &mut found);
                    self.add(trees, &found, out);
                }
            }
        } else {
            let keys = &mut cast_slice_mut(scratch)[..rows * self.columns];
            walk::read(x, tables.columns(), keys);
            for trees in tables.trees().chunks(WALKS / rows) {
                walk::find(cast_slice(tables.nodes.bytes()), trees, (keys, rows), &mut found);
                self.add(trees, &found, out);
            }
        }
    }

    /// Takes into the scores of each row the leaves that it has `found` in some trees.
    fn add(&self, trees: &[[u32; 2]], found: &[u32], out: &mut [u8]) {
        match self.forest.tables.leaves.dtype() {
            DType::F32 => self.add_as::<f32>(trees, found, cast_slice_mut(out)),
            _ => self.add_as::<f64>(trees, found, cast_slice_mut(out)),
        }
    }

    #[inline(never)]
    fn add_as<T: Score>(&self, trees: &[[u32; 2]], found: &[u32], out: &mut [T]) {
        let (tables, mut tree) = (&self.forest.tables, 0);
        let (leaves, width): (&[T], _) = (cast_slice(tables.leaves.bytes()), tables.width());
        let how = (tables.aggregate, width);
        for alike in trees.chunk_by(|[_, a], [_, b]| a == b) {
            let mut lane = 0;
            while lane < width {
                let (target, leaves) = (alike[0][1] as usize + lane, &leaves[lane..]);
                let rows = out.chunks_exact_mut(tables.targets).enumerate().map(|(row, out)| {
                    (&mut out[target..], &found[row * trees.len() + tree..][..alike.len()])
                });
                lane += match width - lane {
                    1 => add_lanes::<T, 1>(how, rows, leaves),
                    2 => add_lanes::<T, 2>(how, rows, leaves),
                    3 => add_lanes::<T, 3>(how, rows, leaves),
                    _ => add_lanes::<T, 4>(how, rows, leaves),
                };
            }
            tree += alike.len();
        }
    }
}

/// Takes into the first few scores of each row, which stay in registers, those of its leaves. Says how
/// many they are.
#[inline(always)]
fn add_lanes<'a, T: Score, const LANES: usize>(
    (aggregate, width): (Aggregate, usize),
    rows: impl Iterator<Item = (&'a mut [T], &'a [u32])>,
    leaves: &[T],
) -> usize {
    let lanes = |all: &[T]| -> [T; LANES] { std::array::from_fn(|lane| all[..LANES][lane]) };
    for (out, found) in rows {
        let total = found.iter().fold(lanes(out), |total, &leaf| {
            let scores = lanes(&leaves[leaf as usize * width..]);
            match aggregate {
                Aggregate::Sum => std::array::from_fn(|lane| total[lane] + scores[lane]),
                _ => std::array::from_fn(|lane| aggregate.of(total[lane], scores[lane])),
            }
        });
        out[..LANES].copy_from_slice(&total);
    }
    LANES
}
