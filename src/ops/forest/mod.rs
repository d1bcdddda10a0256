//! Ensembles of decision trees, in one table whose every test is `column > threshold`.

mod export;
mod grow;
mod keys;
mod walk;

use std::any::Any;
use std::ops::Add;

pub use grow::{Grove, Test, Tree};
use serde::{Deserialize, Serialize};

use self::walk::Walker;
use crate::error::{Result, ensure};
use crate::graph::onnx::OnnxWriter;
use crate::graph::stored::Stored;
use crate::graph::{Dim, Fact, Opaque, Primitive, RowKernel, ValueType, operands};
use crate::tensor::{DType, Tensor};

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

/// `(x, columns, trees, nodes, leaves)`: scores of [rows, targets] in the type of the leaves, for a
/// float32 or float64 x of [rows, features].
///
/// A row of the int32 `columns` is a feature, and 1 if it is negated. One of the int32 `trees` is a root
/// and the first target that its leaves score. `nodes` has a threshold, a column and a child for each
/// node, as unsigned integers of the size of x's floats. `leaves` has a row of float32 or float64 scores
/// for each leaf.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Forest {
    /// See there.
    pub aggregate: Aggregate,
    /// The scores of a row.
    pub targets: usize,
}

/// A row goes on to the child, or to the node after that if its key in the column is above the threshold.
///
/// Columns count from 1. A leaf is its own child and reads column 0, whose key is above nothing. In place
/// of a threshold it has its row of scores.
#[derive(Clone, Copy, Debug, Default)]
struct Node<W = u64> {
    threshold: W,
    column: W,
    child: W,
}

impl<W> From<[W; 3]> for Node<W> {
    fn from([threshold, column, child]: [W; 3]) -> Self {
        Self { threshold, column, child }
    }
}

impl<W: Copy + Into<u64>> Node<W> {
    fn is_leaf(&self) -> bool {
        self.column.into() == 0
    }
}

impl Primitive for Forest {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let [x, columns, trees, nodes, leaves] = operands(inputs)?;
        let types = [columns, trees, nodes].map(|own| own.dtype);
        ensure!(
            types == [DType::I32, DType::I32, keys::dtype(x.dtype)]
                && [x, leaves].iter().all(|own| matches!(own.dtype, DType::F32 | DType::F64)),
            "expected a forest's tables"
        );
        [x, leaves].iter().try_for_each(|own| own.expect_rank(2, "the rows and the leaves"))?;
        for (table, fields) in [(columns, 2), (trees, 2), (nodes, 3)] {
            table.expect_dims(&[Dim::UNKNOWN, Dim::int(fields)], "a table")?;
        }
        Ok(vec![ValueType::new(leaves.dtype, [x.dims[0], self.targets.into()])])
    }

    fn eval(&self, inputs: &[&Tensor], results: &[ValueType]) -> Result<Vec<Tensor>> {
        let types: Vec<ValueType> = inputs.iter().map(|&input| input.into()).collect();
        Walker::new(*self, &Vec::from_iter(&types))?.evaluate(inputs, &results[0])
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
        export::write(*self, w, &x[0], facts)
    }

    fn kernel(&self, types: &[&ValueType]) -> Result<Option<Box<dyn Any>>> {
        Ok(Some(Walker::new(*self, types)?.into_any()))
    }

    fn keeps_apart(&self, axis: usize, _: usize) -> bool {
        axis == 0
    }
}
