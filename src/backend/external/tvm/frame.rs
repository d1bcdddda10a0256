//! The memory of one call: its arguments, and stand-ins for the operands that are not aligned.

use std::mem::MaybeUninit;
use std::slice;

use super::EntryType;
use super::workspace::{self, ALIGNMENT, Loan};
use crate::backend::external::dlpack::DlTensor;
use crate::error::Result;

/// Enough for the calls that are so short that taking a workspace would show in their time.
#[repr(align(128))]
pub(super) struct Stack {
    _bytes: [u8; 2048],
}

/// Hands out what is left of a [`Stack`], and workspaces for what does not fit.
pub(super) struct Frame<'a>(&'a mut [MaybeUninit<u8>]);

impl<'a> Frame<'a> {
    /// The loan must be the thread's latest.
    #[inline]
    pub fn new(stack: &'a mut MaybeUninit<Stack>, _: &'a Loan) -> Self {
        // SAFETY: these are the bytes of the stack, and they may stay uninitialised.
        Self(unsafe { slice::from_raw_parts_mut(stack.as_mut_ptr().cast(), size_of::<Stack>()) })
    }

    /// Room for `count` items, at a multiple of [`ALIGNMENT`].
    #[inline]
    pub fn take<T>(&mut self, count: usize) -> Result<&'a mut [MaybeUninit<T>]> {
        const { assert!(align_of::<T>() <= ALIGNMENT && align_of::<Stack>() == ALIGNMENT) };
        let size = count * size_of::<T>();
        let start = match self.0.split_off_mut(..size.next_multiple_of(ALIGNMENT)) {
            Some(bytes) => bytes.as_mut_ptr().cast(),
            None => workspace::take(size)?.cast(),
        };
        // SAFETY: the memory is aligned and long enough, and is ours until the loan ends.
        Ok(unsafe { slice::from_raw_parts_mut(start, count) })
    }

    /// The tensor for an operand. Our own buffers are aligned for TVM's kernels. In place of one of
    /// the caller's that is not, it has new memory.
    #[inline]
    pub fn describe(&mut self, ty: &EntryType, operand: *const [u8]) -> Result<DlTensor> {
        assert!(operand.len() == ty.size(), "an operand is not of its type");
        Ok(ty.at(match operand.addr().is_multiple_of(ALIGNMENT) {
            true => operand.cast(),
            false => self.take::<u8>(operand.len())?.as_mut_ptr().cast(),
        }))
    }
}
