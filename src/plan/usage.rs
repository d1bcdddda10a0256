//! What fills a plan's arena, and when.

use std::ops::Range;
use std::sync::Arc;

use super::{Arena, Home, Plan};

/// A value in the arena.
#[derive(Clone, Debug)]
pub struct LiveBuffer {
    /// Which of [`Plan::buffers`] it is.
    pub buffer: usize,
    /// The bytes of the arena that it takes.
    pub bytes: Range<usize>,
    /// The steps from the first that uses it to the last.
    pub steps: Range<usize>,
    /// The source of the first.
    pub source: Arc<str>,
}

/// For each of `steps` steps, the sum of the sizes whose range of steps has it.
pub fn usage(steps: usize, lives: impl Iterator<Item = (usize, Range<usize>)>) -> Vec<usize> {
    let mut changes = vec![0_usize; steps + 1];
    for (size, life) in lives.filter(|(_, life)| !life.is_empty()) {
        changes[life.start] = changes[life.start].wrapping_add(size);
        changes[life.end] = changes[life.end].wrapping_sub(size);
    }
    changes.pop();
    let mut total = 0_usize;
    for change in &mut changes {
        total = total.wrapping_add(*change);
        *change = total;
    }
    changes
}

impl Plan {
    /// The values in the arena, in the order of [`Plan::buffers`].
    pub fn live_buffers(&self) -> Vec<LiveBuffer> {
        let mut live_buffers = vec![None::<LiveBuffer>; self.buffers.len()];
        for (index, step) in self.steps.iter().enumerate() {
            let spans = step.outputs.iter().chain(&step.inputs);
            for span in spans.filter(|span| span.home == Home::Arena && !span.bytes.is_empty()) {
                let live = live_buffers[span.buffer].get_or_insert_with(|| LiveBuffer {
                    buffer: span.buffer,
                    bytes: span.bytes.clone(),
                    steps: index..index,
                    source: step.source.clone(),
                });
                // Between them, the steps that write a buffer cover all of it.
                let start = live.bytes.start.min(span.bytes.start);
                let size = self.buffers[span.buffer].size().next_multiple_of(Arena::ALIGNMENT);
                (live.bytes, live.steps.end) = (start..start + size, index + 1);
            }
        }
        live_buffers.into_iter().flatten().collect()
    }

    /// The bytes of values that are in the arena during each step, without its scratch.
    pub fn usage(&self) -> Vec<usize> {
        let lives = self.live_buffers().into_iter().map(|live| (live.bytes.len(), live.steps));
        usage(self.steps.len(), lives)
    }
}
