//! Pages that follow one another, so that small buffers share huge ones.

use std::ptr;
use std::sync::Mutex;

use crate::os::{map, page_size, unmap};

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
