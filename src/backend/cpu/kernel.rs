//! The work of a step on the CPU.

use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;

use odla_kernels::{Blocks, Exec};

use crate::error::{Error, Result};
use crate::plan;

/// A [`plan::Kernel`] that the host's threads run. Its methods mean what that trait's do.
#[expect(missing_docs)]
pub trait Kernel: Debug + Send + Sync {
    fn name(&self) -> String;

    fn blocks(&self) -> Blocks {
        Blocks::default()
    }

    fn flops(&self) -> usize {
        0
    }

    fn is_pure(&self) -> bool {
        true
    }

    /// The floats of scratch that a run on `threads` threads needs.
    fn scratch_len(&self, _threads: usize) -> usize {
        0
    }

    fn blame(&self, source: &str, error: Error) -> Error {
        error.within(format_args!("node {source:?}"))
    }

    /// Does the work. Each operand is aligned for its elements.
    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()>;

    /// What [`Opaque::kernel`](crate::graph::Opaque::kernel) gives for the CPU to run this.
    fn into_any(self) -> Box<dyn Any>
    where
        Self: Sized + 'static,
    {
        Box::new(Box::new(self) as Box<dyn Kernel>)
    }
}

/// A kernel, as a plan holds it.
#[derive(Debug)]
struct Planned(Box<dyn Kernel>);

pub(super) fn planned(kernel: Box<dyn Kernel>) -> Arc<dyn plan::Kernel> {
    Arc::new(Planned(kernel))
}

/// What was [`planned`].
#[inline]
pub(super) fn of(kernel: &dyn plan::Kernel) -> &dyn Kernel {
    let planned = (kernel as &dyn Any).downcast_ref::<Planned>();
    &*planned.expect("a stream is given the plans of its own backend").0
}

impl plan::Kernel for Planned {
    fn name(&self) -> String {
        self.0.name()
    }

    fn blocks(&self) -> Vec<(&'static str, usize)> {
        let Blocks { tile, rows, depth } = self.0.blocks();
        let sizes = [("tile", tile), ("rows", rows), ("depth", depth)];
        sizes.into_iter().filter(|&(_, size)| size > 0).collect()
    }

    fn flops(&self) -> usize {
        self.0.flops()
    }

    fn is_pure(&self) -> bool {
        self.0.is_pure()
    }

    fn scratch_size(&self, threads: usize) -> usize {
        self.0.scratch_len(threads).saturating_mul(size_of::<f32>())
    }

    fn blame(&self, source: &str, error: Error) -> Error {
        self.0.blame(source, error)
    }
}
