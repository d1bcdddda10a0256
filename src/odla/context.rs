//! A context: one request, which one thread at a time may hold.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use crossbeam_utils::atomic::AtomicCell;

use super::executor::Flight;
use super::handle::{Handle, Object};
use super::request::Request;
use super::singleton;
use crate::error::{Result, error};

/// What an `odla_context` stands for.
pub(crate) struct Context {
    /// Empty while it is held.
    request: AtomicCell<Option<Box<Request>>>,
    pub flight: Flight,
}

impl Object for Context {
    const KIND: &str = "a context";
}

impl Context {
    /// A new context, made for the current computation if there is one.
    pub fn create() -> Handle {
        let home = singleton::current().map(|computation| computation.handle);
        let request = Request::new(home.unwrap_or_default());
        let request = AtomicCell::new(Some(Box::new(request)));
        Handle::new(Arc::new(Self { request, flight: Flight::default() }))
    }

    /// Takes the context's request, unless a call or an executor has it.
    pub fn hold(handle: Handle) -> Result<Held> {
        let context = handle.get::<Self>()?;
        let request = context.request.take();
        match request {
            Some(_) => Ok(Held { context, request }),
            None => Err(error!(Failure, "the context is in use by another call or request")),
        }
    }

    /// Destroys a context that is not in use.
    pub fn destroy(handle: Handle) -> Result<()> {
        let _held = Self::hold(handle)?;
        handle.take::<Self>().map(drop)
    }
}

/// A context's request. It can be sent to another thread, and goes back when it is dropped.
pub(crate) struct Held {
    context: Arc<Context>,
    /// Only `drop` empties it.
    request: Option<Box<Request>>,
}

impl Held {
    /// Makes the run that it is held for a training step, or not.
    pub fn training(mut self, is_training: bool) -> Self {
        self.is_training = is_training;
        self
    }

    /// The context that it goes back to.
    pub(super) fn context(&self) -> &Arc<Context> {
        &self.context
    }

    /// The request, and the part of the context that other threads can reach.
    pub(super) fn parts(&mut self) -> (&mut Request, &Flight) {
        let request = self.request.as_deref_mut().expect("a request is held until it is dropped");
        (request, &self.context.flight)
    }
}

impl Deref for Held {
    type Target = Request;

    fn deref(&self) -> &Request {
        self.request.as_deref().expect("a request is held until it is dropped")
    }
}

impl DerefMut for Held {
    fn deref_mut(&mut self) -> &mut Request {
        self.parts().0
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        (self.is_training, self.part) = (false, None);
        self.end();
        self.context.request.store(self.request.take());
    }
}
