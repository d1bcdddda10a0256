//! The sizes that a tuner may choose in place of the kernels' own formulas.

use std::fmt;

use crate::exec::even_block;
use crate::simd::MAX_LANES;

/// How a product or a convolution is cut for the caches.
///
/// A field of 0 leaves the choice to the kernel. Every other value is valid too: the kernel takes
/// the nearest that it can run. The tile and the depth change the rounding, and the rows do not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Blocks {
    /// Output pixels along a side of a Winograd tile, which is 2 or 4.
    pub tile: usize,
    /// The most rows of a task: matrix rows, pixels, Winograd tiles or depthwise lines.
    pub rows: usize,
    /// The terms of each sum that are taken at a time.
    pub depth: usize,
}

impl Blocks {
    /// The rows of a block that covers part of `total`, if they were chosen.
    pub(crate) fn rows_of(self, total: usize) -> Option<usize> {
        (self.rows > 0).then(|| even_block(total, self.rows))
    }

    /// The depth of a block that covers part of `total`, in whole vectors, if it was chosen.
    pub(crate) fn depth_of(self, total: usize) -> Option<usize> {
        (self.depth > 0).then(|| even_block(total, self.depth).next_multiple_of(MAX_LANES))
    }

    /// `first`, then each combination of the sizes, as `in_effect` resolves them and none twice.
    pub(crate) fn grid(
        first: Self,
        [tiles, rows, depths]: [&[usize]; 3],
        in_effect: impl Fn(Self) -> Self,
    ) -> Vec<Self> {
        let mut grid = vec![in_effect(first)];
        for &tile in tiles {
            for &rows in rows {
                for &depth in depths {
                    let blocks = in_effect(Self { tile, rows, depth });
                    if !grid.contains(&blocks) {
                        grid.push(blocks);
                    }
                }
            }
        }
        grid
    }
}

/// The sizes that were chosen, each after a space.
impl fmt::Display for Blocks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sizes = [("tile", self.tile), ("rows", self.rows), ("depth", self.depth)];
        let mut chosen = sizes.into_iter().filter(|&(_, size)| size > 0);
        chosen.try_for_each(|(name, size)| write!(f, " {name}={size}"))
    }
}
