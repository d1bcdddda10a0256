//! Turns messages into a model: gives every value one name, and inlines functions.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::narrow::Narrow;
use super::operators::{Callee, Functions};
use super::{Source, order, tensors};
use crate::distinct::distinct;
use crate::error::{Result, ensure, error, invalid};
use crate::formats::onnx::growth::Growth;
use crate::formats::onnx::model::{Attribute, Body, Name, Node, Port};
use crate::formats::onnx::proto::{self, kind};
use crate::graph::{Dim, ValueType};

/// The newest version of the default domain whose meaning we know.
const NEWEST_OPSET: i64 = 29;
/// How deep graphs and function calls may nest together. It also ends a function that calls itself.
const MAX_DEPTH: usize = 32;
/// How many nodes function calls may add, which a small file could make astronomical.
const MAX_INLINED: usize = 2_000_000;

/// The main graph of a model that imports `opsets`.
pub fn main_graph<'a>(
    source: &'a Source,
    functions: &'a Functions<'a>,
    graph: &'a proto::Graph,
    opsets: &[proto::Opset],
) -> Result<Body> {
    ensure!(!opsets.is_empty(), "the model is truncated, or does not say which opset it uses");
    let opset = default_opset(opsets)?.unwrap_or(NEWEST_OPSET);
    let root = Scope { names: HashMap::new(), outer: None, opset, call: None, depth: 0 };
    Resolver {
        source,
        functions,
        last: Name::OMITTED,
        inlined: 0,
        growth: Growth::default(),
        widened: HashSet::new(),
    }
    .body(graph, &root)
}

/// The version of the default domain. Of several imports, the highest counts.
fn default_opset(opsets: &[proto::Opset]) -> Result<Option<i64>> {
    let imports = opsets.iter().filter(|opset| matches!(&*opset.domain, "" | "ai.onnx"));
    match imports.map(|opset| opset.version).max() {
        Some(version) if version > NEWEST_OPSET => Err(error!(
            UnsupportedOp,
            "the model uses opset {version}, and the newest that is supported is {NEWEST_OPSET}"
        )),
        version => Ok(version),
    }
}

/// A call of a function.
struct Call {
    label: String,
    attributes: Vec<(String, Attribute)>,
}

/// The names that the nodes of one graph or function can see.
struct Scope<'a> {
    names: HashMap<&'a str, Name>,
    outer: Option<&'a Scope<'a>>,
    opset: i64,
    /// The innermost call that led here.
    call: Option<&'a Call>,
    depth: usize,
}

impl<'a> Scope<'a> {
    fn inner(&'a self) -> Result<Self> {
        ensure!(self.depth < MAX_DEPTH, "graphs and functions nest above the limit of {MAX_DEPTH}");
        Ok(Self { names: HashMap::new(), outer: Some(self), depth: self.depth + 1, ..*self })
    }

    fn find(&self, label: &str) -> Result<Name> {
        let mut scopes = std::iter::successors(Some(self), |scope| scope.outer);
        match scopes.find_map(|scope| scope.names.get(label)) {
            Some(&name) => Ok(name),
            None if label.is_empty() => Ok(Name::OMITTED),
            None => Err(invalid!("{label:?} is not an input, an initializer or a node's output")),
        }
    }

    fn define(&mut self, label: &'a str, name: Name) -> Result<()> {
        let new = label.is_empty() || self.names.insert(label, name).is_none();
        ensure!(new, "{label:?} is defined twice");
        Ok(())
    }
}

struct Resolver<'a> {
    source: &'a Source<'a>,
    functions: &'a Functions<'a>,
    last: Name,
    inlined: usize,
    growth: Growth,
    /// The constants whose own element type is narrower than the one we gave them.
    widened: HashSet<Name>,
}

impl<'a> Resolver<'a> {
    fn define<'s>(&mut self, label: &'s str, scope: &mut Scope<'s>) -> Result<Name> {
        if label.is_empty() {
            return Ok(Name::OMITTED);
        }
        self.last.0 += 1;
        scope.define(label, self.last).map(|()| self.last)
    }

    fn body(&mut self, graph: &'a proto::Graph, outer: &Scope) -> Result<Body> {
        let (before, mut scope, source) = (self.last, outer.inner()?, self.source);
        let dense = graph.initializers.iter().map(|t| (t, tensors::initializer(source, t)));
        let sparse = graph.sparse_initializers.iter();
        let mut constants = Vec::new();
        for (proto, tensor) in dense.chain(sparse.map(|t| (&t.values, tensors::sparse(source, t))))
        {
            ensure!(!proto.fields.name.is_empty(), "an initializer has no name");
            let name = self.define(&proto.fields.name, &mut scope)?;
            self.widened.extend(Narrow::of(proto.fields.element_type).map(|_| name));
            constants.push((name, tensor?));
        }
        let (last_constant, mut inputs) = (self.last, Vec::new());
        for input in &graph.inputs {
            // Older files list every initializer as an input too.
            if scope.names.get(&*input.name).is_none_or(|&name| name > last_constant) {
                inputs.push(port(input, self.define(&input.name, &mut scope)?));
            }
        }
        let (last_input, mut nodes) = (self.last, Vec::new());
        self.nodes(&graph.nodes, &mut scope, &mut nodes)?;
        let outputs = graph.outputs.iter().map(|info| Ok(port(info, scope.find(&info.name)?)));
        let outputs = outputs.collect::<Result<Vec<_>>>().map_err(|e| e.within("graph outputs"))?;
        self.check_widened(&nodes, &outputs)?;
        let read = nodes.iter().flat_map(|node| node.reads()).chain(outputs.iter().map(|o| o.name));
        let captures = distinct(read.filter(|&name| name <= before));
        let results =
            scope.names.iter().filter(|&(_, &name)| outer.depth == 0 && name > last_input);
        let mut labels: Vec<_> = results.map(|(&label, &name)| (name, label.into())).collect();
        labels.sort_unstable();
        Ok(Body { inputs, constants, nodes, outputs, captures, labels })
    }

    /// Refuses any use of a widened constant that could tell that it was widened.
    fn check_widened(&self, nodes: &[Arc<Node>], outputs: &[Port]) -> Result<()> {
        let takers = ["Cast", "DequantizeLinear", "GatherBlockQuantized", "Identity"];
        let others = nodes.iter().filter(|node| !takers.contains(&node.operator.name));
        let uses = others.flat_map(|node| node.inputs.iter().map(|name| (name, &node.label)));
        let mut uses = uses.chain(outputs.iter().map(|port| (&port.name, &port.label)));
        let Some((_, user)) = uses.find(|(name, _)| self.widened.contains(name)) else {
            return Ok(());
        };
        let rule = "only Cast, DequantizeLinear and GatherBlockQuantized take 8-bit floats and types of under 8 bits";
        Err(error!(UnsupportedType, "{user:?} reads a constant of a narrow type, but {rule}"))
    }

    fn nodes<'s>(
        &mut self,
        protos: &'a [proto::Node],
        scope: &mut Scope<'s>,
        nodes: &mut Vec<Arc<Node>>,
    ) -> Result<()>
    where
        'a: 's,
    {
        for proto in order::sorted(protos)? {
            let place = format_args!("node {:?} ({})", proto.label(), proto.op_type);
            self.node(proto, scope, nodes).map_err(|error| error.within(place))?;
        }
        Ok(())
    }

    fn node<'s>(
        &mut self,
        proto: &'a proto::Node,
        scope: &mut Scope<'s>,
        nodes: &mut Vec<Arc<Node>>,
    ) -> Result<()>
    where
        'a: 's,
    {
        let inputs: Vec<_> =
            proto.inputs.iter().map(|label| scope.find(label)).collect::<Result<_>>()?;
        let mut attributes = self.attributes(&proto.attributes, scope)?;
        let is_widened = inputs.first().is_some_and(|name| self.widened.contains(name));
        if is_widened {
            attributes.push((Node::WIDENED.into(), Attribute::Int(1)));
        }
        let label = match scope.call {
            Some(call) => format!("{}/{}", call.label, proto.label()),
            None => proto.label().into(),
        };
        match self.functions.callee(proto).ok_or_else(|| error!(UnsupportedOp, "unsupported"))? {
            Callee::Operator(operator, kernel) => {
                let outputs = proto.outputs.iter().map(|label| self.define(label, scope));
                let (outputs, opset) = (outputs.collect::<Result<Vec<_>>>()?, scope.opset);
                let label = label.into();
                if yields_narrow(proto) || (operator.name == "Identity" && is_widened) {
                    self.widened.extend(&outputs);
                }
                let node = Node { label, operator, kernel, opset, inputs, outputs, attributes };
                nodes.push(Arc::new(node));
            }
            Callee::Function(function) => {
                let outputs =
                    self.inline(function, Call { label, attributes }, inputs, scope, nodes)?;
                let (most, found) = (outputs.len(), proto.outputs.len());
                ensure!(found <= most, "expected at most {most} outputs, found {found}");
                let mut outputs = proto.outputs.iter().zip(outputs);
                outputs.try_for_each(|(label, name)| scope.define(label, name))?;
            }
        }
        Ok(())
    }

    /// Adds the nodes of a function, and gives its outputs.
    fn inline(
        &mut self,
        function: &'a proto::Function,
        mut call: Call,
        mut inputs: Vec<Name>,
        caller: &Scope,
        nodes: &mut Vec<Arc<Node>>,
    ) -> Result<Vec<Name>> {
        self.inlined += function.nodes.len() + 1;
        ensure!(self.inlined <= MAX_INLINED, "functions expand to over {MAX_INLINED} nodes");
        self.growth.reach(self.inlined)?;
        let (most, found) = (function.inputs.len(), inputs.len());
        ensure!(found <= most, "expected at most {most} inputs, found {found}");
        inputs.resize(most, Name::OMITTED);
        // The first attribute of a name counts, so the defaults come last.
        call.attributes.extend(self.attributes(&function.defaults, &caller.inner()?)?);
        let mut scope = Scope {
            names: function.inputs.iter().map(String::as_str).zip(inputs).collect(),
            outer: None,
            opset: default_opset(&function.opsets)?.unwrap_or(caller.opset),
            call: Some(&call),
            ..caller.inner()?
        };
        self.nodes(&function.nodes, &mut scope, nodes)?;
        function.outputs.iter().map(|label| scope.find(label)).collect()
    }

    fn attributes(
        &mut self,
        protos: &'a [proto::Attribute],
        scope: &Scope,
    ) -> Result<Vec<(String, Attribute)>> {
        let mut attributes = Vec::with_capacity(protos.len());
        for proto in protos {
            let value = if proto.reference.is_empty() {
                Some(self.attribute(proto, scope).map_err(|error| error.within(&proto.name))?)
            } else {
                let mut given = scope.call.into_iter().flat_map(|call| &call.attributes);
                given.find(|(name, _)| *name == proto.reference).map(|(_, value)| value.clone())
            };
            attributes.extend(value.map(|value| (proto.name.clone(), value)));
        }
        Ok(attributes)
    }

    /// Early files give no kind, and some writers leave out a value that is zero, so either will do.
    fn attribute(&mut self, proto: &'a proto::Attribute, scope: &Scope) -> Result<Attribute> {
        let is = |kind: i32, present: bool| proto.kind == kind || (proto.kind == 0 && present);
        Ok(if let Some(graph) = &proto.graph {
            Attribute::Body(Arc::new(self.body(graph, scope)?))
        } else if let Some(tensor) = &proto.tensor {
            Attribute::Tensor(tensors::initializer(self.source, tensor)?)
        } else if let Some(tensor) = &proto.sparse_tensor {
            Attribute::Tensor(tensors::sparse(self.source, tensor)?)
        } else if is(kind::INT, proto.int.is_some()) {
            Attribute::Int(proto.int())
        } else if is(kind::FLOAT, proto.float.is_some()) {
            Attribute::Float(proto.float())
        } else if is(kind::STRING, proto.string.is_some()) {
            Attribute::Text(tensors::texts(proto.string.as_slice())?.concat())
        } else if is(kind::INTS, !proto.ints.is_empty()) {
            Attribute::Ints(proto.ints.clone())
        } else if is(kind::FLOATS, !proto.floats.is_empty()) {
            Attribute::Floats(proto.floats.clone())
        } else if is(kind::STRINGS, !proto.strings.is_empty()) {
            Attribute::Texts(tensors::texts(&proto.strings)?)
        } else {
            Attribute::Other
        })
    }
}

/// Whether a node's result is made of an attribute of a narrow type.
fn yields_narrow(node: &proto::Node) -> bool {
    let mut tensors = node.attributes.iter().flat_map(|own| {
        own.tensor.as_deref().or(own.sparse_tensor.as_ref().map(|own| &own.values))
    });
    tensors.any(|tensor| Narrow::of(tensor.fields.element_type).is_some())
}

fn port(info: &proto::ValueInfo, name: Name) -> Port {
    Port { name, label: info.name.as_str().into(), ty: declared_type(info) }
}

/// Sizes with a name are simply unknown: equal names in real files do not mean equal sizes.
fn declared_type(info: &proto::ValueInfo) -> Result<ValueType> {
    let tensor = info.ty.as_ref().and_then(|ty| ty.tensor.as_ref()).ok_or_else(|| {
        error!(UnsupportedType, "expected a tensor, found a sequence, map, optional or no type")
    })?;
    let dtype = proto::dtype(tensor.element_type.into())?;
    let dim = |dim: &proto::Dimension| dim.size.filter(|&n| n >= 0).map_or(Dim::UNKNOWN, Dim::int);
    Ok(match &tensor.shape {
        Some(shape) => ValueType::new(dtype, shape.dims.iter().map(dim)),
        None => ValueType::unranked(dtype),
    })
}
