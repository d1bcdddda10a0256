//! Adds the nodes of a model to a builder.

mod call;
mod operators;
mod postpone;

use std::collections::HashMap;
use std::sync::Arc;

use call::Call;
use operators::Build;
pub use operators::{Operator, class_labels};
use postpone::Postponed;
pub use postpone::Remainder;

use serde::{Deserialize, Serialize};

use super::growth::Growth;
use super::model::{Body, Name, Node, Port};
use crate::error::{ErrorKind, Result, ensure, error};
use crate::graph::{Graph, Value, Values};
use crate::ops::Builder;

/// The graph of primitives that computes what `main` does.
pub fn graph(main: &Body) -> Result<Graph> {
    ensure!(!main.outputs.is_empty(), "the graph has no outputs");
    let mut builder = Builder::default();
    let mut inputs = Vec::new();
    for Port { label, ty, .. } in &main.inputs {
        let input = ty.clone().and_then(|ty| builder.input(label.clone(), &ty));
        inputs.push(input.map_err(|error| error.within(format_args!("input {label:?}")))?.into());
    }
    let mut importer = Importer::new(&mut builder, 0);
    let results = importer.body(main, &inputs)?;
    for (name, label) in &main.labels {
        if let Item::Tensor(value) = *importer.item(*name) {
            importer.builder.label(label.clone(), value);
        }
    }
    for (Port { label, ty, .. }, result) in main.outputs.iter().zip(results) {
        let value = result.tensor().map_err(|e| e.within(format_args!("output {label:?}")))?;
        builder.output(label.clone(), value);
        let declared = ty.as_ref().ok().and_then(|ty| ty.known_shape());
        builder.annotations.declared_shapes.extend(declared.map(|shape| (value, shape)));
    }
    Ok(builder.finish())
}

/// What a name stands for. Sequences and optionals exist only here, never in the graph.
#[derive(Clone, Debug)]
enum Item {
    Tensor(Value),
    Sequence(Vec<Value>),
    /// An input that is left out, or an empty optional. A full optional is just its content.
    Absent,
}

impl Item {
    /// One of a node's inputs, of which the last may be left out.
    fn at(inputs: &[Self], position: usize) -> &Self {
        inputs.get(position).unwrap_or(&Self::Absent)
    }

    /// Whether the two lists differ in nothing but their values.
    fn same_forms(a: &[Self], b: &[Self]) -> bool {
        a.iter().map(Self::form).eq(b.iter().map(Self::form))
    }

    fn form(&self) -> Form {
        match self {
            Self::Tensor(_) => Form::Tensor,
            Self::Sequence(values) => Form::Sequence { len: values.len() },
            Self::Absent => Form::Absent,
        }
    }

    fn tensor(&self) -> Result<Value> {
        match self {
            Self::Tensor(value) => Ok(*value),
            Self::Sequence(_) => {
                Err(error!(UnsupportedType, "expected a tensor, found a sequence"))
            }
            Self::Absent => Err(error!(Invalid, "expected a tensor, found nothing")),
        }
    }

    fn values(&self) -> &[Value] {
        match self {
            Self::Tensor(value) => std::slice::from_ref(value),
            Self::Sequence(values) => values,
            Self::Absent => &[],
        }
    }

    /// An item of the same form that holds the next of `values`.
    fn refilled(&self, values: &mut impl Iterator<Item = Value>) -> Self {
        self.form().filled(values)
    }
}

/// An item without its values.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Form {
    Tensor,
    Sequence { len: usize },
    Absent,
}

impl Form {
    fn filled(self, values: &mut impl Iterator<Item = Value>) -> Item {
        match self {
            Self::Tensor => values.next().map_or(Item::Absent, Item::Tensor),
            Self::Sequence { len } => Item::Sequence(values.take(len).collect()),
            Self::Absent => Item::Absent,
        }
    }
}

impl From<Value> for Item {
    fn from(value: Value) -> Self {
        Self::Tensor(value)
    }
}

/// A builder, and what the model's names stand for in it.
struct Importer<'b> {
    builder: &'b mut Builder,
    items: HashMap<Name, Item>,
    /// How many deferred nodes lie around the graph that is being built.
    deferrals: usize,
    /// How many nodes and graphs have been added.
    count: usize,
    growth: Growth,
}

impl AsMut<Builder> for Importer<'_> {
    fn as_mut(&mut self) -> &mut Builder {
        self.builder
    }
}

impl<'b> Importer<'b> {
    fn new(builder: &'b mut Builder, deferrals: usize) -> Self {
        Self { builder, items: HashMap::new(), deferrals, count: 0, growth: Growth::default() }
    }

    /// Counts against a limit, since unrolling lets a small file ask for any number of nodes.
    fn count_node(&mut self) -> Result<()> {
        const MAX_NODES: usize = 4_000_000;
        self.count += 1;
        ensure!(self.count <= MAX_NODES, "the model expands to over {MAX_NODES} nodes");
        self.growth.reach(self.builder.value_count())
    }

    fn item(&self, name: Name) -> &Item {
        self.items.get(&name).unwrap_or(&Item::Absent)
    }

    fn bind(&mut self, name: Name, item: Item) {
        if name != Name::OMITTED {
            self.items.insert(name, item);
        }
    }

    /// Adds a graph, with `arguments` for its inputs, and gives its outputs.
    fn body(&mut self, body: &Body, arguments: &[Item]) -> Result<Vec<Item>> {
        self.count_node()?;
        let (expected, found) = (arguments.len(), body.inputs.len());
        ensure!(expected == found, "expected a graph with {expected} inputs, found {found}");
        for (port, argument) in body.inputs.iter().zip(arguments) {
            self.bind(port.name, argument.clone());
        }
        for (name, tensor) in &body.constants {
            let constant = self.builder.constant(tensor.clone());
            self.bind(*name, constant.into());
        }
        let source = self.builder.source().clone();
        let outputs = self.nodes(&body.nodes, &body.outputs);
        self.builder.set_source(source);
        outputs
    }

    /// Adds nodes, and gives `outputs`. Those that cannot be built yet are left to the run.
    fn nodes(&mut self, nodes: &[Arc<Node>], outputs: &[Port]) -> Result<Vec<Item>> {
        let mut postponed = Postponed::default();
        for node in nodes {
            if postponed.feeds(node) {
                postponed.push(node);
                continue;
            }
            let added = match self.node(node) {
                Err(error) if error.kind() == ErrorKind::Unresolved => {
                    self.postpone(node, error, &mut postponed)
                }
                added => added,
            };
            let place = format_args!("node {:?} ({})", node.label, node.operator.name);
            added.map_err(|error| error.within(place))?;
        }
        self.defer(postponed, outputs)?;
        Ok(outputs.iter().map(|port| self.item(port.name).clone()).collect())
    }

    fn node(&mut self, node: &Node) -> Result<()> {
        self.count_node()?;
        self.builder.set_source(node.label.clone());
        let items = |values: Values| values.into_iter().map(Item::from).collect();
        let results: Vec<Item> = match node.operator.build {
            Build::One(build) => {
                let call = self.call(node)?;
                vec![build(self.builder, &call)?.into()]
            }
            Build::Many(build) => {
                let call = self.call(node)?;
                items(build(self.builder, &call)?)
            }
            Build::Items(build) => {
                let inputs: Vec<_> = node.inputs.iter().map(|&n| self.item(n).clone()).collect();
                build(self, node, &inputs)?
            }
        };
        let (most, found) = (results.len(), node.outputs.len());
        let extra = (most..found).any(|position| node.wants(position));
        ensure!(!extra, "expected at most {most} outputs, found {found}");
        node.outputs.iter().zip(results).for_each(|(&name, item)| self.bind(name, item));
        Ok(())
    }

    fn call<'n>(&self, node: &'n Node) -> Result<Call<'n>> {
        let input = |&name: &Name| match self.item(name) {
            Item::Absent => Ok(None),
            item => item.tensor().map(Some),
        };
        Ok(Call::new(node, node.inputs.iter().map(input).collect::<Result<_>>()?))
    }
}
