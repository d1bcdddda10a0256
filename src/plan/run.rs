//! The step runner.

#![expect(unsafe_code, reason = "slices the arena by offsets that `Plan::new` has checked")]

use std::ops::Range;
use std::slice;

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

    /// Called after each step that succeeded.
    fn after(&mut self, _step: &Step) {}
}

impl Watcher for () {}

impl<W: Watcher + ?Sized> Watcher for &mut W {
    fn planned(&mut self, plan: &Plan) -> Result<()> {
        (**self).planned(plan)
    }

    fn before(&mut self, step: Option<&Step>) -> Result<()> {
        (**self).before(step)
    }

    fn after(&mut self, step: &Step) {
        (**self).after(step);
    }
}

impl<W: Watcher> Watcher for Option<W> {
    fn planned(&mut self, plan: &Plan) -> Result<()> {
        self.as_mut().map_or(Ok(()), |watcher| watcher.planned(plan))
    }

    fn before(&mut self, step: Option<&Step>) -> Result<()> {
        self.as_mut().map_or(Ok(()), |watcher| watcher.before(step))
    }

    fn after(&mut self, step: &Step) {
        self.iter_mut().for_each(|watcher| watcher.after(step));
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

    fn after(&mut self, step: &Step) {
        self.0.after(step);
        self.1.after(step);
    }
}

/// Some steps of a plan to run, after those before them have run on the same memory.
pub struct Launch<'a, 'b> {
    /// The plan.
    pub plan: &'a Plan,
    /// The steps.
    pub steps: Range<usize>,
    /// The elements of each input.
    pub inputs: &'a [&'a [u8]],
    /// Room for each output.
    pub outputs: &'a mut [&'b mut [u8]],
    /// Working memory of the host's, for a backend that has none of its own.
    pub arena: &'a mut Arena,
    /// The most threads of the host to use, which is no more than was planned for.
    pub threads: usize,
    /// Is told of each step.
    pub watcher: &'a mut dyn Watcher,
}

impl Launch<'_, '_> {
    /// Calls `run` for each step, with its operands, its results and its scratch.
    ///
    /// # Panics
    /// If the inputs or outputs are not of the plan's sizes.
    #[inline]
    pub fn in_host_memory(
        self,
        mut run: impl FnMut(&Step, &[&[u8]], &mut [&mut [u8]], &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let Self { plan, steps, inputs, outputs, arena, watcher, .. } = self;
        assert!(inputs.iter().map(|input| input.len()).eq(plan.sizes[0].iter().copied()));
        assert!(outputs.iter().map(|output| output.len()).eq(plan.sizes[1].iter().copied()));
        let (memory, swap) = arena.reserve(plan.arena_size)?;
        let values = memory.as_mut_ptr();
        for step in &plan.steps[steps] {
            watcher.before(Some(step))?;
            let mut start = |span: &Span| {
                let home = match span.home {
                    Home::Arena => values,
                    Home::Input(index) => inputs[index].as_ptr().cast_mut(),
                    Home::Output(index) => (&raw mut *outputs[index]).cast(),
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
                // SAFETY: the span lies within the arena or an output, which this call borrows
                // mutably, and it overlaps no other span of the step.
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
            watcher.after(step);
        }
        Ok(())
    }
}
