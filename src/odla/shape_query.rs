//! What is known of a graph's values before any run: shapes, and elements that follow from them.

use super::computation::Computation;
use super::value::Value;
use crate::engine::shape_query;
use crate::error::Result;
use crate::graph::{self, Fact, Graph, ValueType};
use crate::session::{CallerMemory, Model, Session, Side, Signature};
use crate::tensor::{DType, Shape, Store};

/// The type of a value, with the sizes that the last run found or that the next will have.
pub fn runtime_type(value: &Value, session: &Session) -> Result<ValueType> {
    let (ty, state) = (value.ty(), session.state().of(&value.key).map(Store::shape));
    if let Some(shape) = state.or_else(|| Some(session.find_result(&value.key).ok()?.1)) {
        return Ok(ValueType::fixed(ty.dtype, shape));
    }
    if value.is(Side::Argument) || ty.known_shape().is_some() {
        let shape = session.next_shape(&value.key, &ty);
        return Ok(shape.map(|shape| ValueType::fixed(ty.dtype, &shape)).unwrap_or(ty));
    }
    Ok(Query { value, session, wants_elements: false }.ask()?.map_or(ty, |fact| fact.anonymous()))
}

/// Copies out a value, if it has numbers that follow from constants and from the session's shapes,
/// and the shape that the caller has been told.
pub fn read_known(value: &Value, session: &Session, memory: CallerMemory) -> Option<Result<()>> {
    let told = runtime_type(value, session).ok().filter(|ty| ty.dtype != DType::Str)?;
    let fact = Query { value, session, wants_elements: true }.ask().ok()??;
    let tensor = fact.constant().filter(|tensor| told == ValueType::from(*tensor))?;
    Some(memory.write(tensor))
}

struct Query<'a> {
    value: &'a Value,
    session: &'a Session,
    wants_elements: bool,
}

impl Query<'_> {
    /// Once the graph is compiled, only its outputs can be asked about. This compiles nothing.
    fn ask(&self) -> Result<Option<Fact>> {
        let Some(place) = self.value.place() else { return Ok(None) };
        let Some(computation) = place.computation.find::<Computation>() else {
            return place.model.upgrade().map_or(Ok(None), |model| self.of_model(&model));
        };
        let builder = computation.builder();
        match (computation.check(), computation.model()) {
            (Err(error), _) => place.is(Side::Output).then_some(error).map_or(Ok(None), Err),
            (_, Some(model)) => self.of_model(&model),
            _ if let Some((_, own)) = place.built => {
                self.of_graph(&builder.graph, &builder.signature(), own)
            }
            _ => Ok(None),
        }
    }

    fn of_model(&self, model: &Model) -> Result<Option<Fact>> {
        let ports = &*model.signature;
        let Some(output) = ports.index(Side::Output, &self.value.key) else { return Ok(None) };
        if let Ok(graph) = model.program.graph() {
            // An error may be one of another output.
            if !self.wants_elements
                && let Ok(types) = model.program.output_types(&self.known(ports))
            {
                return Ok(Some(types[output].clone().into()));
            }
            return self.of_graph(&graph, ports, graph.outputs()[output].value);
        }
        let shape = model.inference()?.planned_shape(output, &self.known(ports));
        Ok(shape.map(|shape| ValueType::fixed(self.value.ty().dtype, &shape).into()))
    }

    fn of_graph(&self, graph: &Graph, ports: &Signature, x: graph::Value) -> Result<Option<Fact>> {
        let known = self.known(ports);
        let is_decided = self.value.is(Side::Output) && !known.contains(&None);
        let graph = match shape_query(graph, x, &known) {
            Ok(graph) => graph,
            // The next run would fail in the same way.
            Err(error) => return if is_decided { Err(error) } else { Ok(None) },
        };
        let own = graph.outputs()[0].value;
        let elements = self.wants_elements.then(|| graph.known(own).ok()).flatten();
        Ok(Some(elements.map_or_else(|| graph[own].clone(), Fact::from)))
    }

    fn known(&self, ports: &Signature) -> Vec<Option<Shape>> {
        ports.arguments.iter().map(|port| self.session.next_shape(&port.key, &port.ty)).collect()
    }
}
