//! A graph that calls are building, with the handles and ids that they know its values by.

mod selection;

use std::collections::{HashMap, HashSet};
use std::mem;
use std::ops::RangeInclusive;

pub(super) use selection::Selection;
use selection::{Candidates, Named};

use super::bounds::{Bounds, Room};
use super::directory::Listing;
use super::handle::{Handle, Owned};
use super::interpreter;
use super::signature::{Port, Signature};
use super::value::{Body, Place, Source};
use super::{Id, Scope, Side, Value, serial};
use crate::error::{Result, ensure, invalid};
use crate::graph::{self, Fact, Graph, ValueType};
use crate::ops::Builder;
use crate::tensor::Tensor;

/// The graph of a computation or, in interpret mode, of one call.
pub(crate) struct GraphBuilder {
    pub builder: Builder,
    /// The open `If`s and loops, innermost last.
    pub scopes: Vec<Scope>,
    pub bounds: Bounds,
    serial: u64,
    /// NULL in interpret mode.
    computation: Handle,
    values: Vec<Owned>,
    /// The latest value with each id.
    by_id: HashMap<Id<'static>, Handle>,
    ports: [Ports; 2],
    candidates: Candidates,
    /// The handle of each variable of the graph.
    pub variables: Vec<Handle>,
    /// In interpret mode, the data for each input of the graph.
    pub(super) inputs: Vec<Tensor>,
}

/// The arguments, or the outputs.
#[derive(Default)]
struct Ports {
    list: Vec<(Handle, Port)>,
    taken: HashSet<Id<'static>>,
    listings: Vec<Listing>,
}

impl GraphBuilder {
    pub(super) fn new(computation: Handle) -> Self {
        Self {
            builder: Builder::default(),
            scopes: Vec::new(),
            bounds: Bounds::default(),
            serial: serial(),
            computation,
            values: Vec::new(),
            by_id: HashMap::new(),
            ports: Default::default(),
            candidates: Candidates::default(),
            variables: Vec::new(),
            inputs: Vec::new(),
        }
    }

    /// Starts over from a whole graph, whose inputs and outputs get handles.
    pub(super) fn adopt(&mut self, mut graph: Graph) -> Result<()> {
        let (inputs, outputs) = (graph.inputs().to_vec(), graph.take_outputs());
        let labels = graph.take_labels();
        self.builder = graph.into();
        self.register_variables()?;
        for port in inputs {
            let handle = self.register(port.value, &Id::of(&port.name));
            self.add_port(Side::Argument, handle)?;
        }
        // The values between get a handle only if they become outputs.
        let named = |graph::Port { name, value }| Named {
            id: Id::of(&name),
            value,
            handle: Handle::default(),
        };
        self.candidates.named.extend(labels.into_iter().map(named));
        self.declare(outputs.into_iter().map(named))
    }

    /// Whether it belongs to no computation.
    pub fn is_interpreting(&self) -> bool {
        self.computation == Handle::default()
    }

    /// Whether a call's results are computed as it returns. Those in an `If` or a loop wait for its
    /// end.
    pub fn evaluates_at_once(&self) -> bool {
        self.is_interpreting() && self.scopes.is_empty()
    }

    /// The value in this graph that a handle stands for.
    pub fn resolve(&mut self, handle: Handle) -> Result<graph::Value> {
        let value = handle.get::<Value>()?;
        let id = &value.id;
        if let Some(place) = value.place() {
            let elsewhere = match self.is_interpreting() {
                true => "a computation that has run or is not current, and cannot be added to",
                false => "another computation than the current one",
            };
            ensure!(place.draft == self.serial, "the value {id} belongs to {elsewhere}");
            return Ok(place.value);
        }
        let data = value.data()?;
        let tensor = data.snapshot()?;
        if !self.is_interpreting() {
            let advice = "a computation takes arguments and constants";
            ensure!(data.source != Source::Caller, "{id} is from odla_CreateValue, but {advice}");
            return Ok(self.builder.constant(tensor));
        }
        // A graph of constants alone would be folded by the slow evaluator, so one large operand
        // is an input. Shapes and weights are more useful as constants.
        let is_weight = data.source == Source::Constant && !self.inputs.is_empty();
        if is_weight || tensor.len() <= Fact::FEW || !self.scopes.is_empty() {
            return Ok(self.builder.constant(tensor));
        }
        let input = self.builder.input(id.name(), &ValueType::from(&tensor))?;
        self.inputs.push(tensor);
        Ok(input)
    }

    /// Gives the results of a call their handles. In interpret mode, computes them first.
    pub fn publish(&mut self, results: &[graph::Value], ids: &[Id]) -> Result<Vec<Handle>> {
        let ids = ids.iter().chain(std::iter::repeat(&Id::None));
        if self.evaluates_at_once() {
            let computed = interpreter::evaluate(self, results)?.into_iter().zip(ids);
            let define = |((tensor, source), id)| interpreter::define(id, tensor, source);
            return Ok(computed.map(define).collect());
        }
        Ok(results.iter().zip(ids).map(|(&value, id)| self.register(value, id)).collect())
    }

    pub(super) fn register(&mut self, value: graph::Value, id: &Id) -> Handle {
        let handle = self.new_handle(value, id);
        if *id != Id::None && self.scopes.is_empty() {
            self.candidates.named.push(Named { id: id.owned(), value, handle });
        }
        handle
    }

    fn new_handle(&mut self, value: graph::Value, id: &Id) -> Handle {
        let ty = self.builder[value].ty.clone();
        let place = Place::new(self.serial, self.computation, value, ty);
        let handle = Handle::new(Value::new(id, Body::Place(place)));
        self.values.push(Owned(handle));
        if *id != Id::None {
            self.by_id.insert(id.owned(), handle);
        }
        handle
    }

    /// The handle of the latest value with this id.
    pub fn find(&self, id: &Id) -> Option<Handle> {
        let by_id: &HashMap<Id, _> = &self.by_id;
        by_id.get(id).copied()
    }

    /// Adds an argument.
    pub fn add_argument(&mut self, ty: &ValueType, id: &Id) -> Result<Handle> {
        let advice = "call odla_CreateComputation first, or use odla_CreateValue";
        ensure!(!self.is_interpreting(), "no computation is being built: {advice}");
        ensure!(self.scopes.is_empty(), "an argument cannot be created inside an If or a loop");
        let input = self.builder.input(id.name(), ty)?;
        let handle = self.register(input, id);
        self.add_port(Side::Argument, handle)?;
        Ok(handle)
    }

    /// Makes a value the next result of the open branch, or else the next output.
    pub fn add_output(&mut self, handle: Handle) -> Result<()> {
        let (known, value) = (handle.get::<Value>()?, self.resolve(handle)?);
        match self.scopes.last_mut() {
            Some(Scope::If { branch: Some(branch), results, .. }) => {
                results[usize::from(*branch)].push(value);
                return Ok(());
            }
            Some(Scope::If { .. }) => return Err(invalid!("call odla_EnterBranchBody first")),
            Some(Scope::Loop { .. }) => {
                return Err(invalid!("a loop's results go to odla_EndLoop"));
            }
            None => {}
        }
        if self.is_interpreting() {
            return Ok(());
        }
        self.declare([Named { id: known.id.clone(), value, handle }])
    }

    fn add_port(&mut self, side: Side, handle: Handle) -> Result<()> {
        let (value, ports) = (handle.get::<Value>()?, &mut self.ports[side as usize]);
        value.place().inspect(|place| place.mark_as(side));
        // HALO binds an output that is also an argument under its C identifier.
        let is_both = side == Side::Output && value.is(Side::Argument);
        let alias = value.id.as_identifier().filter(|_| is_both);
        let own = Some(value.id.clone()).filter(|id| *id != Id::None);
        let ids =
            own.into_iter().chain(alias).filter(|id| ports.taken.insert(id.clone())).collect();
        let port = Port { ty: value.ty(), value, ids, limits: Vec::new(), room: Room::Enough };
        ports.listings.extend(Listing::all(side, &port));
        ports.list.push((handle, port));
        Ok(())
    }

    /// The number of arguments or outputs.
    pub fn port_count(&self, side: Side) -> usize {
        self.ports[side as usize].list.len()
    }

    /// The handle of an argument or output, in the order of creation.
    pub fn port(&self, side: Side, index: usize) -> Option<Handle> {
        self.ports[side as usize].list.get(index).map(|(handle, _)| *handle)
    }

    /// Narrows the sizes that each dimension of an argument may have.
    pub(super) fn limit(&mut self, argument: &Value, sizes: &[RangeInclusive<usize>]) {
        let mut ports = self.ports[Side::Argument as usize].list.iter_mut();
        if let Some((_, port)) = ports.find(|(_, port)| port.value.serial == argument.serial) {
            sizes.iter().enumerate().for_each(|(axis, sizes)| port.limit(axis, sizes));
        }
    }

    /// Takes the ids of the ports out of the process's directory.
    pub(super) fn unlist(&mut self) {
        self.ports.iter_mut().for_each(|ports| ports.listings.clear());
    }

    /// Refuses a graph that is not finished.
    pub(super) fn expect_whole(&self) -> Result<()> {
        ensure!(self.scopes.is_empty(), "an If or a loop was begun and not ended");
        let has_output = self.port_count(Side::Output) > 0;
        ensure!(has_output, "the computation has no output: call odla_SetValueAsOutput");
        Ok(())
    }

    /// Takes the graph out. The handles go on working.
    pub(super) fn take_graph(&mut self) -> Graph {
        mem::take(&mut self.builder).finish()
    }

    /// The ports as they stand, which needs the graph.
    pub(super) fn signature(&self) -> Signature {
        let [arguments, mut outputs]: [Vec<Port>; 2] =
            self.ports.each_ref().map(|ports| ports.list.iter().map(|(_, p)| p.clone()).collect());
        for (port, room) in outputs.iter_mut().zip(self.bounds.rooms(&self.builder)) {
            port.room = room;
        }
        Signature { arguments, outputs }
    }
}
