//! A computation: a draft that is compiled on first use, or the first error in building it.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use super::config::Config;
use super::engine_cache::EngineCache;
use super::handle::{Handle, Object};
use super::model::{Model, Settings};
use super::shapes::Shapes;
use super::{Executor, GraphBuilder, Side, Value, process, stored};
use crate::error::{Error, Result, ensure, error, invalid};
use crate::graph::{Graph, ValueType};
use crate::ops::Training;
use crate::sys::{Lock, LockGuard, Mutex, OnceCell, this_thread, without_forks};

/// What an `odla_computation` stands for.
pub(crate) struct Computation {
    pub(super) handle: Handle,
    draft: Lock<GraphBuilder>,
    settings: Mutex<Settings>,
    model: OnceCell<Arc<Model>>,
    pub executor: Executor,
    failure: OnceCell<Error>,
    has_output: AtomicBool,
    /// Whether `odla_CreateExecutable` compiled it, after which it does not run.
    compile_only: AtomicBool,
    /// The first of the threads that created it to build into it, or 0.
    author: AtomicU64,
}

impl Object for Computation {
    const KIND: &str = "a computation";
}

impl Computation {
    pub(super) fn new(handle: Handle, config: Config) -> Arc<Self> {
        let cache = EngineCache::from_environment();
        Arc::new(Self {
            handle,
            draft: Lock::new(GraphBuilder::new(handle).selecting(&config.build.selection())),
            settings: Mutex::new(Settings { config, cache, ..Settings::default() }),
            executor: Executor::default(),
            model: OnceCell::new(),
            failure: OnceCell::new(),
            has_output: AtomicBool::new(false),
            compile_only: AtomicBool::new(false),
            author: AtomicU64::new(0),
        })
    }

    /// The computation behind a handle that we kept, if it still lives.
    pub(super) fn alive(handle: Handle) -> Option<Arc<Self>> {
        handle.find(&process::read().objects)
    }

    /// Whether `odla_CreateComputation` hands it out again.
    pub(super) fn is_fresh(&self) -> bool {
        !self.has_output.load(Ordering::Relaxed) && self.failure.get().is_none()
    }

    /// Whether it has run or been compiled, after which nothing changes it.
    pub(super) fn is_compiled(&self) -> bool {
        self.model.get().is_some()
    }

    /// Makes the calling thread the author, and says whether no other was.
    pub(super) fn claim(&self) -> bool {
        let me = this_thread();
        let claimed = self.author.compare_exchange(0, me, Ordering::Relaxed, Ordering::Relaxed);
        claimed.is_ok() || claimed == Err(me)
    }

    /// Returns the first error in building it, if there was one.
    pub fn check(&self) -> Result<()> {
        let again = |first: &Error| first.clone().within("the computation failed earlier");
        self.failure.get().map(again).map_or(Ok(()), Err)
    }

    /// Like [`Computation::check`], for one that may have been destroyed.
    pub(super) fn check_if_alive(handle: Handle) -> Result<()> {
        Self::alive(handle).map_or(Ok(()), |computation| computation.check())
    }

    /// The draft, for looking up its values and ports.
    pub fn draft(&self) -> LockGuard<'_, GraphBuilder> {
        self.draft.lock_or(|| {
            let cause = "another thread was building or compiling it when this process was forked";
            self.failure.get_or_init(|| error!(Failure, "{cause}"));
            GraphBuilder::new(self.handle)
        })
    }

    /// Adds to the graph. An error, once `describe` has named the call, fails the computation.
    pub(super) fn build<T>(
        &self,
        describe: impl Fn(Error) -> Error,
        body: impl FnOnce(&mut GraphBuilder) -> Result<T>,
    ) -> Result<T> {
        let mut draft = self.draft();
        self.check().and_then(|()| self.expect_open()).map_err(&describe)?;
        let built = body(&mut draft).map_err(|error| self.fail(&mut draft, describe(error)));
        self.has_output.store(draft.port_count(Side::Output) > 0, Ordering::Relaxed);
        built
    }

    fn fail(&self, draft: &mut GraphBuilder, error: Error) -> Error {
        draft.unlist();
        drop(draft.take_graph());
        self.failure.get_or_init(|| error).clone()
    }

    pub(super) fn expect_open(&self) -> Result<()> {
        match self.is_compiled() {
            true => Err(error!(Failure, "the computation has been compiled, and cannot change")),
            false => Ok(()),
        }
    }

    /// What its items and configuration have set so far.
    pub fn settings(&self) -> Settings {
        self.settings.lock().clone()
    }

    /// Changes the settings. Once the computation is compiled, only changing nothing is allowed.
    pub fn configure(&self, change: impl FnOnce(&mut Settings)) -> Result<()> {
        self.configure_with(&self.draft(), change)
    }

    /// Holding the draft keeps it from being compiled meanwhile.
    fn configure_with(&self, _: &GraphBuilder, change: impl FnOnce(&mut Settings)) -> Result<()> {
        let mut settings = self.settings.lock();
        let mut changed = settings.clone();
        change(&mut changed);
        if changed != *settings {
            self.expect_open()?;
        }
        // A key that is given its default still takes precedence over the file at the cache path.
        if !self.is_compiled() {
            *settings = changed;
        }
        Ok(())
    }

    /// Changes where its compiled form is kept. That changes no result, so it is never too late.
    pub fn set_cache(&self, change: impl FnOnce(&mut EngineCache)) {
        change(&mut self.settings.lock().cache);
    }

    /// Sets the keys of its configuration that `json` has.
    pub fn read_config(&self, json: &[u8]) -> Result<()> {
        let config = self.settings.lock().config.clone();
        let config = config.with(json)?.load_extensions(&config)?;
        let (mut draft, selection) = (self.draft(), config.build.selection());
        self.configure_with(&draft, |settings| settings.config = config)?;
        let is_open = self.failure.get().is_none() && !self.is_compiled();
        if is_open { draft.select(&selection) } else { Ok(()) }
    }

    /// Narrows the sizes that each dimension of an argument may have.
    pub fn limit(argument: &Value, sizes: &[RangeInclusive<usize>]) -> Result<()> {
        let place = argument.port(Side::Argument)?;
        let (id, ty, rank) = (&argument.id, &place.ty, sizes.len());
        ensure!(!ty.ranked || ty.rank() == rank, "{id} is {ty}, found a shape of rank {rank}");
        let computation = Self::alive(place.computation)
            .ok_or_else(|| invalid!("the computation of {id} was destroyed"))?;
        let mut draft = computation.draft();
        computation.expect_open()?;
        draft.limit(argument, sizes);
        Ok(())
    }

    /// The type that `shapes` imply for an output, if they are complete. It compiles nothing.
    pub(super) fn output_type(&self, output: &Value, shapes: &Shapes) -> Option<Result<ValueType>> {
        let draft = self.draft();
        match (self.check(), self.model.get()) {
            (Err(error), _) => Some(Err(error)),
            (_, Some(model)) => model.output_type(output, shapes),
            _ => shapes.imply(&draft.builder, &draft.signature(), output),
        }
    }

    /// The graph as it was built or, once that is gone, as it was compiled. Weights are shared.
    pub fn graph(&self) -> Result<Graph> {
        let draft = self.draft();
        if let Some(model) = self.model.get() {
            return model.graph().map(Arc::unwrap_or_clone);
        }
        self.check()?;
        draft.expect_whole().map(|()| Graph::clone(&draft.builder))
    }

    /// Calls `read` while no training step can change the variables.
    pub fn between_steps<T>(&self, read: impl FnOnce() -> T) -> T {
        let _paused = self.model.get().and_then(|model| Some(model.trainer.as_ref()?.pause()));
        read()
    }

    /// The compiled form. The first call compiles it, while other threads wait.
    pub fn model(&self) -> Result<&Arc<Model>> {
        if let Some(model) = self.model.get() {
            return Ok(model);
        }
        let mut draft = self.draft();
        if let Some(model) = self.model.get() {
            return Ok(model);
        }
        self.check()?;
        draft.settle_outputs().and_then(|()| draft.expect_whole())?;
        // The arguments that only the updates read must not be dropped.
        Training::seal(&mut draft.builder)?;
        // Compiling consumes the graph, so there is no second try, not even after a panic.
        let (graph, signature) = draft.take_selected();
        let settings = self.settings.lock().clone();
        match super::catching(|| Model::compile(graph, signature, &self.complete(&settings)?)) {
            // A child that finds the model finds the draft whole too.
            Ok(model) => without_forks(|| {
                let model = self.model.get_or_init(|| model);
                drop(draft);
                Ok(model)
            }),
            Err(error) => Err(self.fail(&mut draft, error)),
        }
    }

    /// The settings, with those of odla_popart's keys in the file at the cache path that they lack.
    fn complete(&self, settings: &Settings) -> Result<Settings> {
        let file = settings.cache.file.as_ref().filter(|_| !self.is_compile_only());
        // What is wrong with the file is told when its program is looked for.
        match file.and_then(|path| stored::config_of(path).ok()) {
            Some(base) => Ok(Settings { config: settings.config.over(&base)?, ..settings.clone() }),
            None => Ok(settings.clone()),
        }
    }

    pub(super) fn is_compile_only(&self) -> bool {
        self.compile_only.load(Ordering::Relaxed)
    }

    /// Compiles it, never to be run unless it was compiled before, and stores it at the cache path.
    pub fn export(&self) -> Result<&Arc<Model>> {
        self.compile_only.fetch_or(!self.is_compiled(), Ordering::Relaxed);
        // One that is not whole yet can still be finished, and run.
        let model =
            self.model().inspect_err(|_| self.compile_only.store(false, Ordering::Relaxed))?;
        let path = self.settings.lock().cache.file.clone();
        path.map_or(Ok(()), |path| model.image()?.write_file(&path)).map(|()| model)
    }

    /// Makes its values stale and its ids unknown. Accepted requests go on to their end.
    pub(super) fn retire(&self) {
        self.executor.shut_down();
        *self.draft() = GraphBuilder::new(self.handle);
    }
}
