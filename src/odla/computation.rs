//! A computation: a graph that is compiled on first use, or the first error in building it.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::builder::GraphBuilder;
use super::compiled::{Compiled, Settings};
use super::config::Config;
use super::device::Device;
use super::engine_cache::EngineCache;
use super::handle::{Handle, Object};
use super::stored;
use super::value::Value;
use crate::backend::DeviceName;
use crate::error::{Error, Result, catching, ensure, error};
use crate::graph::Graph;
use crate::ops::Training;
use crate::passes::{SourceWeights, knows_training};
use crate::session::{Model, Side, Variant};
use crate::sys::{Lock, LockGuard, Mutex, OnceCell, this_thread, without_forks};

/// What an `odla_computation` stands for.
#[derive(Default)]
pub struct Computation {
    pub(super) handle: Handle,
    builder: Lock<GraphBuilder>,
    settings: Mutex<Settings>,
    /// What it runs itself. The graph is gone once there is one.
    pub compiled: OnceCell<Compiled>,
    /// Until then, what it was last compiled to for an executable, if its outputs are still those.
    latest: Mutex<Option<Compiled>>,
    /// Whether it has been compiled at all, after which only its outputs can change.
    is_closed: AtomicBool,
    failure: OnceCell<Error>,
    has_output: AtomicBool,
    /// Whether `odla_CreateExecutable` compiled it, after which it does not run.
    pub(super) is_compile_only: AtomicBool,
    /// The first of the threads that created it to build into it, or 0.
    author: AtomicU64,
}

impl Object for Computation {
    const KIND: &str = "a computation";
}

impl Computation {
    pub(super) fn create(config: Config) -> Handle {
        let cache = EngineCache::from_environment();
        Handle::cyclic(|handle| {
            let builder = Lock::new(GraphBuilder::new(handle, config.build.selection()));
            let settings = Mutex::new(Settings { config, cache, ..Settings::default() });
            Arc::new(Self { handle, builder, settings, ..Self::default() })
        })
    }

    /// Whether `odla_CreateComputation` hands it out again.
    pub(super) fn is_fresh(&self) -> bool {
        !self.has_output.load(Relaxed) && self.failure.get().is_none()
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }

    /// Makes the calling thread the author, and says whether no other was.
    pub(super) fn claim(&self) -> bool {
        let claimed = self.author.compare_exchange(0, this_thread(), Relaxed, Relaxed);
        claimed.is_ok() || claimed == Err(this_thread())
    }

    /// Returns the first error in building it, if there was one.
    pub fn check(&self) -> Result<()> {
        let again = |first: &Error| first.clone().within("the computation failed earlier");
        self.failure.get().map(again).map_or(Ok(()), Err)
    }

    /// Like [`Computation::check`], for one that may have been destroyed.
    pub(super) fn check_if_alive(handle: Handle) -> Result<()> {
        handle.find::<Self>().map_or(Ok(()), |computation| computation.check())
    }

    /// Its values and ports. Holding this keeps it from being compiled.
    pub fn builder(&self) -> LockGuard<'_, GraphBuilder> {
        self.builder.lock_or(|| {
            let cause = "another thread was building or compiling it when this process was forked";
            self.failure.get_or_init(|| error!(Failure, "{cause}"));
            GraphBuilder::default()
        })
    }

    /// Like [`Computation::builder`], if the graph can still be changed.
    pub fn open(&self) -> Result<LockGuard<'_, GraphBuilder>> {
        let builder = self.builder();
        self.check()?;
        if self.is_closed() { Err(closed()) } else { Ok(builder) }
    }

    /// Adds to the graph. An error, once `describe` has named the call, fails the computation.
    pub(super) fn build<T>(
        &self,
        describe: impl Fn(Error) -> Error,
        body: impl FnOnce(&mut GraphBuilder) -> Result<T>,
    ) -> Result<T> {
        let mut builder = self.open().map_err(&describe)?;
        let built = body(&mut builder).map_err(|error| self.fail(&mut builder, describe(error)));
        self.has_output.store(!builder.handles(Side::Output).is_empty(), Relaxed);
        built
    }

    fn fail(&self, builder: &mut GraphBuilder, error: Error) -> Error {
        builder.abandon();
        self.failure.get_or_init(|| error).clone()
    }

    /// What its items and configuration have set so far.
    pub fn settings(&self) -> Settings {
        self.settings.lock().clone()
    }

    /// Changes the settings, or nothing. Of one that has been compiled, only the outputs can change,
    /// and only until it is run or asked about.
    pub fn configure(&self, change: impl FnOnce(&mut Settings)) -> Result<()> {
        let (mut builder, mut settings) = (self.builder(), self.settings.lock());
        let mut changed = settings.clone();
        change(&mut changed);
        let (selection, mut rest) = (changed.config.build.selection(), changed.clone());
        if self.compiled.get().is_none() {
            rest.config.build.select_as(&settings.config.build);
        }
        if self.is_closed() && rest != *settings {
            return Err(closed());
        }
        let is_new = selection != settings.config.build.selection();
        *settings = changed;
        drop(settings);
        let _outdated = self.latest.lock().take_if(|_| is_new);
        if is_new && self.failure.get().is_none() { builder.select(selection) } else { Ok(()) }
    }

    /// Changes where its compiled form is kept. That changes no result, so it is never too late.
    pub fn set_cache(&self, change: impl FnOnce(&mut EngineCache)) {
        change(&mut self.settings.lock().cache);
    }

    /// Sets the keys of its configuration that `json` has. Only a `trusted` one can name extensions.
    pub fn read_config(&self, json: &[u8], trusted: bool) -> Result<()> {
        let earlier = self.settings().config;
        let config = earlier.with(json)?.load_extensions(&earlier, trusted)?;
        self.configure(|settings| settings.config = config)
    }

    /// Narrows the sizes that each dimension of an argument may have.
    pub fn limit(argument: &Value, sizes: &[RangeInclusive<usize>]) -> Result<()> {
        let place = argument.port(Side::Argument)?;
        let (id, ty, rank) = (&argument.id, &place.ty, sizes.len());
        ensure!(!ty.ranked || ty.rank() == rank, "{id} is {ty}, found a shape of rank {rank}");
        let computation = place.computation.find::<Self>().ok_or_else(closed)?;
        computation.open().map(|mut builder| builder.limit(argument, sizes))
    }

    /// Its model, if it has been compiled for its present outputs.
    pub fn model(&self) -> Option<Arc<Model>> {
        let own = self.compiled.get().map(|compiled| compiled.model().clone());
        own.or_else(|| Some(self.latest.lock().as_ref()?.model().clone()))
    }

    /// The graph as it was built or, once it is compiled, as that left it. Weights are shared.
    pub fn graph(&self) -> Result<Graph> {
        let builder = self.builder();
        let mut graph = match self.model() {
            Some(model) => Arc::unwrap_or_clone(model.program.graph()?),
            None => self
                .check()
                .and_then(|()| builder.expect_whole())
                .map(|()| Graph::clone(&builder.graph))?,
        };
        graph.annotations.metadata = builder.metadata.clone();
        Ok(graph)
    }

    /// What it runs. The first call compiles it, while other threads wait, for `device` if that is given.
    #[inline]
    pub fn compiled(&self, device: Option<DeviceName>) -> Result<&Compiled> {
        if let Some(compiled) = self.compiled.get() {
            return compiled.expect_device(device);
        }
        let mut builder = self.builder();
        if self.compiled.get().is_none() {
            let compiled = self.compile(&mut builder, false, device)?;
            // A child that finds it finds the builder whole too.
            without_forks(|| {
                self.compiled.get_or_init(|| compiled);
                drop(builder);
            });
        }
        self.compiled(device)
    }

    /// Compiles it for an executable. It keeps its graph, for any other outputs that are asked for.
    pub fn compile_apart(&self, device: Option<DeviceName>) -> Result<Compiled> {
        let mut builder = self.builder();
        // The handles of variables point into one compiled graph.
        if self.compiled.get().is_some() || knows_training(&builder.graph) {
            drop(builder);
            return self.compiled(device).cloned();
        }
        self.compile(&mut builder, true, device)
    }

    fn compile(
        &self,
        builder: &mut GraphBuilder,
        keeps_graph: bool,
        device: Option<DeviceName>,
    ) -> Result<Compiled> {
        let latest = self.latest.lock().take().filter(|own| own.expect_device(device).is_ok());
        let compiled =
            latest.map_or_else(|| self.compile_anew(builder, keeps_graph, device), Ok)?;
        self.is_closed.store(true, Relaxed);
        match keeps_graph {
            true => *self.latest.lock() = Some(compiled.clone()),
            false => drop(builder.take_graph()),
        }
        Ok(compiled)
    }

    fn compile_anew(
        &self,
        builder: &mut GraphBuilder,
        keeps_graph: bool,
        device: Option<DeviceName>,
    ) -> Result<Compiled> {
        self.check().and_then(|()| builder.settle_outputs())?;
        // The arguments that only the updates read must not be dropped.
        Training::seal(&mut builder.graph)?;
        let mut weights = (keeps_graph || self.is_closed()).then(SourceWeights::default);
        // Compiling may consume the graph, so there is no second try, not even after a panic.
        let compiled = catching(|| {
            let (reloadable, settings) =
                (builder.reloadable.clone(), self.complete_settings(device)?);
            let (graph, signature) = builder.selected(weights.as_mut())?;
            let compiled =
                Compiled::new(graph, signature, settings.clone(), weights.map(Arc::new))?;
            if let Some(file) = reloadable {
                let compile = move |replaced: &_| {
                    catching(|| Self::variant(file.graph_with(replaced)?, &settings))
                };
                compiled.model().compile_variants_with(Box::new(compile));
            }
            Ok(compiled)
        });
        compiled.map_err(|error| self.fail(builder, error))
    }

    /// Compiles another graph of the same file, which takes the place of none in any cache or file.
    fn variant(graph: Graph, settings: &Settings) -> Result<Variant> {
        let config = settings.config.clone().without_saving();
        let settings = Settings { config, cache: EngineCache::default(), ..settings.clone() };
        let own = Self::create(settings.config.clone()).take::<Self>()?;
        *own.settings.lock() = settings;
        own.build(|error| error, |builder| builder.adopt(graph))?;
        let model = own.compiled(None)?.model();
        Ok((model.signature.clone(), model.program.clone()))
    }

    /// The settings, with those of odla_popart's keys in the file at the cache path that they lack.
    fn complete_settings(&self, device: Option<DeviceName>) -> Result<Settings> {
        let mut settings = self.settings();
        let file = settings.cache.file.as_ref().filter(|_| !self.is_compile_only.load(Relaxed));
        // What is wrong with the file is told when its program is looked for.
        if let Some(base) = file.and_then(|path| stored::config_of(path).ok()) {
            settings.config = settings.config.over(&base)?;
        }
        if let Some(device) = Device::chosen(device, &settings.config) {
            settings.config = settings.config.on(device)?;
        }
        Ok(settings)
    }

    /// Compiles it, never to be run unless it was compiled before, and stores it at the cache path.
    pub fn export(&self) -> Result<&Compiled> {
        self.is_compile_only.fetch_or(!self.is_closed(), Relaxed);
        // One that is not whole yet can still be finished, and run.
        let compiled =
            self.compiled(None).inspect_err(|_| self.is_compile_only.store(false, Relaxed))?;
        let path = self.settings().cache.file;
        path.map_or(Ok(()), |path| compiled.image()?.write_file(&path)).map(|()| compiled)
    }

    /// Makes its values stale and its ids unknown. Accepted requests go on to their end.
    pub(super) fn retire(&self) {
        self.compiled.get().inspect(|compiled| compiled.executor.shut_down());
        *self.builder() = GraphBuilder::default();
    }
}

fn closed() -> Error {
    error!(Failure, "the computation has been compiled, and cannot change")
}
