//! Memory for callers. Without a GPU, device memory is host memory.

use std::collections::BTreeSet;
use std::mem::MaybeUninit;
use std::ptr;

use super::abi::*;
use super::boundary::boundary;
use super::convert::put;
use crate::backend::cuda::Gpu;
use crate::backend::locate;
use crate::error::{Result, ensure, error};
use crate::odla::Device;
use crate::sys::{Mutex, heap};

/// The addresses of the blocks that callers have allocated and not freed.
static BLOCKS: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());

fn on_heap(size: usize) -> Result<*mut u8> {
    let block = heap::allocate(size);
    let block = block.ok_or_else(|| error!(OutOfMemory, "cannot allocate {size} bytes"))?;
    BLOCKS.lock().insert(block.addr());
    Ok(block.cast())
}

fn free(block: *mut odla_void) -> Result<()> {
    if Gpu::take_back(block.cast()) {
        return Ok(());
    }
    let known = block.is_null() || BLOCKS.lock().remove(&block.addr());
    ensure!(known, "the memory at {block:p} was freed already, or not allocated by this library");
    // SAFETY: the block is NULL, or came from `heap::allocate` and is freed this once.
    unsafe { heap::free(block) };
    Ok(())
}

/// Allocates `size` bytes on the current device or, if none is, on the GPU that was last allocated.
///
/// The host cannot read or write a GPU's memory, other than by `odla_CopyMemory`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_AllocateDeviceMemory(
    dev_ptr: *mut *mut odla_void,
    size: odla_size_t,
) -> odla_status {
    let block =
        || Device::lending_gpu().map_or_else(|| on_heap(size), |gpu| gpu.lend_device_memory(size));
    // SAFETY: the result pointer is the caller's.
    boundary("odla_AllocateDeviceMemory", || unsafe { put(dev_ptr, || Ok(block()?.cast())) })
}

/// Frees what `odla_AllocateDeviceMemory` gave. NULL is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_FreeDeviceMemory(ptr: *mut odla_void) -> odla_status {
    boundary("odla_FreeDeviceMemory", || free(ptr))
}

/// Allocates `size` bytes, aligned to 64. Once a GPU is in use, they are pinned, which speeds up copies.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_AllocateHostMemory(
    host_ptr: *mut *mut odla_void,
    size: odla_size_t,
) -> odla_status {
    // Pinning is scarcer than memory, and only makes copies faster.
    let pinned = || Gpu::any_open()?.lend_host_memory(size).ok();
    let block = || pinned().map_or_else(|| on_heap(size), Ok);
    // SAFETY: the result pointer is the caller's.
    boundary("odla_AllocateHostMemory", || unsafe { put(host_ptr, || Ok(block()?.cast())) })
}

/// Frees what `odla_AllocateHostMemory` gave. NULL is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_FreeHostMemory(ptr: *mut odla_void) -> odla_status {
    boundary("odla_FreeHostMemory", || free(ptr))
}

/// Copies `size` bytes. The addresses say where each range lies, and the two may overlap.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_CopyMemory(
    dst: *mut odla_void,
    src: *mut odla_void,
    size: odla_size_t,
    direction: MaybeUninit<odla_memcpy_type>,
) -> odla_status {
    boundary("odla_CopyMemory", || {
        // SAFETY: the direction came from C.
        unsafe { CEnum::read(direction) }?;
        if size > 0 {
            let given = !dst.is_null() && !src.is_null();
            ensure!(given, "expected two addresses, found {dst:p} and {src:p}");
            // SAFETY: the caller vouches for `size` bytes at both addresses.
            unsafe { copy(dst.cast(), src.cast(), size) }?;
        }
        Ok(())
    })
}

/// # Safety
/// Both addresses are valid for `size` bytes.
unsafe fn copy(to: *mut u8, from: *const u8, size: usize) -> Result<()> {
    // SAFETY: the caller's contract, and `between` has that size.
    unsafe {
        let Some(memory) = locate(to).or(locate(from)) else {
            ptr::copy(from, to, size);
            return Ok(());
        };
        if to.addr().abs_diff(from.addr()) >= size {
            return memory.copy(to, from, size);
        }
        let between = memory.allocate(size)?;
        memory.copy(between.bytes().cast(), from, size)?;
        memory.copy(to, between.bytes().cast(), size)
    }
}
