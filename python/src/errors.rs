//! Turns the library's errors into the exceptions of `odla.errors`.

use odla_rs::{Error, ErrorKind};
use pyo3::{PyErr, PyResult, PyTypeInfo, Python, import_exception};

import_exception!(odla.errors, Fail);
import_exception!(odla.errors, InvalidArgument);
import_exception!(odla.errors, NoSuchFile);
import_exception!(odla.errors, OutOfMemory);
import_exception!(odla.errors, Unsupported);

/// Imports each class now.
pub fn find_all(py: Python<'_>) {
    let classes = [
        Fail::type_object,
        InvalidArgument::type_object,
        NoSuchFile::type_object,
        OutOfMemory::type_object,
        Unsupported::type_object,
    ];
    classes.into_iter().for_each(|class| drop(class(py)));
}

pub fn exception(error: &Error) -> PyErr {
    let message = error.to_string();
    match error.kind() {
        ErrorKind::Invalid => InvalidArgument::new_err(message),
        ErrorKind::UnsupportedOp | ErrorKind::UnsupportedType => Unsupported::new_err(message),
        ErrorKind::OutOfMemory => OutOfMemory::new_err(message),
        ErrorKind::FileNotFound => NoSuchFile::new_err(message),
        _ => Fail::new_err(message),
    }
}

pub trait Raise<T> {
    /// The same, with an exception for its error.
    fn raise(self) -> PyResult<T>;
}

impl<T> Raise<T> for odla_rs::Result<T> {
    #[inline]
    fn raise(self) -> PyResult<T> {
        self.map_err(|error| exception(&error))
    }
}
