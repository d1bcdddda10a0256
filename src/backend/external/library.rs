//! Shared libraries, from files or from memory.

use std::ffi::{CStr, CString, c_int, c_void};
use std::fmt::{self, Display};
use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::{Arc, Weak};

use super::registry::text;
use crate::error::{Error, Result, error};
use crate::sys::{Mutex, MutexGuard};
use crate::tensor::try_with_capacity;

/// Tells a file from one that has taken its place: the device, the inode, and when it was written.
type Version = (u64, u64, i64, i64);

/// What has been loaded. The system's loader knows a library by its name, and would take a new
/// file for an old one of that name which it still has.
struct Loaded {
    /// The version that each path had when the loader was last given it.
    files: Vec<(PathBuf, Version, Weak<Library>)>,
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
            Err(_) if path.file_name() == Some(path.as_os_str()) => Handle::load(path)
                .map(|handle| Arc::new(Self { handle, path: path.into(), file: None })),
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
        let version = (metadata.dev(), metadata.ino(), metadata.mtime(), metadata.mtime_nsec());
        let known = loaded().files.iter().find(|known| known.0 == path).cloned();
        if let Some((_, earlier, library)) = known {
            if earlier != version && Handle::find(&c_path(&path)?, 0).is_some() {
                return Self::from_bytes(&path, &read(&file)?);
            }
            if let Some(library) = library.upgrade() {
                return Ok(library);
            }
        }
        expect_whole(&file)?;
        let library = Arc::new(Self { handle: Handle::load(&path)?, path, file: Some(file) });
        let files = &mut loaded().files;
        files.retain(|known| known.0 != library.path);
        files.push((library.path.clone(), version, Arc::downgrade(&library)));
        Ok(library)
    }

    /// Loads the contents of the file that was at `path`, for the life of the process. Equal bytes
    /// give the same library.
    pub fn from_bytes(path: &Path, bytes: &[u8]) -> Result<Arc<Self>> {
        let copies = loaded().copies.clone();
        if let Some(copy) = copies.iter().find(|copy| copy.bytes().is_ok_and(|own| own == bytes)) {
            return Ok(copy.clone());
        }
        let mut file = memory_file().map_err(unloadable)?;
        file.write_all(bytes).map_err(unloadable)?;
        expect_whole(&file)?;
        let handle = Handle::load(format!("/proc/self/fd/{}", file.as_raw_fd()).as_ref())?;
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
        // SAFETY: the handle is open, and the name is a C string.
        let find = |name: CString| unsafe { libc::dlsym(self.handle.0.as_ptr(), name.as_ptr()) };
        let found = CString::new(name).ok().map(find).and_then(NonNull::new);
        let is_own = |found: &NonNull<_>| {
            Handle::around(found.as_ptr(), 0).is_some_and(|home| home.0 == self.handle.0)
        };
        let missing = || error!(Library, "{} has no symbol {name:?}", self.path.display());
        found.filter(is_own).ok_or_else(missing)
    }
}

impl fmt::Debug for Library {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.fmt(f)
    }
}

/// One of the loader's references to a library.
struct Handle(NonNull<c_void>);

// SAFETY: the loader's functions take a handle on any thread.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Handle {
    fn load(path: &Path) -> Result<Self> {
        let name = c_path(path)?;
        // Binding every symbol now turns a missing one into an error, and not an exit in a run.
        let load = || Self::open(&name, libc::RTLD_NOW | libc::RTLD_LOCAL).ok_or_else(last_error);
        let loaded = load().or_else(|message| {
            if !message.contains(": TVM") {
                return Err(message);
            }
            // It imports TVM's functions, which are hidden if the program opened us locally.
            drop(Self::around(Self::load as *const c_void, libc::RTLD_GLOBAL));
            load()
        });
        loaded.map_err(unloadable)
    }

    /// The library of this name, if it is loaded. It is given the `flags` too.
    fn find(name: &CStr, flags: c_int) -> Option<Self> {
        Self::open(name, libc::RTLD_LAZY | libc::RTLD_NOLOAD | flags)
    }

    /// Like [`Handle::find`], for the library that holds `address`.
    fn around(address: *const c_void, flags: c_int) -> Option<Self> {
        let mut info = MaybeUninit::<libc::Dl_info>::zeroed();
        // SAFETY: `dladdr` takes any address, and leaves the name null or makes it a C string.
        let name = unsafe {
            libc::dladdr(address, info.as_mut_ptr());
            CStr::from_ptr(info.assume_init().dli_fname.as_ref()?)
        };
        Self::find(name, flags)
    }

    fn open(name: &CStr, flags: c_int) -> Option<Self> {
        // SAFETY: the name is a C string, and whoever named the library vouches for its code.
        NonNull::new(unsafe { libc::dlopen(name.as_ptr(), flags) }).map(Self)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: the handle is open, and whatever calls the library's code holds one.
        unsafe { libc::dlclose(self.0.as_ptr()) };
    }
}

/// Why the loader last failed on this thread.
fn last_error() -> String {
    // SAFETY: the message is a C string of this thread's, or null.
    unsafe { text(libc::dlerror()) }
}

fn unloadable(cause: impl Display) -> Error {
    error!(Library, "the library cannot be loaded: {cause}")
}

fn c_path(path: &Path) -> Result<CString> {
    CString::new(path.as_os_str().as_bytes()).map_err(unloadable)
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

/// A file that has no name, and that no other process can change.
#[cfg(target_os = "linux")]
fn memory_file() -> io::Result<File> {
    // SAFETY: the name is a C string.
    match unsafe { libc::memfd_create(c"odla-library".as_ptr(), libc::MFD_CLOEXEC) } {
        ..0 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new, so nothing else owns it.
        descriptor => Ok(unsafe { File::from_raw_fd(descriptor) }),
    }
}

#[cfg(not(target_os = "linux"))]
fn memory_file() -> io::Result<File> {
    Err(io::ErrorKind::Unsupported.into())
}
