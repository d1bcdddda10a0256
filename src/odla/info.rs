//! Asks a model what it has become.

use std::cell::Cell;

use super::Part;
use super::model::Model;
use crate::error::Result;
use crate::formats;

impl Model {
    /// The compilation info, as JSON. What has fixed shapes is planned for it, if no run has been.
    pub fn info(&self, part: Option<&Part>) -> Result<String> {
        let statics = self.statics.snapshot();
        // Such requests pass through a pipeline whole, and read static arguments like any others.
        let runs_alone = part.is_some() || self.trainer_for(false).is_some();
        let (program, cuts) = match runs_alone {
            true => (&self.program, None),
            false => (statics.program(self)?, self.policy.cuts.as_ref()),
        };
        let graph = program.graph()?;
        program.plan_ahead()?;
        let spent = Cell::new(0);
        let mut routes: Vec<_> = cuts.iter().flat_map(|cuts| cuts.rehearse(&spent)).collect();
        let (report, fused_into) = (program.report(&mut routes)?, &self.provenance.fused_into);
        Ok(formats::info(&graph, program.options(), &report, fused_into).to_string())
    }
}
