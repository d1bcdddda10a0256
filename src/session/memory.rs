//! The caller's buffers, which are laid out as C has them: a string is a pointer.

#![expect(unsafe_code, reason = "reads and writes the caller's buffers")]

use std::ffi::{CStr, c_char, c_void};
use std::ptr::{self, NonNull};

use crate::backend::locate;
use crate::error::{Error, Result, ensure, invalid};
use crate::plan::CallerBuffer;
use crate::tensor::{DType, Location, Shape, Strings, Tensor, shape};

/// The address of a dense tensor in the caller's memory, on the host or on a device.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct CallerMemory(*mut c_void);

// SAFETY: the caller lends the buffer to a call or request, whichever thread carries it out.
unsafe impl Send for CallerMemory {}

impl CallerMemory {
    /// # Safety
    /// `address` is NULL or, whenever the result is used, valid for as many elements as the value
    /// that it goes with has. It is writable if it is to receive them.
    pub unsafe fn new(address: *const c_void) -> Self {
        Self(address.cast_mut())
    }

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// The next batch of a buffer that holds several, each of so many elements.
    pub(super) fn after(self, dtype: DType, elements: usize) -> Self {
        let size = if dtype == DType::Str { size_of::<*const c_char>() } else { dtype.size() };
        if self.is_null() {
            self
        } else {
            Self(self.0.wrapping_byte_add(elements.wrapping_mul(size)))
        }
    }

    /// The buffer for a program to use in place, unless it is NULL or holds strings.
    #[inline]
    pub(super) fn in_place(self, dtype: DType) -> Result<Option<CallerBuffer>> {
        if dtype == DType::Str {
            return Ok(None);
        }
        let aligned = self.0.addr() & (dtype.size() - 1) == 0;
        ensure!(aligned, "the address {:p} is not aligned for {dtype}", self.0);
        // SAFETY: the promise made to `new`.
        Ok(NonNull::new(self.0.cast()).map(|address| unsafe { CallerBuffer::new(address) }))
    }

    /// Whose memory it is.
    #[inline]
    pub(super) fn location(self) -> Location {
        locate(self.0.cast())
    }

    /// The buffer as a tensor for one run, if it is in a device's memory.
    #[inline]
    pub(super) fn on_device(
        self,
        dtype: DType,
        shape: impl FnOnce() -> Result<Shape>,
    ) -> Result<Option<Tensor>> {
        let Some(memory) = self.location() else { return Ok(None) };
        let buffer = self.in_place(dtype)?.ok_or_else(strings_on_device)?;
        // SAFETY: the promise made to `new`.
        unsafe { Tensor::borrowed(memory, buffer.as_ptr(), dtype, &shape()?) }.map(Some)
    }

    /// Refuses NULL, unless there are no elements to hold.
    pub fn expect_room(self, elements: usize) -> Result<()> {
        ensure!(elements == 0 || !self.is_null(), "expected {elements} elements, found NULL");
        Ok(())
    }

    /// A copy of the buffer's elements.
    pub fn read(self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let len = shape::element_count(shape)?;
        self.expect_room(len)?;
        match dtype {
            _ if len == 0 => Tensor::zeros(dtype, shape),
            DType::Str if self.location().is_some() => Err(strings_on_device()),
            DType::Str => {
                let mut strings = Strings::with_capacity(len)?;
                (0..len).try_for_each(|at| self.read_string(at, &mut strings))?;
                Tensor::with_strings(shape, strings)
            }
            _ => Tensor::build(dtype, shape, |bytes| self.copy_to(bytes)),
        }
    }

    /// Fills `bytes` from the start of a buffer of numbers, which is NULL only if there are none.
    pub(super) fn copy_to(self, bytes: &mut [u8]) -> Result<()> {
        let (to, from) = (bytes.as_mut_ptr(), self.0.cast());
        match self.location() {
            _ if bytes.is_empty() => {}
            // SAFETY: the promise made to `new`.
            Some(memory) => unsafe { memory.copy(to, from, bytes.len()) }?,
            // SAFETY: the promise made to `new`.
            None => unsafe { ptr::copy(from, to, bytes.len()) },
        }
        Ok(())
    }

    fn read_string(self, index: usize, into: &mut Strings) -> Result<()> {
        // SAFETY: the promise made to `new`.
        let text = unsafe { self.0.cast::<*const c_char>().add(index).read_unaligned() };
        ensure!(!text.is_null(), "string {index} is NULL");
        // SAFETY: an element of a buffer of strings is a C string.
        let text = unsafe { CStr::from_ptr(text) }.to_str();
        into.push([text.map_err(|cause| invalid!("string {index} is not UTF-8: {cause}"))?])
    }

    /// Copies a tensor into the buffer. Strings are written as pointers into the tensor.
    pub fn write(self, tensor: &Tensor) -> Result<()> {
        self.expect_room(tensor.len())?;
        let location = self.location();
        if location.is_some() && tensor.dtype() == DType::Str {
            return Err(strings_on_device());
        }
        for at in 0..tensor.strings().len() {
            // SAFETY: the promise made to `new`.
            unsafe {
                self.0.cast::<*const c_char>().add(at).write_unaligned(tensor.strings().as_ptr(at))
            };
        }
        // SAFETY: the promise made to `new`.
        unsafe { tensor.copy_to(self.0.cast(), location) }
    }
}

fn strings_on_device() -> Error {
    invalid!("expected strings in the host's memory, found a buffer on a device")
}
