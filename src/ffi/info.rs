//! A look inside a compiled computation.

use std::cell::RefCell;
use std::ffi::CString;

use super::abi::*;
use super::boundary::boundary;
use super::convert::put;
use super::runnable::Runnable;
use crate::session::c_string;

thread_local! {
    static INFO: RefCell<CString> = RefCell::default();
}

/// Describes a computation or an executable as JSON: its steps, tensors, edges and sizes.
///
/// A computation is compiled first. Where sizes are open, the steps are those that were planned
/// last. The text stays valid until the calling thread's next successful call of this function.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odlax_GetCompilationInfo(
    runnable: *mut odla_void,
    json: *mut *const odla_char,
) -> odla_status {
    let describe = || {
        INFO.set(c_string(Runnable::get(runnable)?.compiled()?.info()?));
        Ok(INFO.with_borrow(|text| text.as_ptr()))
    };
    // SAFETY: the result pointer is the caller's.
    boundary("odlax_GetCompilationInfo", || unsafe { put(json, describe) })
}
