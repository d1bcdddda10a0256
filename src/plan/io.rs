//! The inputs and outputs of a run, which may lie in the caller's memory.

#![expect(unsafe_code, reason = "a caller's buffer is a raw pointer")]

use std::ops::Range;
use std::ptr::NonNull;
use std::slice;

use super::overlap;
use crate::error::{Result, ensure};
use crate::tensor::{DType, Shape, Tensor};

/// Memory of the caller's, which a run uses in place. It never holds strings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallerBuffer(NonNull<u8>);

// SAFETY: the contract of `new` holds whichever thread does the run.
unsafe impl Send for CallerBuffer {}
// SAFETY: as above; sharing the address gives no access to the memory.
unsafe impl Sync for CallerBuffer {}

impl CallerBuffer {
    /// # Safety
    /// During each run that is given this buffer, nothing else may write the memory, and it must be
    /// valid for the elements of the [`Input`] it is part of, or for the elements that are written
    /// to the [`Output`] it is part of. Nothing else may read an output either. The buffers of one
    /// run may overlap.
    pub unsafe fn new(address: NonNull<u8>) -> Self {
        Self(address)
    }

    /// The address.
    pub fn as_ptr(self) -> *mut u8 {
        self.0.as_ptr()
    }

    /// Refuses an address at which no element of type `dtype` can lie.
    #[inline]
    pub(crate) fn check_alignment(self, dtype: DType) -> Result<()> {
        let (address, size) = (self.as_ptr(), dtype.size());
        ensure!(dtype != DType::Str, "strings cannot be used in place");
        ensure!(address.addr() & (size - 1) == 0, "{address:p} is not aligned for {dtype}");
        Ok(())
    }

    /// The first `size` bytes of an output, unless writing them would change any of `others`.
    ///
    /// # Safety
    /// A run is writing `size` bytes to this output, and while the slice lives, it uses no memory
    /// of the caller's but `others`.
    #[inline]
    pub(crate) unsafe fn exclusive<'a, 'b>(
        self,
        size: usize,
        mut others: impl Iterator<Item = &'b [u8]>,
    ) -> Option<&'a mut [u8]> {
        let addresses = |start: *const u8, size| -> Range<_> { start.addr()..start.addr() + size };
        let own = addresses(self.as_ptr(), size);
        let shared = others.any(|other| overlap(&own, &addresses(other.as_ptr(), other.len())));
        // SAFETY: `new` promises that the memory is valid and ours, and no other slice covers it.
        (!shared).then(|| unsafe { slice::from_raw_parts_mut(self.as_ptr(), size) })
    }
}

/// One input of a run.
#[derive(Clone, Debug)]
pub enum Input {
    /// Dense elements of the input's type, in the caller's memory.
    Caller {
        /// The shape for this run.
        shape: Shape,
        /// The elements.
        buffer: CallerBuffer,
    },
    /// A tensor of ours.
    Owned(Tensor),
}

impl Input {
    /// The shape for this run.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        match self {
            Self::Caller { shape, .. } => shape,
            Self::Owned(tensor) => tensor.shape(),
        }
    }

    /// The elements, during a run that has checked the shape and takes them as `dtype`.
    #[inline]
    pub(crate) fn bytes(&self, dtype: DType) -> &[u8] {
        match self {
            // SAFETY: `CallerBuffer::new` promises that the elements are there and stay unchanged.
            Self::Caller { shape, buffer } => unsafe {
                slice::from_raw_parts(
                    buffer.as_ptr(),
                    shape.iter().product::<usize>() * dtype.size(),
                )
            },
            Self::Owned(tensor) => tensor.bytes(),
        }
    }
}

/// Where one output of a run goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Output {
    /// Into the workspace. Strings always do.
    #[default]
    Unbound,
    /// Into the caller's memory.
    Caller {
        /// The memory.
        buffer: CallerBuffer,
        /// The most elements that may be written. A larger result fails the run.
        capacity: usize,
    },
}

impl Output {
    /// Hands the caller a result, once its run has read all its inputs.
    pub(crate) fn write(self, result: &Tensor) -> Result<()> {
        let Self::Caller { buffer, capacity } = self else { return Ok(()) };
        let (shape, bytes) = (result.shape(), result.bytes());
        ensure!(
            result.len() <= capacity,
            "the shape {shape:?} overflows a buffer of {capacity} elements"
        );
        // SAFETY: `CallerBuffer::new` promises that the output has room for what is written to it.
        unsafe { buffer.as_ptr().copy_from(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }
}
