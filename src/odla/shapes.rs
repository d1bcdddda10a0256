//! The shapes that a context gives to arguments whose types leave some sizes open.

use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;

use super::Value;
use super::signature::{Port, Signature, has_dynamic_batch};
use crate::error::{Result, ensure, invalid};
use crate::graph::{Dim, Graph, ValueType};
use crate::tensor::{Shape, shape};

/// A batch size, and whole shapes. Where both apply, the one that was set later counts.
#[derive(Default)]
pub(super) struct Shapes {
    batch: Option<usize>,
    /// By the serial number of the argument.
    whole: FxHashMap<u64, Whole>,
}

struct Whole {
    argument: Weak<Value>,
    shape: Shape,
    /// Whether the batch size was set after it.
    is_superseded: bool,
}

impl Shapes {
    /// Sets the batch size, and says whether that may have changed a shape.
    pub fn set_batch(&mut self, batch: usize) -> bool {
        let mut changed = self.batch.replace(batch) != Some(batch);
        for whole in self.whole.values_mut() {
            changed |= !std::mem::replace(&mut whole.is_superseded, true);
        }
        changed
    }

    /// Sets the shape of an argument, and says whether that may have changed it.
    pub fn set(&mut self, argument: &Arc<Value>, shape: Shape) -> bool {
        if let Some(known) = self.whole.get_mut(&argument.serial) {
            let changed = known.is_superseded || known.shape != shape;
            (known.shape, known.is_superseded) = (shape, false);
            return changed;
        }
        // Before the table grows, it loses the arguments that are gone.
        if self.whole.len() == self.whole.capacity() {
            self.whole.retain(|_, whole| whole.argument.strong_count() > 0);
            self.whole.reserve(self.whole.len());
        }
        let whole = Whole { argument: Arc::downgrade(argument), shape, is_superseded: false };
        self.whole.insert(argument.serial, whole);
        true
    }

    /// Writes the shape of an argument to `shape`, if all of it is known.
    #[inline]
    fn resolve(&self, argument: u64, ty: &ValueType, shape: &mut Shape) -> Option<()> {
        shape.clear();
        let batch = self.batch.filter(|_| has_dynamic_batch(ty));
        if let Some(whole) = self.whole.get(&argument) {
            shape.extend_from_slice(&whole.shape);
            if let (Some(batch), true) = (batch, whole.is_superseded) {
                shape[0] = batch;
            }
            return Some(());
        }
        for (axis, dim) in ty.ranked.then_some(&ty.dims)?.iter().enumerate() {
            shape.push(dim.known().or(batch.filter(|_| axis == 0))?);
        }
        Some(())
    }

    /// The type of an argument, with its shape if all of that is known.
    pub fn type_of(&self, argument: u64, ty: &ValueType) -> ValueType {
        let mut shape = Shape::new();
        let resolved = self.resolve(argument, ty, &mut shape);
        resolved.map_or_else(|| ty.clone(), |()| ValueType::fixed(ty.dtype, &shape))
    }

    /// The type that an output of `graph` will have, if every argument's shape is known.
    pub fn imply(
        &self,
        graph: &Graph,
        ports: &Signature,
        output: &Value,
    ) -> Option<Result<ValueType>> {
        Some(crate::engine::output_type(graph, ports.output_index(output)?, self.all(ports)?))
    }

    /// The shape of every argument, if all are known.
    pub fn all(&self, ports: &Signature) -> Option<Vec<Shape>> {
        let shape = |port: &Port| self.type_of(port.value.serial, &port.ty).known_shape();
        ports.arguments.iter().map(shape).collect()
    }

    /// Writes the shape that `port` has in the next run to `shape`, if the port admits it.
    pub fn of(&self, port: &Port, shape: &mut Shape) -> Result<()> {
        self.resolve(port.value.serial, &port.ty, shape).ok_or_else(|| {
            invalid!("its type {} needs odla_SetRuntimeShape or ODLA_RUN_BATCH_SIZE", port.ty)
        })?;
        shape::element_count(shape)?;
        port.admit(shape)
    }

    /// Refuses a batch size that no argument would follow.
    #[inline]
    pub fn expect_batch_applies(&self, arguments: &[Port]) -> Result<()> {
        if let Some(batch) = self.batch {
            let takes = |dim: &Dim| dim.may_equal(batch.into());
            let mut batched = arguments.iter().filter_map(|port| port.ty.dims.first()).peekable();
            ensure!(
                batched.peek().is_none() || batched.any(takes),
                "ODLA_RUN_BATCH_SIZE is {batch}, but no argument has that or -1 as its first size"
            );
        }
        Ok(())
    }
}
