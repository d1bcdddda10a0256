//! Keeps compiled kernels in files, for later processes. Nothing here can fail a compilation.
//!
//! An entry is a checksum and then the code. It is replaced by renaming, so there are no locks.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;
use twox_hash::XxHash3_64;

use crate::sys::{cache_folder, path_in};

fn entry(digest: u64) -> Option<PathBuf> {
    let folder = path_in("ODLA_KERNEL_CACHE").or_else(|| Some(cache_folder()?.join("cuda")))?;
    Some(folder.join(format!("{digest:016x}.kernel")))
}

fn checksum(digest: u64, code: &[u8]) -> [u8; 8] {
    XxHash3_64::oneshot_with_seed(digest, code).to_le_bytes()
}

/// The code for the source with this digest, if it is there and whole.
pub fn find(digest: u64) -> Option<Vec<u8>> {
    let bytes = fs::read(entry(digest)?).ok()?;
    let (sum, code) = bytes.split_first_chunk()?;
    (*sum == checksum(digest, code)).then(|| code.to_vec())
}

pub fn keep(digest: u64, code: &[u8]) {
    let write = |path: &Path| -> io::Result<()> {
        let folder = path.parent().unwrap_or(path);
        let mut file = fs::create_dir_all(folder).and_then(|()| NamedTempFile::new_in(folder))?;
        file.write_all(&[&checksum(digest, code), code].concat())?;
        file.persist(path).map(drop).map_err(|failure| failure.error)
    };
    if let Some(path) = entry(digest)
        && let Err(cause) = write(&path)
    {
        log::info!("{} was not written: {cause}", path.display());
    }
}
