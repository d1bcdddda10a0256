//! The builder that ODLA calls and ONNX nodes both go through, with an operator for each job.
//!
//! An operator is a method that adds primitives. One that needs a size or an operand before the run
//! asks [`Builder::shape`] or [`Builder::known`], which fail with `Unresolved` if only a run can
//! tell; [`Builder::deferrable`] then puts the operator off until that run.

mod activations;
mod arithmetic;
mod attention;
mod bits;
mod blockwise;
mod control;
mod coupling;
mod detection;
mod dynamic_quantize;
mod einsum;
mod elimination;
mod forest;
mod fourier;
mod gradient;
mod hash;
mod indexing;
mod kv_cache;
mod late;
mod layers;
mod lookup;
mod loops;
mod loss;
mod ngrams;
mod norms;
mod operands;
mod precision;
mod quantize;
mod random;
mod recurrent;
mod reductions;
mod resize;
mod sampling;
mod scan;
mod shapes;
mod term;
mod text;
mod training;
mod unfold;
mod unique;
mod vocabulary;
mod weights;

use std::ops::{Deref, DerefMut};

pub use bits::{BitCast, Packing};
pub use blockwise::BlockWeights;
pub use coupling::Coupling;
pub use detection::{
    BoxCoding, DetectionOutput, NonMaxSuppression, RoiAlign, RoiMaxPool, YoloBoxes,
};
pub use elimination::Elimination;
pub use forest::{Aggregate, Forest, Grove, Test, Tree, TreeTables};
pub use fourier::Fourier;
pub use gradient::Backward;
pub use hash::MurmurHash;
pub use kv_cache::Attending;
pub use late::Late;
pub use layers::Layout;
pub use lookup::Lookup;
pub use loops::{History, LoopVariable};
pub use ngrams::{CountNgrams, Ngrams, Weighting};
pub use quantize::Quantization;
pub use recurrent::{Direction, RecurrentLayer};
pub use reductions::Summary;
pub use resize::{Coordinates, Extent, Interpolation, Resize, Rounding};
pub use sampling::{Filter, Outside};
pub use text::{Case, Pattern, Search, Text, Tokenizer, Tokens};
pub use training::Optimiser;
pub use unique::Distinct;
pub use weights::KernelLayout;

use crate::error::Result;
pub use crate::graph::primitive::{Distribution, Training, Variable};
use crate::graph::{Graph, Op, Value};

/// Adds operators to a graph, to which it dereferences.
#[derive(Debug, Default)]
pub struct Builder(Graph);

impl Builder {
    /// [`Graph::apply`]. Unlike a call through `DerefMut`, its arguments may read the builder.
    pub fn apply(&mut self, op: impl Into<Op>, inputs: &[Value]) -> Result<Value> {
        self.0.apply(op, inputs)
    }

    /// Calls `add` with a builder that adds to `graph`.
    pub fn extend<T>(graph: &mut Graph, add: impl FnOnce(&mut Self) -> T) -> T {
        let mut builder = Self(std::mem::take(graph));
        let added = add(&mut builder);
        *graph = builder.finish();
        added
    }

    /// The graph that was built.
    pub fn finish(self) -> Graph {
        self.0
    }
}

impl From<Graph> for Builder {
    fn from(graph: Graph) -> Self {
        Self(graph)
    }
}

impl Deref for Builder {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        &self.0
    }
}

impl DerefMut for Builder {
    fn deref_mut(&mut self) -> &mut Graph {
        &mut self.0
    }
}
