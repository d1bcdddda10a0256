//! Dynamic batching, for servers that gather requests themselves.

use std::fmt;

use super::{Context, Executable, Request, Result};
use crate::engine::Merger;
use crate::error::invalid;
use crate::serve::{self, Member};
use crate::sys::FloatMode;

/// Runs requests to one executable together, on the calling thread and the pool.
///
/// It merges those whose rows are provably independent, so each gets the results that it would have
/// alone, and a bad one fails alone.
pub struct Batcher {
    executable: Executable,
    merger: Merger,
}

impl Batcher {
    /// One for the contexts of this executable and of its clones.
    pub fn new(executable: &Executable) -> Self {
        Self { executable: executable.clone(), merger: Merger::default() }
    }

    /// The outcome of each request, in their order.
    pub fn run(&mut self, requests: Vec<Request<'_>>) -> Vec<Result<()>> {
        let Self { executable, merger } = self;
        let mut outcomes = vec![Ok(()); requests.len()];
        let (mut own, others): (Vec<_>, Vec<_>) = (requests.into_iter().enumerate())
            .map(|(place, request)| Placed(place, request.context))
            .partition(|Placed(_, context)| context.executable.is_clone_of(executable));
        for Placed(place, _) in others {
            outcomes[place] = Err(invalid!("the request is for another executable"));
        }
        own.iter_mut().for_each(|Placed(_, context)| context.begin());
        serve::run_all(
            &executable.inner.executor,
            merger,
            own.into_iter(),
            &mut |Placed(place, context), outcome| {
                outcomes[place] = outcome.map(|()| context.collect());
            },
        );
        outcomes
    }
}

impl fmt::Debug for Batcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batcher").field("executable", &self.executable).finish_non_exhaustive()
    }
}

/// A request's context, after its place among the others.
struct Placed<'a>(usize, &'a mut Context);

impl Member for Placed<'_> {
    fn parts(&mut self) -> (&mut serve::Request, FloatMode) {
        (&mut self.1.inner, FloatMode::of_host())
    }
}
