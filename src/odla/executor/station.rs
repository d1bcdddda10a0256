//! A queue and the threads that serve it, which start with the first request.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{self, JoinHandle};

use crate::sys::FloatMode;
use crate::sys::generation;
use crossbeam_channel::{Receiver, Sender};

use super::handshake::{Handshake, Patience, Refusal};
use crate::error::{Result, error};
use crate::odla::{Handle, Object, process};
use crate::sys;

/// Callbacks and tasks expect the stack that a C thread has.
const STACK_SIZE: usize = 8 << 20;

/// In place of a handle, once a station is closed.
const CLOSED: u64 = u64::MAX;

thread_local! {
    static IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

/// Whether the calling thread is in a callback, and so must not wait for any executor.
pub(super) fn in_callback() -> bool {
    IN_CALLBACK.get()
}

/// Calls the caller's code from a thread that others may be waiting for.
pub(crate) fn as_callback(call: impl FnOnce()) {
    let outer = IN_CALLBACK.replace(true);
    FloatMode::call_host(call);
    IN_CALLBACK.set(outer);
}

/// The queue and threads of a station, in the process that started them.
///
/// The channel allocates as it fills, and the handshake bounds it.
pub(super) struct Line<T> {
    generation: usize,
    handshake: Handshake<Sender<T>, JoinHandle<()>>,
}

impl<T: Send + 'static> Object for Line<T> {
    const KIND: &str = "an executor";
}

impl<T: Send + 'static> Line<T> {
    /// Starts a thread, whose `body` must return when its requests run out, and no sooner.
    pub fn spawn(self: &Arc<Self>, name: &str, body: impl FnOnce() + Send + 'static) -> Result<()> {
        struct Answer<T>(Arc<Line<T>>);
        impl<T> Drop for Answer<T> {
            fn drop(&mut self) {
                self.0.handshake.thread_done();
            }
        }

        let line = self.clone();
        let work = move || {
            let _answer = Answer(line);
            body();
        };
        let builder = thread::Builder::new().name(name.into()).stack_size(STACK_SIZE);
        let thread = sys::spawn(builder, work);
        // The system does not say whether it lacks room for the stack or for one more thread.
        let lacking = |cause| error!(OutOfMemory, "cannot start the thread {name}: {cause}");
        self.handshake.enlist(thread.map_err(lacking)?);
        Ok(())
    }

    /// Queues `request`, or gives it back.
    pub fn send(&self, request: T, patience: Patience) -> Result<(), (T, Refusal)> {
        let mut unsent = Some(request);
        let admitted = self.handshake.admit(patience, |queue| {
            unsent = unsent.take().and_then(|request| Some(queue.send(request).err()?.0));
        });
        unsent.map_or(Ok(()), |request| Err((request, admitted.err().unwrap_or(Refusal::Closed))))
    }

    /// Lets the threads finish what they accepted, and joins them: at once, or later if this thread
    /// may be one that they wait for.
    fn stop(&self, may_wait: bool) {
        let threads = self.handshake.mark_done(may_wait);
        if may_wait {
            threads.into_iter().for_each(join);
        } else {
            let leaving = threads.into_iter().map(|thread| Leaving(self.generation, thread));
            process::write().leaving.extend(leaving);
        }
    }
}

/// The receiving end of a line's queue.
pub(super) struct Inbox<T> {
    queue: Receiver<T>,
    line: Arc<Line<T>>,
}

impl<T> Inbox<T> {
    /// Waits for a request, unless the queue is closed and empty.
    pub fn next(&self) -> Option<T> {
        self.queue.recv().ok().inspect(|_| self.line.handshake.taken(1))
    }

    /// Adds up to `limit` requests that are already waiting.
    pub fn take_waiting(&self, limit: usize, requests: &mut Vec<T>) {
        let before = requests.len();
        requests.extend(self.queue.try_iter().take(limit));
        if requests.len() > before {
            self.line.handshake.taken(requests.len() - before);
        }
    }
}

/// A thread that was told to end by a caller that could not wait, with its process's generation.
pub(in crate::odla) struct Leaving(usize, JoinHandle<()>);

/// Joins those of the leaving threads that have ended.
fn join_leaving() {
    let has_ended =
        |Leaving(born, thread): &mut Leaving| *born == generation() && thread.is_finished();
    let ended: Vec<_> = process::write().leaving.extract_if(.., has_ended).collect();
    ended.into_iter().for_each(|Leaving(_, thread)| join(thread));
}

fn join(thread: JoinHandle<()>) {
    if thread.join().is_err() {
        log::error!("an executor's thread ended in a panic");
    }
}

/// The owner of a line.
///
/// It holds a handle and no lock, so that a forked child, which has none of its parent's threads,
/// can always start a line of its own.
pub(super) struct Station<T> {
    line: AtomicU64,
    requests: PhantomData<fn(T)>,
}

impl<T> Default for Station<T> {
    fn default() -> Self {
        Self { line: AtomicU64::new(0), requests: PhantomData }
    }
}

impl<T: Send + 'static> Station<T> {
    /// The line, unless the station is closed. `staff` starts the threads of a new one.
    pub fn line(
        &self,
        capacity: usize,
        staff: impl Fn(&Arc<Line<T>>, Inbox<T>) -> Result<()>,
    ) -> Result<Option<Arc<Line<T>>>> {
        loop {
            let current = self.line.load(Ordering::Acquire);
            if let found @ Some(_) = Self::find(current) {
                return Ok(found);
            }
            if self.line.load(Ordering::Acquire) == CLOSED {
                return Ok(None);
            }
            let line = Self::start(capacity, &staff)?;
            let Handle(new) = Handle::new(line.clone());
            if self
                .line
                .compare_exchange(current, new, Ordering::AcqRel, Ordering::Acquire)
                .is_err()
            {
                // No request has reached it, so no callback can hold up its threads.
                Handle(new).close();
                line.stop(true);
            }
        }
    }

    fn find(handle: u64) -> Option<Arc<Line<T>>> {
        let line = Handle(handle).find::<Line<T>>(&process::read().objects);
        line.filter(|line| line.generation == generation())
    }

    fn start(
        capacity: usize,
        staff: impl Fn(&Arc<Line<T>>, Inbox<T>) -> Result<()>,
    ) -> Result<Arc<Line<T>>> {
        // Forks are counted once there is a pool.
        crate::backend::cpu::threads();
        join_leaving();
        let (sender, queue) = crossbeam_channel::unbounded();
        let handshake = Handshake::new(sender, capacity);
        let line = Arc::new(Line { generation: generation(), handshake });
        staff(&line, Inbox { queue, line: line.clone() }).inspect_err(|_| line.stop(true))?;
        Ok(line)
    }

    /// Refuses requests from here on, and ends the threads once they have finished those accepted.
    pub fn close(&self) {
        let handle = self.line.swap(CLOSED, Ordering::AcqRel);
        if let Some(line) = Self::find(handle) {
            Handle(handle).close();
            line.stop(!in_callback());
        }
        join_leaving();
    }
}
