//! A run on the caller's own memory.

#![expect(unsafe_code, reason = "lends the caller's slices to a run")]

use super::context::position;
use super::{Context, Element, ElementType, Result};
use crate::error::ensure;
use crate::session::{CallerMemory, Target};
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
        let (executable, context) = (&self.context.executable, &mut self.context.inner);
        let index = position("input", executable.inputs(), name)?;
        executable.inputs()[index].check(T::TYPE, shape)?;
        let (expected, found) = (element_count(shape)?, elements.len());
        ensure!(expected == found, "input {name:?}: expected {expected} elements, found {found}");
        let port = &executable.inner.model().signature.arguments[executable.arguments[index]];
        context.session.set_shape(&port.key, &port.ty, shape.into())?;
        // SAFETY: the slice has the elements of that shape, and is borrowed for as long as this
        // request, which alone can run with it.
        let memory = unsafe { CallerMemory::new(elements.as_ptr().cast()) };
        self.context.lent[0][index] = Some(Target::Memory(memory, None));
        Ok(self)
    }

    /// Lends room for an output, which is written to its start. A larger result fails the run, and
    /// [`Context::output_shape`] tells the size of a smaller one. Bools cannot be written in place.
    pub fn output<T: Element>(self, name: &str, room: &'a mut [T]) -> Result<Self> {
        let outputs = self.context.executable.outputs();
        let index = position("output", outputs, name)?;
        let (expected, found) = (outputs[index].ty().element_type(), T::TYPE);
        ensure!(expected == found, "output {name:?}: expected {expected}, found {found}");
        // A run that fails may leave any bytes behind.
        ensure!(found != ElementType::Bool, "output {name:?}: bools cannot be written in place");
        // SAFETY: no more than its length is written, and it is borrowed as an input is.
        let memory = unsafe { CallerMemory::new(room.as_mut_ptr().cast()) };
        self.context.lent[1][index] = Some(Target::Memory(memory, Some(room.len())));
        Ok(self)
    }

    /// Like [`Context::run`]. After an error, the contents of the lent outputs are unspecified.
    pub fn run(self) -> Result<()> {
        self.context.run_lent()
    }
}
