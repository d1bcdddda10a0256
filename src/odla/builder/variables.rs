//! The handles of variables, and the outputs that hold their gradients.

use std::sync::Arc;

use super::GraphBuilder;
use crate::error::{Result, ensure};
use crate::graph;
use crate::odla::handle::Handle;
use crate::odla::value::Value;
use crate::ops::Training;
use crate::session::Id;
use crate::tensor::Tensor;

impl GraphBuilder {
    /// Refuses to go on inside an `If` or a loop, or with no computation. `what` is being added.
    pub fn expect_top_level(&self, what: &str) -> Result<()> {
        let advice = "call odla_CreateComputation first";
        ensure!(!self.is_interpreting(), "{what} needs a computation that has not run: {advice}");
        ensure!(self.scopes.is_empty(), "{what} cannot be added inside an If or a loop");
        Ok(())
    }

    /// Adds a variable.
    pub fn add_variable(&mut self, start: Tensor, id: &Id) -> Result<Handle> {
        self.expect_top_level("a variable")?;
        let value = self.graph.variable(&id.name(), true, start)?;
        Ok(self.register_variable(value, id))
    }

    /// Gives handles to the variables that came with a model or an optimiser.
    pub fn register_variables(&mut self) {
        let new = Training::variables(&self.graph).skip(self.variables.len());
        for (value, id) in Vec::from_iter(new.map(|(own, value)| (value, Id::of_any(&own.id)))) {
            self.register_variable(value, &id);
        }
    }

    fn register_variable(&mut self, value: graph::Value, id: &Id) -> Handle {
        let handle = self.register(value, id);
        let own = handle.find::<Value>().zip(Training::variable(&self.graph, value));
        own.inspect(|(own, variable)| _ = own.variable.get_or_init(|| Arc::clone(variable)));
        *self.variables.push_mut(handle)
    }

    /// Appends the gradient of the first output for each variable. An error changes nothing.
    pub fn differentiate(&mut self) -> Result<()> {
        self.expect_whole()?;
        let (outputs, b) = (self.graph.output_values(), &mut self.graph);
        let is_gradient = |&x: &_| matches!(Training::behind(b, x), Some((Training::Gradient, _)));
        ensure!(!outputs.iter().any(is_gradient), "the computation has its gradients already");
        let (ids, variables): (Vec<_>, Vec<_>) = b.trainable_variables().into_iter().unzip();
        ensure!(
            !ids.is_empty(),
            "the computation has no variable of floats: use odla_CreateVariable"
        );
        let gradients = b.gradients(outputs[0], &variables)?;
        for ((id, variable), gradient) in ids.iter().zip(variables).zip(gradients) {
            let id = if id.is_empty() { Id::None } else { Id::of(&format!("{id}:grad")) };
            self.graph.set_source(id.name());
            let gradient = self.graph.or_zeros(gradient, variable)?;
            let gradient = self.graph.apply(Training::Gradient, &[gradient])?;
            let handle = self.register(gradient, &id);
            self.add_output(handle)?;
        }
        Ok(())
    }
}
