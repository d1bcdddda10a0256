//! NVIDIA GPUs, for programs that share memory with other users of CUDA.

use std::path::PathBuf;

use super::Result;
use crate::backend::cuda::{self, Gpu};
use crate::error::catching;

/// Opens the GPU with this index, and waits for the work on CUDA's default stream.
///
/// From then on a run can be [lent](crate::Request::input_at) memory of that GPU, whichever device
/// its model is on.
pub fn synchronize(index: usize) -> Result<()> {
    catching(|| Gpu::get(index)?.synchronize_default_stream())
}

/// Has NVRTC and cuBLASLt be looked for in a folder of Python's packages, before the usual places.
pub fn search_packages(folder: PathBuf) {
    cuda::search_packages(folder);
}
