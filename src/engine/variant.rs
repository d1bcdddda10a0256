//! The programs for the kinds of run that a graph with variables or dropout has.

use std::sync::Arc;

use super::Program;
use crate::error::Result;
use crate::passes::RunMode;

impl Program {
    /// The program for one kind of run, which shares the weights of this one.
    pub fn variant(&self, variant: RunMode) -> Result<Self> {
        let whole = self.graph()?;
        let graph = if self.options.fusing { variant.fused(&whole) } else { variant.of(&whole) };
        Self::new(Arc::new(graph?), &self.options)
    }
}
