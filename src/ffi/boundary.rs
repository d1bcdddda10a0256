//! Where errors and panics become a status and a message.

use std::cell::RefCell;
use std::ffi::{CString, c_char};

use super::abi::odla_status::{self, *};
use super::logging;
use crate::error::{Error, ErrorKind, Result, catching};
use crate::session::c_string;

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Runs the body of the entry point `call`, which returns a status.
pub(crate) fn boundary(call: &'static str, body: impl FnOnce() -> Result<()>) -> odla_status {
    producing(call, body).err().unwrap_or(ODLA_SUCCESS)
}

/// Runs the body of the entry point `call`, which returns something else than a status.
pub(crate) fn producing<T>(
    call: &'static str,
    body: impl FnOnce() -> Result<T>,
) -> Result<T, odla_status> {
    logging::start();
    catching(body).map_err(|error| report(error.within(call), log::Level::Error))
}

/// Logs an error, keeps it as the thread's last, and returns its status.
#[cold]
pub(crate) fn report(error: Error, level: log::Level) -> odla_status {
    log::log!(level, "{error}");
    // A call from an exit handler may find the thread's storage gone.
    let _ = LAST_ERROR.try_with(|last| last.replace(c_string(&error)));
    match error.kind() {
        ErrorKind::Invalid | ErrorKind::Unresolved => ODLA_INVALID_PARAM,
        ErrorKind::UnsupportedType => ODLA_UNSUPPORTED_DATATYPE,
        ErrorKind::UnsupportedOp => ODLA_UNSUPPORTED_OP,
        ErrorKind::OutOfMemory => ODLA_MEM_ERROR,
        ErrorKind::FileNotFound => ODLA_FILE_NOT_EXIST,
        ErrorKind::Library => ODLA_DL_ERROR,
        ErrorKind::Timeout => ODLA_TIMEOUT,
        ErrorKind::Busy => ODLA_RECOVERABLE_ERR,
        ErrorKind::Internal => ODLA_INTERNAL_LOGIC_ERR,
        ErrorKind::Failure => ODLA_FAILURE,
    }
}

/// The message of the calling thread's last failed call, or "" if none has failed.
///
/// It stays valid until another call fails on this thread. A call that succeeds leaves it as it is.
#[unsafe(no_mangle)]
pub extern "C" fn odlax_GetLastError() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use super::*;

    #[test]
    fn a_panic_becomes_a_status_and_a_message() {
        let status = boundary("odla_Test", || panic!("lost {} marbles", std::hint::black_box(3)));
        assert_eq!(status, ODLA_INTERNAL_LOGIC_ERR);
        // SAFETY: the message is a C string, and no other call fails while it is read.
        let message = unsafe { CStr::from_ptr(odlax_GetLastError()) };
        assert_eq!(message, c"odla_Test: a fault in odla-rs: lost 3 marbles");
    }
}
