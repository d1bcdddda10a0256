//! The profiler: while it is on, each run and each of its steps is timed, on every thread.

use std::io::{self, BufWriter, Write};
use std::mem;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use serde_json::json;

use super::handle::Object;
use super::process;
use crate::error::Result;
use crate::formats::file;
use crate::plan::{Step, Watcher};
use crate::sys::this_thread;

/// A profiler that is left on stops growing here, at some 100 MB.
const MAX_EVENTS: usize = 1 << 20;

static IS_ON: AtomicBool = AtomicBool::new(false);

pub(super) struct Event {
    name: Box<str>,
    kernel: Box<str>,
    thread: u64,
    start: Instant,
    duration: Duration,
}

/// Turns the profiler on or off. Its events are kept until they are taken.
pub(crate) fn switch(on: bool) {
    IS_ON.store(on, Ordering::Relaxed);
}

/// Calls `run` with `watcher`, which also times the steps if the profiler is on.
pub(super) fn watch<T>(watcher: &mut dyn Watcher, run: impl FnOnce(&mut dyn Watcher) -> T) -> T {
    if !IS_ON.load(Ordering::Relaxed) {
        return run(watcher);
    }
    let start = Instant::now();
    let result = run(&mut (watcher, StepTimer(start)));
    record("run", || "run".into(), start);
    result
}

/// When the step that is running began.
struct StepTimer(Instant);

impl Watcher for StepTimer {
    fn before(&mut self, _: Option<&Step>) -> Result<()> {
        self.0 = Instant::now();
        Ok(())
    }

    fn after(&mut self, step: &Step) {
        record(&step.source, || step.kernel.name(), self.0);
    }
}

/// Notes work that the calling thread began at `start`, and has just ended.
fn record(name: &str, kernel: impl FnOnce() -> String, start: Instant) {
    let (duration, thread) = (start.elapsed(), this_thread());
    let event = Event { name: name.into(), kernel: kernel().into(), thread, start, duration };
    let events = &mut process::write().events;
    if events.len() < MAX_EVENTS && events.try_reserve(1).is_ok() {
        events.push(event);
    }
}

/// Events that were taken from the profiler.
#[derive(Default)]
pub(crate) struct Trace(Vec<Event>);

impl Object for Trace {
    const KIND: &str = "a trace";
}

impl Trace {
    /// Takes the events that the profiler has gathered.
    pub fn retrieve() -> Self {
        let events = mem::take(&mut process::write().events);
        if events.len() == MAX_EVENTS {
            log::warn!("the trace holds the first {MAX_EVENTS} events, and no more");
        }
        Self(events)
    }

    /// Writes it in Chrome's trace event format, with times from its first event.
    pub fn store(&self, path: &Path) -> Result<()> {
        file::replace_with(path, |file| self.write(BufWriter::new(file)))
    }

    fn write(&self, mut out: impl Write) -> io::Result<()> {
        let events = &self.0;
        let origin = events.iter().map(|event| event.start).min().unwrap_or_else(Instant::now);
        let micros = |time: Duration| time.as_nanos() as f64 / 1000.0;
        out.write_all(b"{\"traceEvents\":[")?;
        for (index, event) in events.iter().enumerate() {
            let entry = json!({
                "name": &*event.name,
                "cat": &*event.kernel,
                "ph": "X",
                "ts": micros(event.start - origin),
                "dur": micros(event.duration),
                "pid": std::process::id(),
                "tid": event.thread,
            });
            write!(out, "{}\n{entry}", if index == 0 { "" } else { "," })?;
        }
        out.write_all(b"\n]}\n")?;
        out.flush()
    }
}
