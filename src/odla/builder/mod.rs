//! A graph that calls are building, with the handles and ids that they know its values by.

mod bounds;
mod scope;
mod selection;
mod variables;

use std::collections::{HashMap, HashSet};
use std::iter::{repeat, zip};
use std::mem;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bounds::Bounds;
pub use scope::Scope;
use selection::{Candidates, Named};

use super::compiled::run_once;
use super::config::Selection;
use super::directory::Listing;
use super::handle::{Handle, Owned};
use super::names;
use super::value::{Place, Source, Value};
use crate::error::{Result, ensure, invalid};
use crate::graph::{self, Annotations, Defaults, Fact, Graph, Metadata, ValueType};
use crate::ops::Builder;
use crate::session::{Cell, Id, Port, PortKey, Side, Signature};
use crate::tensor::Tensor;

/// The graph of a computation or, in interpret mode, of one call.
#[derive(Default)]
pub struct GraphBuilder {
    pub graph: Builder,
    /// The open `If`s and loops, innermost last.
    pub scopes: Vec<Scope>,
    pub bounds: Bounds,
    pub metadata: Metadata,
    /// What has the defaults of the file that it was loaded from, until it is compiled for good.
    pub(super) reloadable: Option<Arc<dyn Defaults>>,
    defaults: Ports,
    serial: u64,
    /// NULL in interpret mode.
    computation: Handle,
    values: Vec<Owned>,
    /// The latest value with each id.
    pub(super) by_id: HashMap<Id<'static>, Handle>,
    ports: [Ports; 2],
    candidates: Candidates,
    /// The handle of each variable of the graph.
    pub variables: Vec<Handle>,
    /// In interpret mode, the data for each input of the graph.
    inputs: Vec<Tensor>,
}

/// The arguments, or the outputs.
#[derive(Default)]
struct Ports {
    list: Vec<Port>,
    /// By the number of each key.
    places: HashMap<usize, usize>,
    handles: Vec<Handle>,
    taken: HashSet<Id<'static>>,
    listings: Vec<Listing>,
}

impl GraphBuilder {
    /// An empty one, whose outputs will be those that `selection` asks for.
    pub(super) fn new(computation: Handle, selection: Selection) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let candidates = Candidates { selection, ..Candidates::default() };
        let serial = NEXT.fetch_add(1, Ordering::Relaxed);
        Self { serial, computation, candidates, ..Self::default() }
    }

    /// Starts over from a whole graph, whose inputs and outputs get handles.
    pub(super) fn adopt(&mut self, mut graph: Graph) -> Result<()> {
        let (inputs, outputs) = (graph.inputs().to_vec(), graph.take_outputs());
        let labels = graph.take_labels();
        let Annotations { metadata, declared_shapes, defaults } = mem::take(&mut graph.annotations);
        for (name, ty) in defaults.iter().flat_map(|all| all.inputs()) {
            let mut port = Port::new(PortKey::default(), Id::of(name), ty.clone());
            port.ids.push(port.id.clone());
            self.defaults
                .listings
                .extend(Listing::all(Side::Argument, self.defaults.list.push_mut(port)));
        }
        declared_shapes
            .iter()
            .for_each(|(value, shape)| self.bounds.at_most(&graph, *value, shape));
        (self.graph, self.metadata, self.reloadable) = (graph.into(), metadata, defaults);
        self.register_variables();
        for port in inputs {
            let handle = self.register(port.value, &Id::of(&port.name));
            self.add_port(Side::Argument, handle)?;
        }
        // The values between get a handle only if they become outputs.
        let handle = Handle::default();
        let named = |graph::Port { name, value }| Named { id: Id::of(&name), value, handle };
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
            let own = place.built.filter(|&(builder, _)| builder == self.serial);
            return Ok(own.ok_or_else(|| invalid!("the value {id} belongs to {elsewhere}"))?.1);
        }
        let (tensor, source) = (value.load()?, value.data()?.source);
        if !self.is_interpreting() {
            let advice = "a computation takes arguments and constants";
            ensure!(source != Source::Caller, "{id} is from odla_CreateValue, but {advice}");
            return Ok(self.graph.constant(tensor));
        }
        // A graph of constants alone would be folded by the slow evaluator, so one large operand
        // is an input. Shapes and weights are more useful as constants.
        let is_weight = source == Source::Constant && !self.inputs.is_empty();
        if is_weight || tensor.len() <= Fact::FEW || !self.scopes.is_empty() {
            return Ok(self.graph.constant(tensor));
        }
        let input = self.graph.input(id.name(), &ValueType::from(&tensor))?;
        self.inputs.push(tensor);
        Ok(input)
    }

    /// Gives the results of a call their handles. In interpret mode, computes them first.
    pub fn publish(&mut self, results: &[graph::Value], ids: &[Id]) -> Result<Vec<Handle>> {
        let ids = ids.iter().chain(repeat(&Id::None));
        if !self.evaluates_at_once() {
            return Ok(zip(results, ids).map(|(&value, id)| self.register(value, id)).collect());
        }
        let (tensors, source) = self.evaluate(results)?;
        Ok(zip(tensors, ids).map(|(tensor, id)| names::define(id, tensor, source)).collect())
    }

    fn evaluate(&mut self, results: &[graph::Value]) -> Result<(Vec<Tensor>, Source)> {
        let mut graph = self.take_graph();
        if let Some(constants) = results.iter().map(|&x| graph[x].constant().cloned()).collect() {
            return Ok((constants, Source::Constant));
        }
        results.iter().for_each(|&value| graph.output("", value));
        let (rooms, tensors) = (self.bounds.rooms(&graph), run_once(graph, &self.inputs)?);
        zip(rooms, &tensors).try_for_each(|(room, tensor)| room.expect(tensor.len()))?;
        Ok((tensors, Source::Operator))
    }

    fn register(&mut self, value: graph::Value, id: &Id) -> Handle {
        let handle = self.new_handle(value, id);
        if *id != Id::None && self.scopes.is_empty() {
            self.candidates.named.push(Named { id: id.owned(), value, handle });
        }
        handle
    }

    fn new_handle(&mut self, value: graph::Value, id: &Id) -> Handle {
        let mut place = Place::new(self.graph[value].ty.clone());
        (place.built, place.computation) = (Some((self.serial, value)), self.computation);
        let handle = self.values.push_mut(Owned::new(Value::at(id, PortKey::default(), place))).0;
        self.by_id.extend((*id != Id::None).then(|| (id.owned(), handle)));
        handle
    }

    /// Adds an argument.
    pub fn add_argument(&mut self, ty: &ValueType, id: &Id) -> Result<Handle> {
        let advice = "call odla_CreateComputation first, or use odla_CreateValue";
        ensure!(!self.is_interpreting(), "no computation is being built: {advice}");
        ensure!(self.scopes.is_empty(), "an argument cannot be created inside an If or a loop");
        let input = self.graph.input(id.name(), ty)?;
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
        value.place().inspect(|place| place.mark(side, true));
        // HALO binds an output that is also an argument under its C identifier.
        let is_both = side == Side::Output && value.is(Side::Argument);
        let alias = value.id.as_identifier().filter(|_| is_both);
        let own = Some(value.id.clone()).filter(|id| *id != Id::None);
        let ids =
            own.into_iter().chain(alias).filter(|id| ports.taken.insert(id.clone())).collect();
        let port = Port { ids, ..Port::new(value.key.clone(), value.id.clone(), value.ty()) };
        ports.listings.extend(Listing::all(side, &port));
        ports.places.insert(port.key.number(), ports.list.len());
        ports.list.push(port);
        ports.handles.push(handle);
        Ok(())
    }

    /// The handles of the arguments or of the outputs, in the order of creation.
    pub fn handles(&self, side: Side) -> &[Handle] {
        &self.ports[side as usize].handles
    }

    /// Narrows the sizes that each dimension of an argument may have.
    pub(super) fn limit(&mut self, argument: &Value, sizes: &[RangeInclusive<usize>]) {
        let Ports { list, places, .. } = &mut self.ports[Side::Argument as usize];
        if let Some(port) = places.get(&argument.key.number()).map(|&at| &mut list[at]) {
            sizes.iter().enumerate().for_each(|(axis, sizes)| port.limit(axis, sizes));
        }
    }

    /// Frees the graph, and takes the ids of the ports out of the process's directory.
    pub(super) fn abandon(&mut self) {
        self.ports.iter_mut().chain([&mut self.defaults]).for_each(|own| own.listings.clear());
        drop(self.take_graph());
    }

    /// Refuses a graph that is not finished.
    pub(super) fn expect_whole(&self) -> Result<()> {
        ensure!(self.scopes.is_empty(), "an If or a loop was begun and not ended");
        let has_output = !self.handles(Side::Output).is_empty();
        ensure!(has_output, "the computation has no output: call odla_SetValueAsOutput");
        Ok(())
    }

    /// Takes the graph out. The handles go on working.
    pub(super) fn take_graph(&mut self) -> Graph {
        (self.candidates, self.reloadable) = (Candidates::default(), None);
        mem::take(&mut self.graph).finish()
    }

    /// The ports as they stand, which needs the graph.
    pub fn signature(&self) -> Signature {
        let [arguments, mut outputs] = self.ports.each_ref().map(|ports| ports.list.clone());
        for (port, room) in outputs.iter_mut().zip(self.bounds.rooms(&self.graph)) {
            port.room = room;
        }
        let (defaults, metadata) = (self.defaults.list.clone(), self.metadata.clone());
        Signature { arguments, outputs, defaults, metadata, ..Signature::default() }
    }
}
