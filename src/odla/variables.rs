//! The handles of variables, and the outputs that hold their gradients.

use std::sync::Arc;

use super::value::{Body, Place};
use super::{Computation, GraphBuilder, Handle, Id, Value, catching};
use crate::error::{Result, ensure};
use crate::graph::{self, Graph};
use crate::ops::{Training, Variable};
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
        let value = self.builder.variable(&id.name(), true, start)?;
        self.register_variable(value, id)
    }

    /// Gives handles to the variables that came with a model or an optimiser.
    pub fn register_variables(&mut self) -> Result<()> {
        let new = Training::variables(&self.builder).skip(self.variables.len());
        let new: Vec<_> = new.map(|(variable, value)| (value, id_of(variable))).collect();
        new.into_iter().try_for_each(|(value, id)| self.register_variable(value, &id).map(drop))
    }

    fn register_variable(&mut self, value: graph::Value, id: &Id) -> Result<Handle> {
        let handle = self.register(value, id);
        if let Some(variable) = Training::variable(&self.builder, value) {
            handle.get::<Value>()?.variable.get_or_init(|| variable.clone());
        }
        self.variables.push(handle);
        Ok(handle)
    }

    fn differentiate(&mut self) -> Result<()> {
        self.expect_whole()?;
        let (outputs, b) = (self.builder.output_values(), &mut self.builder);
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
            self.builder.set_source(id.name());
            let gradient = self.builder.or_zeros(gradient, variable)?;
            let gradient = self.builder.apply(Training::Gradient, &[gradient])?;
            let handle = self.register(gradient, &id);
            self.add_output(handle)?;
        }
        Ok(())
    }
}

impl Computation {
    /// Appends the gradient of the first output for each variable. An error changes nothing.
    pub fn differentiate(&self) -> Result<()> {
        let mut draft = self.draft();
        self.check().and_then(|()| self.expect_open())?;
        catching(|| draft.differentiate())
    }
}

fn id_of(variable: &Variable) -> Id<'static> {
    if variable.id.is_empty() { Id::None } else { Id::of(&variable.id) }
}

/// A value for each variable of a compiled graph, which can be set and read but not built with.
pub(super) fn values_of(graph: &Graph) -> impl Iterator<Item = Arc<Value>> {
    Training::variables(graph).map(|(variable, value)| {
        let place = Place::new(0, Handle::default(), value, graph[value].ty.clone());
        let value = Value::new(&id_of(variable), Body::Place(place));
        value.variable.get_or_init(|| variable.clone());
        value
    })
}
