//! Asks a model what it has become.

use std::cell::Cell;

use super::machine;
use super::model::Model;
use crate::error::Result;
use crate::formats;

impl Model {
    /// The compilation info, as JSON. What has fixed shapes is planned for it, if no run has been.
    pub fn info(&self) -> Result<String> {
        let graph = self.program.graph()?;
        self.program.plan_ahead(&machine::pool().team(self.policy.threads))?;
        let spent = Cell::new(0);
        let mut routes: Vec<_> =
            self.policy.cuts.iter().flat_map(|cuts| cuts.rehearse(&spent)).collect();
        let (survey, heirs) = (self.program.survey(&mut routes)?, &self.provenance.heirs);
        Ok(formats::info(&graph, self.program.options(), &survey, heirs).to_string())
    }
}
