//! The variadic calls, which stable Rust cannot define. cbindgen.toml declares them.
//!
//! A shared library exports only what Rust defines, so `odla_CustomOp` is a jump to variadic.c,
//! which starts the argument list and calls back.

use std::arch::{global_asm, naked_asm};
use std::ffi::{c_int, c_void};
use std::marker::{PhantomData, PhantomPinned};

use super::abi::*;
use super::boundary::boundary;
use super::convert::AsHandle;
use super::device::DeviceConfig;
use super::ops::custom_op;
use crate::serve::profiler::Trace;

#[cfg(target_arch = "x86_64")]
macro_rules! jump {
    () => {
        "jmp {}"
    };
}
#[cfg(not(target_arch = "x86_64"))]
macro_rules! jump {
    () => {
        "b {}"
    };
}

unsafe extern "C" {
    fn odla_rs_start_custom_op();
    fn odla_rs_next_int(list: &mut VaList) -> c_int;
    fn odla_rs_next_double(list: &mut VaList) -> f64;
    fn odla_rs_next_pointer(list: &mut VaList) -> *const c_void;
}

// `no_mangle` would export the way back from C, so it is a hidden symbol instead.
global_asm!(
    ".text",
    ".p2align 2",
    ".globl odla_rs_custom_op",
    ".hidden odla_rs_custom_op",
    "odla_rs_custom_op:",
    jump!(),
    sym custom_op,
);

/// C's `va_list`. To read from it is safe only if the caller passed an argument of that type.
#[repr(C)]
pub struct VaList([u8; 0], PhantomData<(*mut u8, PhantomPinned)>);

impl VaList {
    pub unsafe fn int(&mut self) -> c_int {
        // SAFETY: passed on to the caller.
        unsafe { odla_rs_next_int(self) }
    }

    pub unsafe fn double(&mut self) -> f64 {
        // SAFETY: passed on to the caller.
        unsafe { odla_rs_next_double(self) }
    }

    pub unsafe fn pointer(&mut self) -> *const c_void {
        // SAFETY: passed on to the caller.
        unsafe { odla_rs_next_pointer(self) }
    }
}

/// cbindgen:ignore
#[unsafe(no_mangle)]
#[unsafe(naked)]
unsafe extern "C" fn odla_CustomOp() {
    naked_asm!(jump!(), sym odla_rs_start_custom_op)
}

// The other two never read past their named parameters, which lie where they do in a plain call.

/// cbindgen:ignore
#[unsafe(no_mangle)]
extern "C" fn odla_SetDeviceConfigItem(
    device_config: odla_device_config,
    _item: odla_device_config_item,
) -> odla_status {
    boundary("odla_SetDeviceConfigItem", || device_config.get::<DeviceConfig>().map(drop))
}

/// cbindgen:ignore
#[unsafe(no_mangle)]
extern "C" fn odla_SetDeviceTraceItem(
    device_trace: odla_device_trace,
    _item: odla_device_trace_item,
) -> odla_status {
    boundary("odla_SetDeviceTraceItem", || device_trace.get::<Trace>().map(drop))
}
