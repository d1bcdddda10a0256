//! Opens and replaces files, in the same way for every format.

pub mod claims;
mod write;

use std::fs::File;
use std::io::{self, Read};
use std::path::{self, Path, PathBuf};

pub use write::{Staged, remove_abandoned, replace, replace_with};

use crate::error::{Error, Result, ensure, error};
use crate::sys::files;
use crate::tensor::try_with_capacity;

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

/// The path without links of the file that `path` names, or that writing to it would make.
pub fn real_path(path: &Path) -> io::Result<PathBuf> {
    let path = follow_links(path)?;
    Ok(real_folder(&path)?.join(path.file_name().unwrap_or_default()))
}

/// The path without links of the folder that has the entry `path`.
pub fn real_folder(path: &Path) -> io::Result<PathBuf> {
    let path = path::absolute(path)?;
    path.parent().unwrap_or(&path).canonicalize()
}

/// The absolute path at which a chain of symbolic links ends, whether or not anything is there.
///
/// The link of a descriptor is an end too, since its file may have no name.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    // The system walks it first, and so refuses a loop, or a link that its policy forbids.
    path.try_exists()?;
    let mut path = path::absolute(path)?;
    while let Ok(target) = path.read_link() {
        let folder = real_folder(&path)?;
        if files::holds_descriptors(&folder) {
            break;
        }
        path = folder.join(target);
    }
    Ok(path)
}
