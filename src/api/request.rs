//! A run on the caller's own memory.

#![expect(unsafe_code, reason = "lends the caller's slices to a run")]

use super::{Context, Element, ElementType, Result, Tensor};
use crate::error::ensure;
use crate::session::{CallerMemory, Side, Target};
use crate::tensor::shape::element_count;

/// One run that reads its inputs from borrowed slices and writes its outputs to others, without
/// copies. Any other input is the one that is [bound](Context::bind), and any other output is
/// [kept by the context](Context::output).
///
/// ```
/// let mut context = odla_rs::Computation::load("examples/digits/digits.onnx")?.compile()?.context();
/// let (image, mut probabilities) = ([0.0_f32; 64], [0.0_f32; 10]);
/// let request = context.request().input("image", &[1, 64], &image)?;
/// request.output("probabilities", &mut probabilities)?.run()?;
/// assert!((probabilities.iter().sum::<f32>() - 1.0).abs() < 1e-5);
/// # Ok::<(), odla_rs::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "a request does nothing until it is run"]
pub struct Request<'a> {
    pub(super) context: &'a mut Context,
}

impl<'a> Request<'a> {
    pub(super) fn new(context: &'a mut Context) -> Self {
        Self { context }
    }

    /// Lends the elements of an input, in row-major order.
    pub fn input<T: Element>(self, name: &str, shape: &[usize], elements: &'a [T]) -> Result<Self> {
        // SAFETY: the slice is borrowed for as long as this request, which alone can run with it,
        // and does not if the slice lacks elements.
        let request = unsafe { self.input_at(name, T::TYPE, shape, elements.as_ptr().cast()) }?;
        let (expected, found) = (element_count(shape)?, elements.len());
        ensure!(expected == found, "input {name:?}: expected {expected} elements, found {found}");
        Ok(request)
    }

    /// Like [`Request::input`], for numbers of any type, on the host or on an [open](crate::gpu) GPU.
    ///
    /// # Safety
    /// Until the request has ended, `address` is valid for the elements of that shape.
    pub unsafe fn input_at(
        self,
        name: &str,
        element_type: ElementType,
        shape: &[usize],
        address: *const u8,
    ) -> Result<Self> {
        let (executable, session) = (&self.context.executable, &mut self.context.inner.session);
        let (index, port) = executable.find(Side::Argument, name)?;
        port.check(element_type, shape)?;
        ensure!(element_type != ElementType::Str, "input {name:?}: strings have to be in a tensor");
        let port = executable.argument(index);
        session.set_shape(&port.key, &port.ty, shape.into())?;
        // SAFETY: the caller's contract.
        let memory = unsafe { CallerMemory::new(address.cast()) };
        self.context.lent[0][index] = Some(Target::Memory(memory, None));
        Ok(self)
    }

    /// Makes a tensor an input of this run alone.
    pub fn tensor(self, name: &str, tensor: &Tensor) -> Result<Self> {
        let (index, port) = self.context.executable.find(Side::Argument, name)?;
        port.check(tensor.element_type(), tensor.shape())?;
        self.context.lent[0][index] = Some(Target::Tensor(tensor.0.clone()));
        Ok(self)
    }

    /// Lends room for an output, which is written to its start. A larger result fails the run, and
    /// [`Context::output_shape`] tells the size of a smaller one. Bools cannot be written in place.
    pub fn output<T: Element>(self, name: &str, room: &'a mut [T]) -> Result<Self> {
        // SAFETY: it is borrowed as an input is, and a request with bools is dropped before it runs.
        let request =
            unsafe { self.output_at(name, T::TYPE, room.len(), room.as_mut_ptr().cast()) }?;
        ensure!(T::TYPE != ElementType::Bool, "output {name:?}: bools cannot be written in place");
        Ok(request)
    }

    /// Like [`Request::output`], with room for `len` numbers of any type, on the host or on an
    /// [open](crate::gpu) GPU.
    ///
    /// # Safety
    /// Until the request has ended, `address` is valid for writing so many elements. A run that fails
    /// may leave any bytes there.
    pub unsafe fn output_at(
        self,
        name: &str,
        element_type: ElementType,
        len: usize,
        address: *mut u8,
    ) -> Result<Self> {
        let (index, port) = self.context.executable.find(Side::Output, name)?;
        let (expected, found) = (port.ty().element_type(), element_type);
        ensure!(expected == found, "output {name:?}: expected {expected}, found {found}");
        ensure!(found != ElementType::Str, "output {name:?}: strings cannot be written in place");
        // SAFETY: the caller's contract.
        let memory = unsafe { CallerMemory::new(address.cast()) };
        self.context.lent[1][index] = Some(Target::Memory(memory, Some(len)));
        Ok(self)
    }

    /// Has an output stay on the GPU that computes it, until the host reads its tensor.
    pub fn leave_on_device(self, name: &str) -> Result<Self> {
        let (index, _) = self.context.executable.find(Side::Output, name)?;
        self.context.lent[1][index] = Some(Target::Resident);
        Ok(self)
    }

    /// Like [`Context::run`]. After an error, the contents of the lent outputs are unspecified.
    pub fn run(self) -> Result<()> {
        self.context.run_lent(None)
    }

    /// Like [`Request::run`], and asks `stop` on this thread about ten times a second, between steps.
    /// Once that says yes, the run fails with [`ErrorKind::Timeout`](crate::ErrorKind::Timeout).
    pub fn run_until(self, mut stop: impl FnMut() -> bool) -> Result<()> {
        self.context.run_lent(Some(&mut stop))
    }
}
