//! All that is particular to the operating system: forks, signals, processors, pages, tiles and the
//! size of a cache.

use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::{fs, ptr};

static FORKS: AtomicUsize = AtomicUsize::new(0);

/// A number that differs between a process and its forked children, once a pool exists.
pub fn generation() -> usize {
    FORKS.load(Ordering::Relaxed)
}

/// Makes [`generation`] follow forks.
pub(crate) fn watch_forks() {
    static WATCHING: AtomicBool = AtomicBool::new(false);
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Ordering::Relaxed);
    }
    // Threads that race add a handler each, which is harmless. None goes on before there is one.
    if !WATCHING.load(Ordering::Acquire) {
        // SAFETY: the handler only touches an atomic, which is allowed in a forked child.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        WATCHING.store(true, Ordering::Release);
    }
}

/// Calls `spawn` with signals blocked, so that the threads it starts never take the host's signals.
///
/// Faults stay unblocked: a blocked one would kill the process without running its handler.
pub fn with_signals_blocked<R>(spawn: impl FnOnce() -> R) -> R {
    struct Restore(libc::sigset_t);
    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: the set is the one that `pthread_sigmask` reported.
            unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, ptr::null_mut()) };
        }
    }

    let (mut blocked, mut before) = (MaybeUninit::zeroed(), MaybeUninit::zeroed());
    // SAFETY: both sets are writable, and all zeros is a valid set.
    let _restore = unsafe {
        libc::sigfillset(blocked.as_mut_ptr());
        for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL] {
            libc::sigdelset(blocked.as_mut_ptr(), fault);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, blocked.as_ptr(), before.as_mut_ptr());
        Restore(before.assume_init())
    };
    spawn()
}

/// The logical processor that the calling thread is on, or a negative number.
#[inline]
pub(crate) fn processor() -> i32 {
    // SAFETY: it has no preconditions.
    unsafe { libc::sched_getcpu() }
}

/// An affinity mask: the logical processors that a thread may use.
#[derive(Clone, Copy, Debug)]
pub struct Affinity(libc::cpu_set_t);

impl Affinity {
    /// That of the thread with this id. It is empty if the thread has ended, or if the system has more
    /// processors than a mask.
    pub fn of(thread: libc::pid_t) -> Self {
        let mut mask = Self::from_iter([]);
        // SAFETY: the set is writable, and its size is given.
        unsafe { libc::sched_getaffinity(thread, size_of_val(&mask.0), &mut mask.0) };
        mask
    }

    /// That of the calling thread.
    pub fn own() -> Self {
        Self::of(0)
    }

    /// The numbers of its processors, in ascending order.
    pub fn processors(self) -> impl Iterator<Item = usize> {
        // SAFETY: the set has room for each of these numbers.
        (0..libc::CPU_SETSIZE as usize).filter(move |&at| unsafe { libc::CPU_ISSET(at, &self.0) })
    }

    /// Gives it to the calling thread, less what its cpuset forbids. Says whether any was left.
    pub fn apply(&self) -> bool {
        // SAFETY: the size of the set is given.
        unsafe { libc::sched_setaffinity(0, size_of_val(&self.0), &self.0) == 0 }
    }
}

impl PartialEq for Affinity {
    fn eq(&self, other: &Self) -> bool {
        self.processors().eq(other.processors())
    }
}

impl FromIterator<usize> for Affinity {
    fn from_iter<I: IntoIterator<Item = usize>>(processors: I) -> Self {
        // SAFETY: all zeros is the empty set.
        let mut set = unsafe { std::mem::zeroed() };
        for at in processors.into_iter().filter(|&at| at < libc::CPU_SETSIZE as usize) {
            // SAFETY: the set has room for that number.
            unsafe { libc::CPU_SET(at, &mut set) };
        }
        Self(set)
    }
}

/// Moves the calling thread off a processor, if it may use another. It is free to come back.
#[cold]
pub(crate) fn leave_processor(processor: i32) {
    let all = Affinity::own();
    let others: Affinity = all.processors().filter(|&at| at as i32 != processor).collect();
    // A mask that somebody else has given the thread meanwhile stays.
    if others.apply() && Affinity::own() == others {
        all.apply();
    }
}

pub(crate) const HUGE_PAGE: usize = 2 << 20;

pub(crate) fn page_size() -> usize {
    // SAFETY: `sysconf` has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Maps `bytes` zeros, or returns null. Only whole huge pages are huge, so nothing is wasted.
pub(crate) fn map(bytes: usize) -> *mut u8 {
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

/// # Safety
/// The pages of this range are mapped, and nothing refers to them.
pub(crate) unsafe fn unmap(start: *mut u8, bytes: usize) {
    if bytes > 0 {
        // SAFETY: the caller's contract.
        unsafe { libc::munmap(start.cast(), bytes) };
    }
}

/// The size in KiB of the first core's second-level cache.
#[cold]
pub(crate) fn second_level_cache() -> Option<usize> {
    let read = |index: usize, field: &str| {
        fs::read_to_string(format!("/sys/devices/system/cpu/cpu0/cache/index{index}/{field}")).ok()
    };
    let index = (0..4).find(|&index| read(index, "level").is_some_and(|level| level == "2\n"))?;
    read(index, "size")?.strip_suffix("K\n")?.parse().ok()
}

/// Whether this process may use AMX, which the first call asks for.
///
/// Linux refuses if a thread has a signal stack too small for the tiles, and afterwards refuses such
/// stacks. So this is asked only for weights that need the tiles.
#[cfg(target_arch = "x86_64")]
pub(crate) fn may_use_tiles() -> bool {
    const ARCH_REQ_XCOMP_PERM: libc::c_long = 0x1023;
    const XFEATURE_XTILEDATA: libc::c_long = 18;
    const UNKNOWN: usize = 2;
    static IS_ALLOWED: AtomicUsize = AtomicUsize::new(UNKNOWN);
    // Of threads that race, all take the first one's answer. A lock could hang a forked child.
    if IS_ALLOWED.load(Ordering::Acquire) == UNKNOWN {
        // SAFETY: the call only grants a permission.
        let status =
            unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) };
        let answer = usize::from(status == 0);
        _ = IS_ALLOWED.compare_exchange(UNKNOWN, answer, Ordering::AcqRel, Ordering::Acquire);
    }
    IS_ALLOWED.load(Ordering::Acquire) == 1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_that_leaves_its_processor_keeps_its_mask() {
        let all = Affinity::own();
        // The scheduler may bring it straight back, but not every time.
        let has_left = (0..20).any(|_| {
            let before = processor();
            leave_processor(before);
            processor() != before
        });
        assert_eq!((has_left, Affinity::own()), (all.processors().count() > 1, all));
    }
}
