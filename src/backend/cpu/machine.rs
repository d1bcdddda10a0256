//! The instruction set and the thread pool of the process, as the environment caps them.

use odla_kernels::{Isa, Pool};

use crate::sys::{self, Lazy, OnceCell, variable};

/// The most threads that the pool can have.
pub const MAX_THREADS: usize = Pool::MAX_THREADS;

static ISA: Lazy<Isa> = Lazy::new(|| {
    let named = variable("ODLA_ISA", "portable, neon, avx2, avx512 or amx", Isa::at_most);
    named.unwrap_or_else(Isa::best)
});

/// The instruction set that programs are compiled for.
pub fn isa() -> Isa {
    *ISA
}

/// The one pool of the process.
pub fn pool() -> &'static Pool {
    pool_of(|| {
        let wanted = format!("a number from 1 to {MAX_THREADS}");
        let count = |text: &str| text.parse().ok().filter(|n| (1..=MAX_THREADS).contains(n));
        variable("ODLA_NUM_THREADS", &wanted, count).unwrap_or_else(sys::default_threads)
    })
}

/// The same pool, which gets its size from `threads` if this is its first use.
fn pool_of(threads: impl FnOnce() -> usize) -> &'static Pool {
    static POOL: OnceCell<Pool> = OnceCell::new();
    POOL.get_or_init(|| Pool::with_spawn(threads(), sys::spawn))
}

/// The number of threads of that pool, which starts it.
pub fn threads() -> usize {
    pool().threads()
}

/// Like [`threads`], but if there is no pool yet, it gets `count` threads.
pub fn size_pool(count: usize) -> usize {
    pool_of(|| count).threads()
}

/// Calls `task` for each index below `count`, with the help of the pool's idle threads.
pub fn for_each(count: usize, task: impl Fn(usize) + Sync) {
    pool().team(MAX_THREADS).for_each(count, |index, _| task(index));
}

/// Counts the calling thread as one of the pool's, for as long as the result lives.
pub fn seat() -> impl Sized {
    pool().seat()
}

/// The instruction set of the kernels, as `ODLA_ISA` would name it.
pub fn instruction_set() -> &'static str {
    isa().name()
}

/// Measures the floating-point operations a second that one core reaches at best.
pub fn peak_flops() -> f64 {
    odla_kernels::peak_flops(isa())
}
