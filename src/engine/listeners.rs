//! Tells the caller of each output as soon as it is complete.

use std::fmt;
use std::sync::Arc;

use super::stages::ResultId;
use crate::tensor::{DType, Tensor};

/// Is given the element type, the shape and the elements of an output.
pub type Listener = Arc<dyn Fn(DType, &[usize], &[u8]) + Send + Sync>;

/// The listeners of a run, each with the index of its output.
#[derive(Default)]
pub struct Listeners(pub Vec<(usize, Listener)>);

impl Listeners {
    /// Tells those of one output.
    pub(super) fn tell(&self, output: usize, tensor: &Tensor) {
        for (_, listener) in self.0.iter().filter(|(own, _)| *own == output) {
            listener(tensor.dtype(), tensor.shape(), tensor.bytes());
        }
    }
}

impl fmt::Debug for Listeners {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|(output, _)| output)).finish()
    }
}

/// Those who wait for the results of one stage.
#[derive(Clone, Copy, Default)]
pub(super) struct Audience<'a> {
    pub listeners: &'a [(usize, Listener)],
    /// The result that each output of the program is.
    pub outputs: &'a [ResultId],
    pub stage: usize,
}

impl<'a> Audience<'a> {
    /// Each listener, with the index of its result.
    pub fn members(self) -> impl Iterator<Item = (usize, &'a Listener)> + Clone {
        let results =
            self.listeners.iter().map(move |(at, listener)| (self.outputs[*at], listener));
        results.filter(move |(id, _)| id.stage == self.stage).map(|(id, told)| (id.index, told))
    }

    /// Tells all of them, for a stage whose results are complete at once.
    pub fn tell(self, results: &[Tensor]) {
        for (result, listener) in self.members().map(|(at, listener)| (&results[at], listener)) {
            listener(result.dtype(), result.shape(), result.bytes());
        }
    }
}
