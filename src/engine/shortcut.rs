//! Repeats a run that went straight between the caller's buffers, without looking for its plan or
//! checking its operands again. That is most of the time of a very small model.

#![expect(unsafe_code, reason = "keeps the addresses of the caller's buffers between runs")]

use std::{ptr, slice};

use super::stages::{Source, Stage, Work};
use super::{Job, Program, Workspace};
use crate::error::Result;
use crate::plan::{CallerBuffer, Input, Output, Watcher};
use crate::tensor::Shape;

/// The operands of the last run, if another with the same ones can repeat it.
#[derive(Debug, Default)]
pub struct Shortcut {
    is_open: bool,
    inputs: Vec<(Shape, CallerBuffer)>,
    outputs: Vec<Output>,
    /// The same, as the plan has them. What it writes overlaps nothing else.
    read: Vec<*const [u8]>,
    written: Vec<*mut [u8]>,
}

// SAFETY: the pointers are those of `CallerBuffer`s, and are used only for a job that has those.
unsafe impl Send for Shortcut {}
// SAFETY: as above; sharing the addresses gives no access to the memory.
unsafe impl Sync for Shortcut {}

impl Shortcut {
    pub fn close(&mut self) {
        self.is_open = false;
    }

    fn takes(&self, inputs: &[Input], outputs: &[Output]) -> bool {
        let is_known = |(input, known): (&Input, &(Shape, CallerBuffer))| matches!(input, Input::Caller { shape, buffer } if *buffer == known.1 && shape.iter().eq(&known.0));
        self.is_open
            && inputs.len() == self.inputs.len()
            && inputs.iter().zip(&self.inputs).all(is_known)
            && outputs == self.outputs
    }
}

impl Program {
    /// Runs the job by the shortcut of its workspace, unless it differs from the last.
    pub(super) fn take_shortcut(
        &self,
        Job { inputs, outputs, workspace }: &mut Job,
        watcher: &mut dyn Watcher,
    ) -> Option<Result<()>> {
        let Workspace { arena, state, outputs: results, listeners, .. } = &mut **workspace;
        let repeats = state.is_of(self.id) && state.shortcut.takes(inputs, outputs);
        let plan =
            (repeats && listeners.0.is_empty()).then(|| state.stages[0].segment.plan())??;
        let Shortcut { read, written, .. } = &mut state.shortcut;
        // SAFETY: a reference is laid out as a pointer. These are the job's buffers, which are
        // valid for this run, and with the same shapes they are as long and as far apart as before.
        let (read, written) = unsafe {
            (
                slice::from_raw_parts(read.as_ptr().cast(), read.len()),
                slice::from_raw_parts_mut(written.as_mut_ptr().cast(), written.len()),
            )
        };
        let plan = &plan.made;
        let steps = 0..plan.steps().len();
        let done = watcher.planned(plan);
        Some(
            done.and_then(|()| {
                self.options.host.clone().stream()?.run(crate::plan::Launch {
                    plan,
                    steps,
                    inputs: read,
                    outputs: written,
                    arena,
                    threads: self.options.threads,
                    watcher,
                })
            })
            .inspect_err(|_| {
                results.clear();
                state.shortcut.close();
            }),
        )
    }

    /// Opens the shortcut after a whole run, if that was one plan which only shapes choose.
    pub(super) fn open_shortcut(&self, Job { inputs, outputs, workspace }: Job) -> Option<()> {
        let [Stage { operands, work: Work::Segment(segment) }] = &self.stages[..] else {
            return None;
        };
        (segment.is_planned_by_shapes() && self.options.memory.shared.is_none()).then_some(())?;
        let (last, shortcut) = (&workspace.state.stages[0].segment, &mut workspace.state.shortcut);
        shortcut.written.resize(self.outputs.len(), ptr::from_mut(&mut []));
        for (index, (result, port)) in self.outputs.iter().zip(self.ports.outputs()).enumerate() {
            let elements: usize = last.delivered_shape(result.index)?.iter().product();
            let Output::Caller { buffer, .. } = outputs[index] else { return None };
            let size = elements * self.ports[port.value].dtype.size();
            shortcut.written[result.index] = ptr::slice_from_raw_parts_mut(buffer.as_ptr(), size);
        }
        shortcut.inputs.clear();
        for input in inputs {
            let Input::Caller { shape, buffer } = input else { return None };
            shortcut.inputs.push((Shape::from_slice(shape), *buffer));
        }
        shortcut.read.clear();
        for source in operands {
            let Source::Input(index) = *source else { return None };
            let (buffer, size) =
                (shortcut.inputs[index].1, self.operand(source, inputs, &[]).bytes.len());
            shortcut.read.push(ptr::slice_from_raw_parts(buffer.as_ptr(), size));
        }
        outputs.clone_into(&mut shortcut.outputs);
        shortcut.is_open = true;
        Some(())
    }
}
