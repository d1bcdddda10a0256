//! The step runner.

#![expect(unsafe_code, reason = "slices the arena by offsets that `Plan::new` has checked")]

use std::ops::Range;
use std::slice;

use bytemuck::cast_slice_mut;
use odla_kernels::{Exec, Team};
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

impl Watcher for &mut dyn Watcher {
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

impl Plan {
    /// Runs some of the steps, after those before them have run on the same memory.
    ///
    /// # Panics
    /// If the inputs or outputs are not of the plan's sizes.
    pub fn run(
        &self,
        steps: Range<usize>,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
        arena: &mut Arena,
        team: &Team,
        watcher: &mut dyn Watcher,
    ) -> Result<()> {
        assert!(inputs.iter().map(|input| input.len()).eq(self.sizes[0].iter().copied()));
        assert!(outputs.iter().map(|output| output.len()).eq(self.sizes[1].iter().copied()));
        let (memory, swap) = arena.reserve(self.arena_size)?;
        let values = memory.as_mut_ptr();
        for step in &self.steps[steps] {
            watcher.before(Some(step))?;
            let mut start = |span: &Span| {
                let home = match span.home {
                    Home::Arena => values,
                    Home::Input(index) => inputs[index].as_ptr().cast_mut(),
                    Home::Output(index) => (&raw mut *outputs[index]).cast(),
                    Home::Constant(index) => self.constants[index].as_ptr().cast_mut(),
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
            let scratch = cast_slice_mut(unsafe { slice::from_raw_parts_mut(first, length) });
            let done = match step.kernel.as_transfer() {
                Some(transfer) => swap.run(transfer, &read, &mut written),
                None => step.kernel.run(&mut Exec { team, scratch }, &read, &mut written),
            };
            done.map_err(|error| step.kernel.blame(&step.source, error))?;
            watcher.after(step);
        }
        Ok(())
    }
}
