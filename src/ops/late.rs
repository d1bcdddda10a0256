//! The operators that may have to wait for a run to show an axis, a size or a table.

use serde::{Deserialize, Serialize};

use super::{Builder, Extent, Ngrams, Resize, Weighting};
use crate::error::Result;
use crate::graph::primitive::{Recipe, Reduction};
use crate::graph::stored::Stored;
use crate::graph::{Dim, Graph, Value, Values, operands};

/// An operator with its attributes, for [`Builder::deferrable`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum Late {
    /// `(x, axis)`: running sums.
    CumulativeSum {
        /// Whether each sum leaves out its own element.
        exclusive: bool,
        /// Whether the sums start at the end.
        reverse: bool,
    },
    /// `(x)`: resized along some axes.
    Resize {
        /// How to resample.
        how: Resize,
        /// Each axis that changes, with its new size.
        sizes: Vec<(i64, i64)>,
    },
    /// `(x, vector)`: resized along every axis.
    ResizeBy {
        /// How to resample.
        how: Resize,
        /// Whether the vector holds scales, and not sizes.
        scales: bool,
    },
    /// `(x, axis)`: equal parts.
    Split {
        /// Their number.
        count: u16,
    },
    /// `(pool, starts, columns, tokens)` and optional weights: see [`Builder::tf_idf`].
    TfIdf {
        /// The least and the greatest length of an n-gram.
        lengths: [i64; 2],
        /// The most tokens between two neighbours in an n-gram.
        max_skip: i64,
        /// What a count becomes.
        weighting: Weighting,
    },
    /// `(x, counts)`: repeated along each axis.
    Tile,
}

impl Late {
    /// Adds the operator, or fails as `Unresolved`.
    pub(super) fn apply(&self, b: &mut Builder, inputs: &[Value]) -> Result<Values> {
        let result = match *self {
            Self::CumulativeSum { exclusive, reverse } => {
                let (x, axis) = with_axis(b, inputs)?;
                b.cumulative(Reduction::Sum, x, axis, exclusive, reverse)
            }
            Self::Resize { ref how, ref sizes } => {
                let [x] = operands(inputs)?;
                let (axes, sizes): (Vec<_>, _) =
                    sizes.iter().map(|&(axis, size)| (axis, Dim::int(size))).unzip();
                b.resize(how, x, &axes, &Extent::Sizes(sizes))
            }
            Self::ResizeBy { ref how, scales } => resize_by(b, how, scales, operands(inputs)?),
            Self::Split { count } => {
                let (x, axis) = with_axis(b, inputs)?;
                return b.split_evenly(x, axis, count.into());
            }
            Self::TfIdf { lengths, max_skip, weighting } => {
                let [pool, starts, columns, tokens] = operands(inputs.get(..4).unwrap_or(inputs))?;
                let (pool, starts) = (b.known(pool)?, b.known_ints(starts)?);
                let columns = b.known_ints(columns)?;
                let ngrams = Ngrams { lengths, max_skip, pool, starts, columns };
                b.tf_idf(tokens, &ngrams, weighting, inputs.get(4).copied())
            }
            Self::Tile => {
                let [x, counts] = operands(inputs)?;
                let counts = b[counts].integers("the repeat counts")?;
                b.tile(x, &counts)
            }
        };
        Ok(Values::from_elem(result?, 1))
    }
}

fn with_axis(b: &Builder, inputs: &[Value]) -> Result<(Value, i64)> {
    let [x, axis] = operands(inputs)?;
    b[axis].integer("the axis")?;
    Ok((x, b.known_int(axis)?))
}

fn resize_by(b: &mut Builder, how: &Resize, scales: bool, [x, by]: [Value; 2]) -> Result<Value> {
    b[by].expect_number()?;
    let extent = match scales {
        true => Extent::scales(&b.known_floats(by)?),
        false => Extent::Sizes(b[by].integers("the sizes")?),
    };
    let axes: Vec<i64> = (0..b.rank(x)? as i64).collect();
    b.resize(how, x, &axes, &extent)
}

impl Stored for Late {
    const TAG: &str = "late";
}

impl Recipe for Late {
    fn build(&self, graph: Graph, operands: &[Value]) -> Result<Graph> {
        Builder::complete(graph, |builder| self.apply(builder, operands))
    }
}
