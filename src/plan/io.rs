//! The inputs and outputs of a run, which may lie in the caller's memory.

#![expect(unsafe_code, reason = "a caller's buffer is a raw pointer")]

use std::ptr::{self, NonNull};
use std::slice;

use crate::error::{Result, ensure};
use crate::tensor::{DType, Location, Shape, Tensor, is_reachable};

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
    /// Nothing, since the run does not read it.
    Absent,
}

impl Input {
    /// The shape for this run.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        match self {
            Self::Caller { shape, .. } => shape,
            Self::Owned(tensor) => tensor.shape(),
            Self::Absent => &[],
        }
    }

    /// Its tensor, or else an empty one: memory that can be used again.
    pub fn into_tensor(self) -> Result<Tensor> {
        if let Self::Owned(tensor) = self { Ok(tensor) } else { Tensor::zeros(DType::U8, &[0]) }
    }

    /// Where its elements are at home, which the host may not be able to read.
    #[inline]
    pub(crate) fn extent(&self, dtype: DType) -> *const [u8] {
        if let Self::Owned(tensor) = self { tensor.extent() } else { self.bytes(dtype) }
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
            Self::Absent => &[],
        }
    }
}

/// Where one output of a run goes.
#[derive(Clone, Copy, Debug, Default)]
pub enum Output {
    /// Into the workspace. Strings always do.
    #[default]
    Unbound,
    /// Likewise, but it is the input of a later run, so it can stay on a device.
    Kept,
    /// Into the caller's memory.
    Caller {
        /// The memory.
        buffer: CallerBuffer,
        /// The most elements that may be written. A larger result fails the run.
        capacity: usize,
        /// Whose memory it is.
        location: Location,
    },
}

impl Output {
    /// Whether it goes to the caller's memory.
    #[inline]
    pub fn is_bound(self) -> bool {
        matches!(self, Self::Caller { .. })
    }

    /// The caller's memory for `size` bytes of `dtype`, if it has room and a kernel at `writer` can be
    /// given it.
    #[inline]
    pub(crate) fn in_place(self, dtype: DType, size: usize, writer: Location) -> Option<*mut [u8]> {
        let Self::Caller { buffer, capacity, location } = self else { return None };
        let fits = size <= capacity.saturating_mul(dtype.size()) && is_reachable(location, writer);
        fits.then(|| ptr::slice_from_raw_parts_mut(buffer.as_ptr(), size))
    }

    /// Hands the caller a result, once its run has read all its inputs.
    pub(crate) fn write(self, result: &Tensor) -> Result<()> {
        let Self::Caller { buffer, capacity, location } = self else {
            return if let Self::Kept = self { Ok(()) } else { result.fetch().map(drop) };
        };
        ensure!(
            result.len() <= capacity,
            "the shape {:?} overflows a buffer of {capacity} elements",
            result.shape()
        );
        // SAFETY: `CallerBuffer::new` promises that the output has room for what is written to it.
        unsafe { result.copy_to(buffer.as_ptr(), location) }
    }
}

/// The tags of those extents that share a byte with another. It sorts them, so that many ports cost little.
#[inline]
pub(crate) fn overlapping<T: Copy>(extents: &mut Vec<(*const [u8], T)>) -> impl Iterator<Item = T> {
    extents.retain(|(bytes, _)| !bytes.is_empty());
    extents.sort_unstable_by_key(|(bytes, _)| bytes.addr());
    let (mut reach, extents) = (0, &**extents);
    extents.iter().enumerate().filter_map(move |(at, &(bytes, tag))| {
        let (start, end) = (bytes.addr(), bytes.addr().saturating_add(bytes.len()));
        let overlaps =
            start < reach || extents.get(at + 1).is_some_and(|(next, _)| next.addr() < end);
        reach = reach.max(end);
        overlaps.then_some(tag)
    })
}
