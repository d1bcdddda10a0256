//! Collects the nodes and constants of a model, and names its values.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::error::Result;
use crate::formats::onnx::proto::{self, kind};
use crate::graph::ValueType;
use crate::graph::onnx::{Attribute, ML_DOMAIN, OnnxWriter};
use crate::graph::primitive::Transpose;
use crate::tensor::{DType, Scalar, Tensor};

/// The first opset that sizes a pool with an overhang as we do.
const OPSET: i64 = 22;

/// An attribute and its name.
pub type Setting<'a> = (&'a str, proto::Attribute);

/// A model that is being written. Values are known by their names.
pub struct Writer {
    /// What the nodes that are being added are named after.
    source: Arc<str>,
    /// Those of the innermost graph.
    nodes: Vec<proto::Node>,
    /// All are in the main graph, where every other sees them.
    initializers: Vec<proto::Tensor>,
    opset: i64,
    /// Those that the model uses besides the default one.
    domains: BTreeSet<String>,
    /// No port's name starts so.
    prefix: String,
    count: usize,
}

impl Writer {
    /// A writer that gives no value one of these names.
    pub fn avoiding<'a>(names: impl Iterator<Item = &'a String>) -> Self {
        let most = names.map(|name| name.bytes().take_while(|&byte| byte == b'_').count()).max();
        let (nodes, initializers) = (Vec::new(), Vec::new());
        let prefix = "_".repeat(most.unwrap_or(0) + 1);
        Self {
            source: "".into(),
            nodes,
            initializers,
            opset: OPSET,
            domains: BTreeSet::new(),
            prefix,
            count: 0,
        }
    }

    /// Names the nodes that follow after `source`, and makes room for those of one operator.
    pub fn begin(&mut self, source: Arc<str>) -> Result<()> {
        self.source = source;
        Ok(self.nodes.try_reserve(64)?)
    }

    /// What the nodes that are being added are named after.
    pub fn source(&self) -> Arc<str> {
        self.source.clone()
    }

    /// A name that no value has.
    pub fn name(&mut self) -> String {
        self.count += 1;
        format!("{}{}", self.prefix, self.count)
    }

    /// Raises the model's opset, for an operator that is newer than most.
    pub fn require(&mut self, opset: i64) {
        self.opset = self.opset.max(opset);
    }

    /// Adds a node with `count` results.
    pub fn node<'a>(
        &mut self,
        op_type: &str,
        inputs: &[impl AsRef<str>],
        settings: impl IntoIterator<Item = Setting<'a>>,
        count: usize,
    ) -> Vec<String> {
        let outputs: Vec<String> = (0..count).map(|_| self.name()).collect();
        let named = |(name, value): Setting| proto::Attribute { name: name.into(), ..value };
        self.nodes.push(proto::Node {
            inputs: inputs.iter().map(|name| name.as_ref().into()).collect(),
            outputs: outputs.clone(),
            name: format!("{}#{}", self.source, self.count),
            op_type: op_type.into(),
            attributes: settings.into_iter().map(named).collect(),
            ..Default::default()
        });
        outputs
    }

    /// Adds a node with one result.
    pub fn op_with<'a>(
        &mut self,
        op_type: &str,
        inputs: &[impl AsRef<str>],
        settings: impl IntoIterator<Item = Setting<'a>>,
    ) -> String {
        self.node(op_type, inputs, settings, 1).remove(0)
    }

    /// Adds a node with one result and no attributes.
    pub fn op(&mut self, op_type: &str, inputs: &[impl AsRef<str>]) -> String {
        self.op_with(op_type, inputs, [])
    }

    /// Gives `x` a second name.
    pub fn alias(&mut self, x: &str, name: &str) {
        let (inputs, outputs) = (vec![x.into()], vec![name.into()]);
        self.nodes.push(proto::Node {
            inputs,
            outputs,
            op_type: "Identity".into(),
            ..Default::default()
        });
    }

    pub fn constant(&mut self, tensor: Tensor) -> String {
        let name = self.name();
        self.initializers.push(proto::Tensor::holding(name.clone(), tensor));
        name
    }

    pub fn scalar(&mut self, dtype: DType, value: impl Into<Scalar>) -> Result<String> {
        Ok(self.constant(Tensor::from_scalars(dtype, &[], [value])?))
    }

    /// A constant int64 vector.
    pub fn ints(&mut self, values: &[i64]) -> String {
        let fields = proto::TensorFields {
            name: self.name(),
            dims: vec![values.len() as i64],
            element_type: proto::code(DType::I64),
            int64s: values.to_vec(),
            ..Default::default()
        };
        let name = fields.name.clone();
        self.initializers.push(proto::Tensor { fields, ..Default::default() });
        name
    }

    /// An operator on `x` and a constant list of integers.
    pub fn with_ints(&mut self, op_type: &str, x: &str, values: &[i64]) -> String {
        let values = self.ints(values);
        self.op(op_type, &[x, &values])
    }

    pub fn cast(&mut self, x: &str, to: DType) -> String {
        self.op_with("Cast", &[x], [("to", to.into())])
    }

    pub fn reshape(&mut self, x: &str, sizes: &[i64]) -> String {
        self.with_ints("Reshape", x, sizes)
    }

    pub fn transpose(&mut self, x: &str, transpose: &Transpose) -> String {
        self.op_with("Transpose", &[x], [("perm", transpose.order[..].into())])
    }

    /// A graph of the nodes that `write` adds. It gives the name and the type of each output.
    pub fn subgraph(
        &mut self,
        inputs: Vec<proto::ValueInfo>,
        write: impl FnOnce(&mut Self) -> Result<Vec<(String, ValueType)>>,
    ) -> Result<proto::Attribute> {
        let outer = std::mem::take(&mut self.nodes);
        let results = write(self)?;
        // An output must be computed inside the graph, even if it is just a value from outside.
        let outputs = results.iter().map(|(x, ty)| info(&self.op("Identity", &[x]), ty)).collect();
        let nodes = std::mem::replace(&mut self.nodes, outer);
        let graph =
            proto::Graph { nodes, name: self.name(), inputs, outputs, ..Default::default() };
        Ok(proto::Attribute { kind: kind::GRAPH, graph: Some(graph.into()), ..Default::default() })
    }

    /// Puts the last node in a domain that the model then imports.
    pub fn move_to(&mut self, domain: &str) {
        if let Some(node) = self.nodes.last_mut() {
            node.domain = domain.into();
            self.domains.insert(domain.into());
        }
    }

    /// The model, with these ports.
    pub fn finish(
        self,
        inputs: Vec<proto::ValueInfo>,
        outputs: Vec<proto::ValueInfo>,
    ) -> proto::Model {
        let Self { nodes, initializers, opset, domains, .. } = self;
        let imported = domains.into_iter().map(|domain| {
            let version = if domain == ML_DOMAIN { 3 } else { 1 };
            (domain, version)
        });
        let opsets = [(String::new(), opset)].into_iter().chain(imported);
        let name = "odla".into();
        proto::Model {
            ir_version: if opset == OPSET { 10 } else { 13 },
            producer_name: env!("CARGO_PKG_NAME").into(),
            graph: Some(proto::Graph {
                nodes,
                name,
                initializers,
                inputs,
                outputs,
                ..Default::default()
            }),
            opsets: opsets.map(|(domain, version)| proto::Opset { domain, version }).collect(),
            ..Default::default()
        }
    }
}

impl OnnxWriter for Writer {
    fn node(
        &mut self,
        op_type: &str,
        inputs: &[String],
        attributes: &[(&str, Attribute)],
        results: usize,
    ) -> Vec<String> {
        let settings = attributes.iter().map(|(name, value)| (*name, value.clone().into()));
        self.node(op_type, inputs, settings, results)
    }

    fn constant(&mut self, tensor: Tensor) -> String {
        self.constant(tensor)
    }

    fn cast(&mut self, x: &str, to: DType) -> String {
        self.cast(x, to)
    }

    fn require(&mut self, opset: i64) {
        self.require(opset);
    }

    fn move_to(&mut self, domain: &str) {
        self.move_to(domain);
    }
}

/// The declaration of a value.
pub fn info(name: &str, ty: &ValueType) -> proto::ValueInfo {
    let dims = ty
        .dims
        .iter()
        .map(|dim| proto::Dimension { size: dim.as_int(), name: String::new() })
        .collect();
    let shape = ty.ranked.then_some(proto::Shape { dims });
    let tensor = proto::TensorType { element_type: proto::code(ty.dtype), shape };
    proto::ValueInfo { name: name.into(), ty: Some(proto::Type { tensor: Some(tensor) }) }
}

impl proto::Attribute {
    /// A number of either sign.
    pub(super) fn integer(number: i64) -> Self {
        Self { kind: kind::INT, int: Some(number), ..Self::default() }
    }
}

impl From<Attribute<'_>> for proto::Attribute {
    fn from(value: Attribute) -> Self {
        match value {
            Attribute::Int(number) => Self::integer(number),
            Attribute::Float(number) => number.into(),
            Attribute::Text(text) => text.into(),
            Attribute::Ints(list) => list.into(),
            Attribute::Floats(list) => list.into(),
            Attribute::Texts(list) => list.iter().map(String::as_str).collect::<Vec<_>>().into(),
            Attribute::Tensor(tensor) => {
                let tensor = Some(proto::Tensor::holding(String::new(), tensor).into());
                Self { kind: kind::TENSOR, tensor, ..Self::default() }
            }
            Attribute::ElementType(dtype) => dtype.into(),
        }
    }
}

macro_rules! attributes {
    ($($value:ident: $rust:ty => $kind:ident, $field:ident: $stored:expr;)+) => {
        $(impl From<$rust> for proto::Attribute {
            fn from($value: $rust) -> Self {
                Self { kind: kind::$kind, $field: $stored, ..Self::default() }
            }
        })+
    };
}

attributes! {
    n: usize => INT, int: Some(n as i64);
    flag: bool => INT, int: Some(flag.into());
    dtype: DType => INT, int: Some(proto::code(dtype).into());
    x: f32 => FLOAT, float: Some(x);
    text: &str => STRING, string: Some(text.into());
    list: &[usize] => INTS, ints: list.iter().map(|&n| n as i64).collect();
    list: Vec<i64> => INTS, ints: list;
    tensor: Tensor => TENSOR, tensor: Some(proto::Tensor::holding(String::new(), tensor).into());
    list: Vec<f32> => FLOATS, floats: list;
    list: Vec<&str> => STRINGS, strings: list.into_iter().map(Vec::from).collect();
}
