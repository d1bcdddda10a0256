//! A GPU's memory, and memory of the host's that it can reach at full speed.

use std::collections::BTreeMap;
use std::mem;
use std::ptr::{self, NonNull};

use cudarc::driver::sys;

use super::{Gpu, Shared, call};
use crate::error::{Result, error};
use crate::sys::Mutex;
use crate::tensor::{DeviceBlock, DeviceMemory, Runs};

/// The calling thread's own stream.
const PER_THREAD: sys::CUstream = ptr::without_provenance_mut(2);

/// How many blocks, and bytes, are kept for the next tensors. Asking the driver stops the GPU.
const SPARE_BLOCKS: usize = 64;
const SPARE_BYTES: usize = 256 << 20;

/// Bytes of a GPU's memory, which start at a multiple of 256.
#[derive(Debug)]
pub struct Allocation {
    gpu: &'static Gpu,
    pub address: u64,
    pub size: usize,
}

impl Allocation {
    /// Its bytes are undefined.
    pub fn new(gpu: &'static Gpu, size: usize) -> Result<Self> {
        let (_current, mut address) = (gpu.enter()?, 0);
        // SAFETY: the result is written to an integer.
        let mut allocate = || unsafe { call!(gpu, cuMemAlloc_v2(&mut address, size.max(1))) };
        let allocated = allocate().or_else(|_| {
            let spares = mem::take(&mut *gpu.spares.lock());
            drop(spares);
            allocate()
        });
        allocated.map_err(|error| error.within(format_args!("cannot allocate {size} bytes")))?;
        Ok(Self { gpu, address, size })
    }

    /// A copy of `bytes`, which is there when this returns.
    pub fn upload(gpu: &'static Gpu, bytes: &[u8]) -> Result<Self> {
        let own = Self::new(gpu, bytes.len())?;
        // SAFETY: it has that size.
        unsafe { gpu.copy(own.start(), bytes.as_ptr(), bytes.len()) }.map(|()| own)
    }

    fn start(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.address as usize)
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: the driver lets the work that is under way end first.
        self.gpu.release(|| unsafe { sys::cuMemFree_v2(self.address) });
    }
}

/// The memory of a tensor, which becomes a spare. Only `drop` empties it.
struct Recycled(Option<Allocation>);

impl DeviceBlock for Recycled {
    fn bytes(&self) -> *mut [u8] {
        let own = self.0.as_ref().expect("the memory is held until it is dropped");
        ptr::slice_from_raw_parts_mut(own.start(), own.size)
    }
}

impl Drop for Recycled {
    fn drop(&mut self) {
        let Some(own) = &self.0 else { return };
        let mut spares = own.gpu.spares.lock();
        let bytes = spares.iter().chain([own]).map(|block| block.size).sum::<usize>();
        if spares.len() < SPARE_BLOCKS && bytes <= SPARE_BYTES {
            spares.extend(self.0.take());
        }
    }
}

impl Gpu {
    /// Waits for the stream that other users of CUDA work on, unless they choose another.
    pub fn synchronize_default_stream(&self) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: NULL names that stream.
        unsafe { call!(self, cuStreamSynchronize(ptr::null_mut())) }
    }
}

impl DeviceMemory for Gpu {
    fn index(&self) -> usize {
        self.index
    }

    fn allocate(&'static self, size: usize) -> Result<Box<dyn DeviceBlock>> {
        let mut spares = self.spares.lock();
        let fitting = spares.iter().rposition(|spare| (size..=2 * size).contains(&spare.size));
        let spare = fitting.map(|at| spares.remove(at));
        drop(spares);
        Ok(Box::new(Recycled(Some(spare.map_or_else(|| Allocation::new(self, size), Ok)?))))
    }

    unsafe fn copy(&self, to: *mut u8, from: *const u8, size: usize) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { self.copy_runs(to, from, Runs { count: 1, len: size, strides: [0; 2] }) }
    }

    unsafe fn copy_runs(&self, to: *mut u8, from: *const u8, runs: Runs) -> Result<()> {
        let _current = self.enter()?;
        let (to, from) = (to.expose_provenance(), from.expose_provenance());
        // SAFETY: the caller's contract, which lasts until the copies have ended.
        unsafe {
            let started = runs.starts().try_for_each(|[at, own]| {
                call!(
                    self,
                    cuMemcpyAsync((to + at) as u64, (from + own) as u64, runs.len, PER_THREAD)
                )
            });
            started.and(call!(self, cuStreamSynchronize(PER_THREAD)))
        }
    }
}

/// Bytes of the host's memory that every GPU can read and write, at the same address.
#[derive(Debug)]
pub struct Pinned {
    gpu: &'static Gpu,
    start: Shared<u8>,
}

impl Pinned {
    /// Its bytes are undefined, and start on a page.
    pub fn new(gpu: &'static Gpu, size: usize) -> Result<Self> {
        let flags = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
        let (_current, mut start) = (gpu.enter()?, ptr::null_mut());
        // SAFETY: the result is written to a pointer.
        unsafe { call!(gpu, cuMemHostAlloc(&mut start, size.max(1), flags)) }?;
        let start = NonNull::new(start).ok_or_else(|| error!(OutOfMemory, "cannot pin memory"))?;
        Ok(Self { gpu, start: Shared(start.as_ptr().cast()) })
    }

    pub fn start(&self) -> *mut u8 {
        self.start.0
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: the driver lets the work that is under way end first.
        self.gpu.release(|| unsafe { sys::cuMemFreeHost(self.start.0.cast()) });
    }
}

/// Memory that a caller has allocated.
pub(super) enum Lent {
    Device(Allocation),
    Host(#[expect(dead_code, reason = "it is only dropped")] Pinned),
}

/// By its address.
static LENT: Mutex<BTreeMap<usize, Lent>> = Mutex::new(BTreeMap::new());

impl Lent {
    /// The GPU that has lent the memory around `address`.
    pub fn gpu_at(address: *const u8) -> Option<&'static Gpu> {
        match LENT.lock().range(..=address.addr()).next_back()? {
            (start, Self::Device(own)) if address.addr() - start < own.size.max(1) => Some(own.gpu),
            _ => None,
        }
    }

    fn keep(self, start: *mut u8) -> *mut u8 {
        LENT.lock().insert(start.addr(), self);
        start
    }
}

impl Gpu {
    /// Allocates memory of its own for a caller.
    pub fn lend_device_memory(&'static self, size: usize) -> Result<*mut u8> {
        let own = Allocation::new(self, size)?;
        let start = own.start();
        Ok(Lent::Device(own).keep(start))
    }

    /// Allocates pinned memory for a caller.
    pub fn lend_host_memory(&'static self, size: usize) -> Result<*mut u8> {
        let own = Pinned::new(self, size)?;
        let start = own.start();
        Ok(Lent::Host(own).keep(start))
    }

    /// Frees the memory that starts at `address`, and says whether a GPU had lent it.
    pub fn take_back(address: *mut u8) -> bool {
        let lent = LENT.lock().remove(&address.addr());
        lent.is_some()
    }
}
