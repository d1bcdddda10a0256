//! Runs the caller's own functions in the background, one after another.

use std::cell::Cell;

use super::handshake::Patience;
use super::station::{Station, as_callback};
use crate::error::{Result, invalid};

type Task = Box<dyn FnOnce() + Send>;

thread_local!(static IS_TASK_THREAD: Cell<bool> = const { Cell::new(false) });

/// A queue of tasks, whose thread starts with the first.
#[derive(Default)]
pub(crate) struct Tasks(Station<Task>);

impl Tasks {
    /// Queues a task, without waiting.
    pub fn submit(&self, task: impl FnOnce() + Send + 'static) -> Result<()> {
        let line = self.0.line(usize::MAX, |line, inbox| {
            line.spawn("odla-tasks", move || {
                IS_TASK_THREAD.set(true);
                std::iter::from_fn(|| inbox.next()).for_each(|task| task());
            })
        })?;
        let sent = line.and_then(|line| line.send(Box::new(task), Patience::Overdraw).ok());
        sent.ok_or_else(|| invalid!("the device is being destroyed"))
    }

    /// Refuses more tasks, and waits for those that were queued, unless this is one of them.
    pub fn shut_down(&self) {
        if IS_TASK_THREAD.get() { as_callback(|| self.0.close()) } else { self.0.close() }
    }
}
