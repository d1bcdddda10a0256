//! Running a compiled model.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use super::step::{Step, Timer};
use super::{Executable, Port, Request, Result, Tensor};
use crate::error::{catching, invalid};
use crate::serve::{self, Client};
use crate::session::{Name, Side, Target};
use crate::tensor::Store;

/// The inputs, working memory and results of one run at a time.
///
/// Contexts of one executable can run at the same time, on different threads.
pub struct Context {
    pub(super) executable: Executable,
    pub(super) inner: serve::Request,
    /// What is bound to each input.
    bound: Vec<Target>,
    /// What a [`Request`] has lent for each input and each output. No other run may see it.
    pub(super) lent: [Vec<Option<Target>>; 2],
    /// Empty unless the last run succeeded.
    outputs: Vec<Option<Tensor>>,
}

impl Context {
    pub(super) fn new(executable: Executable) -> Self {
        let lent = [executable.inputs(), executable.outputs()].map(|all| vec![None; all.len()]);
        let bound = vec![Target::Unbound; lent[0].len()];
        Self { executable, inner: serve::Request::default(), bound, lent, outputs: Vec::new() }
    }

    /// The model that it runs.
    pub fn executable(&self) -> &Executable {
        &self.executable
    }

    /// Makes `tensor` the named input of every run, until another is bound. Nothing is copied.
    ///
    /// A wrong name, type or shape is refused, and the earlier binding stays.
    pub fn bind(&mut self, name: &str, tensor: &Tensor) -> Result<()> {
        let inputs = self.executable.inputs();
        let index = position("input", inputs, name)?;
        inputs[index].check(tensor.element_type(), tensor.shape())?;
        self.bound[index] = Target::Tensor(tensor.0.clone());
        Ok(())
    }

    /// Makes the named output of each run that succeeds the next run's `input`, with no copy.
    ///
    /// The first run reads what is bound to the input. A run that fails leaves the state as it was.
    pub fn keep_state(&mut self, output: &str, input: &str) -> Result<()> {
        let (executable, ports) = (&self.executable, &self.executable.inner.model().signature);
        let output = &ports.outputs[position("output", executable.outputs(), output)?];
        let input = executable.arguments[position("input", executable.inputs(), input)?];
        self.inner.session.keep_state(output, &ports.arguments[input])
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
        let index = self.executable.arguments[position("input", self.executable.inputs(), input)?];
        let state =
            self.inner
                .session
                .state()
                .of(&self.executable.inner.model().signature.arguments[index].key);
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
    pub(super) fn run_lent(&mut self) -> Result<()> {
        self.begin();
        catching(|| self.executable.inner.executor.run(&mut self.inner)).map(|()| self.collect())
    }

    /// Gives the session a target for every port, so that it keeps none from an earlier request.
    fn begin(&mut self) {
        // A result that nothing else shares is overwritten in place.
        self.outputs.clear();
        let (ports, session) = (&self.executable.inner.model().signature, &mut self.inner.session);
        for ((&at, bound), lent) in
            self.executable.arguments.iter().zip(&self.bound).zip(&self.lent[0])
        {
            let target = lent.as_ref().unwrap_or(bound).clone();
            session.bind(Side::Argument, &Name::Key(&ports.arguments[at].key), target);
        }
        for (port, lent) in ports.outputs.iter().zip(&self.lent[1]) {
            session.bind(Side::Output, &Name::Key(&port.key), lent.clone().unwrap_or_default());
        }
    }

    fn collect(&mut self) {
        let (session, ports) =
            (&self.inner.session, &self.executable.inner.model().signature.outputs);
        let result = |(at, lent): (usize, &Option<_>)| {
            let is_own = lent.is_none() && !session.state().keeps(&ports[at].key);
            session.workspace.result(at).filter(|_| is_own).cloned().map(Tensor)
        };
        self.outputs.extend(self.lent[1].iter().enumerate().map(result));
    }

    /// The named result of the last run. A clone of it is not changed by later runs.
    pub fn output(&self, name: &str) -> Result<&Tensor> {
        let tensor = self.outputs[self.result_index(name)?].as_ref();
        tensor.ok_or_else(|| {
            invalid!("output {name:?} is kept as state, or was written to the request's own slice")
        })
    }

    /// The shape of the named result of the last run, wherever that was written.
    pub fn output_shape(&self, name: &str) -> Result<&[usize]> {
        let (index, session) = (self.result_index(name)?, &self.inner.session);
        let state = session.state().of(&self.executable.inner.model().signature.outputs[index].key);
        Ok(state.map(Store::shape).or(session.workspace.result_shape(index)).unwrap_or_default())
    }

    fn result_index(&self, name: &str) -> Result<usize> {
        let index = Some(position("output", self.executable.outputs(), name)?);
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

pub(super) fn position(side: &str, ports: &[Port], name: &str) -> Result<usize> {
    let index = ports.iter().position(|port| port.name() == name);
    index.ok_or_else(|| invalid!("no {side} is named {name:?}: the model has {ports:?}"))
}
