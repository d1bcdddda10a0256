//! All that is one caller's own in a run, and is kept for the next.

#![expect(unsafe_code, reason = "keeps the addresses of a plan's operands between runs")]

use std::sync::{Arc, Weak};

use super::cache::Entry;
use super::program::Program;
use super::wiring::ResultId;
use crate::backend::{Backend, Stream};
use crate::error::Result;
use crate::plan::{Allocator, Arena, Input, Output, Plan, SharedArena};
use crate::tensor::{DType, Shape, Tensor};

/// Is given the element type, the shape and the elements of an output as soon as it is complete.
pub type Listener = Arc<dyn Fn(DType, &[usize], &[u8]) + Send + Sync>;

/// A stream for each backend that a workspace has met.
pub(super) type Streams = Vec<(Arc<dyn Backend>, Box<dyn Stream>)>;

/// The operands and the memory of one run at a time, and the results of the last.
#[derive(Default)]
pub struct Workspace {
    pub(super) inputs: Vec<Input>,
    /// Those beyond the end are unbound.
    pub(super) outputs: Vec<Output>,
    /// Each with the index of its output.
    pub listeners: Vec<(usize, Listener)>,
    pub(super) arena: Arena,
    /// The arena that the last run took in place of that one.
    pub(super) shared: Weak<SharedArena>,
    pub(super) streams: Streams,
    pub(super) state: State,
    /// Whether the last run was one plan that went straight to the caller's buffers, and no operand
    /// has changed since. To repeat it without any checks halves the time of a very small model.
    pub(super) is_repeatable: bool,
}

impl Workspace {
    /// The inputs of the next run.
    pub fn inputs(&self) -> &[Input] {
        &self.inputs
    }

    /// Where its outputs go.
    pub fn outputs(&self) -> &[Output] {
        &self.outputs
    }

    /// The inputs and the outputs, for changing them.
    #[inline]
    pub fn operands(&mut self) -> (&mut Vec<Input>, &mut Vec<Output>) {
        self.is_repeatable = false;
        (&mut self.inputs, &mut self.outputs)
    }

    /// Whether the last run wrote each output in place, and no operand has changed since.
    pub fn is_repeatable(&self) -> bool {
        self.is_repeatable
    }

    fn result_id(&self, output: usize) -> Option<ResultId> {
        self.state.outputs.get(output).copied().filter(|id| id.block < self.state.done)
    }

    /// The shape that the last run gave an output, if that run succeeded.
    pub fn result_shape(&self, output: usize) -> Option<&[usize]> {
        let id = self.result_id(output)?;
        self.state.delivered(id).or_else(|| Some(self.state.tensor(id).shape()))
    }

    /// An output that the last run left unbound, if that run succeeded.
    pub fn result(&self, output: usize) -> Option<&Tensor> {
        let id = self.result_id(output)?;
        self.state.delivered(id).is_none().then(|| self.state.tensor(id))
    }

    /// Has the next run write an unbound output to the memory of `spare`, and not to the last result's.
    pub fn recycle(&mut self, output: usize, spare: Tensor) {
        if let Some(ResultId { block, index }) = self.result_id(output) {
            self.state.blocks[block].results[index] = spare;
        }
    }

    /// An empty workspace, whose arena will come from the same allocator.
    #[must_use]
    pub fn fresh(&self) -> Self {
        let mut fresh = Self::default();
        fresh.arena.allocator.clone_from(&self.arena.allocator);
        fresh
    }

    /// Says where the arena's memory comes from, and gives back what it has.
    pub fn set_allocator(&mut self, allocator: Option<Allocator>) -> Result<()> {
        self.release_arena().map(|()| self.arena.allocator = allocator)
    }

    /// Gives back the working memory that the last run used. Its results stay.
    pub fn release_arena(&mut self) -> Result<()> {
        self.arena.release();
        self.streams.clear();
        // The caller's allocator is called with the turn, and without any lock.
        let shared = self.shared.upgrade();
        shared.map_or(Ok(()), |shared| shared.take_turn(&mut ()).map(|mut turn| turn.release()))
    }

    /// The bytes of the arena that the last run used.
    pub fn arena_size(&self) -> usize {
        let on_devices = self.streams.iter().map(|(_, stream)| stream.arena_size()).sum::<usize>();
        self.shared.upgrade().map_or(self.arena.size(), |shared| shared.size()) + on_devices
    }
}

/// The state of one program.
#[derive(Default)]
pub(super) struct State {
    /// Its id, or 0. With an `Option`, optimised code draws reports from Valgrind.
    pub program: u64,
    pub blocks: Vec<BlockState>,
    pub outputs: Vec<ResultId>,
    /// The number of blocks whose results can be read.
    pub done: usize,
    /// The part that may follow the last run.
    pub next_part: usize,
}

#[derive(Default)]
pub(super) struct BlockState {
    pub results: Vec<Tensor>,
    /// For each result in a loop, the one before it.
    pub spares: Vec<Tensor>,
    /// For each result of a segment, its shape if it went straight to the caller.
    pub delivered: Vec<Option<Shape>>,
    pub plan: Weak<Entry<Plan>>,
    /// The inputs and the outputs of that plan.
    pub read: Vec<*const [u8]>,
    pub written: Vec<*mut [u8]>,
    /// Memory for finding the buffers that overlap.
    pub extents: Vec<(*const [u8], Option<usize>)>,
    /// One for each branch of a node. Any other nested program uses the first.
    pub nested: Option<Box<[State; 2]>>,
    pub deferred: Weak<Entry<Program>>,
}

// SAFETY: the pointers are to the tensors and the caller's buffers that go with the workspace.
unsafe impl Send for BlockState {}
// SAFETY: as above; sharing the addresses gives no access to the memory.
unsafe impl Sync for BlockState {}

impl State {
    /// Forgets everything, unless the last run was of the same program.
    #[inline]
    pub fn meet(&mut self, program: u64, blocks: usize, outputs: impl FnOnce() -> Vec<ResultId>) {
        if self.program != program {
            let blocks = (0..blocks).map(|_| BlockState::default()).collect();
            *self = Self { program, blocks, outputs: outputs(), done: 0, next_part: 0 };
        }
    }

    pub fn tensor(&self, id: ResultId) -> &Tensor {
        &self.blocks[id.block].results[id.index]
    }

    /// The shape of a result that went straight to the caller, and so has no tensor.
    #[inline]
    pub fn delivered(&self, id: ResultId) -> Option<&[usize]> {
        self.blocks[id.block].delivered.get(id.index)?.as_deref()
    }
}

impl BlockState {
    /// Makes room for `count` results.
    #[inline]
    pub fn reserve(&mut self, count: usize) -> Result<()> {
        if self.results.len() != count {
            self.results.resize(count, Tensor::zeros(DType::U8, &[0])?);
            self.spares.clone_from(&self.results);
            self.delivered.resize(count, None);
        }
        Ok(())
    }
}
