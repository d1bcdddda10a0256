//! The shapes that a session gives to arguments whose types leave some sizes open.

use std::sync::Weak;

use rustc_hash::FxHashMap;

use super::signature::{Port, PortKey};
use crate::error::{Result, ensure, invalid};
use crate::graph::{Dim, ValueType};
use crate::tensor::{Shape, shape};

/// A batch size, and whole shapes. Where both apply, the one that was set later counts.
#[derive(Clone, Default)]
pub struct Shapes {
    batch: Option<usize>,
    /// By the number of the argument's key. Each comes with whether its first size is the batch.
    whole: FxHashMap<usize, (Weak<()>, Shape, bool)>,
}

impl Shapes {
    /// Sets the batch size, and says whether that may have changed a shape.
    pub(super) fn set_batch(&mut self, batch: usize) -> bool {
        let mut changed = self.batch.replace(batch) != Some(batch);
        for (_, shape, _) in self.whole.values_mut().filter(|(.., is_batched)| *is_batched) {
            changed |= std::mem::replace(&mut shape[0], batch) != batch;
        }
        changed
    }

    /// Sets a shape that the argument's type admits, and says whether that changed it.
    pub(super) fn set(&mut self, key: &PortKey, ty: &ValueType, shape: Shape) -> bool {
        if let Some((_, known, _)) = self.whole.get_mut(&key.number()) {
            return std::mem::replace(known, shape) != *known;
        }
        // Before the table grows, it loses the arguments that are gone.
        if self.whole.len() == self.whole.capacity() {
            self.whole.retain(|_, (key, ..)| key.strong_count() > 0);
            self.whole.reserve(self.whole.len());
        }
        self.whole.insert(key.number(), (key.watch(), shape, ty.is_batched()));
        true
    }

    /// The shape of an argument, if all of it is known.
    #[inline]
    pub fn of(&self, key: &PortKey, ty: &ValueType) -> Option<Shape> {
        if let Some((_, shape, _)) = self.whole.get(&key.number()) {
            return Some(Shape::from_slice(shape));
        }
        let dims = ty.ranked.then_some(&ty.dims)?.iter().enumerate();
        dims.map(|(axis, dim)| dim.known().or(self.batch.filter(|_| axis == 0))).collect()
    }

    /// The shape that `port` has in the next run, if the port admits it.
    #[inline]
    pub(super) fn next(&self, port: &Port) -> Result<Shape> {
        let shape = self.of(&port.key, &port.ty).ok_or_else(|| {
            invalid!("its type {} needs odla_SetRuntimeShape or ODLA_RUN_BATCH_SIZE", port.ty)
        })?;
        shape::element_count(&shape)?;
        port.admit(&shape).map(|()| shape)
    }

    /// Refuses a batch size that no argument would follow.
    #[inline]
    pub(super) fn expect_batch_applies(&self, arguments: &[Port]) -> Result<()> {
        let Some(batch) = self.batch else { return Ok(()) };
        let mut batched = arguments.iter().filter_map(|port| port.ty.dims.first()).peekable();
        ensure!(
            batched.peek().is_none() || batched.any(|dim: &Dim| dim.may_equal(batch.into())),
            "ODLA_RUN_BATCH_SIZE is {batch}, but no argument has that or -1 as its first size"
        );
        Ok(())
    }
}
