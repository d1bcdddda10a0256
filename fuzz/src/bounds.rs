//! What an input may use: little memory, little time, and no libraries.
//!
//! Refusing large requests keeps runs short, and shows each allocation that an input can size and
//! that aborts instead of failing its call.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::{c_char, c_int, c_void};
use std::ptr;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::{faults, setting};

/// The largest tensor or arena, which the library maps.
pub const MOST_MAPPED: usize = 1 << 20;
/// The largest request to the allocator: 32 bytes for each element of such a tensor.
const MOST_ALLOCATED: usize = 32 * MOST_MAPPED;
/// The CPU time for one input. libFuzzer's own limit is on the clock, which a busy machine fools.
const MOST_SECONDS: i64 = 3;

static BOUND: AtomicBool = AtomicBool::new(false);
static UNTRUSTED: AtomicBool = AtomicBool::new(false);

/// Runs `body` within the bounds, and ends the search once it has had its CPU time.
pub fn within(body: impl FnOnce()) {
    static BUDGET: LazyLock<i64> = LazyLock::new(|| {
        // SAFETY: the handler has the type of one.
        unsafe { libc::signal(libc::SIGPROF, out_of_time as *const () as usize) };
        setting("ODLA_FUZZ_SECONDS").parse().expect("a number of seconds")
    });
    if cpu_seconds() >= *BUDGET {
        end_search();
    }
    set_alarm(MOST_SECONDS);
    BOUND.store(true, Relaxed);
    body();
    BOUND.store(false, Relaxed);
    set_alarm(0);
}

/// Runs `body`, in which an attempt to load a library is a fault.
pub fn untrusted<T>(body: impl FnOnce() -> T) -> T {
    UNTRUSTED.store(true, Relaxed);
    let result = body();
    UNTRUSTED.store(false, Relaxed);
    result
}

fn cpu_seconds() -> i64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the place is ours.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    time.tv_sec
}

fn set_alarm(seconds: i64) {
    let after = |tv_sec| libc::timeval { tv_sec, tv_usec: 0 };
    let timer = libc::itimerval { it_interval: after(0), it_value: after(seconds) };
    // SAFETY: the timer is ours, and the old one need not be returned.
    unsafe { libc::setitimer(libc::ITIMER_PROF, &timer, ptr::null_mut()) };
}

/// Not safe in a signal handler, but the process ends here, and the stack is the finding.
extern "C" fn out_of_time(_signal: c_int) {
    BOUND.store(false, Relaxed);
    faults::record(format_args!("the input takes more than {MOST_SECONDS} s"));
    end_search();
}

/// libFuzzer prints its figures and exits.
fn end_search() {
    // SAFETY: `raise` has no preconditions.
    unsafe { libc::raise(libc::SIGINT) };
}

fn refuses(size: usize, most: usize) -> bool {
    size > most && BOUND.load(Relaxed)
}

struct Stingy;

#[global_allocator]
static ALLOCATOR: Stingy = Stingy;

// SAFETY: every block is the system's.
unsafe impl GlobalAlloc for Stingy {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if refuses(layout.size(), MOST_ALLOCATED) {
            return ptr::null_mut();
        }
        // SAFETY: the caller's contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's contract.
        unsafe { System.dealloc(block, layout) }
    }
}

/// Takes the place of the C library's, for the code in this program.
#[unsafe(no_mangle)]
unsafe extern "C" fn mmap(
    start: *mut c_void,
    size: usize,
    access: c_int,
    flags: c_int,
    file: c_int,
    offset: libc::off_t,
) -> *mut c_void {
    if refuses(size, MOST_MAPPED) {
        return libc::MAP_FAILED;
    }
    // SAFETY: the caller's contract.
    unsafe { libc::mmap64(start, size, access, flags, file, offset) }
}

/// Whichever library an input names, it gets this program, and nothing is loaded.
#[unsafe(no_mangle)]
extern "C" fn dlopen(_name: *const c_char, _flags: c_int) -> *mut c_void {
    if UNTRUSTED.load(Relaxed) {
        faults::record("an input that is not trusted loads a library");
    }
    // SAFETY: a name of NULL stands for the program.
    unsafe { libc::dlmopen(libc::LM_ID_BASE, ptr::null(), libc::RTLD_LAZY) }
}
