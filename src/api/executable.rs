//! A compiled model.

use std::fmt;
use std::sync::Arc;

use super::{Context, Port, Result};
use crate::runtime::{self, Side};

/// A compiled model. Clones and contexts share its weights, on any thread.
#[derive(Clone)]
pub struct Executable {
    pub(super) inner: Arc<runtime::Executable>,
    inputs: Arc<[Port]>,
    outputs: Arc<[Port]>,
}

impl Executable {
    pub(super) fn new(inner: runtime::Executable) -> Result<Self> {
        let ports = |side| Port::list(|index| inner.port(side, index));
        let (inputs, outputs) = (ports(Side::Argument)?.into(), ports(Side::Output)?.into());
        Ok(Self { inner: Arc::new(inner), inputs, outputs })
    }

    /// What the model takes.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// What the model gives.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// The most threads that work on one run.
    pub fn threads(&self) -> usize {
        self.inner.threads()
    }

    /// The compilation info, as JSON: the steps, the tensors, the edges and the sizes.
    ///
    /// Where sizes are open, the steps are those that were planned last.
    pub fn info(&self) -> Result<String> {
        runtime::catching(|| self.inner.model.info())
    }

    /// A context for running the model, with no input bound.
    pub fn context(&self) -> Context {
        Context::new(self.clone())
    }
}

impl fmt::Debug for Executable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { inputs, outputs, .. } = self;
        f.debug_struct("Executable").field("inputs", inputs).field("outputs", outputs).finish()
    }
}
