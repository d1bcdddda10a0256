//! Requests in the background, and what a server needs besides. docs/executors.md has the rules.

use std::ffi::{c_int, c_void};
use std::mem::{self, MaybeUninit};
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use super::abi::odla_status::ODLA_SUCCESS;
use super::abi::*;
use super::boundary::{boundary, producing, report};
use super::computation::check_run;
use super::convert::{self, AsHandle, put};
use super::runnable::Runnable;
use crate::error::{Result, ensure, error};
use crate::odla::{Computation, Context, Executable, Executor, Terms, singleton};

/// Sets the callback to an item's value, which is the function itself or NULL.
pub(super) unsafe fn set_callback(terms: &mut Terms, value: odla_item_value) {
    type Function = unsafe extern "C" fn(*mut c_void, odla_status) -> c_int;
    // SAFETY: the caller vouches for a function of this type.
    let function = unsafe { mem::transmute::<odla_item_value, Option<Function>>(value) };
    terms.callback = function.map(|function| {
        Arc::new(move |argument, outcome: Result<()>| {
            let status = outcome.err().map_or(ODLA_SUCCESS, |e| report(e, log::Level::Error));
            // SAFETY: the function and its argument are the caller's.
            unsafe { function(ptr::with_exposed_provenance_mut(argument), status) };
        }) as _
    });
}

/// Starts a run in the background, in any execution mode, and blocks only while the queue is full.
///
/// If this succeeds, the context's callback is called once with the outcome, which `odlax_Wait`
/// gives too. Until then the context is in use, and its buffers must be left alone.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_AsyncExecuteComputation(
    computation: odla_computation,
    context: odla_context,
    mode: MaybeUninit<odla_compute_mode>,
    device: odla_device,
) -> odla_status {
    boundary("odla_AsyncExecuteComputation", || {
        let computation = singleton::runnable(computation.handle())?;
        // SAFETY: the mode came from C.
        let is_training = unsafe { check_run(mode, device) }?;
        let held = Context::hold(context.handle())?.training(is_training);
        match computation.model() {
            Ok(model) => computation.executor.submit(model, held),
            Err(error) => Err(Executor::reject(held, error)),
        }
    })
}

/// Like `odla_AsyncExecuteComputation`. An executable has its constants: `constants_array` is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_AsyncLaunchExecutable(
    executable: odla_executable,
    constants_array: odla_constants_array,
    context: odla_context,
    mode: MaybeUninit<odla_compute_mode>,
    device: odla_device,
) -> odla_status {
    boundary("odla_AsyncLaunchExecutable", || {
        let executable = executable.get::<Executable>()?;
        // SAFETY: the mode came from C.
        let is_training = unsafe { check_run(mode, device) }?;
        ensure!(constants_array.is_null(), "expected NULL for the constants array");
        let held = executable.hold(context.handle())?.training(is_training);
        executable.executor.submit(&executable.model, held)
    })
}

/// A time from C, where a negative one is without end.
fn limit(microseconds: odla_int64) -> Option<Duration> {
    microseconds.try_into().ok().map(Duration::from_micros)
}

/// Waits for the context's last request in the background, and returns its status.
///
/// If `timeout_us` passes first, this returns ODLA_TIMEOUT and the request goes on; a negative time
/// never passes. Unless `has_ended` is NULL, it is always told which of the two happened.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odlax_Wait(
    context: odla_context,
    timeout_us: odla_int64,
    has_ended: *mut odla_bool,
) -> odla_status {
    let waited = producing("odlax_Wait", || {
        let outcome = context.get::<Context>()?.flight.wait(limit(timeout_us));
        if !has_ended.is_null() {
            // SAFETY: the result pointer is the caller's.
            unsafe { put(has_ended, || Ok(outcome.is_some().into())) }?;
        }
        outcome.transpose()
    });
    match waited {
        Ok(Some(())) => ODLA_SUCCESS,
        // Callers may ask again and again, so this is not logged as a fault.
        Ok(None) => report(error!(Timeout, "odlax_Wait: the request goes on"), log::Level::Debug),
        Err(status) => status,
    }
}

/// Waits like `odlax_Wait`, and returns the first error among the context's requests in the
/// background since the last such call. A later success does not hide it, and it is returned once.
#[unsafe(no_mangle)]
pub extern "C" fn odlax_Synchronize(context: odla_context) -> odla_status {
    boundary("odlax_Synchronize", || {
        let outcome = context.get::<Context>()?.flight.synchronize();
        outcome.unwrap_or_else(|| Err(error!(Timeout, "a callback cannot wait for a request")))
    })
}

/// Sets two limits for each later request of a context. A negative time is no limit, as at first.
///
/// A request that finds no place in the queue within `queue_us` is refused with
/// ODLA_RECOVERABLE_ERR, so 0 never blocks. One that has not ended `total_us` after the call that
/// made it fails with ODLA_TIMEOUT at its next step.
#[unsafe(no_mangle)]
pub extern "C" fn odlax_SetTimeouts(
    context: odla_context,
    queue_us: odla_int64,
    total_us: odla_int64,
) -> odla_status {
    boundary("odlax_SetTimeouts", || {
        let terms = &mut Context::hold(context.handle())?.terms;
        (terms.queue_timeout, terms.timeout) = (limit(queue_us), limit(total_us));
        Ok(())
    })
}

/// Makes the request that is using a context fail with ODLA_TIMEOUT at its next step.
///
/// Any thread may call this, and it does not wait. It does nothing to an idle context.
#[unsafe(no_mangle)]
pub extern "C" fn odlax_Cancel(context: odla_context) -> odla_status {
    boundary("odlax_Cancel", || context.get::<Context>().map(|context| context.flight.cancel()))
}

/// Prepares a computation or an executable, and a context, for the shapes that are set on that.
///
/// It compiles, starts the threads, and runs once, with zeros for the arguments that are not bound.
/// No bound output is written, and no callback is called.
#[unsafe(no_mangle)]
pub extern "C" fn odlax_WarmUp(runnable: *mut odla_void, context: odla_context) -> odla_status {
    boundary("odlax_WarmUp", || {
        let runnable = Runnable::for_running(runnable)?;
        let held = runnable.hold(context)?;
        runnable.executor().warm_up(runnable.model()?, held)
    })
}

/// Reads a counter of the requests that were queued for a computation or an executable.
///
/// The names are "waiting", "running", "completed", "failed", "refused", "merged", "queue_ns",
/// "latency_ns" and "max_latency_ns". An executable also tells its "batches_in_buffer".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odlax_GetCounter(
    runnable: *mut odla_void,
    name: *const odla_char,
    value: *mut odla_uint64,
) -> odla_status {
    // SAFETY: the name and the result pointer are the caller's.
    boundary("odlax_GetCounter", || unsafe {
        let name = convert::text(name, "a name")?.to_string_lossy();
        put(value, || match Runnable::get(runnable)? {
            Runnable::Executable(own) if name == "batches_in_buffer" => Ok(own.batches_in_buffer()),
            runnable => runnable.executor().counters.get(&name),
        })
    })
}

/// Sets keys of a computation's configuration from the JSON object `json`, before its first run.
///
/// The keys that it does not have stay as they are. After an error, all do.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odlax_Configure(
    computation: odla_computation,
    json: *const odla_char,
) -> odla_status {
    boundary("odlax_Configure", || {
        // SAFETY: the text is the caller's.
        let json = unsafe { convert::text(json, "JSON") }?;
        computation.get::<Computation>()?.read_config(json.to_bytes())
    })
}
