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
    /// Oldest first.
    lent: Vec<Buffer<u8>>,
    spare: Vec<Buffer<u8>>,
}

thread_local! {
    static BLOCKS: RefCell<Blocks> =
        const { RefCell::new(Blocks { lent: Vec::new(), spare: Vec::new() }) };
}

/// Lends `size` bytes, with any contents, until they are freed or the current [`Loan`] ends.
pub(super) fn take(size: usize) -> Result<*mut u8> {
    let lend = |Blocks { lent, spare }: &mut Blocks| {
        let fitting = (0..spare.len()).filter(|&at| spare[at].len() >= size);
        let block = match fitting.min_by_key(|&at| spare[at].len()) {
            Some(at) => spare.swap_remove(at),
            None => {
                // One that is too small makes way, so no more are kept than were ever in use.
                spare.pop();
                Buffer::zeroed(size.max(1))?
            }
        };
        lent.push(block);
        Ok(lent.last_mut().map_or(ptr::null_mut(), |block| block.as_mut_ptr()))
    };
    let lent = BLOCKS.try_with(|blocks| lend(&mut blocks.borrow_mut()));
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
        Self(BLOCKS.try_with(|blocks| blocks.borrow().lent.len()).unwrap_or(0))
    }
}

impl Drop for Loan {
    #[inline]
    fn drop(&mut self) {
        // A thread that is ending has freed its blocks.
        let _ = BLOCKS.try_with(|blocks| {
            let Blocks { lent, spare } = &mut *blocks.borrow_mut();
            if lent.len() > self.0 {
                spare.extend(lent.drain(self.0..));
            }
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
    let freed = BLOCKS.try_with(|blocks| {
        let Blocks { lent, spare } = &mut *blocks.borrow_mut();
        let at = lent.iter().rposition(|block| ptr::eq(block.as_ptr(), start.cast()));
        at.map(|at| spare.push(lent.remove(at)))
    });
    match freed {
        Ok(Some(())) => 0,
        _ => fail(invalid!("it frees {start:p}, which is no workspace of this thread")),
    }
}
