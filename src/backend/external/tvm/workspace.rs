//! The temporary memory of TVM's kernels. Each thread keeps what it has used, for the next call.

use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::ptr;

use odla_kernels::Buffer;

use super::host::fail;
use crate::error::{Result, error, invalid};
use crate::plan::Arena;

/// What TVM's kernels assume of every tensor and workspace, without checking.
pub const ALIGNMENT: usize = 128;

const _: () = assert!(Arena::ALIGNMENT.is_multiple_of(ALIGNMENT), "values would be copied");

struct Blocks {
    /// Those that are lent, oldest first, and then the spare ones.
    all: Vec<Buffer<u8>>,
    lent: usize,
}

impl Blocks {
    /// Lends the smallest spare block that is large enough.
    #[inline]
    fn lend(&mut self, size: usize) -> Result<*mut u8> {
        let fitting = (self.lent..self.all.len()).filter(|&at| self.all[at].len() >= size);
        let at = match fitting.min_by_key(|&at| self.all[at].len()) {
            Some(at) => at,
            None => self.add(size)?,
        };
        if at != self.lent {
            self.all.swap(at, self.lent);
        }
        self.lent += 1;
        Ok(self.all[self.lent - 1].as_mut_ptr())
    }

    /// Adds a spare block, and gives its place.
    #[cold]
    fn add(&mut self, size: usize) -> Result<usize> {
        // One that is too small makes way, so no more are kept than were ever in use.
        if self.all.len() > self.lent {
            self.all.pop();
        }
        self.all.push(Buffer::zeroed(size.max(1))?);
        Ok(self.all.len() - 1)
    }

    fn take_back(&mut self, start: *const u8) -> Option<()> {
        let lent = &mut self.all[..self.lent];
        let at = lent.iter().rposition(|block| ptr::eq(block.as_ptr(), start))?;
        lent[at..].rotate_left(1);
        self.lent -= 1;
        Some(())
    }
}

thread_local! {
    static BLOCKS: RefCell<Blocks> = const { RefCell::new(Blocks { all: Vec::new(), lent: 0 }) };
}

/// Lends `size` bytes, with any contents, until they are freed or the current [`Loan`] ends.
pub(super) fn take(size: usize) -> Result<*mut u8> {
    let lent = BLOCKS.try_with(|blocks| blocks.borrow_mut().lend(size));
    lent.unwrap_or_else(|_| Err(error!(Failure, "a thread that is ending has no workspace")))
}

/// Takes back, when it is dropped, what was lent to this thread since it began. A kernel that fails
/// frees nothing.
#[derive(Debug)]
pub struct Loan(usize);

impl Loan {
    /// Begins one.
    #[inline]
    pub fn begin() -> Self {
        Self(BLOCKS.try_with(|blocks| blocks.borrow().lent).unwrap_or(0))
    }
}

impl Drop for Loan {
    #[inline]
    fn drop(&mut self) {
        // A thread that is ending has freed its blocks.
        let _ = BLOCKS.try_with(|blocks| {
            let lent = &mut blocks.borrow_mut().lent;
            *lent = self.0.min(*lent);
        });
    }
}

/// `TVMBackendAllocWorkspace`.
pub extern "C" fn allocate(_: c_int, _: c_int, size: u64, _: c_int, _: c_int) -> *mut c_void {
    let taken = take(size as usize).map_err(|error| fail(error.within("a workspace")));
    taken.unwrap_or(ptr::null_mut()).cast()
}

/// `TVMBackendFreeWorkspace`.
pub extern "C" fn free(_: c_int, _: c_int, start: *mut c_void) -> c_int {
    match BLOCKS.try_with(|blocks| blocks.borrow_mut().take_back(start.cast())) {
        Ok(Some(())) => 0,
        _ => fail(invalid!("it frees {start:p}, which is no workspace of this thread")),
    }
}
