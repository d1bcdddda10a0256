//! The instruction set and the thread pool of the process, as the environment caps them.

use odla_kernels::{Isa, Pool};

use crate::sys::{self, Lazy, OnceCell};

static ISA: Lazy<Isa> = Lazy::new(|| {
    let named = variable("ODLA_ISA", "portable, neon, avx2 or avx512", Isa::at_most);
    named.unwrap_or_else(Isa::best)
});

/// The instruction set that programs are compiled for.
pub fn isa() -> Isa {
    *ISA
}

/// The one pool of the process.
pub fn pool() -> &'static Pool {
    pool_of(|| {
        let wanted = format!("a number from 1 to {}", Pool::MAX_THREADS);
        let count = |text: &str| text.parse().ok().filter(|n| (1..=Pool::MAX_THREADS).contains(n));
        variable("ODLA_NUM_THREADS", &wanted, count).unwrap_or_else(sys::default_threads)
    })
}

/// The same pool, which gets its size from `threads` if this is its first use.
pub(crate) fn pool_of(threads: impl FnOnce() -> usize) -> &'static Pool {
    static POOL: OnceCell<Pool> = OnceCell::new();
    POOL.get_or_init(|| Pool::with_spawn(threads(), sys::spawn))
}

/// Reads an environment variable, in any letter case. What `parse` refuses is warned of.
pub(crate) fn variable<T>(
    name: &str,
    wanted: &str,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Option<T> {
    let found = std::env::var_os(name).filter(|text| !text.is_empty())?;
    let parsed = parse(&found.to_string_lossy().trim().to_ascii_lowercase());
    if parsed.is_none() {
        log::warn!("{name} is ignored: expected {wanted}, found {found:?}");
    }
    parsed
}
