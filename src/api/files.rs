//! Writing files as the library does, and keeping them apart from those that a job reads.

use std::fs::File;
use std::io;
use std::path::Path;

use super::Result;
use crate::formats::file::{self, claims};

/// Gives `path` the contents that `fill` writes, whole or not at all.
///
/// A file that is there keeps its mode. A symbolic link stays, and its target is written. A device,
/// a pipe or an open descriptor such as `/dev/stdout` is written in place.
pub fn write(path: impl AsRef<Path>, fill: impl FnOnce(&mut File) -> io::Result<()>) -> Result<()> {
    claim_output(&path)?;
    file::replace_with(path.as_ref(), fill)
}

/// Does `work`, in which nothing that the library writes on this thread may replace a file that it
/// reads, or writes for another purpose. Whichever of the two comes second fails.
///
/// That covers models and their weights, the configuration, caches, dumps and outputs, by any path
/// or link.
pub fn keep_apart<T>(work: impl FnOnce() -> T) -> T {
    claims::job(work)
}

/// Within [`keep_apart`], protects a file that the caller reads. Errors name it by its `role`, such
/// as "the input".
pub fn claim_input(path: impl AsRef<Path>, role: &'static str) -> Result<()> {
    claims::read(path.as_ref(), role)
}

/// Within [`keep_apart`], sets a file aside for [`write()`] or [`Executable::store`], so that a
/// clash shows before the work is done.
///
/// [`Executable::store`]: crate::Executable::store
pub fn claim_output(path: impl AsRef<Path>) -> Result<()> {
    claims::write(path.as_ref(), "the output")
}
