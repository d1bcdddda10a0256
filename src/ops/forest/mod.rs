//! Ensembles of decision trees.

mod export;
mod grow;
mod kernel;
mod keys;
mod masks;
mod tables;
mod walk;

use std::any::Any;
use std::fmt;
use std::ops::Add;
use std::sync::Arc;

pub use grow::{Grove, Test, Tree};
use serde::{Deserialize, Serialize};
pub use tables::TreeTables;

use self::kernel::Scorer;
use self::masks::Masks;
use crate::error::{Result, ensure};
use crate::graph::onnx::OnnxWriter;
use crate::graph::stored::Stored;
use crate::graph::{Fact, Opaque, Primitive, RowKernel, ValueType, operands};
use crate::tensor::Tensor;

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

/// Gives scores of [rows, targets], in the type of its leaves, for an operand of [rows, features].
#[derive(Clone)]
pub struct Forest {
    /// What it is made from.
    pub tables: Arc<TreeTables>,
    /// The features of a row, up to the last that is read.
    features: usize,
    /// Those of each of its groups, if they are quicker than walks.
    masks: Option<Arc<[Masks]>>,
}

impl Forest {
    /// Checks the tables.
    pub fn new(tables: TreeTables) -> Result<Self> {
        tables.check()?;
        let features = tables.columns().iter().map(|&[feature, _]| feature as usize + 1).max();
        let masks = Self::groups(&tables).map(|trees| Masks::new(&tables, trees)).collect();
        Ok(Self { tables: tables.into(), features: features.unwrap_or(0), masks })
    }

    /// The trees, in few and even groups.
    fn groups(tables: &TreeTables) -> impl Iterator<Item = &[[u32; 2]]> {
        let count = tables.trees().len().max(1);
        tables.trees().chunks(count.div_ceil(count.div_ceil(walk::WALKS)))
    }
}

impl Primitive for Forest {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let ([x], tables) = (operands(inputs)?, &self.tables);
        x.expect_rank(2, "the rows")?;
        ensure!(x.dtype == tables.floats(), "expected {} rows, found {}", tables.floats(), x.ty);
        ensure!(
            x.dims[1].known().is_none_or(|count| self.features <= count),
            "a tree reads feature {} of {}",
            self.features - 1,
            x.dims[1]
        );
        Ok(vec![ValueType::new(tables.leaves.dtype(), [x.dims[0], tables.targets.into()])])
    }

    fn eval(&self, inputs: &[&Tensor], results: &[ValueType]) -> Result<Vec<Tensor>> {
        Scorer::new(self.clone(), inputs[0].shape()).evaluate(inputs, &results[0])
    }
}

impl Stored for Forest {
    const TAG: &str = "forest";
}

impl Opaque for Forest {
    fn name(&self) -> &'static str {
        "Forest"
    }

    fn export(&self, w: &mut dyn OnnxWriter, x: &[String], _: &[&Fact]) -> Result<Vec<String>> {
        export::write(&self.tables, w, &x[0])
    }

    fn kernel(&self, types: &[&ValueType]) -> Result<Option<Box<dyn Any>>> {
        Ok(Some(Scorer::new(self.clone(), &types[0].shape()?).into_any()))
    }

    fn keeps_apart(&self, axis: usize, _: usize) -> bool {
        axis == 0
    }
}

impl fmt::Debug for Forest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Forest")
    }
}
