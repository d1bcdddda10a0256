//! The working memory of runs: a context's own, or one that several programs take turns in.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, mem};

use super::Watcher;
use super::swap::SwapFile;
use crate::error::{Result, error};
use crate::sys::{Condvar, Mutex, generation, this_thread};
use crate::tensor::Buffer;

/// Bytes that start at a multiple of [`Arena::ALIGNMENT`], and are freed when this is dropped.
pub type Block = Box<dyn DerefMut<Target = [u8]> + Send + Sync>;

/// Gives a block of the size that it is asked for, which is never 0.
pub type Allocator = Arc<dyn Fn(usize) -> Result<Block> + Send + Sync>;

/// The working memory of one run at a time. It grows to the largest plan that it has served.
#[derive(Default)]
pub struct Arena {
    /// Where its next memory comes from, if not from the system.
    pub allocator: Option<Allocator>,
    block: Option<Block>,
    swap: SwapFile,
}

impl Arena {
    /// Values start on a cache line, and where the kernels of a TVM module can use them in place.
    pub const ALIGNMENT: usize = 128;

    /// The bytes that it holds.
    pub fn size(&self) -> usize {
        self.block.as_ref().map_or(0, |block| block.len())
    }

    /// Gives back its memory and its swap file.
    pub fn release(&mut self) {
        (self.block, self.swap) = Default::default();
    }

    pub(super) fn reserve(&mut self, size: usize) -> Result<(&mut [u8], &mut SwapFile)> {
        if self.block.is_none() || self.size() < size {
            // The old memory goes before the new comes.
            self.block = None;
            self.block = Some(match &self.allocator {
                Some(allocate) if size > 0 => allocate(size)?,
                _ => Box::new(Buffer::<u8>::zeroed(size)?),
            });
        }
        let block = self.block.as_mut().map(|block| &mut block[..size]);
        Ok((block.unwrap_or_default(), &mut self.swap))
    }
}

impl fmt::Debug for Arena {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Arena[{}]", self.size())
    }
}

/// An arena in which runs take turns, in the order in which they come.
#[derive(Default)]
pub struct SharedArena {
    queue: Mutex<Queue>,
    has_moved: Condvar,
}

#[derive(Default)]
struct Queue {
    /// Empty while a thread has it.
    arena: Arena,
    /// The bytes that it held after the last turn.
    size: usize,
    /// It is the turn of the first.
    threads: VecDeque<u64>,
    /// The process that they are threads of.
    generation: usize,
}

impl SharedArena {
    /// How often a run that waits asks whether it is still wanted.
    const PATIENCE: Duration = Duration::from_millis(2);

    /// The bytes that it held after the last turn.
    pub fn size(&self) -> usize {
        self.queue.lock().size
    }

    /// Waits for the arena, for as long as `watcher` allows.
    pub fn take_turn(&self, watcher: &mut dyn Watcher) -> Result<Turn<'_>> {
        let (me, mut queue) = (this_thread(), self.queue.lock());
        if mem::replace(&mut queue.generation, generation()) != generation() {
            queue.threads.clear();
        }
        if queue.threads.contains(&me) {
            return Err(error!(
                Failure,
                "the shared arena is held by the run that is calling back"
            ));
        }
        queue.threads.push_back(me);
        while queue.threads.front() != Some(&me) {
            drop(queue);
            let is_wanted = watcher.before(None);
            queue = self.queue.lock();
            if let Err(error) = is_wanted {
                self.leave(&mut queue);
                return Err(error);
            }
            let must_wait = |queue: &Queue| queue.threads.front() != Some(&me);
            queue = self.has_moved.wait_while(queue, Self::PATIENCE, must_wait);
        }
        Ok(Turn { arena: mem::take(&mut queue.arena), shared: self })
    }

    /// Takes the calling thread out of the queue.
    fn leave(&self, queue: &mut Queue) {
        let me = this_thread();
        queue.threads.retain(|&thread| thread != me);
        if !queue.threads.is_empty() {
            self.has_moved.notify_all();
        }
    }
}

/// The same for all, since no plan depends on which arena it runs in.
impl fmt::Debug for SharedArena {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SharedArena")
    }
}

/// One run's use of a [`SharedArena`], to whose arena it dereferences.
pub struct Turn<'a> {
    arena: Arena,
    shared: &'a SharedArena,
}

impl Deref for Turn<'_> {
    type Target = Arena;

    fn deref(&self) -> &Arena {
        &self.arena
    }
}

impl DerefMut for Turn<'_> {
    fn deref_mut(&mut self) -> &mut Arena {
        &mut self.arena
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut queue = self.shared.queue.lock();
        mem::swap(&mut queue.arena, &mut self.arena);
        queue.size = queue.arena.size();
        self.shared.leave(&mut queue);
    }
}
