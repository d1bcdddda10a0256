//! Running a program in legs, each of which may be on another thread.
//!
//! All that one leg leaves for the next lies in the job's workspace, so nothing is copied.

use std::ops::Range;

use crate::plan::Step;

/// How far a run has come. The default is its start.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    stage: usize,
    /// The steps of that stage's plan that are done.
    steps: usize,
}

/// Decides where a leg ends. What a control-flow node runs is never divided.
pub trait Route {
    /// How many of the steps that are left of a plan the leg takes. Fewer than all end it.
    fn takes_steps(&mut self, ahead: &[Step]) -> usize;

    /// Whether the leg takes a node that is not planned, or ends before it.
    fn takes_node(&mut self, source: &str) -> bool;
}

/// One leg of a run, which is all of it if there is no route.
pub(super) struct Leg<'a> {
    route: Option<(&'a mut Progress, &'a mut dyn Route)>,
    has_ended: bool,
    /// The stages that the whole run takes.
    pub stages: Range<usize>,
}

impl<'a> Leg<'a> {
    pub fn new<'b: 'a>(
        stages: Range<usize>,
        route: Option<(&'a mut Progress, &'a mut (dyn Route + 'b))>,
    ) -> Self {
        let route = route.map(|(progress, route)| (progress, route as _));
        Self { route, has_ended: false, stages }
    }

    /// The stage that it starts in.
    pub fn stage(&self) -> usize {
        self.route.as_ref().map_or(self.stages.start, |(progress, _)| progress.stage)
    }

    /// The steps of the current stage's plan that it takes.
    pub fn steps(&mut self, all: &[Step]) -> Range<usize> {
        let Some((progress, route)) = &mut self.route else { return 0..all.len() };
        let first = progress.steps;
        progress.steps += route.takes_steps(&all[first..]);
        self.has_ended = progress.steps < all.len();
        first..progress.steps
    }

    /// Whether it takes the current stage, which is one node.
    pub fn takes_node(&mut self, source: &str) -> bool {
        self.has_ended = self.route.as_mut().is_some_and(|(_, route)| !route.takes_node(source));
        !self.has_ended
    }

    /// Moves on from `stage`, unless the leg has ended in it.
    pub fn passes(&mut self, stage: usize) -> bool {
        if let (Some((progress, _)), false) = (&mut self.route, self.has_ended) {
            **progress = Progress { stage: stage + 1, steps: 0 };
        }
        !self.has_ended
    }
}
