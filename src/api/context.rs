//! Running a compiled model.

use std::fmt;
use std::time::{Duration, Instant};

use super::{Executable, Port, Result, Tensor, TensorType};
use crate::error::invalid;
use crate::odla::{Session, catching};
use crate::plan::{self, Watcher};

/// The inputs, working memory and results of one run at a time.
///
/// Contexts of one executable can run at the same time, on different threads.
pub struct Context {
    executable: Executable,
    session: Session,
    /// Empty unless the last run succeeded.
    outputs: Vec<Tensor>,
}

impl Context {
    pub(super) fn new(executable: Executable) -> Self {
        Self { session: Session::new(executable.inner.clone()), executable, outputs: Vec::new() }
    }

    /// The model that it runs.
    pub fn executable(&self) -> &Executable {
        &self.executable
    }

    /// Makes `tensor` the named input of every run, until another is bound. Nothing is copied.
    ///
    /// A wrong name, type or shape is refused, and the earlier binding stays.
    pub fn bind(&mut self, name: &str, tensor: &Tensor) -> Result<()> {
        let inputs = self.executable.inputs();
        let index = position("input", inputs, name)?;
        inputs[index].check(tensor.element_type(), tensor.shape())?;
        self.session.bind(index, tensor.0.clone())
    }

    /// Computes the outputs on the calling thread, with the idle threads of the pool.
    ///
    /// The first run at a set of input shapes also plans for them.
    pub fn run(&mut self) -> Result<()> {
        self.run_watched(&mut ())
    }

    /// Like [`Context::run`], and calls `observe` after each step of the plan.
    pub fn run_profiled(&mut self, observe: impl FnMut(Step<'_>)) -> Result<()> {
        self.run_watched(&mut Timer { start: Instant::now(), observe })
    }

    fn run_watched(&mut self, watcher: &mut dyn Watcher) -> Result<()> {
        // A result that nothing else shares is overwritten in place.
        self.outputs.clear();
        catching(|| {
            self.outputs.extend(self.session.run(watcher)?.cloned().map(Tensor));
            Ok(())
        })
    }

    /// The named result of the last run. A clone of it is not changed by later runs.
    pub fn output(&self, name: &str) -> Result<&Tensor> {
        let tensor = self.outputs.get(position("output", self.executable.outputs(), name)?);
        tensor
            .ok_or_else(|| invalid!("output {name:?}: the context has not run, or the run failed"))
    }

    /// The bytes of working memory that the runs so far have needed.
    pub fn arena_size(&self) -> usize {
        self.session.arena_size()
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("executable", &self.executable).finish_non_exhaustive()
    }
}

fn position(side: &str, ports: &[Port], name: &str) -> Result<usize> {
    let index = ports.iter().position(|port| port.name() == name);
    index.ok_or_else(|| invalid!("no {side} is named {name:?}: the model has {ports:?}"))
}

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

struct Timer<F> {
    start: Instant,
    observe: F,
}

impl<F: FnMut(Step<'_>)> Watcher for Timer<F> {
    fn before(&mut self, _: Option<&plan::Step>) -> Result<()> {
        self.start = Instant::now();
        Ok(())
    }

    fn after(&mut self, step: &plan::Step) {
        (self.observe)(Step { step, time: self.start.elapsed() });
    }
}
