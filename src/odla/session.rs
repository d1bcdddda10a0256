//! A request with one owner and one executable, which takes and gives tensors: a context for Rust.

use std::sync::Arc;

use super::request::Request;
use super::value::Source;
use super::{Executable, Id, Name, Side, Target, Value};
use crate::error::{Result, invalid};
use crate::plan::Watcher;
use crate::tensor::Tensor;

/// Runs an executable on the calling thread, with every output left unbound.
pub(crate) struct Session {
    executable: Arc<Executable>,
    request: Request,
    arena_size: usize,
}

impl Session {
    pub fn new(executable: Arc<Executable>) -> Self {
        Self { executable, request: Request::default(), arena_size: 0 }
    }

    /// Binds the [input](Executable::input) with this index.
    pub fn bind(&mut self, index: usize, tensor: Tensor) -> Result<()> {
        let argument = self.executable.input(index);
        let argument = argument.ok_or_else(|| invalid!("no argument has the index {index}"))?;
        let value = Value::with_data(&Id::None, tensor, Source::Caller);
        self.request.bind(Side::Argument, Name::Value(argument), Target::Value(value))
    }

    /// Runs it, and gives the outputs in their order.
    pub fn run(&mut self, watcher: &mut dyn Watcher) -> Result<impl Iterator<Item = &Tensor>> {
        self.request.execute(&self.executable.model, watcher)?;
        let workspace = &*self.request.job().workspace;
        self.arena_size = workspace.arena_size();
        let outputs = 0..self.executable.port_count(Side::Output);
        Ok(outputs.map_while(move |index| workspace.output(index)))
    }

    /// The bytes of the arena after the last run.
    pub fn arena_size(&self) -> usize {
        self.arena_size
    }
}

impl Executable {
    /// The most threads that work on one request.
    pub fn threads(&self) -> usize {
        self.model.policy.threads
    }
}
