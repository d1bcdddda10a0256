//! Pages from the system, huge where it has them.

use std::ptr;
use std::sync::Mutex;

pub const HUGE_PAGE: usize = 2 << 20;

pub fn page_size() -> usize {
    // SAFETY: `sysconf` has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Maps `bytes` zeros, or returns null. Only whole huge pages are huge, so nothing is wasted.
pub fn map(bytes: usize) -> *mut u8 {
    let bytes = bytes.next_multiple_of(page_size());
    let slack = if bytes >= HUGE_PAGE { HUGE_PAGE } else { 0 };
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: a new anonymous mapping touches no existing memory.
    let mapping = unsafe { libc::mmap(ptr::null_mut(), bytes + slack, access, flags, -1, 0) };
    if mapping == libc::MAP_FAILED {
        return ptr::null_mut();
    }
    let mapping = mapping.cast::<u8>();
    if slack == 0 {
        return mapping;
    }
    let skipped = mapping.addr().next_multiple_of(HUGE_PAGE) - mapping.addr();
    // SAFETY: all three ranges are whole pages of the new mapping, which nothing refers to yet.
    unsafe {
        let start = mapping.add(skipped);
        unmap(mapping, skipped);
        unmap(start.add(bytes), slack - skipped);
        #[cfg(target_os = "linux")]
        libc::madvise(start.cast(), bytes, libc::MADV_HUGEPAGE);
        start
    }
}

/// Like [`map`], but takes the pages from a larger mapping, right after those that it gave last.
pub fn map_adjacent(bytes: usize) -> *mut u8 {
    /// Addresses that are reserved at a time; pages that nobody touches cost nothing.
    const RESERVED: usize = 64 << 20;
    /// The pages that are left.
    struct Spare(*mut u8, usize);
    // SAFETY: nothing else refers to the pages.
    unsafe impl Send for Spare {}
    static SPARE: Mutex<Spare> = Mutex::new(Spare(ptr::null_mut(), 0));

    // Waiting for the lock could hang a forked child.
    let (Ok(mut spare), ..=RESERVED) = (SPARE.try_lock(), bytes.saturating_mul(4)) else {
        return map(bytes);
    };
    let bytes = bytes.next_multiple_of(page_size());
    if spare.1 < bytes {
        let fresh = map(RESERVED);
        if fresh.is_null() {
            return map(bytes);
        }
        // SAFETY: the spare pages were never given out.
        unsafe { unmap(spare.0, spare.1) };
        *spare = Spare(fresh, RESERVED);
    }
    let start = spare.0;
    *spare = Spare(start.wrapping_add(bytes), spare.1 - bytes);
    start
}

/// # Safety
/// The pages of this range are mapped, and nothing refers to them.
pub unsafe fn unmap(start: *mut u8, bytes: usize) {
    if bytes > 0 {
        // SAFETY: the caller's contract.
        unsafe { libc::munmap(start.cast(), bytes) };
    }
}
