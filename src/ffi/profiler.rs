//! The profiler and its traces. All devices are this CPU, so they share one profiler.

use std::sync::Arc;

use super::abi::*;
use super::boundary::boundary;
use super::convert::{self, AsHandle, put};
use crate::odla::{Device, Handle, Object};
use crate::serve::profiler::{self, Trace};

impl Object for Trace {
    const KIND: &str = "a trace";
}

fn switch(call: &'static str, device: odla_device, on: bool) -> odla_status {
    boundary(call, || device.get::<Device>().map(|_| profiler::switch(on)))
}

/// Starts timing every run in the process, and each of its steps.
#[unsafe(no_mangle)]
pub extern "C" fn odla_StartDeviceProfiler(device: odla_device) -> odla_status {
    switch("odla_StartDeviceProfiler", device, true)
}

/// The same as `odla_StartDeviceProfiler`, which never waits.
#[unsafe(no_mangle)]
pub extern "C" fn odla_AsyncStartDeviceProfiler(device: odla_device) -> odla_status {
    switch("odla_AsyncStartDeviceProfiler", device, true)
}

/// Stops timing. The events are kept for `odla_RetrieveDeviceTrace`.
#[unsafe(no_mangle)]
pub extern "C" fn odla_StopDeviceProfiler(device: odla_device) -> odla_status {
    switch("odla_StopDeviceProfiler", device, false)
}

/// The same as `odla_StopDeviceProfiler`, which never waits.
#[unsafe(no_mangle)]
pub extern "C" fn odla_AsyncStopDeviceProfiler(device: odla_device) -> odla_status {
    switch("odla_AsyncStopDeviceProfiler", device, false)
}

/// Creates an empty trace.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_CreateDeviceTrace(
    device_trace: *mut odla_device_trace,
) -> odla_status {
    let create = || Ok(Handle::new(Arc::<Trace>::default()).pointer());
    // SAFETY: the result pointer is the caller's.
    boundary("odla_CreateDeviceTrace", || unsafe { put(device_trace, create) })
}

/// Moves the events since the last retrieval into a new trace, which the caller releases.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_RetrieveDeviceTrace(
    device: odla_device,
    device_trace: *mut odla_device_trace,
) -> odla_status {
    let retrieve = || {
        device.get::<Device>()?;
        Ok(Handle::new(Arc::new(Trace::retrieve())).pointer())
    };
    // SAFETY: the result pointer is the caller's.
    boundary("odla_RetrieveDeviceTrace", || unsafe { put(device_trace, retrieve) })
}

/// Writes a trace as Chrome trace JSON, which Perfetto and chrome://tracing show.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odlax_StoreDeviceTrace(
    file_name: *const odla_char,
    device_trace: odla_device_trace,
) -> odla_status {
    boundary("odlax_StoreDeviceTrace", || {
        // SAFETY: the name is the caller's.
        let (trace, path) = (device_trace.get::<Trace>()?, unsafe { convert::path(file_name) }?);
        trace.store(path)
    })
}

/// Destroys a trace.
#[unsafe(no_mangle)]
pub extern "C" fn odla_ReleaseDeviceTrace(device_trace: odla_device_trace) -> odla_status {
    boundary("odla_ReleaseDeviceTrace", || device_trace.handle().take::<Trace>().map(drop))
}
