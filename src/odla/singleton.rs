//! The current computation, which operator calls act on since they name none.

use std::cell::Cell;
use std::sync::Arc;

use super::config::Config;
use super::value::Source;
use super::{Computation, GraphBuilder, Handle, Id, Side, Value, catching, interpreter, process};
use crate::error::{Error, Result, error, invalid};
use crate::graph::Graph;
use crate::tensor::{DType, Tensor};

thread_local! {
    /// The computation that this thread last created, loaded or activated.
    static ACTIVE: Cell<Handle> = const { Cell::new(Handle(0)) };
    /// The computation that this thread last created, perhaps together with other threads.
    static CREATED: Cell<Handle> = const { Cell::new(Handle(0)) };
    /// A computation that this thread created and tried to build, but another thread built.
    static LOST: Cell<Handle> = const { Cell::new(Handle(0)) };
}

/// The current computation if nothing has come of it yet, or else a new one that becomes current.
pub(crate) fn create() -> Result<Handle> {
    let config = Config::from_environment()?;
    let mut process = process::write();
    let current = process.current.find::<Computation>(&process.objects);
    if !(config.singleton() && current.is_some_and(|current| current.is_fresh())) {
        process.current = Handle::insert(&mut process.objects, |new| Computation::new(new, config));
    }
    ACTIVE.set(process.current);
    CREATED.set(process.current);
    Ok(process.current)
}

/// Makes the graph that `read` gives a new computation, which becomes current.
pub(crate) fn load(read: impl FnOnce() -> Result<Graph>) -> Result<Handle> {
    let handle = adopt(read)?;
    activate(handle).map(|()| handle)
}

/// Like [`load`], and leaves the current computation as it is.
pub(crate) fn adopt(read: impl FnOnce() -> Result<Graph>) -> Result<Handle> {
    // The configuration comes first, since the model may need the extensions that it loads.
    let config = Config::from_environment()?;
    let graph = read()?;
    let handle = Handle::insert(&mut process::write().objects, |new| Computation::new(new, config));
    let adopted = handle.get::<Computation>()?.build(|error| error, |draft| draft.adopt(graph));
    adopted.map(|()| handle).inspect_err(|_| drop(destroy(handle)))
}

/// Makes a computation current.
pub(crate) fn activate(handle: Handle) -> Result<()> {
    handle.get::<Computation>()?;
    process::write().current = handle;
    ACTIVE.set(handle);
    Ok(())
}

/// Destroys a computation. If it was current, none is.
pub(crate) fn destroy(handle: Handle) -> Result<()> {
    handle.take::<Computation>().map(|computation| computation.retire())
}

/// The computation that the calling thread acts on.
pub(super) fn current() -> Option<Arc<Computation>> {
    let process = process::read();
    ACTIVE.get().find(&process.objects).or_else(|| process.current.find(&process.objects))
}

/// The computation that the calling thread wants to run.
pub(crate) fn runnable(handle: Handle) -> Result<Arc<Computation>> {
    let computation = compilable(handle)?;
    let advice = "launch the executable, or build the computation again";
    match computation.is_compile_only() {
        true => Err(error!(Failure, "odla_CreateExecutable made it compile-only: {advice}")),
        false => Ok(computation),
    }
}

/// The computation that the calling thread wants to compile.
pub(crate) fn compilable(handle: Handle) -> Result<Arc<Computation>> {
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
pub(crate) fn build<T>(
    describe: impl Fn(Error) -> Error,
    body: impl FnOnce(&mut GraphBuilder) -> Result<T>,
) -> Result<T> {
    let body = |draft: &mut GraphBuilder| catching(|| body(draft));
    match current() {
        Some(computation) if CREATED.get() == computation.handle && !computation.claim() => {
            // If the other thread has run it already, only this thread can still be told.
            LOST.set(computation.handle);
            match computation.is_compiled() {
                true => Err(describe(contested())),
                false => computation.build(describe, |_| Err(contested())),
            }
        }
        Some(computation) if !computation.is_compiled() => computation.build(describe, body),
        _ => interpreter::build(body).map_err(describe),
    }
}

/// Whether the calling thread's operator calls go to a computation that has failed.
pub(crate) fn has_failed() -> bool {
    current().is_some_and(|computation| computation.check().is_err())
}

/// A value of zeros that belongs to no computation.
pub(crate) fn create_value(dtype: DType, shape: &[usize], id: &Id) -> Result<Handle> {
    Ok(interpreter::define(id, Tensor::zeros(dtype, shape)?, Source::Caller))
}

/// The value with this id: first of those that calls act on, then of the others.
pub(crate) fn find_value(id: &Id) -> Result<Handle> {
    let current = current();
    let is_building = current.as_ref().is_some_and(|computation| !computation.is_compiled());
    let in_graph = current.and_then(|computation| computation.draft().find(id));
    let mut candidates = [interpreter::find(id), in_graph];
    if is_building {
        candidates.reverse();
    }
    let alive = candidates.into_iter().flatten().find(|handle| handle.get::<Value>().is_ok());
    alive.ok_or_else(|| invalid!("no value has the id {id}"))
}

/// Makes a value's handle stale, and frees its data. Ports and variables are kept.
pub(crate) fn release_value(handle: Handle) -> Result<()> {
    let value = handle.get::<Value>()?;
    if !value.is(Side::Argument) && !value.is(Side::Output) && value.variable.get().is_none() {
        handle.close();
        interpreter::forget(&value.id, handle);
    }
    Ok(())
}
