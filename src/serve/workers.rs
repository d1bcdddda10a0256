//! A queue and the threads that serve it, which start with the first request.

use std::cell::Cell;
use std::mem;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use crossbeam_channel::{Receiver, Sender};

use super::handshake::{Handshake, Patience, Refusal};
use crate::backend::cpu;
use crate::error::{Result, error};
use crate::sys::{self, FloatMode, Lock, Mutex, generation};

/// Callbacks and tasks expect the stack that a C thread has.
const STACK_SIZE: usize = 8 << 20;

/// The threads that were told to end by a caller who could not wait, with their process's generation.
static LEAVING: Mutex<Vec<(usize, JoinHandle<()>)>> = Mutex::new(Vec::new());

thread_local!(static IN_CALLBACK: Cell<bool> = const { Cell::new(false) });

/// Whether the calling thread is in a callback, and so must not wait for any executor.
pub fn in_callback() -> bool {
    IN_CALLBACK.get()
}

/// Calls the caller's code from a thread that others may be waiting for.
pub fn as_callback(call: impl FnOnce()) {
    let outer = IN_CALLBACK.replace(true);
    FloatMode::call_host(call);
    IN_CALLBACK.set(outer);
}

/// A queue and its threads. The channel allocates as it fills, and the handshake bounds it.
pub struct Queue<T> {
    /// That of the process which started them.
    generation: usize,
    handshake: Handshake<Sender<T>, JoinHandle<()>>,
    waiting: Receiver<T>,
}

impl<T: Send + 'static> Queue<T> {
    /// Starts a thread, whose `body` must return when its requests run out, and no sooner.
    pub fn spawn(
        self: &Arc<Self>,
        name: &str,
        body: impl FnOnce(&Self) + Send + 'static,
    ) -> Result<()> {
        struct Answer<T>(Arc<Queue<T>>);
        impl<T> Drop for Answer<T> {
            fn drop(&mut self) {
                self.0.handshake.thread_done();
            }
        }

        let (queue, builder) = (self.clone(), thread::Builder::new().stack_size(STACK_SIZE));
        let thread = sys::spawn(builder.name(name.into()), move || body(&Answer(queue).0));
        // The system does not say whether it lacks room for the stack or for one more thread.
        let lacking = |cause| error!(OutOfMemory, "cannot start the thread {name}: {cause}");
        self.handshake.enlist(thread.map_err(lacking)?);
        Ok(())
    }

    /// Queues what `accept` makes of `request`, or gives that back.
    pub fn send<R>(
        &self,
        request: R,
        accept: impl FnOnce(R) -> T,
        patience: Patience,
    ) -> Result<(), (R, Refusal)> {
        let mut unsent = Some(request);
        let send =
            |queue: &Sender<T>| drop(unsent.take().map(|request| queue.send(accept(request))));
        let refusal = self.handshake.admit(patience, send).err();
        unsent.zip(refusal).map_or(Ok(()), Err)
    }

    /// Waits for a request, unless the queue is closed and empty.
    pub fn next(&self) -> Option<T> {
        self.waiting.recv().ok().inspect(|_| self.handshake.taken(1))
    }

    /// Like [`Queue::next`], and adds those that are already waiting, up to `limit` in all.
    pub fn next_batch(&self, limit: usize, requests: &mut Vec<T>) -> bool {
        requests.extend(self.waiting.recv().into_iter().chain(self.waiting.try_iter()).take(limit));
        self.handshake.taken(requests.len());
        !requests.is_empty()
    }

    /// Lets the threads finish what they accepted, and joins them: at once, or later if this thread
    /// may be one that they wait for.
    fn stop(&self, may_wait: bool) {
        let threads = self.handshake.mark_done(may_wait).into_iter();
        match may_wait {
            true => threads.for_each(join),
            false => LEAVING.lock().extend(threads.map(|thread| (self.generation, thread))),
        }
    }
}

/// Joins those of the leaving threads that have ended.
fn join_leaving() {
    let has_ended =
        |(born, thread): &mut (_, JoinHandle<()>)| *born == generation() && thread.is_finished();
    let ended: Vec<_> = LEAVING.lock().extract_if(.., has_ended).collect();
    ended.into_iter().for_each(|(_, thread)| join(thread));
}

fn join(thread: JoinHandle<()>) {
    if thread.join().is_err() {
        log::error!("an executor's thread ended in a panic");
    }
}

/// The owner of a queue. A forked child, which has none of its parent's threads, starts its own.
pub struct Workers<T> {
    queue: Mutex<Option<Arc<Queue<T>>>>,
    /// Held while a queue starts.
    is_closed: Lock<bool>,
}

impl<T> Default for Workers<T> {
    fn default() -> Self {
        Self { queue: Mutex::default(), is_closed: Lock::default() }
    }
}

impl<T: Send + 'static> Workers<T> {
    /// The queue, unless it is closed. `spawn` starts the threads of a new one.
    pub fn queue(
        &self,
        capacity: usize,
        spawn: impl FnOnce(&Arc<Queue<T>>) -> Result<()>,
    ) -> Result<Option<Arc<Queue<T>>>> {
        let running = || self.queue.lock().clone().filter(|queue| queue.generation == generation());
        if let found @ Some(_) = running() {
            return Ok(found);
        }
        // Forks are counted once there is a pool.
        cpu::threads();
        join_leaving();
        let is_closed = self.is_closed.lock();
        if !*is_closed && running().is_none() {
            let (sender, waiting) = crossbeam_channel::unbounded();
            let handshake = Handshake::new(sender, capacity);
            let queue = Arc::new(Queue { generation: generation(), handshake, waiting });
            spawn(&queue).inspect_err(|_| queue.stop(true))?;
            // A parent's queue may be in any state, and is not touched.
            mem::forget(self.queue.lock().replace(queue));
        }
        Ok(running())
    }

    /// Refuses requests from here on, and ends the threads once they have finished those accepted.
    pub fn close(&self) {
        if mem::replace(&mut *self.is_closed.lock(), true) {
            return;
        }
        let queue = self.queue.lock().take();
        match queue {
            Some(queue) if queue.generation == generation() => queue.stop(!in_callback()),
            parents => mem::forget(parents),
        }
        join_leaving();
    }
}
