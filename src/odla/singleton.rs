//! The current computation, which operator calls act on since they name none.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use crossbeam_utils::atomic::AtomicCell;

use super::builder::GraphBuilder;
use super::computation::Computation;
use super::config::{Config, Selection};
use super::handle::Handle;
use super::names;
use super::value::{Source, Value};
use crate::error::{Error, Result, catching, error, invalid};
use crate::graph::Graph;
use crate::session::{Id, Side};
use crate::tensor::{DType, SparePages, Tensor};

/// The most memory that a thread keeps between calls in interpret mode.
const SPARE_BYTES: usize = 32 << 20;

static CURRENT: AtomicCell<Handle> = AtomicCell::new(Handle(0));

thread_local! {
    /// The computation that this thread last created, loaded or activated.
    static ACTIVE: Cell<Handle> = const { Cell::new(Handle(0)) };
    /// The computation that this thread last created, perhaps together with other threads.
    static CREATED: Cell<Handle> = const { Cell::new(Handle(0)) };
    /// A computation that this thread created and tried to build, but another thread built.
    static LOST: Cell<Handle> = const { Cell::new(Handle(0)) };
    /// In interpret mode, an `If` or a loop that has begun, which is evaluated when it ends.
    static UNFINISHED: Cell<Option<Box<GraphBuilder>>> = const { Cell::new(None) };
    /// What earlier calls in that mode have freed. New pages take as long as a simple operator.
    static SPARE: Cell<SparePages> = Cell::default();
}

/// The current computation if nothing has come of it yet, or else a new one that becomes current.
pub fn create() -> Result<Handle> {
    let config = Config::from_environment()?;
    let mut current = CURRENT.load();
    if !(config.singleton() && current.find().is_some_and(|own: Arc<Computation>| own.is_fresh())) {
        let new = Computation::create(config);
        if CURRENT.compare_exchange(current, new).is_err() {
            new.close();
            return create();
        }
        current = new;
    }
    ACTIVE.set(current);
    CREATED.set(current);
    Ok(current)
}

/// Makes the graph that `read` gives a new computation, which becomes current.
pub fn load(read: impl FnOnce() -> Result<Graph>) -> Result<Handle> {
    let handle = adopt(read)?;
    activate(handle).map(|()| handle)
}

/// Like [`load`], and leaves the current computation as it is.
pub fn adopt(read: impl FnOnce() -> Result<Graph>) -> Result<Handle> {
    // The configuration comes first, since the model may need the extensions that it loads.
    let config = Config::from_environment()?;
    let graph = read()?;
    let handle = Computation::create(config);
    let adopted = handle.get::<Computation>()?.build(|error| error, |builder| builder.adopt(graph));
    adopted.map(|()| handle).inspect_err(|_| drop(destroy(handle)))
}

/// Makes a computation current.
pub fn activate(handle: Handle) -> Result<()> {
    handle.get::<Computation>()?;
    CURRENT.store(handle);
    ACTIVE.set(handle);
    Ok(())
}

/// Destroys a computation. If it was current, none is.
pub fn destroy(handle: Handle) -> Result<()> {
    handle.take::<Computation>().map(|computation| computation.retire())
}

/// The computation that the calling thread acts on.
pub(super) fn current() -> Option<Arc<Computation>> {
    ACTIVE.get().find().or_else(|| CURRENT.load().find())
}

/// The computation that the calling thread wants to run.
pub fn runnable(handle: Handle) -> Result<Arc<Computation>> {
    let computation = compilable(handle)?;
    let advice = "launch the executable, or build the computation again";
    match computation.is_compile_only.load(Ordering::Relaxed) {
        true => Err(error!(Failure, "odla_CreateExecutable made it compile-only: {advice}")),
        false => Ok(computation),
    }
}

/// The computation that the calling thread wants to compile.
pub fn compilable(handle: Handle) -> Result<Arc<Computation>> {
    let computation = handle.get::<Computation>()?;
    if LOST.get() == handle { Err(contested()) } else { Ok(computation) }
}

fn contested() -> Error {
    error!(
        Failure,
        "two threads created the same computation, and both built into it: build one model at a \
         time, or set \"singleton\": false in the configuration"
    )
}

/// Carries out a call that builds: on the current computation, or at once if that takes no more.
///
/// `describe` names the call in an error.
pub fn build<T>(
    describe: impl Fn(Error) -> Error,
    body: impl FnOnce(&mut GraphBuilder) -> Result<T>,
) -> Result<T> {
    let (mut body, mut built) = (Some(body), None);
    build_with(&describe, &mut |builder| {
        built = body.take().map(|body| body(builder)).transpose()?;
        Ok(())
    })?;
    Ok(built.expect("a call that succeeds has run its body"))
}

/// The work of [`build`], which is compiled once and not for each of a hundred entry points.
fn build_with(
    describe: &dyn Fn(Error) -> Error,
    body: &mut dyn FnMut(&mut GraphBuilder) -> Result<()>,
) -> Result<()> {
    let body = |builder: &mut GraphBuilder| catching(|| body(builder));
    match current() {
        Some(computation) if CREATED.get() == computation.handle && !computation.claim() => {
            // If the other thread has run it already, only this thread can still be told.
            LOST.set(computation.handle);
            match computation.is_closed() {
                true => Err(describe(contested())),
                false => computation.build(describe, |_| Err(contested())),
            }
        }
        Some(computation) if !computation.is_closed() => computation.build(describe, body),
        _ => interpret(body).map_err(describe),
    }
}

/// Interpret mode: with no computation to add to, each call is compiled and run at once. An error
/// abandons any open `If` or loop.
fn interpret<T>(body: impl FnOnce(&mut GraphBuilder) -> Result<T>) -> Result<T> {
    let new = || Box::new(GraphBuilder::new(Handle::default(), Selection::default()));
    let mut builder = UNFINISHED.try_with(Cell::take).ok().flatten().unwrap_or_else(new);
    let mut spare = SPARE.try_with(Cell::take).unwrap_or_default();
    let result = spare.recycle(SPARE_BYTES, || body(&mut builder));
    let _ = SPARE.try_with(|kept| kept.set(spare));
    let result = result?;
    if !builder.scopes.is_empty() {
        let _ = UNFINISHED.try_with(|unfinished| unfinished.set(Some(builder)));
    }
    Ok(result)
}

/// Whether the calling thread's operator calls go to a computation that has failed.
pub fn has_failed() -> bool {
    current().is_some_and(|computation| computation.check().is_err())
}

/// A value of zeros that belongs to no computation.
pub fn create_value(dtype: DType, shape: &[usize], id: &Id) -> Result<Handle> {
    Ok(names::define(id, Tensor::zeros(dtype, shape)?, Source::Caller))
}

/// The value with this id: first of those that calls act on, then of the others.
pub fn find_value(id: &Id) -> Result<Handle> {
    let current = current();
    let is_building = current.as_ref().is_some_and(|computation| !computation.is_closed());
    let in_graph =
        current.and_then(|computation| computation.builder().by_id.get(&id.owned()).copied());
    let mut candidates = [names::find(id), in_graph];
    if is_building {
        candidates.reverse();
    }
    let alive = candidates.into_iter().flatten().find(|handle| handle.find::<Value>().is_some());
    alive.ok_or_else(|| invalid!("no value has the id {id}"))
}

/// Makes a value's handle stale, and frees its data. Ports and variables are kept.
pub fn release_value(handle: Handle) -> Result<()> {
    let value = handle.get::<Value>()?;
    if !value.is(Side::Argument) && !value.is(Side::Output) && value.variable.get().is_none() {
        handle.close();
        names::forget(&value.id, handle);
    }
    Ok(())
}
