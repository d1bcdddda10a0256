//! Memory for callers. Device memory is host memory, aligned to a cache line.

use std::collections::BTreeSet;
use std::mem::MaybeUninit;
use std::ptr;

use super::abi::*;
use super::boundary::boundary;
use super::convert::put;
use crate::error::{Result, ensure, error};
use crate::sys::{Mutex, heap};

/// The addresses of the blocks that callers have allocated and not freed.
static BLOCKS: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());

unsafe fn allocate(out: *mut *mut odla_void, size: usize) -> Result<()> {
    let block = || {
        let block = heap::allocate(size);
        let block = block.ok_or_else(|| error!(OutOfMemory, "cannot allocate {size} bytes"))?;
        BLOCKS.lock().insert(block.addr());
        Ok(block)
    };
    // SAFETY: passed on to the caller.
    unsafe { put(out, block) }
}

fn free(block: *mut odla_void) -> Result<()> {
    let known = block.is_null() || BLOCKS.lock().remove(&block.addr());
    ensure!(known, "the memory at {block:p} was freed already, or not allocated by this library");
    // SAFETY: the block is NULL, or came from `heap::allocate` and is freed this once.
    unsafe { heap::free(block) };
    Ok(())
}

/// Allocates `size` bytes, which the host can read and write too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_AllocateDeviceMemory(
    dev_ptr: *mut *mut odla_void,
    size: odla_size_t,
) -> odla_status {
    // SAFETY: the result pointer is the caller's.
    boundary("odla_AllocateDeviceMemory", || unsafe { allocate(dev_ptr, size) })
}

/// Frees what `odla_AllocateDeviceMemory` gave. NULL is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_FreeDeviceMemory(ptr: *mut odla_void) -> odla_status {
    boundary("odla_FreeDeviceMemory", || free(ptr))
}

/// Allocates `size` bytes, aligned to 64.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_AllocateHostMemory(
    host_ptr: *mut *mut odla_void,
    size: odla_size_t,
) -> odla_status {
    // SAFETY: the result pointer is the caller's.
    boundary("odla_AllocateHostMemory", || unsafe { allocate(host_ptr, size) })
}

/// Frees what `odla_AllocateHostMemory` gave. NULL is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_FreeHostMemory(ptr: *mut odla_void) -> odla_status {
    boundary("odla_FreeHostMemory", || free(ptr))
}

/// Copies `size` bytes. The two ranges may overlap.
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
            unsafe { ptr::copy(src.cast::<u8>(), dst.cast(), size) };
        }
        Ok(())
    })
}
