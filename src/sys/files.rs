//! What files have beyond their names and contents: identity, owners, descriptors and limits.

#![expect(unsafe_code, reason = "only libc has files in memory, limits, and advice on reading")]

use std::ffi::CStr;
use std::fs::{File, Metadata, Permissions};
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, FromRawFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

/// Whether both describe one file, under whatever names.
pub fn is_same(a: &Metadata, b: &Metadata) -> bool {
    (a.dev(), a.ino()) == (b.dev(), b.ino())
}

/// Whether the links in this folder stand for open files, which may have no name. `/dev/stdout`
/// leads to one.
pub fn holds_descriptors(folder: &Path) -> bool {
    folder.starts_with("/proc")
}

/// A name for an open file, for as long as it is open.
pub fn descriptor_path(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Standard output or standard error, if it goes to the `wanted` file.
pub fn standard_stream(wanted: &Metadata) -> Option<File> {
    let (stdout, stderr) = (io::stdout(), io::stderr());
    let standard = [stdout.as_fd(), stderr.as_fd()].into_iter();
    let mut shared = standard.flat_map(|stream| stream.try_clone_to_owned()).map(File::from);
    shared.find(|file| file.metadata().is_ok_and(|own| is_same(&own, wanted)))
}

/// What a new file asks for, before the umask takes its share.
pub fn default_permissions() -> Permissions {
    Permissions::from_mode(0o666)
}

/// Gives `file` the permissions of `old`, and as far as we may its owner and group.
pub fn inherit_access(file: &File, old: &Metadata) -> io::Result<()> {
    // Only root may give a file away, and only a member may choose its group.
    let _ = fchown(file, Some(old.uid()), None);
    let _ = fchown(file, None, Some(old.gid()));
    file.set_permissions(old.permissions())
}

/// Whether a file may grow to `len` bytes. Writing past the limit raises a signal that ends the
/// process.
pub fn is_within_size_limit(len: usize) -> bool {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: `limit` is writable.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &raw mut limit) };
    len as libc::rlim_t <= limit.rlim_cur
}

/// Has the system start reading. Advice that it does not take costs only time, so this cannot fail.
pub fn prefetch(file: &File, bytes: &Range<usize>) {
    let (start, length) = (bytes.start as libc::off_t, bytes.len() as libc::off_t);
    // SAFETY: the call touches no memory of ours.
    unsafe { libc::posix_fadvise(file.as_raw_fd(), start, length, libc::POSIX_FADV_WILLNEED) };
}

/// A file that is in no folder, and that no other process can change. The `label` shows in the
/// process's maps.
pub fn in_memory(label: &CStr) -> io::Result<File> {
    // SAFETY: the label is a C string.
    match unsafe { libc::memfd_create(label.as_ptr(), libc::MFD_CLOEXEC) } {
        ..0 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new, so nothing else owns it.
        descriptor => Ok(unsafe { File::from_raw_fd(descriptor) }),
    }
}
