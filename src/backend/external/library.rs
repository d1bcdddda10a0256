//! Shared libraries, from files or from memory.

use std::ffi::c_void;
use std::fmt::{self, Display};
use std::fs::{self, File, Metadata};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::{Arc, Weak};

use crate::error::{Error, Result, error};
use crate::sys::loader::{self, Handle};
use crate::sys::{Mutex, MutexGuard, files};
use crate::tensor::try_with_capacity;

/// What has been loaded. The system's loader knows a library by its name, and would take a new
/// file for an old one of that name which it still has.
struct Loaded {
    /// What was at each path when the loader was last given it.
    files: Vec<(PathBuf, Metadata, Weak<Library>)>,
    /// These stay, since their names are file descriptors, which must never be used again.
    copies: Vec<Arc<Library>>,
}

fn loaded() -> MutexGuard<'static, Loaded> {
    static LOADED: Mutex<Loaded> = Mutex::new(Loaded { files: Vec::new(), copies: Vec::new() });
    LOADED.lock()
}

/// A loaded shared library.
pub struct Library {
    handle: Handle,
    path: PathBuf,
    /// The very file that was loaded, unless the loader searched for it.
    file: Option<File>,
}

impl Library {
    /// Loads a file, which runs its initialisers. A bare name that no file in the current folder
    /// has is searched for, as `dlopen` does.
    pub fn open(path: &Path) -> Result<Arc<Self>> {
        let opened = match path.metadata() {
            Ok(metadata) => Self::open_file(path, &metadata),
            Err(_) if path.file_name() == Some(path.as_os_str()) => {
                load(path).map(|handle| Arc::new(Self { handle, path: path.into(), file: None }))
            }
            Err(cause) => Err(unloadable(cause)),
        };
        opened.map_err(|error| error.within(path.display()))
    }

    fn open_file(path: &Path, metadata: &Metadata) -> Result<Arc<Self>> {
        if !metadata.is_file() {
            return Err(unloadable("expected a file, found a directory or a special file"));
        }
        let path = fs::canonicalize(path).map_err(unloadable)?;
        let file = File::open(&path).map_err(unloadable)?;
        let known = loaded().files.iter().find(|known| known.0 == path).cloned();
        if let Some((_, earlier, library)) = known {
            if !is_unchanged(&earlier, metadata) && loader::is_loaded(&path) {
                return Self::from_bytes(&path, &read(&file)?);
            }
            if let Some(library) = library.upgrade() {
                return Ok(library);
            }
        }
        expect_whole(&file)?;
        let library = Arc::new(Self { handle: load(&path)?, path, file: Some(file) });
        let files = &mut loaded().files;
        files.retain(|known| known.0 != library.path);
        files.push((library.path.clone(), metadata.clone(), Arc::downgrade(&library)));
        Ok(library)
    }

    /// Loads the contents of the file that was at `path`, for the life of the process. Equal bytes
    /// give the same library.
    pub fn from_bytes(path: &Path, bytes: &[u8]) -> Result<Arc<Self>> {
        let copies = loaded().copies.clone();
        if let Some(copy) = copies.iter().find(|copy| copy.bytes().is_ok_and(|own| own == bytes)) {
            return Ok(copy.clone());
        }
        let mut file = files::in_memory(c"odla-library").map_err(unloadable)?;
        file.write_all(bytes).map_err(unloadable)?;
        expect_whole(&file)?;
        let handle = load(&files::descriptor_path(&file))?;
        let library = Arc::new(Self { handle, path: path.into(), file: Some(file) });
        loaded().copies.push(library.clone());
        Ok(library)
    }

    /// Where it came from.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The contents of its file as it was loaded, even if that has since been replaced.
    pub fn bytes(&self) -> Result<Vec<u8>> {
        let unknown = || error!(Library, "the file is not known: load it by its path");
        let bytes = self.file.as_ref().ok_or_else(unknown).and_then(read);
        bytes.map_err(|error| error.within(self.path.display()))
    }

    /// The address of a symbol of its own. Those of the libraries that it links to do not count.
    pub(super) fn symbol(&self, name: &str) -> Result<NonNull<c_void>> {
        let missing = || error!(Library, "{} has no symbol {name:?}", self.path.display());
        self.handle.symbol(name).ok_or_else(missing)
    }
}

impl fmt::Debug for Library {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.fmt(f)
    }
}

fn load(path: &Path) -> Result<Handle> {
    // SAFETY: whoever named the library vouches for its code.
    let load = || unsafe { Handle::load(path) };
    let loaded = load().or_else(|message| {
        if !message.contains(": TVM") {
            return Err(message);
        }
        // It imports TVM's functions, which are among ours.
        loader::export_own_symbols();
        load()
    });
    loaded.map_err(unloadable)
}

/// Tells a file from one that has taken its place.
fn is_unchanged(earlier: &Metadata, now: &Metadata) -> bool {
    files::is_same(earlier, now) && earlier.modified().ok() == now.modified().ok()
}

fn unloadable(cause: impl Display) -> Error {
    error!(Library, "the library cannot be loaded: {cause}")
}

fn length(file: &File) -> Result<u64> {
    file.metadata().map(|metadata| metadata.len()).map_err(unloadable)
}

fn read(file: &File) -> Result<Vec<u8>> {
    let len = length(file)? as usize;
    let mut bytes = try_with_capacity(len)?;
    bytes.resize(len, 0);
    file.read_exact_at(&mut bytes, 0).map(|()| bytes).map_err(unloadable)
}

/// Refuses a 64-bit ELF file that ends before its table of sections does, which linkers put last.
/// The loader would map it and die of the first page that is missing.
fn expect_whole(file: &File) -> Result<()> {
    let mut header = [0; 64];
    if file.read_exact_at(&mut header, 0).is_err() || !header.starts_with(b"\x7fELF\x02") {
        return Ok(());
    }
    let half = |at: usize| u64::from(u16::from_ne_bytes([header[at], header[at + 1]]));
    let table: u64 = bytemuck::pod_read_unaligned(&header[40..48]);
    match (table.saturating_add(half(58) * half(60)), length(file)?) {
        (expected, found) if found < expected => Err(unloadable(format_args!(
            "it is truncated: expected {expected} bytes, found {found}"
        ))),
        _ => Ok(()),
    }
}
