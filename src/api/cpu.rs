//! The processor, and the one pool of threads that all models of a process share.

use super::Result;
use crate::backend::cpu;
use crate::error::ensure;

/// The most threads that the pool can have.
pub const MAX_THREADS: usize = cpu::MAX_THREADS;

/// Gives the pool `count` threads, whatever `ODLA_NUM_THREADS` and the number of cores say.
///
/// The size is fixed when the first model is compiled, and another is refused after that. The
/// configuration key `threads` limits one model.
pub fn set_threads(count: usize) -> Result<()> {
    ensure!(
        (1..=MAX_THREADS).contains(&count),
        "expected 1 to {MAX_THREADS} threads, found {count}"
    );
    let size = cpu::size_pool(count);
    ensure!(size == count, "the pool has {size} threads already, and cannot get {count}");
    Ok(())
}

/// The instruction set that the kernels use, as `ODLA_ISA` would name it.
pub fn instruction_set() -> &'static str {
    cpu::instruction_set()
}

/// Measures the floating-point operations a second that one core reaches at best.
pub fn peak_flops() -> f64 {
    cpu::peak_flops()
}
