//! What belongs to one call of a session.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use super::statics::Statics;
use crate::engine::Progress;
use crate::error::{Result, ensure, error, invalid};
use crate::plan::{Step, Watcher};

/// The default is inference with the whole model, on one batch.
#[derive(Default)]
pub struct RunOptions {
    pub is_training: bool,
    pub part: Option<Part>,
    /// Static arguments, in place of the model's latest.
    pub statics: Option<Arc<Statics>>,
    /// The batches that follow the first in each bound buffer.
    pub further_batches: usize,
    /// The most threads, if fewer than the model's.
    pub threads: Option<usize>,
    pub limits: Limits,
    /// If this is given, each call runs one stage of a pipeline.
    pub progress: Option<Progress>,
    /// Whether it has no effect on bound outputs and variables, and takes zeros for what is unbound.
    pub is_rehearsal: bool,
}

impl RunOptions {
    /// Whether a run can neither share a batch nor change threads.
    pub fn runs_alone(&self) -> bool {
        self.is_training || self.part.is_some()
    }

    /// Whether no stage of a pipeline has run.
    #[inline]
    pub(super) fn is_first_stage(&self) -> bool {
        self.progress.as_ref().is_none_or(|progress| progress.stage == 0)
    }

    /// The index of the part, which is 0 for a whole model.
    pub(super) fn part_index(&self) -> usize {
        self.part.as_ref().map_or(0, |part| part.index)
    }

    /// Whether no part follows.
    pub(super) fn is_last_part(&self) -> bool {
        self.part.as_ref().is_none_or(|part| part.index + 1 == part.count)
    }
}

/// One of several runs that each compute some of a model's outputs, in order.
#[derive(Clone)]
pub struct Part {
    /// The part that computes each output.
    pub(super) cut: Arc<[usize]>,
    pub(super) index: usize,
    pub(super) count: usize,
}

impl Part {
    /// The `count` parts of a model with so many `outputs`.
    pub fn all(outputs: usize, cut: Arc<[usize]>, count: usize) -> Result<Vec<Self>> {
        let found = cut.len();
        ensure!(outputs == found, "expected a part for each of {outputs} outputs, found {found}");
        if let Some((output, part)) = cut.iter().enumerate().find(|(_, part)| **part >= count) {
            return Err(invalid!("output {output}: expected a part below {count}, found {part}"));
        }
        if let Some(part) = (0..count).find(|part| !cut.contains(part)) {
            return Err(invalid!("part {part} has no output"));
        }
        Ok((0..count).map(|index| Self { cut: cut.clone(), index, count }).collect())
    }
}

/// What may end a run early.
#[derive(Default)]
pub struct Limits {
    pub is_cancelled: Option<Arc<AtomicBool>>,
    pub deadline: Option<Instant>,
}

impl Limits {
    #[inline]
    pub fn check(&self) -> Result<()> {
        if self.is_cancelled.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed)) {
            return Err(error!(Timeout, "the request was cancelled"));
        }
        match self.deadline.and_then(|deadline| Instant::now().checked_duration_since(deadline)) {
            Some(late) => Err(error!(Timeout, "the request's deadline passed {late:.1?} ago")),
            None => Ok(()),
        }
    }
}

impl Watcher for &Limits {
    #[inline]
    fn before(&mut self, _: Option<&Step>) -> Result<()> {
        self.check()
    }
}
