//! The trees of a [`Forest`](super::Forest), as they are stored.

use bytemuck::cast_slice;
use serde::{Deserialize, Serialize};

use super::Aggregate;
use crate::error::{Result, ensure};
use crate::tensor::{DType, Tensor};

/// Trees whose every test is `column > threshold`, on the [keys](super::keys) of floats.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TreeTables {
    pub(super) aggregate: Aggregate,
    /// The scores of a row.
    pub(super) targets: usize,
    /// For each column, a uint32 feature and 1 if it is negated.
    pub(super) columns: Tensor,
    /// For each tree, its uint32 root and the first target that its leaves score.
    pub(super) trees: Tensor,
    /// A row for each [`Node`], of uint32 for float32 features and of uint64 for float64 ones.
    pub(super) nodes: Tensor,
    /// A row of float32 or float64 scores for each leaf.
    pub(super) leaves: Tensor,
}

/// A row goes on to the child, or to the node after that if its key in the column is above the
/// threshold. Both come before their parent.
///
/// Columns count from 1. A leaf is its own child and reads column 0, whose key is above nothing. In
/// place of a threshold it has its row of scores.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Node {
    pub threshold: u64,
    pub column: usize,
    pub child: usize,
}

impl Node {
    #[inline(always)]
    pub fn of<W: Into<u64>>([threshold, column, child]: [W; 3]) -> Self {
        let [column, child] = [column.into() as usize, child.into() as usize];
        Self { threshold: threshold.into(), column, child }
    }

    pub fn is_leaf(&self) -> bool {
        self.column == 0
    }
}

impl TreeTables {
    /// Refuses tables in which a walk could leave them or never end.
    pub(super) fn check(&self) -> Result<()> {
        let Self { columns, trees, nodes, leaves, .. } = self;
        let is_pairs = |own: &Tensor| matches!((own.dtype(), own.shape()), (DType::U32, [_, 2]));
        let fits = |at| match self.node(at) {
            leaf if leaf.is_leaf() => leaf.child == at && leaf.threshold < leaves.shape()[0] as u64,
            split => split.column <= columns.shape()[0] && split.child < at.saturating_sub(1),
        };
        let is_within = |&[root, first]: &[u32; 2]| {
            (root as usize) < nodes.shape()[0] && first as usize + self.width() <= self.targets
        };
        ensure!(
            is_pairs(columns)
                && is_pairs(trees)
                && matches!((nodes.dtype(), nodes.shape()), (DType::U32 | DType::U64, [_, 3]))
                && matches!(
                    (leaves.dtype(), leaves.shape()),
                    (DType::F32 | DType::F64, [_, (1..)])
                )
                && [nodes, leaves].iter().all(|own| own.shape()[0].max(own.shape()[1]) < 1 << 32)
                && (0..nodes.shape()[0]).all(fits)
                && self.trees().iter().all(is_within),
            "the tables of a forest do not fit one another"
        );
        Ok(())
    }

    /// The type of the features.
    pub(super) fn floats(&self) -> DType {
        if self.nodes.dtype() == DType::U64 { DType::F64 } else { DType::F32 }
    }

    pub(super) fn columns(&self) -> &[[u32; 2]] {
        cast_slice(self.columns.bytes())
    }

    pub(super) fn trees(&self) -> &[[u32; 2]] {
        cast_slice(self.trees.bytes())
    }

    pub(super) fn node(&self, at: usize) -> Node {
        match self.floats() {
            DType::F32 => Node::of::<u32>(cast_slice(self.nodes.bytes())[at]),
            _ => Node::of::<u64>(cast_slice(self.nodes.bytes())[at]),
        }
    }

    /// The feature that a split reads, and whether it is negated.
    pub(super) fn column_of(&self, split: Node) -> (usize, bool) {
        let [feature, is_negated] = self.columns()[split.column - 1];
        (feature as usize, is_negated & 1 == 1)
    }

    /// The scores of a leaf.
    pub(super) fn width(&self) -> usize {
        self.leaves.shape()[1]
    }
}
