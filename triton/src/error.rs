//! Errors and log lines, on their way to and from the server.

use std::ffi::{CStr, CString, c_int};
use std::fmt::{self, Display};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use log::{Level, Log, Metadata, Record};
use odla_rs::ErrorKind;

use crate::sys::{self, Status};

#[derive(Clone, Debug)]
pub struct Error {
    code: c_int,
    message: String,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn new(code: c_int, message: impl Display) -> Self {
        Self { code, message: message.to_string() }
    }
}

/// An error for a wrong request or configuration, from a format string.
macro_rules! invalid {
    ($($message:tt)+) => {
        $crate::error::Error::new($crate::sys::ERROR_INVALID_ARG, format_args!($($message)+))
    };
}

pub(crate) use invalid;

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl From<odla_rs::Error> for Error {
    fn from(error: odla_rs::Error) -> Self {
        let code = match error.kind() {
            ErrorKind::Invalid => sys::ERROR_INVALID_ARG,
            ErrorKind::UnsupportedOp | ErrorKind::UnsupportedType => sys::ERROR_UNSUPPORTED,
            ErrorKind::FileNotFound => sys::ERROR_NOT_FOUND,
            ErrorKind::OutOfMemory | ErrorKind::Busy | ErrorKind::Library => sys::ERROR_UNAVAILABLE,
            _ => sys::ERROR_INTERNAL,
        };
        Self::new(code, error)
    }
}

pub fn c_string(text: impl Display) -> CString {
    CString::new(text.to_string().replace('\0', "\\0")).unwrap_or_default()
}

/// Takes over what a call of the server returned.
///
/// # Safety
/// It is NULL, or an error that nothing else frees.
pub unsafe fn check(status: Status) -> Result<()> {
    if status.is_null() {
        return Ok(());
    }
    // SAFETY: the caller's contract. The message is copied before it goes with its error.
    unsafe {
        let message = CStr::from_ptr(sys::TRITONSERVER_ErrorMessage(status)).to_string_lossy();
        let error = Error::new(sys::TRITONSERVER_ErrorCode(status), message);
        sys::TRITONSERVER_ErrorDelete(status);
        Err(error)
    }
}

/// An outcome as the server takes it.
pub fn status(outcome: &Result<()>) -> Status {
    let Err(Error { code, message }) = outcome else { return ptr::null_mut() };
    // SAFETY: the server copies the message.
    unsafe { sys::TRITONSERVER_ErrorNew(*code, c_string(message).as_ptr()) }
}

/// Runs `body`, and turns a panic into an error, since it would end the server.
pub fn catching<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    let fault = |_| Err(Error::new(sys::ERROR_INTERNAL, "a fault in the backend odla"));
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(fault)
}

/// Sends the library's log lines to the server's log.
pub struct ServerLog;

impl Log for ServerLog {
    fn enabled(&self, _: &Metadata) -> bool {
        true
    }

    fn log(&self, record: &Record) {
        let level = match record.level() {
            Level::Error => sys::LOG_ERROR,
            Level::Warn => sys::LOG_WARN,
            _ => sys::LOG_INFO,
        };
        let (line, message) = (record.line().unwrap_or(0) as c_int, c_string(record.args()));
        // SAFETY: the server copies the texts.
        let _ = unsafe {
            check(sys::TRITONSERVER_LogMessage(level, c"odla".as_ptr(), line, message.as_ptr()))
        };
    }

    fn flush(&self) {}
}
