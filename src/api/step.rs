//! The steps of a run, as a profile sees them.

use std::time::{Duration, Instant};

use super::{Result, TensorType};
use crate::plan::{self, Watcher};

/// One step of a plan, which has just run.
#[derive(Clone, Copy, Debug)]
pub struct Step<'a> {
    step: &'a plan::Step,
    time: Duration,
}

impl Step<'_> {
    /// What ran, with what was fused into it. The names are for people, and may change.
    pub fn kernel(&self) -> String {
        self.step.kernel.name()
    }

    /// The name of the node that it mainly comes from.
    pub fn source(&self) -> &str {
        &self.step.source
    }

    /// The type of its first result.
    pub fn result(&self) -> TensorType {
        TensorType::of(&self.step.result)
    }

    /// The floating-point operations of the plain algorithm, or 0 if the kernel counts none.
    pub fn flops(&self) -> usize {
        self.step.kernel.flops()
    }

    /// How long it took.
    pub fn time(&self) -> Duration {
        self.time
    }
}

pub(super) struct Timer<F> {
    pub start: Instant,
    pub observe: F,
}

impl<F: FnMut(Step<'_>)> Watcher for Timer<F> {
    fn before(&mut self, _: Option<&plan::Step>) -> Result<()> {
        self.start = Instant::now();
        Ok(())
    }

    fn after(&mut self, step: &plan::Step, time: Option<Duration>) {
        (self.observe)(Step { step, time: time.unwrap_or_else(|| self.start.elapsed()) });
    }

    fn times_steps(&self) -> bool {
        true
    }
}
