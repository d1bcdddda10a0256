//! Executables: compiled computations that live on their own.

use super::abi::*;
use super::boundary::boundary;
use super::computation::nth;
use super::convert::{self, AsHandle, Location, check_optional, put};
use super::device::named;
use crate::error::Result;
use crate::formats::executable::{Source, Trust};
use crate::odla::{Compiled, Context, Executable, singleton};
use crate::session::Side;

fn publish(compiled: Compiled) -> odla_executable {
    Executable::publish(compiled).pointer()
}

/// Compiles a computation. `device` may be NULL. The executable shares its weights, and outlives it.
///
/// From then on only the device, and the computation's outputs by `odlax_Configure`, can be changed
/// for another executable. That ends when the computation itself runs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_CompileComputation(
    computation: odla_computation,
    device: odla_device,
    executable: *mut odla_executable,
) -> odla_status {
    let compile = || {
        let device = named(device)?;
        Ok(publish(singleton::compilable(computation.handle())?.compile_apart(device)?))
    };
    // SAFETY: the result pointer is the caller's.
    boundary("odla_CompileComputation", || unsafe { put(executable, compile) })
}

/// odla_popart's way to compile ahead: compiles a computation, and stores it at the path that its
/// item 1001 names, if it has one. `executable` and `context` may be NULL.
///
/// A computation that had not been compiled before is compile-only from here on: it does not run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_CreateExecutable(
    executable: *mut odla_executable,
    context: odla_context,
    computation: odla_computation,
) -> odla_status {
    boundary("odla_CreateExecutable", || {
        check_optional::<Context>(context)?;
        let compiled = singleton::compilable(computation.handle())?.export()?.clone();
        match executable.is_null() {
            true => Ok(()),
            // SAFETY: the result pointer is the caller's.
            false => unsafe { put(executable, || Ok(publish(compiled))) },
        }
    })
}

/// Writes an executable to a path, where it replaces any file in one step, or into memory.
///
/// Memory is padded to all `size` bytes. If it is too small, the error says how many are needed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_StoreExecutable(
    location: odla_resource_location,
    executable: odla_executable,
) -> odla_status {
    boundary("odla_StoreExecutable", || {
        let image = executable.get::<Executable>()?.compiled.image()?;
        // SAFETY: the location is the caller's, who gave its memory to be written.
        unsafe { location.write(|path| image.write_file(path), |memory| image.write_bytes(memory)) }
    })
}

/// Loads a stored executable, for any device. `device` may be NULL.
///
/// Memory is copied. A file is mapped: it may be deleted, or replaced by renaming another over it,
/// but must not be written to while the executable lives.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_LoadExecutable(
    location: odla_resource_location,
    device: odla_device,
    executable: *mut odla_executable,
) -> odla_status {
    // SAFETY: the location and the result pointer are the caller's.
    boundary("odla_LoadExecutable", || unsafe {
        put(executable, || load(location, device, Trust::DataOnly))
    })
}

/// Like `odla_LoadExecutable`, and loads the extension libraries and TVM modules that the file
/// holds or names. That runs their code, so the file must be trusted as the program itself is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odlax_LoadTrustedExecutable(
    location: odla_resource_location,
    device: odla_device,
    executable: *mut odla_executable,
) -> odla_status {
    // SAFETY: the location and the result pointer are the caller's.
    boundary("odlax_LoadTrustedExecutable", || unsafe {
        put(executable, || load(location, device, Trust::Code))
    })
}

unsafe fn load(
    location: odla_resource_location,
    device: odla_device,
    trust: Trust,
) -> Result<odla_executable> {
    let device = named(device)?;
    // SAFETY: passed on to the caller.
    match unsafe { location.read() }? {
        Location::Path(path) => Compiled::load_file(path, trust, device).map(publish),
        Location::Memory(bytes) => {
            Compiled::load(Source::Borrowed(bytes), trust, device).map(publish)
        }
    }
}

/// Runs an executable on what is bound to a context.
#[unsafe(no_mangle)]
pub extern "C" fn odla_LaunchExecutable(
    executable: odla_executable,
    context: odla_context,
) -> odla_status {
    boundary("odla_LaunchExecutable", || {
        let executable = executable.get::<Executable>()?;
        let mut held = Context::hold(context.handle())?.aim(&executable.compiled, false);
        let executor = &executable.compiled.executor;
        if held.is_async(executor) {
            held.submit(executor)
        } else {
            executor.run(&mut held.request, None)
        }
    })
}

/// Frees what only compilation needs. The shapes that have been run or warmed up still run, as do
/// fixed ones. New shapes, storing and export are refused, for the executable's computation too.
#[unsafe(no_mangle)]
pub extern "C" fn odlax_TrimExecutable(executable: odla_executable) -> odla_status {
    boundary("odlax_TrimExecutable", || executable.get::<Executable>()?.compiled.model().trim())
}

/// Adds an owner to an executable, which then takes one more `odla_DestroyExecutable` to end.
#[unsafe(no_mangle)]
pub extern "C" fn odlax_RetainExecutable(executable: odla_executable) -> odla_status {
    boundary("odlax_RetainExecutable", || executable.get::<Executable>()?.retain())
}

/// Releases an executable. Its last owner's call destroys it and the values that it gave out, once
/// its queued requests have ended.
#[unsafe(no_mangle)]
pub extern "C" fn odla_DestroyExecutable(executable: odla_executable) -> odla_status {
    boundary("odla_DestroyExecutable", || Executable::release(executable.handle()))
}

fn port_count(executable: odla_executable, side: Side) -> Result<odla_uint32> {
    convert::count(executable.get::<Executable>()?.values.ports[side as usize].len())
}

fn port(executable: odla_executable, side: Side, index: odla_uint32) -> Result<odla_value> {
    let executable = executable.get::<Executable>()?;
    nth(executable.values.ports[side as usize].iter().map(|owned| owned.0), side, index)
}

/// Gives the number of arguments.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_GetNumOfArgsFromExecutable(
    executable: odla_executable,
    num_args: *mut odla_uint32,
) -> odla_status {
    let count = || port_count(executable, Side::Argument);
    // SAFETY: the result pointer is the caller's.
    boundary("odla_GetNumOfArgsFromExecutable", || unsafe { put(num_args, count) })
}

/// Gives an argument, whose handle lasts as long as the executable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_GetArgFromExecutableByIdx(
    executable: odla_executable,
    arg_idx: odla_uint32,
    arg_value: *mut odla_value,
) -> odla_status {
    let value = || port(executable, Side::Argument, arg_idx);
    // SAFETY: the result pointer is the caller's.
    boundary("odla_GetArgFromExecutableByIdx", || unsafe { put(arg_value, value) })
}

/// Gives the number of outputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_GetNumOfOutputsFromExecutable(
    executable: odla_executable,
    num_outputs: *mut odla_uint32,
) -> odla_status {
    let count = || port_count(executable, Side::Output);
    // SAFETY: the result pointer is the caller's.
    boundary("odla_GetNumOfOutputsFromExecutable", || unsafe { put(num_outputs, count) })
}

/// Gives an output, whose handle lasts as long as the executable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_GetOutputFromExecutableByIdx(
    executable: odla_executable,
    output_idx: odla_uint32,
    output_value: *mut odla_value,
) -> odla_status {
    let value = || port(executable, Side::Output, output_idx);
    // SAFETY: the result pointer is the caller's.
    boundary("odla_GetOutputFromExecutableByIdx", || unsafe { put(output_value, value) })
}
