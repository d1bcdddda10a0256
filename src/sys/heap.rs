//! Blocks of the C heap, which can be freed without knowing their size.

#![expect(unsafe_code, reason = "calls the C allocator")]

use std::ffi::c_void;
use std::ptr;

const CACHE_LINE: usize = 64;

/// A block that starts on a cache line, and has an address of its own even if `size` is 0.
pub fn allocate(size: usize) -> Option<*mut c_void> {
    let mut block = ptr::null_mut();
    // SAFETY: `block` is writable, and the alignment is a power of two.
    (unsafe { libc::posix_memalign(&mut block, CACHE_LINE, size.max(1)) } == 0).then_some(block)
}

/// # Safety
/// The block is null, or came from [`allocate`] and is not used again.
pub unsafe fn free(block: *mut c_void) {
    // SAFETY: the caller's contract.
    unsafe { libc::free(block) };
}
