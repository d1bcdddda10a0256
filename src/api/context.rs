//! Running a compiled model.

use std::fmt;
use std::iter::zip;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use super::step::{Step, Timer};
use super::{ElementType, Error, Executable, Request, Result, Tensor};
use crate::error::{catching, ensure, invalid};
use crate::serve::{self, Client};
use crate::session::{Name, Side, Target};
use crate::tensor::Store;

/// The inputs, working memory and results of one run at a time.
///
/// Contexts of one executable can run at the same time, on different threads.
pub struct Context {
    pub(super) executable: Executable,
    pub(super) inner: serve::Request,
    /// What is bound to each input and default.
    bound: Vec<Target>,
    /// Whether the last run replaced any default.
    has_replaced: bool,
    /// What a [`Request`] has lent for each input and each output. No other run may see it.
    pub(super) lent: [Vec<Option<Target>>; 2],
    /// Empty unless the last run succeeded.
    outputs: Vec<Option<Tensor>>,
}

impl Context {
    pub(super) fn new(executable: Executable) -> Self {
        let lent =
            [Side::Argument, Side::Output].map(|side| vec![None; executable.ports(side).len()]);
        let (inner, bound) = (serve::Request::default(), vec![Target::Unbound; lent[0].len()]);
        Self { executable, inner, bound, has_replaced: false, lent, outputs: Vec::new() }
    }

    /// The model that it runs.
    pub fn executable(&self) -> &Executable {
        &self.executable
    }

    /// Makes `tensor` the named input of every run, until another is bound. Nothing is copied.
    ///
    /// A wrong name, type or shape is refused, and the earlier binding stays.
    pub fn bind(&mut self, name: &str, tensor: &Tensor) -> Result<()> {
        let (index, port) = self.executable.find(Side::Argument, name)?;
        port.check(tensor.element_type(), tensor.shape())?;
        self.bound[index] = Target::Tensor(tensor.0.clone());
        Ok(())
    }

    /// Lets go of all that is bound, so that defaults count again.
    pub fn unbind(&mut self) {
        self.bound.fill(Target::Unbound);
    }

    /// Makes the named output of each run that succeeds the next run's `input`, with no copy.
    ///
    /// The first run reads what is bound to the input. A run that fails leaves the state as it was.
    pub fn keep_state(&mut self, output: &str, input: &str) -> Result<()> {
        let output = self.executable.output(self.executable.find(Side::Output, output)?.0);
        let place = self.executable.find(Side::Argument, input)?.0;
        ensure!(
            place < self.executable.inputs().len(),
            "input {input:?} has a default, and cannot be state"
        );
        self.inner.session.keep_state(output, self.executable.argument(place))
    }

    /// Drops the state, so that the next run reads what is bound. Its memory is used again.
    pub fn reset_state(&mut self) {
        self.inner.session.reset_state();
    }

    /// Cuts each state that grows, such as a KV cache, back to its first `length` positions.
    ///
    /// It is refused if a run replaces any state, as it does that of a recurrent layer.
    pub fn truncate_state(&mut self, length: usize) -> Result<()> {
        self.inner.session.truncate_state(length)
    }

    /// The state that the next run reads as the named input. Later runs do not change the result.
    pub fn state(&self, input: &str) -> Result<Tensor> {
        let port = self.executable.argument(self.executable.find(Side::Argument, input)?.0);
        let state = self.inner.session.state().of(&port.key);
        let state = state.ok_or_else(|| invalid!("input {input:?} has no state"))?.to_tensor()?;
        state.fetch().map(drop).map(|()| Tensor(state))
    }

    /// Computes the outputs, on the threads that the executable's `execution_mode` names. By default
    /// those are the calling one, and the idle ones of the pool.
    ///
    /// The first run at a set of input shapes also plans for them.
    pub fn run(&mut self) -> Result<()> {
        self.request().run()
    }

    /// Begins a run that reads and writes the caller's own slices.
    pub fn request(&mut self) -> Request<'_> {
        self.lent.iter_mut().for_each(|side| side.fill(None));
        Request::new(self)
    }

    /// Like [`Context::run`], on the calling thread, and calls `observe` after each step of the plan.
    pub fn run_profiled(&mut self, observe: impl FnMut(Step<'_>)) -> Result<()> {
        self.request().context.begin();
        let serve::Request { session, options, .. } = &mut self.inner;
        let timer = Timer { start: Instant::now(), observe };
        catching(|| session.run(self.executable.inner.model(), options, timer))
            .map(|_| self.collect())
    }

    /// Starts a run in the background, and blocks only while the executor's queue is full.
    ///
    /// `done` gets the context back with the outcome, exactly once: on the executor's thread, or on
    /// this one if the run is refused. It should be short, since other runs wait for it.
    pub fn submit(mut self, done: impl FnOnce(Self, Result<()>) + Send + 'static) {
        self.request().context.begin();
        let compiled = self.executable.inner.clone();
        if let Err((Submitted(context, done), error)) =
            compiled.executor.submit(Submitted(self, done))
        {
            done(context, Err(error));
        }
    }

    /// Runs with what is lent, and else with what is bound.
    pub(super) fn run_lent(&mut self, stop: Option<&mut dyn FnMut() -> bool>) -> Result<()> {
        self.begin();
        catching(|| self.executable.inner.executor.run(&mut self.inner, stop))
            .map(|()| self.collect())
    }

    /// Gives the session a target for every port, so that it keeps none from an earlier request.
    pub(super) fn begin(&mut self) {
        // A result that nothing else shares is overwritten in place.
        self.outputs.clear();
        let (executable, session) = (&self.executable, &mut self.inner.session);
        let targets =
            zip(&self.lent[0], &self.bound).map(|(lent, own)| lent.as_ref().unwrap_or(own));
        let inputs = executable.inputs().len();
        let replaces = targets.clone().skip(inputs).any(Target::is_bound);
        let count = if replaces || self.has_replaced { usize::MAX } else { inputs };
        self.has_replaced = replaces;
        for (place, target) in targets.enumerate().take(count) {
            let port = executable.argument(place);
            let name =
                if place < inputs { Name::Key(&port.key) } else { Name::Id(port.id.borrowed()) };
            session.bind(Side::Argument, &name, target.clone());
        }
        for (place, lent) in self.lent[1].iter().enumerate() {
            let name = Name::Key(&executable.output(place).key);
            session.bind(Side::Output, &name, lent.clone().unwrap_or_default());
        }
    }

    pub(super) fn collect(&mut self) {
        let (session, ports) =
            (&self.inner.session, &self.executable.inner.model().signature.outputs);
        let result = |(at, lent): (usize, &Option<Target>)| {
            let is_own = !lent.as_ref().is_some_and(Target::is_bound)
                && !session.state().keeps(&ports[at].key);
            session.workspace.result(at).filter(|_| is_own).cloned().map(Tensor)
        };
        self.outputs.extend(self.lent[1].iter().enumerate().map(result));
    }

    /// The named result of the last run. A clone of it is not changed by later runs.
    pub fn output(&self, name: &str) -> Result<&Tensor> {
        self.outputs[self.result_index(name)?].as_ref().ok_or_else(|| elsewhere(name))
    }

    /// Gives the named result of the last run away, so that [`Tensor::bytes_mut`] need not copy it. The
    /// next run writes that output to new memory, unless some is [recycled](Context::recycle).
    pub fn take_output(&mut self, name: &str) -> Result<Tensor> {
        let (index, none) = (self.result_index(name)?, Tensor::zeros(ElementType::U8, &[0])?);
        let tensor = self.outputs[index].take().ok_or_else(|| elsewhere(name))?;
        self.inner.session.workspace.recycle(index, none.0);
        Ok(tensor)
    }

    /// Drops the named result of the last run. The next one writes that output to the memory of
    /// `spare`, if nothing else shares that and it is large enough.
    pub fn recycle(&mut self, name: &str, spare: Tensor) -> Result<()> {
        let (index, _) = self.executable.find(Side::Output, name)?;
        if let Some(result) = self.outputs.get_mut(index) {
            *result = None;
            self.inner.session.workspace.recycle(index, spare.0);
        }
        Ok(())
    }

    /// The shape of the named result of the last run, wherever that was written.
    pub fn output_shape(&self, name: &str) -> Result<&[usize]> {
        let (index, session) = (self.result_index(name)?, &self.inner.session);
        let state = session.state().of(&self.executable.output(index).key);
        let is_taken = state.is_none()
            && !self.lent[1][index].as_ref().is_some_and(Target::is_bound)
            && self.outputs[index].is_none();
        ensure!(!is_taken, "output {name:?} has been taken, or was state that has been reset");
        Ok(state.map(Store::shape).or(session.workspace.result_shape(index)).unwrap_or_default())
    }

    fn result_index(&self, name: &str) -> Result<usize> {
        let index = Some(self.executable.find(Side::Output, name)?.0);
        let index = index.filter(|&index| index < self.outputs.len());
        index.ok_or_else(|| invalid!("output {name:?}: the context has not run, or the run failed"))
    }

    /// The bytes of working memory that the runs so far have needed.
    pub fn arena_size(&self) -> usize {
        self.inner.session.workspace.arena_size()
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("executable", &self.executable).finish_non_exhaustive()
    }
}

/// A context whose run is in the background.
struct Submitted<F>(Context, F);

impl<F: FnOnce(Context, Result<()>) + Send + 'static> Client for Submitted<F> {
    fn request(&mut self) -> &mut serve::Request {
        &mut self.0.inner
    }

    fn done(self: Box<Self>, outcome: Result<()>) {
        let Self(mut context, done) = *self;
        let outcome = outcome.map(|()| context.collect());
        // The executor serves others too.
        if catch_unwind(AssertUnwindSafe(|| done(context, outcome))).is_err() {
            log::error!("the function that was to be told of a run has panicked");
        }
    }
}

fn elsewhere(output: &str) -> Error {
    invalid!(
        "output {output:?} is kept as state, was written to the request's own slice, or has been taken"
    )
}
