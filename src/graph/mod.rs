//! Graphs of primitives: values, nodes, shape rules and the reference evaluator.

mod annotations;
mod dependence;
mod dim;
mod evaluate;
mod extract;
mod fact;
pub mod onnx;
mod op;
mod opaque;
pub mod primitive;
mod rows;
pub mod stored;
mod symbolic;

use std::fmt;
use std::ops::Index;
use std::sync::Arc;

pub use annotations::{Annotations, Declaration, Defaults, Header, Metadata};
pub use dim::{Dim, Symbol};
pub use extract::Mark;
pub use fact::{Contents, Dims, Fact, Packed, ValueType, broadcast};
pub use op::{Op, Primitive, Sizing, check_rank, operands};
pub use opaque::{GradientSite, Opaque, RowKernel, no_gradient};
pub use rows::RowLayout;
use smallvec::SmallVec;

use crate::error::{Error, Result, error};
use crate::tensor::{DType, Scalar, Tensor};

/// An input, a constant or a result of a node, in one graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value(u32);

impl Value {
    /// A number below [`Graph::value_count`], for tables with an entry for each value.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The operands or results of a node.
pub type Values = SmallVec<[Value; 4]>;

/// One application of a primitive.
#[derive(Clone, Debug)]
pub struct Node {
    /// What it computes.
    pub op: Op,
    /// Its operands.
    pub inputs: Values,
    /// Its results.
    pub outputs: Values,
    /// The id of the ODLA call or ONNX node that it came from.
    pub source: Arc<str>,
}

impl Node {
    /// `error`, said to have happened in this node.
    pub fn blame(&self, error: Error) -> Error {
        error.within(format_args!("node {:?}", self.source))
    }
}

/// A named input or output of a graph.
#[derive(Clone, Debug)]
pub struct Port {
    /// The name that callers bind it by.
    pub name: Arc<str>,
    /// The value.
    pub value: Value,
}

/// Nodes in an order in which they can run, and what is known about each value.
///
/// Adding a node checks it, so every graph is well typed. Index it with a [`Value`] for a [`Fact`].
#[derive(Clone, Default)]
pub struct Graph {
    /// Clones share these and the facts, until one of them changes.
    nodes: Arc<Vec<Node>>,
    facts: Arc<Vec<Fact>>,
    producers: Vec<Option<u32>>,
    /// For each symbol, the value and axis where it first appears.
    origins: Vec<(Value, usize)>,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    /// The names that a file gives to values. No copy of part of the graph has them.
    labels: Vec<Port>,
    /// See there.
    pub annotations: Annotations,
    source: Arc<str>,
    /// Clones share it, until a node or a constant of one is replaced.
    revision: Arc<()>,
}

impl Graph {
    /// The nodes, each after those that it reads.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The inputs, in the order in which they were added.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// The outputs, in the order in which they were added.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// The value of each output.
    pub fn output_values(&self) -> Vec<Value> {
        self.outputs.iter().map(|port| port.value).collect()
    }

    /// The number of values.
    pub fn value_count(&self) -> usize {
        self.facts.len()
    }

    /// Every value, oldest first.
    pub fn values(&self) -> impl DoubleEndedIterator<Item = Value> + use<> {
        (0..self.facts.len() as u32).map(Value)
    }

    /// The node that computes `value`. Inputs and constants have none.
    pub fn producer(&self, value: Value) -> Option<&Node> {
        self.producers[value.index()].map(|node| &self.nodes[node as usize])
    }

    /// The number in `x`, if it is a constant with one element.
    pub fn single(&self, x: Value) -> Option<Scalar> {
        let tensor = self[x].constant()?;
        (tensor.len() == 1 && tensor.dtype() != DType::Str).then(|| tensor.get(0))
    }

    /// Whether two values are one, or are constants with the same one number.
    pub fn is_same(&self, a: Value, b: Value) -> bool {
        a == b || self.single(a).is_some_and(|number| Some(number) == self.single(b))
    }

    /// The value and axis whose size `symbol` stands for.
    pub fn origin(&self, symbol: Symbol) -> (Value, usize) {
        self.origins[symbol.index()]
    }

    /// The source of the nodes that are being added.
    pub fn source(&self) -> &Arc<str> {
        &self.source
    }

    /// Names the source of the nodes that are added from here on.
    pub fn set_source(&mut self, source: impl Into<Arc<str>>) {
        self.source = source.into();
    }

    /// Adds an input. Each [`Dim::UNKNOWN`] in its type becomes a symbol of its own.
    pub fn input(&mut self, name: impl Into<Arc<str>>, ty: &ValueType) -> Result<Value> {
        let value = self.placeholder(ty)?;
        self.inputs.push(Port { name: name.into(), value });
        Ok(value)
    }

    /// Adds a value that nothing computes, to become a parameter of a loop's body.
    pub fn placeholder(&mut self, ty: &ValueType) -> Result<Value> {
        op::check_type(ty)?;
        Ok(self.push(ty.anonymous().into(), None))
    }

    /// Adds a constant.
    pub fn constant(&mut self, tensor: Tensor) -> Value {
        self.push(tensor.into(), None)
    }

    /// Adds a constant, packed or not, that another graph holds.
    pub fn adopt(&mut self, constant: Fact) -> Value {
        debug_assert!(constant.is_constant());
        self.push(constant, None)
    }

    /// Makes `value` the next output.
    pub fn output(&mut self, name: impl Into<Arc<str>>, value: Value) {
        self.outputs.push(Port { name: name.into(), value });
    }

    /// Takes all the outputs away. Their values stay.
    pub fn take_outputs(&mut self) -> Vec<Port> {
        std::mem::take(&mut self.outputs)
    }

    /// Notes a name by which `value` can be made an output.
    pub fn label(&mut self, name: Arc<str>, value: Value) {
        self.labels.push(Port { name, value });
    }

    /// Takes all the labels away.
    pub fn take_labels(&mut self) -> Vec<Port> {
        std::mem::take(&mut self.labels)
    }

    /// Removes the inputs that no output depends on, and says of each whether it was kept.
    pub fn drop_unread_inputs(&mut self) -> Vec<bool> {
        let (outputs, mut is_read) = (self.output_values(), vec![false; self.value_count()]);
        let nodes = self.needed_nodes(&outputs, |_| false);
        let read = nodes.into_iter().flat_map(|node| &node.inputs).chain(&outputs);
        read.for_each(|value| is_read[value.index()] = true);
        let kept = self.inputs.iter().map(|port| is_read[port.value.index()]).collect();
        self.inputs.retain(|port| is_read[port.value.index()]);
        kept
    }

    /// Adds a node with one result.
    pub fn apply(&mut self, op: impl Into<Op>, inputs: &[Value]) -> Result<Value> {
        Ok(self.apply_many(op, inputs)?[0])
    }

    /// Adds a node, or constants in its place if its results are few and already known.
    pub fn apply_many(&mut self, op: impl Into<Op>, inputs: &[Value]) -> Result<Values> {
        self.add_node(op.into(), inputs)
    }

    /// The work of [`Graph::apply_many`], which is compiled once and not for each primitive.
    fn add_node(&mut self, op: Op, inputs: &[Value]) -> Result<Values> {
        let facts: SmallVec<[&Fact; 4]> = inputs.iter().map(|&value| &self[value]).collect();
        let results = symbolic::deduce(&op, &facts)?;
        drop(facts);
        // Adding a constant cannot fail, so the room for the next few is made here.
        let room = results.len() + self.facts.len() / 16;
        Arc::make_mut(&mut self.facts).try_reserve(room)?;
        Arc::make_mut(&mut self.nodes).try_reserve(1)?;
        if results.iter().all(Fact::is_constant) {
            return Ok(results.into_iter().map(|fact| self.push(fact, None)).collect());
        }
        let node = u32::try_from(self.nodes.len())
            .map_err(|_| error!(OutOfMemory, "the graph has too many nodes"))?;
        let outputs: Values = results.into_iter().map(|fact| self.push(fact, Some(node))).collect();
        let source = self.source.clone();
        Arc::make_mut(&mut self.nodes).push(Node {
            op,
            inputs: inputs.into(),
            outputs: outputs.clone(),
            source,
        });
        Ok(outputs)
    }

    fn push(&mut self, mut fact: Fact, producer: Option<u32>) -> Value {
        let value = Value(self.facts.len() as u32);
        for (axis, dim) in fact.ty.dims.iter_mut().enumerate() {
            if *dim == Dim::UNKNOWN {
                *dim = Dim::symbol(Symbol::new(self.origins.len()));
                self.origins.push((value, axis));
            }
        }
        Arc::make_mut(&mut self.facts).push(fact);
        self.producers.push(producer);
        value
    }

    /// Makes `value` a constant, in place of the node or the constant that it was.
    pub fn set_constant(&mut self, value: Value, tensor: Tensor) {
        Arc::make_mut(&mut self.facts)[value.index()] = tensor.into();
        self.revision = Arc::default();
    }

    /// Holds a constant in a form that unpacks to it.
    pub fn set_packed(&mut self, constant: Value, packed: Arc<dyn Packed>) {
        Arc::make_mut(&mut self.facts)[constant.index()].contents = Contents::Packed(packed);
        self.revision = Arc::default();
    }

    /// Frees a constant that nothing reads any more.
    pub fn forget(&mut self, value: Value) {
        Arc::make_mut(&mut self.facts)[value.index()].contents = Contents::Unknown;
    }

    /// Makes a node read another value of the same type, which is a constant.
    pub fn replace_operand(&mut self, node: usize, operand: usize, constant: Value) {
        debug_assert!(self[constant].is_constant());
        Arc::make_mut(&mut self.nodes)[node].inputs[operand] = constant;
        self.revision = Arc::default();
    }

    /// The graphs inside the control-flow nodes, for a pass to change without changing their types.
    pub fn subgraphs_mut(&mut self) -> impl Iterator<Item = &mut Graph> {
        self.revision = Arc::default();
        Arc::make_mut(&mut self.nodes).iter_mut().flat_map(|node| node.op.subgraphs_mut())
    }

    /// Whether this is a clone of `earlier`, but for values that no output needs.
    pub fn extends(&self, earlier: &Self) -> bool {
        Arc::ptr_eq(&self.revision, &earlier.revision)
            && self.output_values() == earlier.output_values()
    }

    /// The elements of an operand that a shape depends on, which planning has made a constant.
    pub fn planned_integers(&self, operand: Value) -> Result<Vec<i64>> {
        let tensor = self[operand].constant();
        let tensor = tensor.ok_or_else(|| error!(Internal, "a size is not known in planning"))?;
        Ok(tensor.scalars().map(Scalar::to_i64).collect())
    }

    /// Whether equal inputs give equal outputs.
    pub fn is_pure(&self) -> bool {
        self.nodes.iter().all(|node| node.op.is_pure())
    }

    /// For each value, how often its elements are read by a node or as an output.
    pub fn reader_counts(&self) -> Vec<u32> {
        let mut counts = vec![0; self.value_count()];
        let reading = self.nodes.iter().filter(|node| node.op.reads_elements());
        let operands = reading.flat_map(|node| node.inputs.iter().copied());
        for value in operands.chain(self.outputs.iter().map(|port| port.value)) {
            counts[value.index()] += 1;
        }
        counts
    }
}

impl Index<Value> for Graph {
    type Output = Fact;

    fn index(&self, value: Value) -> &Fact {
        &self.facts[value.index()]
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let typed = |value: &Value| format!("%{}: {}", value.0, self[*value].ty);
        let list = |values: &[Value]| values.iter().map(typed).collect::<Vec<_>>().join(", ");
        for Port { name, value } in &self.inputs {
            writeln!(f, "input {name:?} {}", typed(value))?;
        }
        for Node { op, inputs, outputs, source } in self.nodes() {
            writeln!(f, "{} = {op:?}({}) from {source:?}", list(outputs), list(inputs))?;
        }
        for Port { name, value } in &self.outputs {
            writeln!(f, "output {name:?} {}", typed(value))?;
        }
        Ok(())
    }
}
