//! Which sizes of a plan's graph belong to this run alone.

use rustc_hash::FxHashMap;

use crate::graph::{Value, ValueType};

/// The axes of each value that the model leaves open. A backend that compiles its kernels makes
/// arguments of those sizes, so that the next plan can use the same kernels.
#[derive(Default)]
pub struct OpenAxes(FxHashMap<Value, u32>);

impl OpenAxes {
    /// Notes the type that a value has in the model.
    pub fn note(&mut self, value: Value, ty: &ValueType) {
        let bits =
            ty.dims.iter().rev().fold(0, |bits, dim| 2 * bits + u32::from(dim.known().is_none()));
        let bits = if ty.ranked { bits } else { u32::MAX };
        self.0.extend((bits != 0).then_some((value, bits)));
    }

    /// Whether every run has the same sizes.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A bit for each open axis of a value, the lowest for the first.
    pub fn of(&self, value: Value) -> u32 {
        self.0.get(&value).copied().unwrap_or(0)
    }
}
