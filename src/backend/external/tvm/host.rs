//! What a thread holds for the TVM code that it is running: its team, and its last error.

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};
use std::ptr;

use odla_kernels::{FloatMode, Team};

use crate::backend::external::registry::text;
use crate::error::{Error, Result, error};

thread_local! {
    /// Null unless this thread is within a [`serve`] that was given one.
    static TEAM: Cell<*const Team<'static>> = const { Cell::new(ptr::null()) };
    static LAST_ERROR: Cell<Option<Error>> = const { Cell::new(None) };
}

/// Runs TVM's code, whose parallel loops go to `team` or else stay on this thread, and turns its
/// status into a result.
#[inline]
pub(super) fn serve(team: Option<&Team>, code: impl FnOnce() -> c_int) -> Result<()> {
    let outer = TEAM.replace(team.map_or(ptr::null(), ptr::from_ref).cast());
    let status = FloatMode::call_host(code);
    TEAM.set(outer);
    // It is taken after a success too, or it would be blamed for a later failure.
    let last = LAST_ERROR.try_with(Cell::take).unwrap_or_default();
    match status {
        0 => Ok(()),
        _ => Err(last.unwrap_or_else(|| error!(Failure, "it returned {status} with no message"))),
    }
}

/// Calls `work` with the team of the code that is calling us, which is this thread if there is none.
pub(super) fn with_team<T>(work: impl FnOnce(&Team) -> T) -> T {
    // SAFETY: a pointer that is not null is one that `serve`, further up this stack, has borrowed.
    match unsafe { TEAM.get().as_ref() } {
        Some(team) => work(team),
        None => work(&Team::solo()),
    }
}

/// Keeps an error as the thread's last, and returns TVM's status for it.
pub(super) fn fail(error: Error) -> c_int {
    // Only a thread that is ending has no storage, and nobody to tell.
    let _ = LAST_ERROR.try_with(|last| last.set(Some(error)));
    -1
}

/// `TVMAPISetLastError`.
///
/// # Safety
/// `message` is null or a C string.
pub unsafe extern "C" fn set_last_error(message: *const c_char) {
    // SAFETY: passed on to the caller.
    fail(error!(Failure, "{}", unsafe { text(message) }.trim_end()));
}

/// `TVMBackendGetFuncFromEnv`, which finds none: those functions are TVM's own libraries.
///
/// # Safety
/// `name` is null or a C string.
pub unsafe extern "C" fn find_function(
    _: *mut c_void,
    name: *const c_char,
    _: *mut c_void,
) -> c_int {
    // SAFETY: passed on to the caller.
    let name = unsafe { text(name) };
    fail(error!(UnsupportedOp, "it needs the host function {name:?}, which odla-rs does not have"))
}

/// `TVMFuncCall`, which has nothing to call, since [`find_function`] gives out nothing.
pub extern "C" fn call_function() -> c_int {
    fail(error!(UnsupportedOp, "it calls a host function that odla-rs did not give it"))
}
