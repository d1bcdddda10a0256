//! The calls of the ABI that this library does not carry out. Each gives ODLA_UNSUPPORTED_OP.
#![expect(unused_variables, reason = "the header shows the names")]

use super::abi::*;
use super::boundary::boundary;
use crate::error::{Result, error};

fn unsupported<T>(feature: &str) -> Result<T> {
    Err(error!(UnsupportedOp, "{feature} is not supported"))
}

/// Not supported.
#[unsafe(no_mangle)]
pub extern "C" fn odla_LoadExecutable(
    location: odla_resource_location,
    device: odla_device,
    executable: *mut odla_executable,
) -> odla_status {
    boundary("odla_LoadExecutable", || unsupported("a stored executable"))
}

/// Not supported.
#[unsafe(no_mangle)]
pub extern "C" fn odla_StoreExecutable(
    location: odla_resource_location,
    executable: odla_executable,
) -> odla_status {
    boundary("odla_StoreExecutable", || unsupported("a stored executable"))
}

/// Not supported.
#[unsafe(no_mangle)]
pub extern "C" fn odla_CreateExecutable(
    executable: *mut odla_executable,
    context: odla_context,
    computation: odla_computation,
) -> odla_status {
    boundary("odla_CreateExecutable", || unsupported("a stored executable"))
}
