//! The profiler: while it is on, each run and each of its steps is timed, on every thread.

use std::io::{self, BufWriter, Write};
use std::mem;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use serde_json::json;

use crate::error::Result;
use crate::formats::file;
use crate::plan::{Step, Watcher};
use crate::sys::{Mutex, this_thread};

/// A profiler that is left on stops growing here, at some 100 MB.
const MAX_EVENTS: usize = 1 << 20;

static IS_ON: AtomicBool = AtomicBool::new(false);
static EVENTS: Mutex<Vec<Event>> = Mutex::new(Vec::new());

struct Event {
    name: Box<str>,
    kernel: Box<str>,
    thread: u64,
    start: Instant,
    duration: Duration,
}

/// Turns the profiler on or off. Its events are kept until they are taken.
pub fn switch(on: bool) {
    IS_ON.store(on, Ordering::Relaxed);
}

/// Times each step that it watches, and the whole of its own life as a run.
pub struct Timer {
    run: Instant,
    step: Instant,
}

impl Timer {
    /// A timer, if the profiler is on.
    #[inline]
    pub fn start() -> Option<Self> {
        IS_ON.load(Ordering::Relaxed).then(Instant::now).map(|now| Self { run: now, step: now })
    }
}

impl Watcher for Timer {
    fn before(&mut self, _: Option<&Step>) -> Result<()> {
        self.step = Instant::now();
        Ok(())
    }

    fn after(&mut self, step: &Step, time: Option<Duration>) {
        record(&step.source, || step.kernel.name(), self.step, time);
    }

    fn times_steps(&self) -> bool {
        true
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        record("run", || "run".into(), self.run, None);
    }
}

/// Notes work that the calling thread began at `start`, and has just ended.
fn record(name: &str, kernel: impl FnOnce() -> String, start: Instant, time: Option<Duration>) {
    let (duration, thread) = (time.unwrap_or_else(|| start.elapsed()), this_thread());
    let event = Event { name: name.into(), kernel: kernel().into(), thread, start, duration };
    let mut events = EVENTS.lock();
    if events.len() < MAX_EVENTS && events.try_reserve(1).is_ok() {
        events.push(event);
    }
}

/// Events that were taken from the profiler.
#[derive(Default)]
pub struct Trace(Vec<Event>);

impl Trace {
    /// Takes the events that the profiler has gathered.
    pub fn retrieve() -> Self {
        let events = mem::take(&mut *EVENTS.lock());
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
