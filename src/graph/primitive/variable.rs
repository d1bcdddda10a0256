//! The elements of a variable, which outlast a run.

use std::fmt;
use std::sync::Arc;

use crate::error::Result;
use crate::graph::ValueType;
use crate::sys::{Mutex, MutexGuard};
use crate::tensor::{DType, Tensor};

/// A tensor that changes between runs, and keeps its type.
pub struct Variable {
    /// What callers and files know it by.
    pub id: Arc<str>,
    /// Whether it is a weight, and not the state of an optimiser.
    pub trainable: bool,
    tensor: Mutex<Tensor>,
}

impl Variable {
    /// A variable that starts with the elements of `tensor`.
    pub fn new(id: &str, trainable: bool, tensor: Tensor) -> Result<Self> {
        ValueType::from(&tensor).expect(|dtype| dtype != DType::Str, "numbers or bools")?;
        Ok(Self { id: id.into(), trainable, tensor: Mutex::new(tensor) })
    }

    /// The elements at this moment. Later changes leave them as they are.
    pub fn get(&self) -> Tensor {
        self.lock().clone()
    }

    /// The tensor, to be replaced by another of the same type.
    pub(crate) fn lock(&self) -> MutexGuard<'_, Tensor> {
        self.tensor.lock()
    }
}

/// A variable equals only itself.
impl PartialEq for Variable {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl fmt::Debug for Variable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.id.fmt(f)
    }
}
