//! A context: one request, which one thread at a time may hold.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crossbeam_utils::atomic::AtomicCell;

use super::compiled::Compiled;
use super::computation::Computation;
use super::handle::{Handle, Object};
use super::status::RequestStatus;
use super::value::Value;
use super::{directory, singleton};
use crate::error::{Error, Result, error, invalid};
use crate::serve::{Client, Executor, Mode, Request, as_callback, in_callback};
use crate::session::{Id, Name, Side, Target};

/// What an `odla_context` stands for.
pub struct Context {
    /// Empty while it is held.
    contents: AtomicCell<Option<Box<Contents>>>,
    is_cancelled: Arc<AtomicBool>,
    pub status: RequestStatus,
}

impl Object for Context {
    const KIND: &str = "a context";
}

/// Tells the caller how a request ended. It is given the context's argument.
type Callback = Arc<dyn Fn(usize, Result<()>) + Send + Sync>;

#[derive(Default)]
pub struct Contents {
    /// The computation that was current when the context was made. It may run any other.
    home: Handle,
    pub request: Request,
    pub callback: Option<Callback>,
    pub argument: usize,
    /// How long a request may take, from the call that makes it.
    pub timeout: Option<Duration>,
}

impl Context {
    /// A new context, made for the current computation if there is one.
    pub fn create() -> Handle {
        let home = singleton::current().map(|computation| computation.handle).unwrap_or_default();
        let (mut contents, is_cancelled) =
            (Contents { home, ..Contents::default() }, Arc::default());
        contents.request.options.limits.is_cancelled = Some(Arc::clone(&is_cancelled));
        contents.request.session.has_port =
            Some(|side, id| directory::may_be_empty(side, id).is_some());
        let contents = AtomicCell::new(Some(Box::new(contents)));
        Handle::new(Arc::new(Self { contents, is_cancelled, status: RequestStatus::default() }))
    }

    /// Takes the context's contents, unless a call or an executor has them.
    pub fn hold(handle: Handle) -> Result<Held> {
        let context = handle.get::<Self>()?;
        match context.contents.take() {
            None => Err(error!(Failure, "the context is in use by another call or request")),
            contents => Ok(Held { context, contents }),
        }
    }

    /// Destroys a context that is not in use.
    pub fn destroy(handle: Handle) -> Result<()> {
        let _held = Self::hold(handle)?;
        handle.take::<Self>().map(drop)
    }

    /// Makes the request that is under way, if there is one, end at its next check.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
    }
}

/// A context's contents. They can be sent to another thread, and go back when this is dropped.
pub struct Held {
    context: Arc<Context>,
    /// Only `drop` empties it.
    contents: Option<Box<Contents>>,
}

impl Held {
    /// Binds the argument or the output with an id.
    pub fn bind_id(&mut self, side: Side, id: Id, target: Target) -> Result<()> {
        let listed = directory::may_be_empty(side, &id);
        let may_be_empty = listed.ok_or_else(|| invalid!("no {side} has the id {id}"));
        self.admit(may_be_empty, &target)
            .map(|()| self.request.session.bind(side, &Name::Id(id), target))
    }

    /// Binds the argument or the output with a handle.
    pub fn bind_value(&mut self, side: Side, handle: Handle, target: Target) -> Result<()> {
        let value = handle.get::<Value>().map_err(|error| self.first_cause(error))?;
        let may_be_empty = value.port(side).and_then(|place| {
            Computation::check_if_alive(place.computation).map(|()| place.ty.may_be_empty())
        });
        self.admit(may_be_empty, &target)?;
        self.request.session.bind(side, &Name::Key(&value.key), target);
        Ok(())
    }

    /// Refuses a port that was not found, and NULL for one that needs elements.
    fn admit(&self, may_be_empty: Result<bool>, target: &Target) -> Result<()> {
        let is_null = matches!(target, Target::Memory(memory, _) if memory.is_null());
        match may_be_empty {
            Ok(false) if is_null => {
                Err(self.first_cause(invalid!("expected a buffer, found NULL")))
            }
            found => found.map(drop).map_err(|error| self.first_cause(error)),
        }
    }

    /// A client that checks nothing while building needs the error that caused this one.
    fn first_cause(&self, error: Error) -> Error {
        Computation::check_if_alive(self.home).err().unwrap_or(error)
    }

    /// The number of outputs of what it last ran, or else of the computation that it was made for.
    pub fn output_count(&self) -> Result<usize> {
        let ran = self.request.session.signature().map(|signature| signature.outputs.len());
        ran.or_else(|| Some(self.home.find::<Computation>()?.builder().handles(Side::Output).len()))
            .ok_or_else(|| invalid!("the context has no computation, and has run nothing"))
    }

    /// Sets the options for a request of `compiled`, and starts its time.
    #[inline]
    pub fn aim(mut self, compiled: &Compiled, is_training: bool) -> Self {
        // A cancellation that came too late for the last request is forgotten.
        if self.context.is_cancelled.load(Ordering::Relaxed) {
            self.context.is_cancelled.store(false, Ordering::Relaxed);
        }
        let Contents { request: Request { options, .. }, timeout, .. } = &mut *self;
        options.limits.deadline = timeout.and_then(|time| Instant::now().checked_add(time));
        (options.is_training, options.is_rehearsal) = (is_training, false);
        options.further_batches = compiled.executor.policy.batches_in_buffer - 1;
        options.part.clone_from(&compiled.part);
        self
    }

    /// Whether even a blocking call goes to the background, as in odla_popart.
    #[inline]
    pub fn is_async(&self, executor: &Executor) -> bool {
        executor.policy.mode == Mode::PipelineAsync && self.callback.is_some()
    }

    /// Starts its request in the background. If that succeeds, the callback is called once.
    pub fn submit(self, executor: &Executor) -> Result<()> {
        self.context.status.begin();
        executor.submit(self).map_err(|(held, error)| {
            held.release(Some(error.clone()), false);
            error
        })
    }

    /// Tells the callback that the computation cannot run, as clients of odla_popart expect. A
    /// callback is not told again, since it may resubmit each time.
    pub fn reject(self, error: Error) -> Error {
        if !in_callback() {
            as_callback(|| self.call_back(Err(error.clone()), false));
        }
        error
    }

    fn call_back(self, outcome: Result<()>, was_accepted: bool) {
        let (callback, argument) = (self.callback.clone(), self.argument);
        self.release(outcome.clone().err(), was_accepted);
        if let Some(callback) = callback {
            callback(argument, outcome);
        }
    }

    /// Ends a request that its caller does not wait for, and frees the context.
    fn release(mut self, failure: Option<Error>, was_accepted: bool) {
        self.request.options.statics = None;
        self.context.clone().status.end(failure, was_accepted, || drop(self));
    }
}

impl Client for Held {
    fn request(&mut self) -> &mut Request {
        &mut self.request
    }

    fn done(self: Box<Self>, outcome: Result<()>) {
        self.call_back(outcome, true);
    }
}

impl Deref for Held {
    type Target = Contents;

    fn deref(&self) -> &Contents {
        self.contents.as_deref().expect("the contents are held until they are dropped")
    }
}

impl DerefMut for Held {
    fn deref_mut(&mut self) -> &mut Contents {
        self.contents.as_deref_mut().expect("the contents are held until they are dropped")
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.context.contents.store(self.contents.take());
    }
}
