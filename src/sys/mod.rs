//! What is particular to the operating system: forks and the locks that survive them, threads,
//! files, shared libraries, and facts about the machine.

mod affinity;
mod environment;
pub(crate) mod files;
mod fork;
pub(crate) mod heap;
pub(crate) mod loader;
mod lock;
pub(crate) mod machine;
mod mutex;
mod table;

pub(crate) use affinity::{as_library, default_threads, spawn};
pub(crate) use environment::{cache_folder, path_in, variable};
pub(crate) use fork::{this_thread, without_forks};
pub(crate) use lock::{Lazy, Lock, LockGuard, OnceCell};
pub(crate) use mutex::{Condvar, Mutex, MutexGuard};
pub(crate) use odla_kernels::{FloatMode, generation};
pub(crate) use table::Table;

/// Has the loader call an `extern "C" fn()` before the host can call the library. Each use lies
/// beside a static that the function fills, so a linker takes both from an archive or neither.
macro_rules! at_load {
    ($function:ident) => {
        #[used]
        #[unsafe(link_section = ".init_array")]
        static AT_LOAD: extern "C" fn() = $function;
    };
}

use at_load;
