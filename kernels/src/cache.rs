//! The size of this CPU's second-level cache, which blocks are cut to fit.
//!
//! It decides only how many rows a block has, and so never changes the bits of a result.

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};

/// In KiB. A larger cache is usually shared between cores, and no block would fill it.
const RANGE: [usize; 2] = [256, 1024];
const IF_UNKNOWN: usize = 512;

/// The 32-bit words that the cache holds.
#[inline]
pub(crate) fn second_level() -> usize {
    // Not a lock, for which a forked child could wait for ever.
    static WORDS: AtomicUsize = AtomicUsize::new(0);
    if WORDS.load(Ordering::Relaxed) == 0 {
        let kib = reported().unwrap_or(IF_UNKNOWN).clamp(RANGE[0], RANGE[1]);
        WORDS.store(kib * 1024 / size_of::<f32>(), Ordering::Relaxed);
    }
    WORDS.load(Ordering::Relaxed)
}

/// The size in KiB that Linux gives for the first core.
#[cold]
fn reported() -> Option<usize> {
    let read = |index: usize, field: &str| {
        fs::read_to_string(format!("/sys/devices/system/cpu/cpu0/cache/index{index}/{field}")).ok()
    };
    let index = (0..4).find(|&index| read(index, "level").is_some_and(|level| level == "2\n"))?;
    read(index, "size")?.strip_suffix("K\n")?.parse().ok()
}
