//! Requests in the background, and what a server needs besides. docs/executors.md has the rules.

use std::ffi::{c_int, c_void};
use std::mem::{self, MaybeUninit};
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use super::abi::odla_status::ODLA_SUCCESS;
use super::abi::*;
use super::boundary::{boundary, producing, report};
use super::computation::is_training;
use super::convert::{self, AsHandle, put};
use super::device::named;
use super::runnable::Runnable;
use crate::error::{Result, error};
use crate::odla::{Context, Executable, Held, singleton};
use crate::serve::Counters;

/// Sets the callback to an item's value, which is the function itself or NULL.
pub(super) unsafe fn set_callback(held: &mut Held, value: odla_item_value) {
    type Function = unsafe extern "C" fn(*mut c_void, odla_status) -> c_int;
    // SAFETY: the caller vouches for a function of this type.
    let function = unsafe { mem::transmute::<odla_item_value, Option<Function>>(value) };
    held.callback = function.map(|function| {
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
        let (is_training, device) = (unsafe { is_training(mode) }?, named(device)?);
        let held = Context::hold(context.handle())?;
        match computation.compiled(device) {
            Ok(compiled) => held.aim(compiled, is_training).submit(&compiled.executor),
            Err(error) => Err(held.reject(error)),
        }
    })
}

/// Like `odla_AsyncExecuteComputation`. `constants_array` may be NULL.
///
/// For this request, each of its tensors is the static argument with the id that is its name. They
/// are packed by the first request that brings the array, which may be destroyed at any time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_AsyncLaunchExecutable(
    executable: odla_executable,
    constants_array: odla_constants_array,
    context: odla_context,
    mode: MaybeUninit<odla_compute_mode>,
    device: odla_device,
) -> odla_status {
    boundary("odla_AsyncLaunchExecutable", || {
        let compiled = &executable.get::<Executable>()?.compiled;
        // SAFETY: the mode came from C.
        let is_training = unsafe { is_training(mode) }?;
        compiled.expect_device(named(device)?)?;
        let mut held = Context::hold(context.handle())?.aim(compiled, is_training);
        if !constants_array.is_null() {
            let statics = compiled.model().statics_with(&constants_array.get()?);
            held.request.options.statics =
                Some(statics.map_err(|e| e.within("the constants array"))?);
        }
        held.submit(&compiled.executor)
    })
}

/// A time from C, where a negative one is without end.
fn limit(microseconds: odla_int64) -> Option<Duration> {
    microseconds.try_into().ok().map(Duration::from_micros)
}

/// Waits for the context's request in the background. It returns the first error of its requests that
/// no wait has returned yet, so that a later success hides none, or else the status of the last.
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
        let outcome =
            context.get::<Context>()?.status.wait(limit(timeout_us).unwrap_or(Duration::MAX));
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
        let held = &mut *Context::hold(context.handle())?;
        (held.request.queue_timeout, held.timeout) = (limit(queue_us), limit(total_us));
        Ok(())
    })
}

/// Makes the request that is using a context fail with ODLA_TIMEOUT at its next step.
///
/// Any thread may call this, and it does not wait. It does nothing to an idle context.
#[unsafe(no_mangle)]
pub extern "C" fn odlax_Cancel(context: odla_context) -> odla_status {
    boundary("odlax_Cancel", || context.get::<Context>().map(|context| context.cancel()))
}

/// Prepares a computation or an executable, and a context, for the shapes that are set on that.
///
/// It compiles, starts the threads, and runs once, with zeros for the arguments that are not bound.
/// No bound output is written, and no callback is called.
#[unsafe(no_mangle)]
pub extern "C" fn odlax_WarmUp(runnable: *mut odla_void, context: odla_context) -> odla_status {
    boundary("odlax_WarmUp", || {
        let runnable = Runnable::for_running(runnable)?;
        let (held, compiled) = (Context::hold(context.handle())?, runnable.compiled()?);
        compiled.executor.warm_up(&mut held.aim(compiled, false).request)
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
            Runnable::Executable(own) if name == "batches_in_buffer" => {
                Ok(own.compiled.executor.policy.batches_in_buffer as u64)
            }
            Runnable::Computation(own) if own.compiled.get().is_none() => {
                Counters::default().get(&name)
            }
            runnable => runnable.compiled()?.executor.counters.get(&name),
        })
    })
}

/// Sets the configuration keys that the JSON object `json` has, and keeps the others. After an error,
/// none has changed.
///
/// A computation takes any key before it is compiled. An executable takes those of its executor,
/// and gets a new one: the old one first finishes its requests, and no other may be made meanwhile.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odlax_Configure(
    runnable: *mut odla_void,
    json: *const odla_char,
) -> odla_status {
    boundary("odlax_Configure", || {
        // SAFETY: the text is the caller's.
        let json = unsafe { convert::text(json, "JSON") }?.to_bytes();
        match Runnable::get(runnable)? {
            Runnable::Computation(computation) => computation.read_config(json, true),
            Runnable::Executable(_) => Executable::configure(runnable.handle(), json),
        }
    })
}
