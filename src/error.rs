//! The one error type of the library: a kind, which picks the status, and a message for people.

use crate::sys::FloatMode;
use std::borrow::Cow;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// What went wrong, as coarsely as a program can act on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A handle, argument, shape, index or file is wrong.
    Invalid,
    /// The operation is not defined, or not built, for an element type.
    UnsupportedType,
    /// The operator or feature is not built.
    UnsupportedOp,
    /// A request is too large for memory.
    OutOfMemory,
    /// A file does not exist.
    FileNotFound,
    /// A shared library cannot be loaded, or lacks what is needed of it.
    Library,
    /// A deadline passed, or the request was cancelled.
    Timeout,
    /// A queue is full, and may have room later.
    Busy,
    /// A rank, size or operand that is needed now is only known at run time.
    Unresolved,
    /// A fault of ours.
    Internal,
    /// Anything else, such as a context that is in use.
    Failure,
}

/// A failure, with a message that names its cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: Cow<'static, str>,
}

/// The result of anything that can fail in this library.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// An error of the given kind.
    #[cold]
    #[inline(never)]
    #[doc(hidden)]
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string().into() }
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The same error, said to have happened in `place`.
    #[cold]
    #[inline(never)]
    #[doc(hidden)]
    #[must_use]
    pub fn within(self, place: impl Display) -> Self {
        Self::new(self.kind, format_args!("{place}: {}", self.message))
    }
}

#[doc(hidden)]
impl From<odla_kernels::OutOfMemory> for Error {
    fn from(error: odla_kernels::OutOfMemory) -> Self {
        Self::new(ErrorKind::OutOfMemory, error)
    }
}

impl From<std::collections::TryReserveError> for Error {
    fn from(_: std::collections::TryReserveError) -> Self {
        // What failed may have been small, so this allocates nothing until the rest is freed.
        let message = Cow::Borrowed("could not allocate a list or a string");
        Self { kind: ErrorKind::OutOfMemory, message }
    }
}

/// The one of `names` that someone who wrote `wrong` is most likely to have meant.
pub(crate) fn nearest<'a>(wrong: &str, names: impl IntoIterator<Item = &'a str>) -> &'a str {
    let wrong = wrong.to_lowercase();
    let rated =
        names.into_iter().map(|name| (strsim::jaro_winkler(&wrong, &name.to_lowercase()), name));
    rated.max_by(|a, b| a.0.total_cmp(&b.0).then(b.1.cmp(a.1))).map_or("", |(_, name)| name)
}

/// An [`Error`] of the named kind, from a format string: `error!(Timeout, "after {n} ms")`.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::error::Error::new($crate::error::ErrorKind::$kind, format_args!($($message)+))
    };
}

/// An [`ErrorKind::Invalid`] error, from a format string.
macro_rules! invalid {
    ($($message:tt)+) => { $crate::error::error!(Invalid, $($message)+) };
}

/// Returns an [`ErrorKind::Invalid`] error unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::invalid!($($message)+));
        }
    }};
}

pub(crate) use {ensure, error, invalid};

/// The way in from the host's code: runs `body` in the library's floating-point mode, and turns a
/// panic into an error.
#[inline]
pub(crate) fn catching<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    let _mode = FloatMode::leave_host();
    catch_panic(body)
}

/// Runs `body`, and turns a panic into an error.
#[inline]
pub(crate) fn catch_panic<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|payload| {
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        let message = formatted.or_else(|| payload.downcast_ref::<&str>().copied());
        Err(error!(Internal, "a fault in odla-rs: {}", message.unwrap_or("unknown")))
    })
}
