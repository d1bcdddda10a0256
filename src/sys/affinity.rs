//! The processors of the process, and threads that start on those whoever starts them.
//!
//! Linux keeps an affinity mask for each thread, and none for a process. Ours is the union of its
//! threads' masks at first use and the one that it had as the library was loaded, which still
//! tells what `taskset` allowed once the main thread has pinned itself.

#![expect(unsafe_code, reason = "a function runs as the library is loaded")]

use std::collections::HashSet;
use std::num::NonZero;
use std::path::Path;
use std::thread::{self, Builder, JoinHandle};
use std::{fs, io};

use odla_kernels::{Affinity, with_signals_blocked};

use super::{Lazy, OnceCell};

static LOADED_WITH: OnceCell<Affinity> = OnceCell::new();

static PROCESS: Lazy<Affinity> = Lazy::new(|| {
    let tasks = fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    let threads = tasks.filter_map(|task| task.file_name().to_str()?.parse().ok());
    let masks =
        threads.map(Affinity::of).chain([Affinity::own()]).chain(LOADED_WITH.get().copied());
    masks.flat_map(Affinity::processors).collect()
});

super::at_load!(note_mask);

extern "C" fn note_mask() {
    LOADED_WITH.get_or_init(Affinity::own);
}

/// Calls `work` with the mask of the process in place of the calling thread's.
fn unpinned<T>(work: impl FnOnce() -> T) -> T {
    let own = Affinity::own();
    if own == *PROCESS {
        return work();
    }
    PROCESS.apply();
    let done = work();
    own.apply();
    done
}

/// Calls `spawn` so that the threads which it starts block signals, and may use every processor of
/// the process.
pub fn as_library<T>(spawn: impl FnOnce() -> T) -> T {
    unpinned(|| with_signals_blocked(spawn))
}

/// Starts a thread [`as_library`].
pub fn spawn(builder: Builder, body: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    as_library(|| builder.spawn(body))
}

/// A thread for each physical core of the process, as far as its cgroup's quota allows.
pub fn default_threads() -> usize {
    let allowed = unpinned(thread::available_parallelism).map_or(1, NonZero::get);
    cores(*PROCESS, Path::new("/sys/devices/system/cpu")).map_or(allowed, |all| allowed.min(all))
}

/// The physical cores that the processors of `mask` are on, if the `topology` tells.
fn cores(mask: Affinity, topology: &Path) -> Option<usize> {
    let siblings = |cpu| fs::read(topology.join(format!("cpu{cpu}/topology/thread_siblings_list")));
    let cores: HashSet<_> = mask.processors().map(siblings).collect::<io::Result<_>>().ok()?;
    (!cores.is_empty()).then_some(cores.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn processors_that_share_a_core_count_once() {
        let topology = tempfile::tempdir().unwrap();
        for (cpu, siblings) in ["0,2", "1,3", "0,2", "1,3", "4"].into_iter().enumerate() {
            let folder = topology.path().join(format!("cpu{cpu}/topology"));
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join("thread_siblings_list"), siblings).unwrap();
        }
        let count = |cpus: &[usize]| cores(cpus.iter().copied().collect(), topology.path());
        assert_eq!(count(&[0, 1, 2, 3, 4]), Some(3));
        assert_eq!(count(&[0, 2]), Some(1));
        assert_eq!(count(&[2, 3]), Some(2));
        assert_eq!(count(&[0, 5]), None);
    }
}
