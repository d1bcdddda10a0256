//! The error of work that is shared between threads.

use std::sync::{Mutex, PoisonError};

use crate::error::{Error, Result};

/// Keeps the error of the earliest task, whichever thread fails first.
#[derive(Default)]
pub struct FirstFailure(Mutex<Option<(usize, Error)>>);

impl FirstFailure {
    /// Notes that `task` failed.
    pub fn note(&self, task: usize, error: Error) {
        let mut failure = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if failure.as_ref().is_none_or(|(first, _)| task < *first) {
            *failure = Some((task, error));
        }
    }

    /// The outcome of all the tasks.
    pub fn into_result(self) -> Result<()> {
        let failure = self.0.into_inner().unwrap_or_else(PoisonError::into_inner);
        failure.map_or(Ok(()), |(_, error)| Err(error))
    }
}
