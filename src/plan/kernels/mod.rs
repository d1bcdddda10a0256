//! The kernels that steps run: the vector kernels with their operands in a fixed order, and plain
//! loops for the work that only moves elements or is not in `f32`.

mod backward;
mod conv;
mod gather;
mod integer;
mod matmul;
mod random;
mod recurrent;
mod reference;
mod scalar;
mod vector;
mod wave;

pub use backward::{AtElements, LooseConv, MaxPoolGradient, ScatterAdd};
use bytemuck::{cast_slice, cast_slice_mut};
pub use conv::{Conv, ExpandedConv, PackedConv};
pub use gather::Gather;
pub use integer::{IntegerMatMul, IntegerStacks, PackedIntegers};
pub use matmul::{Batched, Ending, MatMul, PackedMatMul};
pub use random::{Draw, NextSeed};
pub use recurrent::{PackedRecurrent, Recurrent};
pub use reference::Reference;
pub use scalar::{Convert, ScalarMap, ScalarOp};
pub use vector::{Normalize, OnIsa};
pub use wave::{Member, Wave};

/// An operand that holds `f32`s.
pub fn floats(bytes: &[u8]) -> &[f32] {
    cast_slice(bytes)
}

/// A result that holds `f32`s.
pub fn floats_mut(bytes: &mut [u8]) -> &mut [f32] {
    cast_slice_mut(bytes)
}
