//! The dynamic loader.

#![expect(unsafe_code, reason = "loads shared libraries")]

use std::error::Error;
use std::ffi::{CStr, OsStr, c_int, c_void};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::NonNull;

use libc::{RTLD_GLOBAL, RTLD_LAZY, RTLD_LOCAL, RTLD_NOLOAD, RTLD_NOW};
use libloading::os::unix::Library;

/// One of the loader's references to a library.
pub struct Handle {
    library: Library,
    /// The same for every reference to one library.
    identity: usize,
}

impl Handle {
    /// Loads a library, or gives the loader's message. Every symbol is bound now, so that a missing
    /// one is an error, and not an exit in a run.
    ///
    /// # Safety
    /// The library's initialisers and finalisers are sound.
    pub unsafe fn load(name: &Path) -> Result<Self, String> {
        // SAFETY: the caller's contract.
        let loaded = unsafe { Self::open(name, RTLD_NOW | RTLD_LOCAL) };
        loaded.map_err(|error| error.source().unwrap_or(&error).to_string())
    }

    /// The address of a symbol of its own. Those of the libraries that it links to do not count.
    pub fn symbol(&self, name: &str) -> Option<NonNull<c_void>> {
        // SAFETY: any symbol has an address, and nothing is read from it.
        let address = *unsafe { self.library.get::<*mut c_void>(name) }.ok()?;
        NonNull::new(address)
            .filter(|_| Self::around(address, 0).is_some_and(|home| home.identity == self.identity))
    }

    /// The library of this name, if it is loaded. It is given the `flags` too.
    fn find(name: &Path, flags: c_int) -> Option<Self> {
        // SAFETY: nothing is loaded, so no initialiser runs.
        unsafe { Self::open(name, RTLD_LAZY | RTLD_NOLOAD | flags) }.ok()
    }

    /// Like [`Handle::find`], for the library that holds `address`.
    fn around(address: *const c_void, flags: c_int) -> Option<Self> {
        let mut info = MaybeUninit::<libc::Dl_info>::zeroed();
        // SAFETY: `dladdr` takes any address, and leaves the name null or makes it a C string.
        let name = unsafe {
            libc::dladdr(address, info.as_mut_ptr());
            CStr::from_ptr(NonNull::new(info.assume_init().dli_fname.cast_mut())?.as_ptr())
        };
        Self::find(OsStr::from_bytes(name.to_bytes()).as_ref(), flags)
    }

    unsafe fn open(name: &Path, flags: c_int) -> Result<Self, libloading::Error> {
        // SAFETY: the caller vouches for the code, and the raw handle goes straight back.
        unsafe {
            let raw = Library::open(Some(name), flags)?.into_raw();
            Ok(Self { library: Library::from_raw(raw), identity: raw.addr() })
        }
    }
}

/// Whether the loader has a library of this name.
pub fn is_loaded(name: &Path) -> bool {
    Handle::find(name, 0).is_some()
}

/// Lets later libraries bind to our symbols, which are hidden if the program opened us locally.
pub fn export_own_symbols() {
    drop(Handle::around(export_own_symbols as *const c_void, RTLD_GLOBAL));
}
