//! A backend for Triton Inference Server. These are the functions that the server calls.
//!
//! # Safety
//! Each takes the server's own live objects, in the order that its backend API sets: a model is
//! initialised before its instances and finalised after them, and an instance has one call at a time.

#![expect(clippy::missing_safety_doc, reason = "the contract is the same for all")]

mod config;
mod datatype;
mod error;
mod instance;
mod model;
mod request;
mod sequences;
mod sys;

use std::ffi::{CStr, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{self, NonNull};
use std::slice;

use serde_json::Value;

use error::{Error, Result, ServerLog, catching, check, invalid, status};
use instance::Instance;
use model::Model;
use request::Request;
use sys::Status;

/// What a function of the server says of one of its objects, which must be alive.
unsafe fn get<O, T: Default>(
    object: *mut O,
    ask: unsafe extern "C" fn(*mut O, &mut T) -> Status,
) -> Result<T> {
    let mut answer = T::default();
    // SAFETY: the caller's contract.
    unsafe { check(ask(object, &mut answer)) }.map(|()| answer)
}

/// The contents of a live message.
unsafe fn read(message: *mut sys::Message) -> Result<Value> {
    let (mut start, mut len) = (ptr::null(), 0);
    // SAFETY: the text is the message's own.
    unsafe {
        check(sys::TRITONSERVER_MessageSerializeToJson(message, &mut start, &mut len))?;
        serde_json::from_slice(slice::from_raw_parts(start, len))
            .map_err(|cause| invalid!("{cause}"))
    }
}

/// The configuration of a live model, after `replacement` has been set as that.
unsafe fn configuration(model: *mut sys::Model, replacement: Option<&Value>) -> Result<Value> {
    let mut message = ptr::null_mut();
    // SAFETY: each message is ours to delete.
    unsafe {
        if let Some(text) = replacement.map(Value::to_string) {
            check(sys::TRITONSERVER_MessageNewFromSerializedJson(
                &mut message,
                text.as_ptr(),
                text.len(),
            ))?;
            let set = check(sys::TRITONBACKEND_ModelSetConfig(model, sys::CONFIG_VERSION, message));
            set.and(check(sys::TRITONSERVER_MessageDelete(message)))?;
        }
        check(sys::TRITONBACKEND_ModelConfig(model, sys::CONFIG_VERSION, &mut message))?;
        let json = read(message);
        check(sys::TRITONSERVER_MessageDelete(message)).and(json)
    }
}

/// Frees a state, which is NULL if initialising failed, and else a boxed `T`.
unsafe fn free<T>(state: Result<*mut c_void>) -> Status {
    status(&catching(|| {
        // SAFETY: the caller's contract.
        drop(NonNull::new(state?).map(|own| unsafe { Box::from_raw(own.cast::<T>().as_ptr()) }));
        Ok(())
    }))
}

/// The server's clock, in nanoseconds.
fn now() -> u64 {
    let mut time = libc::timespec::default();
    // SAFETY: it writes to the time.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Refuses a server that is too old.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TRITONBACKEND_Initialize(_: *mut sys::Backend) -> Status {
    if log::set_logger(&ServerLog).is_ok() {
        log::set_max_level(log::LevelFilter::Warn);
    }
    let ([major, least], mut found) = (sys::API_VERSION, (0, 0));
    // SAFETY: it writes to the numbers.
    let asked = unsafe { check(sys::TRITONBACKEND_ApiVersion(&mut found.0, &mut found.1)) };
    status(&asked.and_then(|()| {
        let problem = format_args!(
            "expected version {major}.{least} of the backend API, found {}.{}",
            found.0, found.1
        );
        (found.0 == major && found.1 >= least)
            .then_some(())
            .ok_or_else(|| Error::new(sys::ERROR_UNSUPPORTED, problem))
    }))
}

/// Loads a model, and completes and checks its configuration.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TRITONBACKEND_ModelInitialize(model: *mut sys::Model) -> Status {
    // SAFETY: the model, its path, its backend and that one's configuration are the server's.
    status(&catching(|| unsafe {
        let mut folder = ptr::null();
        check(sys::TRITONBACKEND_ModelRepository(model, &mut 0, &mut folder))?;
        let folder = Path::new(OsStr::from_bytes(CStr::from_ptr(folder).to_bytes()));
        let folder = folder.join(get(model, sys::TRITONBACKEND_ModelVersion)?.to_string());
        let flags = read(get(
            get(model, sys::TRITONBACKEND_ModelBackend)?,
            sys::TRITONBACKEND_BackendConfig,
        )?)?;
        let batch = flags["cmdline"]["default-max-batch-size"].as_str().unwrap_or("0");
        let batch = batch
            .parse()
            .map_err(|_| invalid!("default-max-batch-size: expected a number, found {batch:?}"))?;
        let batch = get(model, sys::TRITONBACKEND_ModelAutoCompleteConfig)?.then_some(batch);
        let own = Model::load(&folder, configuration(model, None)?, batch, |json| {
            configuration(model, Some(json))
        })?;
        check(sys::TRITONBACKEND_ModelSetState(model, Box::into_raw(Box::new(own)).cast()))
    }))
}

/// Frees a model.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TRITONBACKEND_ModelFinalize(model: *mut sys::Model) -> Status {
    // SAFETY: that is what its state is.
    unsafe { free::<Model>(get(model, sys::TRITONBACKEND_ModelState)) }
}

/// Compiles the model for an instance's device, unless another instance has.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TRITONBACKEND_ModelInstanceInitialize(
    instance: *mut sys::Instance,
) -> Status {
    // SAFETY: the instance and its model are the server's, and the model has been initialised.
    status(&catching(|| unsafe {
        let model = get(instance, sys::TRITONBACKEND_ModelInstanceModel)?;
        let model = &*get(model, sys::TRITONBACKEND_ModelState)?.cast::<Model>();
        let device = match get(instance, sys::TRITONBACKEND_ModelInstanceKind)? {
            sys::INSTANCE_CPU => Some("cpu".into()),
            sys::INSTANCE_GPU => {
                Some(format!("cuda:{}", get(instance, sys::TRITONBACKEND_ModelInstanceDeviceId)?))
            }
            _ => None,
        };
        let own = Instance::new(model.executable(device)?, &model.config)?;
        check(sys::TRITONBACKEND_ModelInstanceSetState(
            instance,
            Box::into_raw(Box::new(own)).cast(),
        ))
    }))
}

/// Frees an instance.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TRITONBACKEND_ModelInstanceFinalize(
    instance: *mut sys::Instance,
) -> Status {
    // SAFETY: that is what its state is.
    unsafe { free::<Instance>(get(instance, sys::TRITONBACKEND_ModelInstanceState)) }
}

/// Answers a batch of requests, each with its own results or its own error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TRITONBACKEND_ModelInstanceExecute(
    instance: *mut sys::Instance,
    requests: *const *mut sys::Request,
    count: u32,
) -> Status {
    // SAFETY: the instance is the server's.
    let state = unsafe { get(instance, sys::TRITONBACKEND_ModelInstanceState) };
    // An error gives the requests back. After this they are ours.
    let Ok(own) = state else { return status(&state.map(drop)) };
    // SAFETY: it has been initialised, no other call has it, and the server has handed the requests over.
    let reported = catching(|| unsafe {
        let requests: Vec<_> =
            (0..count as usize).map(|at| Request::new(*requests.add(at))).collect();
        let (start, mut computed) = (now(), 0);
        let served = (*own.cast::<Instance>()).serve(&requests, || computed = now());
        let (end, rows) = (now(), served.iter().map(|(_, rows)| *rows as u64).sum());
        for (request, (succeeded, _)) in requests.iter().zip(served) {
            check(sys::TRITONBACKEND_ModelInstanceReportStatistics(
                instance,
                request.as_ptr(),
                succeeded,
                start,
                start,
                computed,
                end,
            ))?;
        }
        check(sys::TRITONBACKEND_ModelInstanceReportBatchStatistics(
            instance, rows, start, start, computed, end,
        ))
    });
    reported.unwrap_or_else(|error| log::error!("{error}"));
    ptr::null_mut()
}
