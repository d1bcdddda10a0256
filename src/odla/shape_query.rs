//! What is known of a graph's values before any run: shapes, and elements that follow from them.

use std::sync::Weak;

use super::memory::Texts;
use super::shapes::Shapes;
use super::signature::Signature;
use super::{CallerMemory, Computation, Value};
use crate::error::Result;
use crate::graph::{self, Graph, ValueType};
use crate::ops::Builder;
use crate::tensor::DType;

/// A value with a graph of its own, in which the arguments have the shapes of one context.
pub(super) struct Foreseen(Builder);

impl Foreseen {
    /// Compiling consumes the graph that was built, so after that only outputs can be foreseen.
    pub fn of(value: &Value, shapes: &Shapes) -> Option<Self> {
        let place = value.place()?;
        let shape_query = |graph: &Graph, ports: &Signature, own: graph::Value| {
            let types =
                ports.arguments.iter().map(|port| shapes.type_of(port.value.serial, &port.ty));
            let shapes: Vec<_> = types.map(|ty| ty.known_shape()).collect();
            crate::engine::shape_query(graph, own, &shapes).ok().map(Self)
        };
        if let Some(model) = place.model.get().and_then(Weak::upgrade) {
            let (graph, ports) = (&model.graph().ok()?, &model.signature);
            return shape_query(graph, ports, graph.outputs()[ports.output_index(value)?].value);
        }
        let computation = Computation::alive(place.computation)?;
        let draft = computation.draft();
        let is_open = !computation.is_compiled() && computation.check().is_ok();
        is_open.then(|| shape_query(&draft.builder, &draft.signature(), place.value))?
    }

    fn value(&self) -> graph::Value {
        self.0.outputs()[0].value
    }

    pub fn ty(&self) -> ValueType {
        self.0[self.value()].anonymous()
    }

    /// Copies out the elements, if they are numbers that follow from constants and shapes, and of
    /// the shape that the caller has been told.
    pub fn read(&self, told: &ValueType, memory: CallerMemory) -> Option<Result<()>> {
        let shape = told.known_shape().filter(|_| told.dtype != DType::Str)?;
        let tensor = self.0.known(self.value()).ok().filter(|tensor| *tensor.shape() == *shape)?;
        Some(memory.write(&tensor, &Texts::default()))
    }
}

impl Value {
    /// Copies out a value of a graph that follows from constants alone, if this is one.
    pub fn read_constant(&self, memory: CallerMemory) -> Option<Result<()>> {
        Foreseen::of(self, &Shapes::default())?.read(&self.ty(), memory)
    }
}
