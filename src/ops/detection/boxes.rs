//! Boxes, their overlap, and the greedy choice among them.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::{array, iter};

use crate::error::Result;
use crate::tensor::Tensor;

/// An upright rectangle.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rectangle {
    pub low: [f32; 2],
    pub high: [f32; 2],
}

/// The four numbers from position `first` on.
pub(super) fn four_at(tensor: &Tensor, first: usize) -> [f32; 4] {
    let own = tensor.as_slice().and_then(|all| all[first..].first_chunk());
    own.copied().unwrap_or_else(|| array::from_fn(|at| tensor.get(first + at).float() as f32))
}

impl Rectangle {
    /// From two opposite corners, in either order.
    pub fn between([a, b, c, d]: [f32; 4]) -> Self {
        Self { low: [a.min(c), b.min(d)], high: [a.max(c), b.max(d)] }
    }

    /// From its centre and its sides.
    pub fn around([x, y, width, height]: [f32; 4]) -> Self {
        Self { low: [x - width / 2.0, y - height / 2.0], high: [x + width / 2.0, y + height / 2.0] }
    }

    pub fn sides(self) -> [f32; 2] {
        array::from_fn(|axis| self.high[axis] - self.low[axis])
    }

    pub fn area(self) -> f32 {
        self.sides().map(|side| if side > 0.0 { side } else { 0.0 }).iter().product()
    }

    /// The area of the intersection over that of the union.
    fn overlap(self, other: Self) -> f32 {
        // These choices are one instruction each, which `f32::max` is not.
        let (more, less) = (
            |a: f32, b: f32| if a > b { a } else { b },
            |a: f32, b: f32| if a < b { a } else { b },
        );
        let low = array::from_fn(|axis| more(self.low[axis], other.low[axis]));
        let high = array::from_fn(|axis| less(self.high[axis], other.high[axis]));
        let common = Self { low, high }.area();
        if common > 0.0 { common / (self.area() + other.area() - common) } else { 0.0 }
    }
}

/// A box that may be chosen.
#[derive(Clone, Copy, Debug)]
pub(super) struct Candidate {
    pub index: usize,
    pub score: f32,
    pub bounds: Rectangle,
}

/// The better one is the greater. Of equal scores, the lower index is the better.
impl Ord for Candidate {
    fn cmp(&self, other: &Self) -> Ordering {
        // Adding zero makes the two zeros equal.
        (self.score + 0.0).total_cmp(&(other.score + 0.0)).then(other.index.cmp(&self.index))
    }
}

impl PartialOrd for Candidate {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Candidate {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Candidate {}

/// The candidates, best first. They are sorted only as far as they are read, which is seldom far.
pub(super) fn ranked<I: Iterator<Item = Candidate>>(
    candidates: I,
) -> Result<impl Iterator<Item = Candidate> + use<I>> {
    let mut all = Vec::new();
    for candidate in candidates {
        all.try_reserve(1)?;
        all.push(candidate);
    }
    let mut heap = BinaryHeap::from(all);
    Ok(iter::from_fn(move || heap.pop()))
}

/// Up to `limit` of the `ranked` candidates, each of which overlaps no better one that was kept by
/// more than a threshold. `thresholds` gives that for each place in the result.
pub(super) fn suppress(
    mut ranked: impl Iterator<Item = Candidate>,
    limit: usize,
    thresholds: impl Iterator<Item = f32>,
) -> Result<Vec<Candidate>> {
    let mut kept = Vec::new();
    for threshold in thresholds.take(limit) {
        let covers = |a: &Candidate, b: &Candidate| a.bounds.overlap(b.bounds) > threshold;
        let Some(next) = ranked.find(|b| !kept.iter().any(|a| covers(a, b))) else { break };
        kept.try_reserve(1)?;
        kept.push(next);
    }
    Ok(kept)
}
