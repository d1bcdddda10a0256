//! Finds the leaves of small trees without walking them, after QuickScorer (Lucchese et al., 2015).
//!
//! A tree has a bit for each leaf, from low features to high. A split whose threshold a row is above
//! clears the bits of its low side, and the first bit that is left is the row's leaf. What all the
//! splits on one feature clear depends only on how many of their thresholds the row is above. So it is
//! tabulated, and a row takes one search for each feature and one AND for each feature and line of bits.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, bytes_of_mut, cast_slice};
use fearless_simd::{Level, SimdBase, dispatch, u32x16};

use super::keys::{self, Word};
use super::{TreeTables, walk};

/// The most leaves of a tree.
const LEAVES: usize = u64::BITS as usize;
const LINE_BITS: usize = 8 * size_of::<Line>();
/// The most lines of a group of trees.
const LINES: usize = walk::WALKS * LEAVES / LINE_BITS;

/// What a row costs however few its trees are, in steps of a walk.
const OVERHEAD: usize = 48;

/// A cache line with the bits of some whole trees.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Line([u32; 16]);

impl Line {
    const FULL: Self = Self([u32::MAX; 16]);
}

struct Split {
    feature: usize,
    threshold: u64,
    /// Whether NaN goes the way of what is above the threshold.
    is_nan_high: bool,
    /// The bits of the leaves on its low side.
    low: Range<usize>,
}

/// A feature that is tested. It has a row for each number of thresholds that a key is above, and then
/// one for NaN.
struct Feature {
    index: usize,
    thresholds: Vec<u64>,
    first_row: usize,
}

/// The tables of some neighbouring trees.
#[derive(Default)]
pub(super) struct Masks {
    features: Vec<Feature>,
    /// A row has the index of a mask for each line.
    rows: Vec<u16>,
    masks: Vec<Line>,
    /// The byte at which the bits of each tree start.
    starts: Vec<u16>,
    /// The row of scores for each bit.
    leaves: Vec<u32>,
}

impl Masks {
    /// Those for up to [`walk::WALKS`] trees, if each is small and walking them would take longer.
    pub fn new(tables: &TreeTables, trees: &[[u32; 2]]) -> Option<Self> {
        let (mut own, mut splits, mut steps) = (Self::default(), Vec::new(), 0);
        for &[root, _] in trees {
            let (mut leaves, first) = (Vec::new(), splits.len());
            let depths = list(tables, (root as usize, 0), &mut splits, &mut leaves)?;
            steps += depths / leaves.len() + walk::LEVELS;
            let start = own.leaves.len().next_multiple_of(8);
            let fits = start % LINE_BITS + leaves.len() <= LINE_BITS;
            let start = if fits { start } else { start.next_multiple_of(LINE_BITS) };
            for Split { low, .. } in &mut splits[first..] {
                *low = start + low.start..start + low.end;
            }
            own.starts.push((start / 8) as u16);
            own.leaves.resize(start, 0);
            own.leaves.extend(leaves);
        }
        splits.sort_unstable_by_key(|split| (split.feature, split.threshold));
        let features = splits.chunk_by(|a, b| a.feature == b.feature);
        // An AND, and a step of a search, take about as long as a step of a walk.
        let cost = |splits: &[Split]| own.lines() + splits.len().ilog2() as usize;
        (OVERHEAD + features.clone().map(cost).sum::<usize>() < steps).then_some(())?;
        own.masks.push(Line::FULL);
        features.for_each(|splits| own.tabulate(splits));
        Some(own)
    }

    fn lines(&self) -> usize {
        self.leaves.len().div_ceil(LINE_BITS)
    }

    /// Adds the feature that these splits test, which are in order.
    fn tabulate(&mut self, splits: &[Split]) {
        let (first_row, mut thresholds) = (self.rows.len(), Vec::new());
        self.rows.resize(first_row + self.lines(), 0);
        for equal in splits.chunk_by(|a, b| a.threshold == b.threshold) {
            thresholds.push(equal[0].threshold);
            self.push_row(self.rows.len() - self.lines(), &mut equal.iter());
        }
        self.push_row(first_row, &mut splits.iter().filter(|split| split.is_nan_high));
        self.features.push(Feature { index: splits[0].feature, thresholds, first_row });
    }

    /// Adds a row that clears what an `earlier` one does, and the low sides of some splits.
    fn push_row(&mut self, earlier: usize, splits: &mut dyn Iterator<Item = &Split>) {
        let (row, shared) = (self.rows.len(), self.masks.len());
        self.rows.extend_from_within(earlier..earlier + self.lines());
        for Split { low, .. } in splits {
            let index = &mut self.rows[row + low.start / LINE_BITS];
            if usize::from(*index) < shared {
                self.masks.push(self.masks[usize::from(*index)]);
                // A split adds at most two, and a group has fewer than 2^14 splits.
                *index = (self.masks.len() - 1) as u16;
            }
            let bytes = bytes_of_mut(&mut self.masks[usize::from(*index)]);
            low.clone().for_each(|bit| bytes[bit % LINE_BITS / 8] &= !(1 << (bit % 8)));
        }
    }

    /// Notes the leaf that `x` has `found` in each tree. `rows` has room for a number for each feature.
    pub fn find<W: Word>(&self, x: &[W], rows: &mut [u32], found: &mut [u32]) {
        let (lines, rows) = (self.lines(), &mut rows[..self.features.len()]);
        for (row, Feature { index, thresholds, first_row }) in rows.iter_mut().zip(&self.features) {
            let key = x[*index].key().into();
            let rank = thresholds.partition_point(|&threshold| threshold < key);
            *row = (first_row + lines * if key == 0 { thresholds.len() + 1 } else { rank }) as u32;
        }
        self.intersect(rows, found);
    }

    fn intersect(&self, rows: &[u32], found: &mut [u32]) {
        // The word of the last tree may overhang its line.
        let (mut left, lines) = ([Line::FULL; LINES + 1], self.lines());
        let (table, masks) = (&self.rows[..], &self.masks[..]);
        dispatch!(Level::new(), simd => for (line, Line(left)) in left[..lines].iter_mut().enumerate() {
            let (mut bits, table) = (u32x16::splat(simd, u32::MAX), &table[line..]);
            for &row in rows {
                bits &= u32x16::from_slice(simd, &masks[usize::from(table[row as usize])].0);
            }
            *left = bits.into();
        });
        let left: &[u8] = cast_slice(&left);
        for (found, &start) in found.iter_mut().zip(&self.starts) {
            let start = usize::from(start);
            let word = u64::from_le_bytes(std::array::from_fn(|at| left[start..start + 8][at]));
            *found = self.leaves[8 * start + word.trailing_zeros() as usize];
        }
    }
}

/// Lists the splits and the leaves under a node at some depth, unless they are too many. Gives the sum
/// of the depths of those leaves.
fn list(
    tables: &TreeTables,
    (at, depth): (usize, usize),
    splits: &mut Vec<Split>,
    leaves: &mut Vec<u32>,
) -> Option<usize> {
    let (node, first) = (tables.node(at), leaves.len());
    (depth.max(first) < LEAVES).then_some(())?;
    if node.is_leaf() {
        leaves.push(node.threshold as u32);
        return Some(depth);
    }
    let (feature, is_negated) = tables.column_of(node);
    let (threshold, [low, high]) = match is_negated {
        true => (keys::mirrored(tables.floats(), node.threshold), [node.child + 1, node.child]),
        false => (node.threshold, [node.child, node.child + 1]),
    };
    let depths = list(tables, (low, depth + 1), splits, leaves)?;
    splits.push(Split { feature, threshold, is_nan_high: is_negated, low: first..leaves.len() });
    Some(depths + list(tables, (high, depth + 1), splits, leaves)?)
}
