//! The handles of the calls that take either a computation or an executable.

use std::sync::Arc;

use super::abi::odla_void;
use super::convert::AsHandle;
use crate::error::Result;
use crate::odla::{Compiled, Computation, Executable, singleton};

/// What a parameter named `runnable` stands for.
pub(super) enum Runnable {
    Computation(Arc<Computation>),
    Executable(Arc<Executable>),
}

impl Runnable {
    /// One to ask about.
    pub fn get(pointer: *mut odla_void) -> Result<Self> {
        pointer.get().map(Self::Executable).or_else(|_| pointer.get().map(Self::Computation))
    }

    /// One that the calling thread may run.
    pub fn for_running(pointer: *mut odla_void) -> Result<Self> {
        let computation = |_| singleton::runnable(pointer.handle()).map(Self::Computation);
        pointer.get().map(Self::Executable).or_else(computation)
    }

    /// What it runs, for which a computation is compiled.
    pub fn compiled(&self) -> Result<&Compiled> {
        match self {
            Self::Computation(computation) => computation.compiled(None),
            Self::Executable(executable) => Ok(&executable.compiled),
        }
    }
}
