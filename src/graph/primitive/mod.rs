//! The primitives, each with its shape rule and its reference evaluation.
//!
//! Evaluation here is meant to be obviously right and nothing else. It works on every element type
//! through [`Scalar`](crate::tensor::Scalar), and sums in 64 bits or more.

mod binary;
mod blockwise;
mod cast;
mod control;
mod conv;
mod deferred;
mod experts;
mod gather;
mod integer;
mod kv_cache;
mod loops;
mod matmul;
mod maxima;
mod normalize;
mod pad;
mod pool;
mod random;
mod recurrent;
mod reduce;
mod scatter;
mod sizes;
mod training;
mod unary;
mod variable;
mod view;
mod window;

pub use binary::{Binary, Select};
pub use blockwise::{BlockFormat, BlockGather, BlockMatMul, Codebook};
pub use cast::Cast;
pub use control::{If, Loop};
pub use conv::{Conv, ConvTranspose};
pub use deferred::{Deferred, Recipe};
pub use experts::ExpertMatMul;
pub use gather::{Gather, GatherElements, GatherNd, NonZero};
pub use integer::{IntegerMatMul, Patches};
pub use kv_cache::{Append, AttentionOperands, CachedAttention, ShortMask};
pub use matmul::{Attention, MatMul};
pub use maxima::AtMaxima;
pub use normalize::{Normalize, Softmax};
pub use pad::{Concat, Pad};
pub use pool::{Pool, Pooling};
pub use random::{Distribution, Random};
pub use recurrent::{Cell, Recurrent};
pub use reduce::{ArgReduce, Cumulative, Reduce, Reduction, TopK};
pub use scatter::{ScatterElements, ScatterNd};
pub use sizes::{Range, SizeProduct, Sizes};
pub use training::Training;
pub use unary::Unary;
pub use variable::Variable;
pub use view::{Broadcast, Reshape, Slice, Transpose};
pub use window::{Padding, Sweep, Window};

use super::ValueType;
use crate::error::Result;
use crate::tensor::{Scalar, Tensor};

/// The single result of type `results[0]` whose element at each index is `element(index)`.
pub fn tabulate(
    results: &[ValueType],
    element: impl FnMut(&[usize]) -> Result<Scalar>,
) -> Result<Vec<Tensor>> {
    Ok(vec![Tensor::from_fn(results[0].dtype, &results[0].shape()?, element)?])
}

/// The single result of type `results[0]` whose element at each index is copied from the tensor and
/// position that `source(index)` names.
pub fn rearrange<'a>(
    results: &[ValueType],
    source: impl FnMut(&[usize]) -> Result<(&'a Tensor, usize)>,
) -> Result<Vec<Tensor>> {
    Ok(vec![Tensor::collect(results[0].dtype, &results[0].shape()?, source)?])
}
