//! One of the server's requests: reading its inputs, and answering it.

use std::collections::HashSet;
use std::ffi::CStr;
use std::{ptr, slice};

use odla_rs::{Context, ElementType, Tensor, gpu};

use crate::datatype;
use crate::error::{Error, Result, c_string, catching, check, invalid, status};
use crate::sys;

/// What tells a sequence from the others.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum SequenceId {
    Number(u64),
    Text(String),
}

/// An input, whose elements last as long as its request.
pub struct Input<'a> {
    pub name: &'a str,
    pub shape: Vec<usize>,
    elements: Elements,
}

enum Elements {
    InPlace(ElementType, *const u8),
    Copied(Tensor),
}

impl Input<'_> {
    pub fn lend_to<'a>(&'a self, run: odla_rs::Request<'a>) -> Result<odla_rs::Request<'a>> {
        Ok(match self.elements {
            // SAFETY: the size was checked, and the run borrows this, which borrows the request.
            Elements::InPlace(own, start) => unsafe {
                run.input_at(self.name, own, &self.shape, start)
            },
            Elements::Copied(ref tensor) => run.tensor(self.name, tensor),
        }?)
    }
}

/// A request that is ours until it is dropped, which releases it.
pub struct Request(*mut sys::Request);

impl Request {
    /// # Safety
    /// The server has handed it over.
    pub unsafe fn new(request: *mut sys::Request) -> Self {
        Self(request)
    }

    pub fn as_ptr(&self) -> *mut sys::Request {
        self.0
    }

    /// What a function of the server says of it.
    fn get<T: Default>(
        &self,
        ask: unsafe extern "C" fn(*mut sys::Request, &mut T) -> sys::Status,
    ) -> Result<T> {
        let mut answer = T::default();
        // SAFETY: the request is alive.
        unsafe { check(ask(self.0, &mut answer)) }.map(|()| answer)
    }

    /// # Safety
    /// The text belongs to the request.
    unsafe fn text(&self, text: sys::Text) -> Result<&str> {
        // SAFETY: the caller's contract.
        unsafe { CStr::from_ptr(text) }
            .to_str()
            .map_err(|cause| invalid!("a name is not UTF-8: {cause}"))
    }

    pub fn expect_wanted(&self) -> Result<()> {
        let is_cancelled = self.get(sys::TRITONBACKEND_RequestIsCancelled)?;
        if is_cancelled {
            Err(Error::new(sys::ERROR_CANCELLED, "the request was cancelled"))
        } else {
            Ok(())
        }
    }

    pub fn flags(&self) -> Result<u32> {
        self.get(sys::TRITONBACKEND_RequestFlags)
    }

    /// It has none if it only fills an idle place of a batch of sequences.
    pub fn sequence(&self) -> Result<Option<SequenceId>> {
        if let Ok(number) = self.get(sys::TRITONBACKEND_RequestCorrelationId) {
            return Ok((number != 0).then_some(SequenceId::Number(number)));
        }
        // SAFETY: it is the request's own.
        let text = unsafe { self.text(self.get(sys::TRITONBACKEND_RequestCorrelationIdString)?) }?;
        Ok(Some(SequenceId::Text(text.into())))
    }

    /// Those of the model that are `scalars` come as vectors of one element.
    pub fn inputs(&self, scalars: &HashSet<String>) -> Result<Vec<Input<'_>>> {
        (0..self.get(sys::TRITONBACKEND_RequestInputCount)?)
            .map(|index| self.input(index, scalars))
            .collect()
    }

    fn input(&self, index: u32, scalars: &HashSet<String>) -> Result<Input<'_>> {
        let (mut input, mut name, mut sizes) = (ptr::null_mut(), ptr::null(), ptr::null());
        let (mut code, mut rank, mut bytes, mut count) = (0, 0, 0, 0);
        // SAFETY: all that the server gives here belongs to the request, and has the size that it says.
        unsafe {
            check(sys::TRITONBACKEND_RequestInputByIndex(self.0, index, &mut input))?;
            check(sys::TRITONBACKEND_InputProperties(
                input, &mut name, &mut code, &mut sizes, &mut rank, &mut bytes, &mut count,
            ))?;
            let mut shape: Vec<_> =
                (0..rank as usize).map(|axis| *sizes.add(axis) as usize).collect();
            let buffers =
                (0..count).map(|index| Buffer::of(input, index)).collect::<Result<Vec<_>>>()?;
            let name = self.text(name)?;
            if shape == [1] && scalars.contains(name) {
                shape.clear();
            }
            let elements = elements(datatype::of_code(code)?, &shape, &buffers);
            Ok(Input {
                name,
                shape,
                elements: elements.map_err(|cause| invalid!("input {name:?}: {cause}"))?,
            })
        }
    }

    /// Sends the outputs that it asks for from the context that has run it, or else the error. It gives
    /// whether that was a success.
    pub fn respond(&self, outcome: Result<Option<&Context>>) -> Result<bool> {
        let mut response = ptr::null_mut();
        // SAFETY: the request is alive. Sending gives the response away, and only borrows the error.
        unsafe {
            check(sys::TRITONBACKEND_ResponseNew(&mut response, self.0))?;
            let outcome =
                catching(|| outcome?.map_or(Ok(()), |own| self.write_outputs(response, own)));
            let error = status(&outcome);
            let sent = check(sys::TRITONBACKEND_ResponseSend(response, sys::RESPONSE_FINAL, error));
            let succeeded = check(error).is_ok();
            sent.map(|()| succeeded)
        }
    }

    /// # Safety
    /// The response is this request's, and has not been sent.
    unsafe fn write_outputs(&self, response: *mut sys::Response, context: &Context) -> Result<()> {
        for index in 0..self.get(sys::TRITONBACKEND_RequestOutputCount)? {
            let mut name = ptr::null();
            // SAFETY: the name is the request's own, and the caller's contract.
            unsafe {
                check(sys::TRITONBACKEND_RequestOutputName(self.0, index, &mut name))?;
                let name = self.text(name)?;
                write_output(response, name, context.output(name)?)?;
            }
        }
        Ok(())
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        // SAFETY: it is ours, and is not used again.
        let released =
            unsafe { check(sys::TRITONBACKEND_RequestRelease(self.0, sys::RELEASE_ALL)) };
        released.unwrap_or_else(|error| log::error!("a request could not be released: {error}"));
    }
}

/// Some of the bytes of an input.
struct Buffer {
    start: *const u8,
    len: usize,
    is_on_gpu: bool,
}

impl Buffer {
    /// # Safety
    /// The input is alive for as long as the result.
    unsafe fn of(input: *mut sys::Input, index: u32) -> Result<Self> {
        let (mut start, mut len, mut memory, mut device) = (ptr::null(), 0, sys::MEMORY_CPU, 0);
        // SAFETY: the caller's contract.
        unsafe {
            check(sys::TRITONBACKEND_InputBuffer(
                input,
                index,
                &mut start,
                &mut len,
                &mut memory,
                &mut device,
            ))
        }?;
        let is_on_gpu = memory == sys::MEMORY_GPU;
        if is_on_gpu {
            gpu::synchronize(device as usize)?;
        }
        Ok(Self { start, len: len as usize, is_on_gpu })
    }

    fn append_to(&self, bytes: &mut Vec<u8>) -> Result<()> {
        // SAFETY: the promise made to `of`.
        unsafe {
            match self {
                Self { len: 0, .. } => {}
                Self { is_on_gpu: true, .. } => bytes.extend(
                    Tensor::from_address(ElementType::U8, &[self.len], self.start)?.bytes(),
                ),
                _ => bytes.extend(slice::from_raw_parts(self.start, self.len)),
            }
        }
        Ok(())
    }
}

fn elements(element_type: ElementType, shape: &[usize], buffers: &[Buffer]) -> Result<Elements> {
    if let ([only], Some(size)) = (buffers, element_type.size())
        && shape.iter().try_fold(size, |bytes, &own| bytes.checked_mul(own)) == Some(only.len)
        && only.start.addr() % size == 0
        && element_type != ElementType::Bool
    {
        return Ok(Elements::InPlace(element_type, only.start));
    }
    let mut bytes = Vec::new();
    let len = buffers.iter().map(|own| own.len).sum();
    bytes.try_reserve_exact(len).map_err(|cause| Error::new(sys::ERROR_UNAVAILABLE, cause))?;
    buffers.iter().try_for_each(|own| own.append_to(&mut bytes))?;
    if element_type == ElementType::Bool {
        bytes.iter_mut().for_each(|byte| *byte = (*byte != 0).into());
    }
    Ok(Elements::Copied(match element_type {
        ElementType::Str => Tensor::from_strs(shape, &datatype::decode_strings(&bytes)?),
        _ => Tensor::from_bytes(element_type, shape, &bytes),
    }?))
}

/// # Safety
/// The response has not been sent.
unsafe fn write_output(response: *mut sys::Response, name: &str, tensor: &Tensor) -> Result<()> {
    let (code, _) = datatype::describe(tensor.element_type())?;
    let shape = if tensor.shape().is_empty() { &[1] } else { tensor.shape() };
    let shape: Vec<_> = shape.iter().map(|&size| size as i64).collect();
    let (numbers, size) = match tensor.element_type().size() {
        Some(size) => (tensor.clone(), size),
        None => datatype::encode_strings(tensor.strs())
            .and_then(|own| Ok((Tensor::new(&[own.len()], &own)?, 1)))?,
    };
    let len = numbers.shape().iter().product::<usize>() * size;
    let (mut output, mut start, mut memory, mut device) =
        (ptr::null_mut(), ptr::null_mut(), sys::MEMORY_CPU, 0);
    // SAFETY: the caller's contract. The server gives room for so many bytes, in the memory that it names.
    unsafe {
        let (name, rank) = (c_string(name), shape.len() as u32);
        check(sys::TRITONBACKEND_ResponseOutput(
            response,
            &mut output,
            name.as_ptr(),
            code,
            shape.as_ptr(),
            rank,
        ))?;
        check(sys::TRITONBACKEND_OutputBuffer(
            output,
            &mut start,
            len as u64,
            &mut memory,
            &mut device,
        ))?;
        if memory == sys::MEMORY_GPU {
            gpu::synchronize(device as usize)?;
        }
        Ok(numbers.copy_to(start)?)
    }
}
