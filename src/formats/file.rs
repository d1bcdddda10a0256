//! Opens and replaces files, in the same way for every format.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Write};
use std::path::Path;
use std::time::{Duration, SystemTime};

use crate::error::{Error, Result, ensure, error};
use crate::tensor::try_with_capacity;

/// How the name of a file begins while it is being written.
const TEMPORARY: &str = ".odla-";
/// A writer that has written nothing for this long was killed.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

/// The error of a failed read.
pub fn unreadable(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::NotFound => error!(FileNotFound, "the file does not exist"),
        io::ErrorKind::OutOfMemory => error!(OutOfMemory, "the file does not fit in memory"),
        _ => error!(Failure, "the file cannot be read: {error}"),
    }
}

/// Opens a regular file, and gives its length too.
pub fn open(path: &Path) -> Result<(File, usize)> {
    // Opening a pipe would block, so this is asked first.
    let metadata = path.metadata().map_err(unreadable)?;
    ensure!(metadata.is_file(), "expected a file, found a directory or a special file");
    Ok((File::open(path).map_err(unreadable)?, metadata.len() as usize))
}

/// What `parse` makes of the whole of a regular file. Each error names the file.
pub fn parse<T>(path: &Path, parse: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    let read = || {
        let (mut file, len) = open(path)?;
        let mut bytes = try_with_capacity(len)?;
        file.read_to_end(&mut bytes).map_err(unreadable)?;
        parse(&bytes)
    };
    read().map_err(|error| error.within(path.display()))
}

/// Makes `parts` the contents of `path`. Readers see the old file or the whole new one.
pub fn replace<'a>(path: &Path, parts: impl IntoIterator<Item = &'a [u8]>) -> Result<()> {
    replace_with(path, |file| parts.into_iter().try_for_each(|part| file.write_all(part)))
}

/// Like [`replace`], with what `fill` writes. An [`Error`] that it wraps is passed on.
pub fn replace_with(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> Result<()> {
    let special = path.metadata().is_ok_and(|metadata| !metadata.is_file());
    ensure!(!special, "{} is a directory or a special file", path.display());
    // Containers that share a folder can have one process id, and forks have one random series.
    let (process, random) = (std::process::id(), RandomState::new().hash_one(SystemTime::now()));
    let temporary = path.with_file_name(format!("{TEMPORARY}{process}-{random:x}.tmp"));
    let written = File::create_new(&temporary).and_then(|mut file| {
        let filled = fill(&mut file).and_then(|()| file.sync_data());
        let moved = filled.and_then(|()| fs::rename(&temporary, path));
        moved.inspect_err(|_| drop(fs::remove_file(&temporary)))
    });
    written.map_err(|cause| {
        cause.downcast::<Error>().unwrap_or_else(|cause| match cause.kind() {
            io::ErrorKind::NotFound => {
                error!(FileNotFound, "{} has no such folder", path.display())
            }
            _ => error!(Failure, "{} cannot be written: {cause}", path.display()),
        })
    })
}

/// Removes from a folder, as far as it can, what writers left behind when they were killed.
pub fn remove_abandoned(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let is_ours = |name: &str| name.starts_with(TEMPORARY) && name.ends_with(".tmp");
        let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
        if entry.file_name().to_str().is_some_and(is_ours) && age() > Some(ABANDONED_AFTER) {
            drop(fs::remove_file(entry.path()));
        }
    }
}
