//! NVIDIA's libraries, which `cudarc` loads when a GPU is first asked for. All `unsafe` code of the
//! backend that calls them is here.

#![expect(unsafe_code, reason = "calls the CUDA driver, NVRTC and cuBLASLt")]

mod blas;
mod gpu;
mod libraries;
mod memory;
mod module;
mod monitor;
mod nvrtc;
mod queue;

pub use blas::{Blas, BlasProduct};
pub use gpu::{Card, Gpu};
pub use libraries::search_packages;
pub use memory::{Allocation, Pinned};
pub use module::Function;
pub use nvrtc::Nvrtc;
pub use queue::{Geometry, GraphExec, Queue};

/// A handle of the driver's. All of them may be used from any thread.
#[derive(Debug)]
struct Shared<T>(*mut T);

// SAFETY: the driver's calls are thread-safe, and nothing else is done with a handle.
unsafe impl<T> Send for Shared<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Shared<T> {}

/// A version of CUDA or of one of its libraries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub i32, pub i32);

/// The first version that has all that is called here.
const OLDEST: Version = Version(12, 0);

impl std::fmt::Display for Version {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

/// Calls a function of the driver for a GPU, and checks its status.
macro_rules! call {
    ($gpu:expr, $function:ident($($argument:expr),* $(,)?)) => {
        $gpu.check(stringify!($function), cudarc::driver::sys::$function($($argument),*))
    };
}

use call;
