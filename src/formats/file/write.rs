//! Writes every file of the library and of the command, whole or not at all.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::NamedTempFile;

use super::{follow_links, real_folder};
use crate::error::{Error, Result, ensure, error};
use crate::sys::files;

/// How the name of a file begins and ends while it is being written.
const PREFIX: &str = ".odla-";
const SUFFIX: &str = ".tmp";
/// A writer that has written nothing for this long was killed.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

/// Makes `parts` the contents of `path`. Readers see the old file or the whole new one.
pub fn replace<'a>(path: &Path, parts: impl IntoIterator<Item = &'a [u8]>) -> Result<()> {
    Staged::of(path, parts)?.commit()
}

/// Like [`replace`], with what `fill` writes. An [`Error`] that it wraps is passed on.
pub fn replace_with(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> Result<()> {
    Staged::new(path, fill)?.commit()
}

/// New contents that are on the disk under a temporary name, and are removed if this is dropped.
#[must_use]
pub struct Staged<'a> {
    path: &'a Path,
    /// The contents, and where the links of `path` lead. A stream has been given them already.
    rename: Option<(NamedTempFile, PathBuf)>,
}

impl<'a> Staged<'a> {
    /// Gets `parts` ready to become the contents of `path`.
    pub fn of<'b>(path: &'a Path, parts: impl IntoIterator<Item = &'b [u8]>) -> Result<Self> {
        Self::new(path, |file| parts.into_iter().try_for_each(|part| file.write_all(part)))
    }

    fn new(path: &'a Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> Result<Self> {
        ensure!(!path.is_dir(), "{} is a directory", path.display());
        let stage = |target: PathBuf| match target.symlink_metadata().ok() {
            Some(found) if !found.is_file() => fill(&mut open_stream(&target)?).map(|()| None),
            old => {
                let mut new = successor(&target, old.as_ref())?;
                fill(new.as_file_mut())?;
                new.as_file().sync_all().map(|()| Some((new, target)))
            }
        };
        let rename = follow_links(path).and_then(stage).map_err(|cause| unwritable(path, cause))?;
        Ok(Self { path, rename })
    }

    /// Puts the contents in the place of the old ones, in a way that outlasts a power failure.
    pub fn commit(self) -> Result<()> {
        let Some((new, target)) = self.rename else { return Ok(()) };
        new.persist(&target).map_err(|failure| unwritable(self.path, failure.error))?;
        // The old file is gone, so it is too late to fail.
        if let Err(cause) = real_folder(&target).and_then(|folder| File::open(folder)?.sync_all()) {
            log::warn!("the folder of {} cannot be synced: {cause}", self.path.display());
        }
        Ok(())
    }
}

/// An empty file beside `target`, with the mode and the owner of the `old` one there.
fn successor(target: &Path, old: Option<&Metadata>) -> io::Result<NamedTempFile> {
    let (mut builder, folder) = (tempfile::Builder::new(), real_folder(target)?);
    builder.prefix(PREFIX).suffix(SUFFIX);
    let Some(old) = old else {
        return builder.permissions(files::default_permissions()).tempfile_in(folder);
    };
    if old.permissions().readonly() {
        // Renaming would override the protection, so the system is asked if we may.
        File::options().write(true).open(target)?;
    }
    // It starts out open to its owner alone.
    let new = builder.tempfile_in(folder)?;
    files::inherit_access(new.as_file(), old).map(|()| new)
}

/// Opens a device, a pipe, or the link of a descriptor, none of which may be replaced.
fn open_stream(path: &Path) -> io::Result<File> {
    // Opened anew, a standard stream that goes to a file would overwrite what has been printed.
    files::standard_stream(&path.metadata()?).map_or_else(|| File::create(path), Ok)
}

fn unwritable(path: &Path, cause: io::Error) -> Error {
    cause.downcast::<Error>().unwrap_or_else(|cause| match cause.kind() {
        io::ErrorKind::NotFound => error!(FileNotFound, "{} has no such folder", path.display()),
        _ => error!(Failure, "{} cannot be written: {cause}", path.display()),
    })
}

/// Removes from a folder, as far as it can, what writers left behind when they were killed.
pub fn remove_abandoned(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let is_ours = |name: &str| name.starts_with(PREFIX) && name.ends_with(SUFFIX);
        let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
        if entry.file_name().to_str().is_some_and(is_ours) && age() > Some(ABANDONED_AFTER) {
            drop(fs::remove_file(entry.path()));
        }
    }
}
