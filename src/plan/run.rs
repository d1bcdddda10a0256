//! The step runner.

#![expect(unsafe_code, reason = "slices the arena by offsets that `Plan::new` has checked")]

use std::ops::Range;
use std::slice;

use odla_kernels::{Buffer, Exec, Team};
use smallvec::SmallVec;

use super::{Home, Plan, Slot, Span, Step};
use crate::error::Result;

/// The working memory of one run at a time. It grows to the largest plan that it has served.
#[derive(Debug, Default)]
pub struct Arena(Option<Buffer<u8>>);

impl Arena {
    /// Values start on a cache line, and where the kernels of a TVM module can use them in place.
    pub const ALIGNMENT: usize = 128;

    /// The bytes that it holds.
    pub fn size(&self) -> usize {
        self.0.as_ref().map_or(0, |buffer| buffer.len())
    }

    fn reserve(&mut self, size: usize) -> Result<&mut [u8]> {
        // The old memory goes before the new comes.
        let buffer = match self.0.take().filter(|buffer| buffer.len() >= size) {
            Some(buffer) => buffer,
            None => Buffer::zeroed(size)?,
        };
        Ok(self.0.insert(buffer))
    }
}

/// Sees a run go by.
pub trait Watcher {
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
    fn before(&mut self, step: Option<&Step>) -> Result<()> {
        (**self).before(step)
    }

    fn after(&mut self, step: &Step) {
        (**self).after(step);
    }
}

/// Two watchers, which are told in their order.
impl<A: Watcher, B: Watcher> Watcher for (A, B) {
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
        assert!(inputs.iter().map(|input| input.len()).eq(self.inputs.iter().map(Slot::size)));
        assert!(outputs.iter().map(|output| output.len()).eq(self.outputs.iter().map(Slot::size)));
        let arena = &mut arena.reserve(self.arena_size())?[..self.arena_size()];
        let (values, scratch) = arena.split_at_mut(self.values_size);
        let mut exec = Exec { team, scratch: bytemuck::cast_slice_mut(scratch) };
        let values = values.as_mut_ptr();
        for step in &self.steps[steps] {
            watcher.before(Some(step))?;
            let mut start = |span: &Span| {
                let home = match span.home {
                    Home::Arena => values,
                    Home::Input(index) => inputs[index].as_ptr().cast_mut(),
                    Home::Output(index) => (&raw mut *outputs[index]).cast(),
                    Home::Constant(index) => self.constants[index].bytes().as_ptr().cast_mut(),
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
            let done = step.kernel.run(&mut exec, &read, &mut written);
            done.map_err(|error| step.kernel.blame(&step.source, error))?;
            watcher.after(step);
        }
        Ok(())
    }
}
