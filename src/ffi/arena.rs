//! A context's arena: its allocator, its size and its release. docs/memory.md has the rules.

use std::cell::RefCell;
use std::ffi::CString;
use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::Arc;

use super::abi::*;
use super::boundary::boundary;
use super::computation::is_training;
use super::convert::{AsHandle, put};
use super::runnable::Runnable;
use crate::error::{Result, ensure, error, invalid};
use crate::odla::Context;
use crate::plan::{Allocator, Arena, Block};
use crate::serve::Request;
use crate::session::c_string;
use crate::sys::FloatMode;

thread_local! {
    static REPORT: RefCell<CString> = RefCell::default();
}

/// Returns `size` bytes that start at a multiple of `alignment`, or NULL.
pub type odlax_allocate_func = Option<
    unsafe extern "C" fn(
        argument: *mut odla_void,
        size: odla_size_t,
        alignment: odla_size_t,
    ) -> *mut odla_void,
>;

/// Takes back a block that an `odlax_allocate_func` gave for this size.
pub type odlax_free_func = Option<
    unsafe extern "C" fn(argument: *mut odla_void, block: *mut odla_void, size: odla_size_t),
>;

/// Memory that the caller's allocator gave.
struct Lent {
    start: NonNull<u8>,
    size: usize,
    free: unsafe extern "C" fn(*mut odla_void, *mut odla_void, odla_size_t),
    argument: usize,
}

// SAFETY: it owns its bytes, and the caller's functions may be called on any thread.
unsafe impl Send for Lent {}
// SAFETY: as above.
unsafe impl Sync for Lent {}

impl Deref for Lent {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the caller vouches for the bytes, which were zeroed when they came.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.size) }
    }
}

impl DerefMut for Lent {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`, and the borrow is exclusive.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.size) }
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        let argument = ptr::with_exposed_provenance_mut(self.argument);
        // SAFETY: the block came from the function that goes with this one, and goes back once.
        FloatMode::call_host(|| unsafe {
            (self.free)(argument, self.start.as_ptr().cast(), self.size)
        });
    }
}

unsafe fn allocator(
    allocate: odlax_allocate_func,
    free: odlax_free_func,
    argument: usize,
) -> Result<Option<Allocator>> {
    let (allocate, free) = match (allocate, free) {
        (Some(allocate), Some(free)) => (allocate, free),
        (None, None) => return Ok(None),
        _ => return Err(invalid!("expected two functions or none, found one")),
    };
    Ok(Some(Arc::new(move |size| {
        let alignment = Arena::ALIGNMENT;
        // SAFETY: the function and its argument are the caller's.
        let start = FloatMode::call_host(|| unsafe {
            allocate(ptr::with_exposed_provenance_mut(argument), size, alignment)
        });
        let start = NonNull::new(start.cast::<u8>())
            .ok_or_else(|| error!(OutOfMemory, "the caller's allocator refused {size} bytes"))?;
        let lent = Lent { start, size, free, argument };
        let is_aligned = start.addr().get().is_multiple_of(alignment);
        ensure!(is_aligned, "expected memory aligned to {alignment}, the allocator gave {start:p}");
        // SAFETY: the caller vouches for `size` bytes.
        unsafe { start.write_bytes(0, size) };
        Ok(Box::new(lent) as Block)
    })))
}

/// Makes a context take its arena from the caller's functions, or from the system if both are NULL.
///
/// The arena that it has is released first. The functions are called on any thread, must not call
/// the library, and must work until each block has gone back.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odlax_SetAllocator(
    context: odla_context,
    allocate: odlax_allocate_func,
    free: odlax_free_func,
    argument: *mut odla_void,
) -> odla_status {
    boundary("odlax_SetAllocator", || {
        // SAFETY: the functions are the caller's.
        let allocator = unsafe { allocator(allocate, free, argument.expose_provenance()) }?;
        Context::hold(context.handle())?.request.session.workspace.set_allocator(allocator)
    })
}

/// Gives back the arena that a context last ran in, its own or a shared one, until the next run.
///
/// Unbound outputs stay readable, and parts can go on.
#[unsafe(no_mangle)]
pub extern "C" fn odlax_ReleaseArena(context: odla_context) -> odla_status {
    boundary("odlax_ReleaseArena", || {
        Context::hold(context.handle())?.request.session.workspace.release_arena()
    })
}

/// Gives the bytes of arena that a computation or an executable needs for a context's shapes.
///
/// `report` is given JSON that says what fills them, which stays valid until the calling thread's
/// next successful call of this function. Either pointer may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odlax_DescribeArena(
    runnable: *mut odla_void,
    context: odla_context,
    mode: MaybeUninit<odla_compute_mode>,
    size: *mut odla_size_t,
    report: *mut *const odla_char,
) -> odla_status {
    // SAFETY: the mode and the result pointers are the caller's.
    boundary("odlax_DescribeArena", || unsafe {
        let is_training = is_training(mode)?;
        let runnable = Runnable::for_running(runnable)?;
        let compiled = runnable.compiled()?;
        let Request { session, options, .. } =
            &mut Context::hold(context.handle())?.aim(compiled, is_training).request;
        let (bytes, json) = session.describe_arena(compiled.model(), options)?;
        if !report.is_null() {
            REPORT.set(c_string(json));
            put(report, || Ok(REPORT.with_borrow(|text| text.as_ptr())))?;
        }
        if size.is_null() { Ok(()) } else { put(size, || Ok(bytes)) }
    })
}
