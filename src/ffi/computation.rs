//! Creating, inspecting, running and destroying computations.

use std::mem::MaybeUninit;

use super::abi::*;
use super::boundary::boundary;
use super::convert::{self, AsHandle, Location, put};
use super::device::named;
use crate::error::{Result, invalid};
use crate::formats::onnx;
use crate::graph::Graph;
use crate::odla::{Computation, Context, Handle, singleton};
use crate::session::Side;

/// Gives the computation that operator calls add to.
///
/// It is the same one, on any thread, until that has an output or has failed. After that a new one
/// is started, and the earlier ones keep working until they are destroyed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_CreateComputation(computation: *mut odla_computation) -> odla_status {
    let create = || Ok(singleton::create()?.pointer());
    // SAFETY: the result pointer is the caller's.
    boundary("odla_CreateComputation", || unsafe { put(computation, create) })
}

/// Loads an ONNX model, from a path or from memory, as a new computation that becomes current.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_LoadComputation(
    location: odla_resource_location,
    computation: *mut odla_computation,
) -> odla_status {
    // SAFETY: the location and the result pointer are the caller's.
    boundary("odla_LoadComputation", || unsafe {
        put(computation, || Ok(singleton::load(|| read_graph(location.read()?))?.pointer()))
    })
}

fn read_graph(location: Location) -> Result<Graph> {
    match location {
        Location::Path(path) => onnx::load_file(path),
        Location::Memory(bytes) => onnx::load_bytes(bytes),
    }
}

/// Makes a computation the one that operator calls and `odla_CreateContext` act on.
#[unsafe(no_mangle)]
pub extern "C" fn odla_SetActiveComputation(computation: odla_computation) -> odla_status {
    boundary("odla_SetActiveComputation", || singleton::activate(computation.handle()))
}

/// Destroys a computation and its values. Its contexts and executables live on.
///
/// It first waits for the queued requests and their callbacks, unless it is called from a callback.
#[unsafe(no_mangle)]
pub extern "C" fn odla_DestroyComputation(computation: odla_computation) -> odla_status {
    boundary("odla_DestroyComputation", || singleton::destroy(computation.handle()))
}

/// Runs a computation on what is bound to a context. `device` may be NULL.
///
/// The first run compiles the computation for its device, after which neither can be changed. In the
/// mode `pipeline_async`, a context with a callback makes this `odla_AsyncExecuteComputation`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_ExecuteComputation(
    computation: odla_computation,
    context: odla_context,
    mode: MaybeUninit<odla_compute_mode>,
    device: odla_device,
) -> odla_status {
    boundary("odla_ExecuteComputation", || {
        let computation = singleton::runnable(computation.handle())?;
        // SAFETY: the mode came from C.
        let (is_training, device) = (unsafe { is_training(mode) }?, named(device)?);
        let (held, compiled) = (Context::hold(context.handle())?, computation.compiled(device)?);
        let (mut held, executor) = (held.aim(compiled, is_training), &compiled.executor);
        if held.is_async(executor) {
            held.submit(executor)
        } else {
            executor.run(&mut held.request, None)
        }
    })
}

/// Whether a run in this mode is a training step.
pub(super) unsafe fn is_training(mode: MaybeUninit<odla_compute_mode>) -> Result<bool> {
    // SAFETY: passed on to the caller.
    Ok(unsafe { CEnum::read(mode) }? == odla_compute_mode::ODLA_COMPUTE_TRAINING)
}

fn port_count(computation: odla_computation, side: Side) -> Result<odla_uint32> {
    convert::count(computation.get::<Computation>()?.builder().handles(side).len())
}

fn port(computation: odla_computation, side: Side, index: odla_uint32) -> Result<odla_value> {
    nth(computation.get::<Computation>()?.builder().handles(side).iter().copied(), side, index)
}

/// The handle of the port at `index`, or an error that says how many there are.
pub(super) fn nth(
    mut ports: impl ExactSizeIterator<Item = Handle>,
    side: Side,
    index: u32,
) -> Result<odla_value> {
    let count = ports.len();
    let found = ports.nth(index as usize).map(Handle::pointer);
    found.ok_or_else(|| invalid!("expected an {side} below {count}, found {index}"))
}

/// Gives the number of arguments.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_GetNumOfArgsFromComputation(
    computation: odla_computation,
    num_args: *mut odla_uint32,
) -> odla_status {
    let count = || port_count(computation, Side::Argument);
    // SAFETY: the result pointer is the caller's.
    boundary("odla_GetNumOfArgsFromComputation", || unsafe { put(num_args, count) })
}

/// Gives an argument, counting in the order of creation.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_GetArgFromComputationByIdx(
    computation: odla_computation,
    arg_idx: odla_uint32,
    arg_value: *mut odla_value,
) -> odla_status {
    let value = || port(computation, Side::Argument, arg_idx);
    // SAFETY: the result pointer is the caller's.
    boundary("odla_GetArgFromComputationByIdx", || unsafe { put(arg_value, value) })
}

/// Gives the number of outputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_GetNumOfOutputsFromComputation(
    computation: odla_computation,
    num_outputs: *mut odla_uint32,
) -> odla_status {
    let count = || port_count(computation, Side::Output);
    // SAFETY: the result pointer is the caller's.
    boundary("odla_GetNumOfOutputsFromComputation", || unsafe { put(num_outputs, count) })
}

/// Gives an output, counting in the order in which they were set.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_GetOutputFromComputationByIdx(
    computation: odla_computation,
    output_idx: odla_uint32,
    output_value: *mut odla_value,
) -> odla_status {
    let value = || port(computation, Side::Output, output_idx);
    // SAFETY: the result pointer is the caller's.
    boundary("odla_GetOutputFromComputationByIdx", || unsafe { put(output_value, value) })
}
