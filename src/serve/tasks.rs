//! Runs the caller's own functions in the background, one after another.

use std::cell::Cell;

use super::handshake::Patience;
use super::workers::{Workers, as_callback};
use crate::error::{Result, invalid};

type Task = Box<dyn FnOnce() + Send>;

thread_local!(static IS_TASK_THREAD: Cell<bool> = const { Cell::new(false) });

/// A queue of tasks, whose thread starts with the first.
#[derive(Default)]
pub struct Tasks(Workers<Task>);

impl Tasks {
    /// Queues a task, without waiting.
    pub fn submit(&self, task: impl FnOnce() + Send + 'static) -> Result<()> {
        let queue = self.0.queue(usize::MAX, |queue| {
            queue.spawn("odla-tasks", |queue| {
                IS_TASK_THREAD.set(true);
                std::iter::from_fn(|| queue.next()).for_each(|task| task());
            })
        })?;
        let boxed = |task| Box::new(task) as Task;
        let sent = queue.and_then(|queue| queue.send(task, boxed, Patience::Overdraw).ok());
        sent.ok_or_else(|| invalid!("the device is being destroyed"))
    }

    /// Refuses more tasks, and waits for those that were queued, unless this is one of them.
    pub fn shut_down(&self) {
        if IS_TASK_THREAD.get() { as_callback(|| self.0.close()) } else { self.0.close() }
    }
}
