//! The handles of the calls that take either a computation or an executable.

use std::sync::Arc;

use super::abi::{odla_context, odla_void};
use super::convert::AsHandle;
use crate::error::Result;
use crate::odla::{Computation, Context, Executable, Executor, Held, Model, Part, singleton};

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

    /// The compiled form, for which a computation is compiled.
    pub fn model(&self) -> Result<&Arc<Model>> {
        match self {
            Self::Computation(computation) => computation.model(),
            Self::Executable(executable) => Ok(&executable.model),
        }
    }

    /// The part of that which it runs, if not the whole.
    pub fn part(&self) -> Option<&Part> {
        match self {
            Self::Computation(_) => None,
            Self::Executable(executable) => executable.part.as_ref(),
        }
    }

    /// What serves its requests.
    pub fn executor(&self) -> &Executor {
        match self {
            Self::Computation(computation) => &computation.executor,
            Self::Executable(executable) => &executable.executor,
        }
    }

    /// Takes a context's request, for a run of this.
    pub fn hold(&self, context: odla_context) -> Result<Held> {
        match self {
            Self::Computation(_) => Context::hold(context.handle()),
            Self::Executable(executable) => executable.hold(context.handle()),
        }
    }
}
