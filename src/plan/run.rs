//! The step runner.

#![expect(unsafe_code, reason = "slices the arena by offsets that `Plan::new` has checked")]

use std::ops::Range;
use std::slice;
use std::time::Duration;

use smallvec::SmallVec;

use super::{Arena, Home, Plan, Span, Step};
use crate::error::Result;

/// Sees a run go by.
pub trait Watcher {
    /// Called when a run comes to a plan, before memory is reserved for that. An error ends the run.
    fn planned(&mut self, _plan: &Plan) -> Result<()> {
        Ok(())
    }

    /// Called before each step, and with none before each node that is not planned, and each
    /// iteration of a loop. An error ends the run.
    fn before(&mut self, _step: Option<&Step>) -> Result<()> {
        Ok(())
    }

    /// Called after each step that succeeded, with its time if a device has measured that.
    fn after(&mut self, _step: &Step, _time: Option<Duration>) {}

    /// Whether it needs each step to run between its two calls. If not, a device may run many steps
    /// at once, after one call of [`Watcher::before`].
    fn times_steps(&self) -> bool {
        false
    }
}

impl Watcher for () {}

impl<W: Watcher + ?Sized> Watcher for &mut W {
    fn planned(&mut self, plan: &Plan) -> Result<()> {
        (**self).planned(plan)
    }

    fn before(&mut self, step: Option<&Step>) -> Result<()> {
        (**self).before(step)
    }

    fn after(&mut self, step: &Step, time: Option<Duration>) {
        (**self).after(step, time);
    }

    fn times_steps(&self) -> bool {
        (**self).times_steps()
    }
}

impl<W: Watcher> Watcher for Option<W> {
    fn planned(&mut self, plan: &Plan) -> Result<()> {
        self.as_mut().map_or(Ok(()), |watcher| watcher.planned(plan))
    }

    fn before(&mut self, step: Option<&Step>) -> Result<()> {
        self.as_mut().map_or(Ok(()), |watcher| watcher.before(step))
    }

    fn after(&mut self, step: &Step, time: Option<Duration>) {
        self.iter_mut().for_each(|watcher| watcher.after(step, time));
    }

    fn times_steps(&self) -> bool {
        self.as_ref().is_some_and(W::times_steps)
    }
}

/// Two watchers, which are told in their order.
impl<A: Watcher, B: Watcher> Watcher for (A, B) {
    fn planned(&mut self, plan: &Plan) -> Result<()> {
        self.0.planned(plan).and_then(|()| self.1.planned(plan))
    }

    fn before(&mut self, step: Option<&Step>) -> Result<()> {
        self.0.before(step).and_then(|()| self.1.before(step))
    }

    fn after(&mut self, step: &Step, time: Option<Duration>) {
        self.0.after(step, time);
        self.1.after(step, time);
    }

    fn times_steps(&self) -> bool {
        self.0.times_steps() || self.1.times_steps()
    }
}

/// Where the elements of a plan's inputs are, and where those of its outputs go.
#[derive(Clone, Copy, Default)]
pub struct Operands<'a> {
    inputs: &'a [*const [u8]],
    outputs: &'a [*mut [u8]],
}

impl<'a> Operands<'a> {
    /// # Safety
    /// All are valid while this is used, and the outputs overlap nothing else. Each is in the host's
    /// memory, or in that of the backend whose stream is given them.
    #[inline]
    pub unsafe fn new(inputs: &'a [*const [u8]], outputs: &'a [*mut [u8]]) -> Self {
        Self { inputs, outputs }
    }

    /// The inputs and the outputs.
    ///
    /// # Panics
    /// If they are not of the plan's sizes.
    #[inline]
    pub fn of(self, plan: &Plan) -> (&'a [*const [u8]], &'a [*mut [u8]]) {
        let Self { inputs, outputs } = self;
        assert!(inputs.iter().map(|input| input.len()).eq(plan.sizes[0].iter().copied()));
        assert!(outputs.iter().map(|output| output.len()).eq(plan.sizes[1].iter().copied()));
        (inputs, outputs)
    }
}

/// Some steps of a plan to run, after those before them have run on the same memory.
pub struct Launch<'a> {
    /// The plan.
    pub plan: &'a Plan,
    /// The steps.
    pub steps: Range<usize>,
    /// Its inputs and outputs.
    pub operands: Operands<'a>,
    /// Working memory of the host's, for a backend that has none of its own.
    pub arena: &'a mut Arena,
    /// The most threads of the host to use, which is no more than was planned for.
    pub threads: usize,
    /// Is told of each step.
    pub watcher: &'a mut dyn Watcher,
}

impl Launch<'_> {
    /// Calls `run` for each step, with its operands, its results and its scratch.
    #[inline]
    pub fn in_host_memory(
        self,
        mut run: impl FnMut(&Step, &[&[u8]], &mut [&mut [u8]], &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let Self { plan, steps, operands, arena, watcher, .. } = self;
        let (inputs, outputs) = operands.of(plan);
        let (memory, swap) = arena.reserve(plan.arena_size)?;
        let values = memory.as_mut_ptr();
        for step in &plan.steps[steps] {
            watcher.before(Some(step))?;
            let start = |span: &Span| {
                let home = match span.home {
                    Home::Arena => values,
                    Home::Input(index) => inputs[index].cast_mut().cast(),
                    Home::Output(index) => outputs[index].cast(),
                    Home::Constant(index) => plan.constants[index].as_ptr().cast_mut(),
                };
                home.wrapping_add(span.bytes.start)
            };
            let mut read = SmallVec::<[&[u8]; Step::USUAL_INPUTS]>::new();
            let mut written = SmallVec::<[&mut [u8]; Step::USUAL_OUTPUTS]>::new();
            for span in &step.inputs {
                // SAFETY: the span lies within its home, and the step writes no part of it.
                read.push(unsafe { slice::from_raw_parts(start(span), span.bytes.len()) });
            }
            for span in &step.outputs {
                // SAFETY: the span lies within the arena or an output, which is this call's alone, and
                // it overlaps no other span of the step.
                written.push(unsafe { slice::from_raw_parts_mut(start(span), span.bytes.len()) });
            }
            let (first, length) = (values.wrapping_add(step.scratch.start), step.scratch.len());
            // SAFETY: the scratch lies within the arena, and overlaps no span of the step.
            let scratch = unsafe { slice::from_raw_parts_mut(first, length) };
            let done = match step.kernel.as_transfer() {
                Some(transfer) => swap.run(transfer, &read, &mut written),
                None => run(step, &read, &mut written, scratch),
            };
            done.map_err(|error| step.kernel.blame(&step.source, error))?;
            watcher.after(step, None);
        }
        Ok(())
    }
}
