//! The size of this CPU's second-level cache, which blocks are cut to fit.
//!
//! It decides only how many rows a block has, and so never changes the bits of a result.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::os;

/// In KiB. A larger cache is usually shared between cores, and no block would fill it.
const RANGE: [usize; 2] = [256, 1024];
const IF_UNKNOWN: usize = 512;

/// The 32-bit words that the cache holds.
#[inline]
pub(crate) fn second_level() -> usize {
    // Not a lock, for which a forked child could wait for ever.
    static WORDS: AtomicUsize = AtomicUsize::new(0);
    if WORDS.load(Ordering::Relaxed) == 0 {
        let kib = os::second_level_cache().unwrap_or(IF_UNKNOWN).clamp(RANGE[0], RANGE[1]);
        WORDS.store(kib * 1024 / size_of::<f32>(), Ordering::Relaxed);
    }
    WORDS.load(Ordering::Relaxed)
}
