//! What a caller can ask of a context's arena.

use std::mem;

use serde_json::{Value as Json, json};

use super::Request;
use crate::error::{Result, error};
use crate::formats;
use crate::odla::Side;
use crate::odla::bindings::Bindings;
use crate::odla::model::Model;
use crate::plan::{Allocator, Plan, Watcher};

/// Notes the plan that needs the largest arena.
struct Largest {
    size: usize,
    report: Option<Json>,
    /// Whether there is only one plan, which then need not run.
    halts: bool,
}

impl Watcher for Largest {
    fn planned(&mut self, plan: &Plan) -> Result<()> {
        if self.report.is_none() || plan.arena_size() > self.size {
            (self.size, self.report) = (plan.arena_size(), Some(formats::arena_report(plan)));
        }
        if self.halts { Err(error!(Failure, "only the plan was wanted")) } else { Ok(()) }
    }
}

impl Request {
    /// Says where the arena's memory comes from, and gives back what it has.
    pub fn set_allocator(&mut self, allocator: Option<Allocator>) -> Result<()> {
        self.workspace.set_allocator(allocator)
    }

    /// Gives back the arena's memory until the next run.
    pub fn release_arena(&mut self) -> Result<()> {
        self.workspace.release_arena()
    }

    /// The bytes of arena that the next run of `model` needs, and a report on them as JSON.
    ///
    /// That run is rehearsed in a workspace of its own, so the results of the last one stay.
    pub fn describe_arena(&mut self, model: &Model) -> Result<(usize, Json)> {
        let fresh = self.workspace.fresh();
        let workspace = mem::replace(&mut self.workspace, fresh);
        let last = (self.signature.clone(), mem::take(&mut self.outputs), self.has_results);
        let halts = self.part.is_none() && model.is_one_plan();
        let mut largest = Largest { size: 0, report: None, halts };
        let outcome = self.rehearse(model, &mut largest);
        (self.signature, self.outputs, self.has_results) = last;
        self.workspace = workspace;
        self.inputs.clear();
        self.is_prepared = false;
        self.bindings.iter_mut().for_each(Bindings::forget_routes);
        let Largest { size, report, .. } = largest;
        outcome.or_else(|error| if halts && report.is_some() { Ok(()) } else { Err(error) })?;
        let mut report = report.unwrap_or_else(|| json!({"bytes": 0, "values": []}));
        report["held_bytes"] = self.workspace.arena_size().into();
        Ok((size, report))
    }

    /// Runs `model`, or all its parts, without any effect on bound outputs or on variables.
    pub(in crate::odla) fn rehearse(
        &mut self,
        model: &Model,
        watcher: &mut dyn Watcher,
    ) -> Result<()> {
        self.prepare_rehearsal(model)?;
        let (is_training, part) = (self.is_training, self.part.clone());
        let cut = part.as_ref().map(|part| part.program(model, is_training)).transpose()?;
        self.bindings[Side::Output as usize].route(&model.signature.outputs);
        let variant = cut.map_or_else(|| self.variant(model), |(_, variant)| variant);
        let statics = self.statics.clone();
        let program = match self.runs_alone(model) {
            true => model.program_for(is_training, variant)?,
            false => statics.program(model)?,
        };
        self.with_variables(model, variant, false, |request| {
            Model::work(model.policy.threads, watcher, |watcher| match (&part, cut) {
                (Some(part), Some((parts, _))) => {
                    (0..part.count()).try_for_each(|index| parts.run(index, request.job(), watcher))
                }
                _ => program.resume(request.job(), watcher, None).map(drop),
            })
        })
    }
}
