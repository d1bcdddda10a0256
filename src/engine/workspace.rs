//! What a program keeps between runs, for one caller at a time.

use std::sync::{Arc, Weak};

use super::control::ControlState;
use super::listeners::{Listener, Listeners};
use super::segment::SegmentState;
use super::shortcut::Shortcut;
use super::stages::ResultId;
use crate::error::Result;
use crate::plan::{Allocator, Arena, SharedArena, Turn, Watcher};
use crate::tensor::{DType, Tensor};

/// The memory of one run at a time, which keeps the results of the last.
#[derive(Debug, Default)]
pub struct Workspace {
    pub(super) arena: Arena,
    /// The arena that the last run took in place of that one.
    shared: Weak<SharedArena>,
    pub(super) state: State,
    /// Empty unless the last run succeeded. The outputs of parts that have yet to run are none.
    pub(super) outputs: Vec<Option<ResultId>>,
    pub(super) listeners: Listeners,
}

impl Workspace {
    /// Whatever is about to change the results comes here first.
    pub(super) fn forget_outputs(&mut self) {
        self.outputs.clear();
        self.state.shortcut.close();
    }

    /// The shape that the last run gave an output, if that run succeeded.
    pub fn output_shape(&self, output: usize) -> Option<&[usize]> {
        let result = (*self.outputs.get(output)?)?;
        self.state.delivered_shape(result).or_else(|| Some(self.state.tensor(result).shape()))
    }

    /// An output that the last run left unbound, if that run succeeded.
    pub fn output(&self, output: usize) -> Option<&Tensor> {
        let result = (*self.outputs.get(output)?)?;
        self.state.delivered_shape(result).is_none().then(|| self.state.tensor(result))
    }

    /// Makes room for `count` outputs that are computed elsewhere, in the memory of the last such.
    pub(super) fn foreign_outputs(&mut self, count: usize) -> Result<&mut [Tensor]> {
        const NO_PROGRAM: u64 = u64::MAX;
        self.state.prepare(NO_PROGRAM, 1);
        self.forget_outputs();
        self.outputs.extend((0..count).map(|index| Some(ResultId { stage: 0, index })));
        let results = &mut self.state.stages[0].results;
        if results.len() != count {
            results.resize(count, Tensor::zeros(DType::U8, &[0])?);
        }
        Ok(results)
    }

    /// Says who is told of which output in the next runs.
    #[inline]
    pub fn listen(&mut self, listeners: impl IntoIterator<Item = (usize, Listener)>) {
        self.listeners.0.clear();
        self.listeners.0.extend(listeners);
    }

    /// An empty workspace, whose arena will come from the same allocator.
    #[must_use]
    pub fn fresh(&self) -> Self {
        let mut fresh = Self::default();
        fresh.arena.allocator.clone_from(&self.arena.allocator);
        fresh
    }

    /// Waits for a shared arena, if the next run is to use one.
    #[inline]
    pub(super) fn take_turn<'a>(
        &mut self,
        shared: Option<&'a Arc<SharedArena>>,
        watcher: &mut dyn Watcher,
    ) -> Result<Option<Turn<'a>>> {
        let Some(shared) = shared else { return Ok(None) };
        self.shared = Arc::downgrade(shared);
        let mut turn = shared.take_turn(watcher)?;
        turn.allocator.clone_from(&self.arena.allocator);
        Ok(Some(turn))
    }

    /// Says where the arena's memory comes from, and gives back what it has.
    pub fn set_allocator(&mut self, allocator: Option<Allocator>) -> Result<()> {
        self.release_arena()?;
        self.arena.allocator = allocator;
        Ok(())
    }

    /// Gives back the memory of the arena that the last run used. Its results stay.
    pub fn release_arena(&mut self) -> Result<()> {
        self.arena.release();
        if let Some(shared) = self.shared.upgrade() {
            // The caller's allocator is called with the turn, and without any lock.
            shared.take_turn(&mut ())?.release();
        }
        Ok(())
    }

    /// The bytes of the arena that the last run used.
    pub fn arena_size(&self) -> usize {
        self.shared.upgrade().map_or(self.arena.size(), |shared| shared.size())
    }
}

/// The state of each stage of one program.
#[derive(Debug, Default)]
pub struct State {
    /// Its id, or 0 before any run. With an `Option`, optimised code draws reports from Valgrind.
    program: u64,
    pub stages: Vec<StageState>,
    /// The part that may follow the last run, if the program has parts.
    pub next_part: usize,
    pub shortcut: Shortcut,
}

#[derive(Debug, Default)]
pub struct StageState {
    pub results: Vec<Tensor>,
    pub segment: SegmentState,
    pub control: Option<ControlState>,
}

impl State {
    /// Whether it was last prepared for this program.
    pub fn is_of(&self, program: u64) -> bool {
        self.program == program
    }

    /// Forgets everything, unless the last run was of the same program.
    #[inline]
    pub fn prepare(&mut self, program: u64, stages: usize) {
        if std::mem::replace(&mut self.program, program) != program {
            self.stages = (0..stages).map(|_| StageState::default()).collect();
            self.next_part = 0;
        }
    }

    /// The part of `program` that may run next.
    pub fn next_part(&self, program: u64) -> usize {
        if self.is_of(program) { self.next_part } else { 0 }
    }

    pub fn tensor(&self, result: ResultId) -> &Tensor {
        &self.stages[result.stage].results[result.index]
    }

    /// The shape of a result that went straight to the caller, and so has no tensor.
    #[inline]
    pub fn delivered_shape(&self, result: ResultId) -> Option<&[usize]> {
        self.stages[result.stage].segment.delivered_shape(result.index)
    }
}
