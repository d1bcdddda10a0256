//! Rehearsals: runs without effects, which make the plans or tell how much memory those need.

use serde_json::{Value as Json, json};

use super::model::Model;
use super::options::RunOptions;
use super::session::Session;
use crate::error::{Result, error};
use crate::formats;
use crate::plan::{Plan, Watcher};

/// Notes the plan that needs the largest arena.
#[derive(Default)]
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

impl Session {
    /// Runs `model`, or all its parts, without any effect on bound outputs or on variables.
    pub fn rehearse(
        &mut self,
        model: &Model,
        options: &mut RunOptions,
        mut watcher: impl Watcher,
    ) -> Result<()> {
        (options.is_rehearsal, options.further_batches) = (true, 0);
        (0..options.part.as_ref().map_or(1, |part| part.count)).try_for_each(|index| {
            options.part.iter_mut().for_each(|part| part.index = index);
            self.run(model, options, &mut watcher).map(drop)
        })
    }

    /// The bytes of arena that the next run needs, and a report on them. The last results stay.
    pub fn describe_arena(&self, model: &Model, options: &mut RunOptions) -> Result<(usize, Json)> {
        let halts = options.part.is_none() && model.program.is_one_plan();
        let mut largest = Largest { halts, ..Largest::default() };
        let outcome = self.sibling().rehearse(model, options, &mut largest);
        let Largest { size, report, .. } = largest;
        outcome.or_else(|error| if halts && report.is_some() { Ok(()) } else { Err(error) })?;
        let mut report = report.unwrap_or_else(|| json!({"bytes": 0, "values": []}));
        report["held_bytes"] = self.workspace.arena_size().into();
        Ok((size, report))
    }
}
