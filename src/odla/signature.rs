//! The arguments and outputs of a computation, with the sizes that each may have.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

use smallvec::SmallVec;

use super::bounds::Room;
use super::{Id, Value};
use crate::error::{Result, ensure};
use crate::graph::ValueType;

/// Arguments or outputs. As a number, it indexes a pair of tables.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Argument,
    Output,
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Argument { "argument" } else { "output" })
    }
}

/// An argument or an output.
#[derive(Clone)]
pub(super) struct Port {
    pub value: Arc<Value>,
    pub ty: ValueType,
    /// The ids that bind it. An id that an earlier port has is not among them.
    pub ids: SmallVec<[Id<'static>; 1]>,
    /// For each dimension of an argument, the sizes that it may have. Empty allows all.
    pub limits: Vec<RangeInclusive<usize>>,
    /// How much may be written to an output's buffer.
    pub room: Room,
}

impl Port {
    /// Refuses a shape that the argument's type or limits rule out.
    pub fn admit(&self, shape: &[usize]) -> Result<()> {
        expect_shape(&self.ty, shape)?;
        for (axis, (size, limits)) in shape.iter().zip(&self.limits).enumerate() {
            let (min, max) = (limits.start(), limits.end());
            let what = format_args!("the size {size} of dimension {axis}");
            ensure!(size >= min, "{what} is below the declared minimum of {min}");
            ensure!(size <= max, "{what} is above the declared maximum of {max}");
        }
        Ok(())
    }

    /// Narrows the sizes that the argument may have along `axis`.
    pub fn limit(&mut self, axis: usize, sizes: &RangeInclusive<usize>) {
        self.limits.resize(self.limits.len().max(axis + 1), 0..=usize::MAX);
        let own = &mut self.limits[axis];
        *own = *own.start().max(sizes.start())..=*own.end().min(sizes.end());
    }
}

/// Refuses a shape that is not of the type.
pub(super) fn expect_shape(ty: &ValueType, shape: &[usize]) -> Result<()> {
    ensure!(ty.admits(shape), "expected the shape of {ty}, found {shape:?}");
    Ok(())
}

/// Whether the first size of the type is left to each run, which makes it the batch size.
pub(super) fn has_dynamic_batch(ty: &ValueType) -> bool {
    ty.dims.first().is_some_and(|dim| dim.known().is_none())
}

/// Whether a tensor of the type could have no elements, and so need no buffer.
pub(super) fn may_be_empty(ty: &ValueType) -> bool {
    ty.element_count().known().is_none_or(|count| count == 0)
}

/// The ports of a compiled computation.
#[derive(Default)]
pub(super) struct Signature {
    pub arguments: Vec<Port>,
    pub outputs: Vec<Port>,
}

impl Signature {
    /// The place of `value` among the outputs.
    pub fn output_index(&self, value: &Value) -> Option<usize> {
        self.outputs.iter().position(|port| port.value.serial == value.serial)
    }

    pub fn ports(&self, side: Side) -> &[Port] {
        match side {
            Side::Argument => &self.arguments,
            Side::Output => &self.outputs,
        }
    }
}
