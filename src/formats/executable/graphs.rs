//! How types, tensors and graphs are described.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Json, Restorer, Saver, Stored, record, variants};
use crate::error::{Result, ensure, invalid};
use crate::graph::{Contents, Dim, Fact, Graph, Op, Value, ValueType, Values};
use crate::tensor::{DType, Shape, Tensor, shape, try_collect, try_concat};

variants!(DType {
    I8 as "int8", I16 as "int16", I32 as "int32", I64 as "int64",
    U8 as "uint8", U16 as "uint16", U32 as "uint32", U64 as "uint64",
    F16 as "float16", BF16 as "bfloat16", F32 as "float32", F64 as "float64",
    Bool as "bool", Str as "string",
});

/// A type, with `null` for a size or a rank that is not known.
struct TypeRecord {
    dtype: DType,
    shape: Option<Vec<Option<usize>>>,
}

struct TensorRecord {
    dtype: DType,
    shape: Shape,
    elements: Elements,
}

/// Where the elements of a tensor are.
enum Elements {
    Weights(usize),
    Spare(usize),
    Strings(Vec<String>),
}

/// Values are numbered from 0: the inputs, then the constants, then the results of each node.
#[derive(Default)]
struct GraphRecord {
    inputs: Vec<(Arc<str>, ValueType)>,
    constants: Vec<Fact>,
    nodes: Vec<NodeRecord>,
    outputs: Vec<(Arc<str>, usize)>,
}

struct NodeRecord {
    op: Op,
    operands: Vec<usize>,
    results: usize,
    source: Arc<str>,
}

record! {
    TypeRecord { dtype, shape }
    TensorRecord { dtype, shape, elements }
    GraphRecord { inputs, constants, nodes, outputs }
    NodeRecord { op, operands, results, source }
}

variants!(Elements { Weights(offset), Spare(offset), Strings(list) });

impl Stored for ValueType {
    fn save(&self, to: &mut Saver) -> Result<Json> {
        let shape = self.ranked.then(|| self.dims.iter().map(|dim| dim.known()).collect());
        TypeRecord { dtype: self.dtype, shape }.save(to)
    }

    fn restore(json: &Json, from: &mut Restorer) -> Result<Self> {
        let TypeRecord { dtype, shape } = Stored::restore(json, from)?;
        let Some(sizes) = shape else { return Ok(Self::unranked(dtype)) };
        shape::element_count(&sizes.iter().flatten().copied().collect::<Shape>())?;
        Ok(Self::new(dtype, sizes.iter().map(|size| size.map_or(Dim::UNKNOWN, Dim::from))))
    }
}

impl Stored for Tensor {
    fn save(&self, to: &mut Saver) -> Result<Json> {
        let elements = match self.dtype() {
            DType::Str => {
                Elements::Strings(try_collect(self.strings().iter().map(|s| try_concat(&[s])))?)
            }
            _ => Elements::Weights(to.plain(self)),
        };
        TensorRecord { dtype: self.dtype(), shape: self.shape().into(), elements }.save(to)
    }

    fn restore(json: &Json, from: &mut Restorer) -> Result<Self> {
        let constant = Fact::restore(json, from)?;
        constant.constant().cloned().ok_or_else(|| invalid!("only weights can be packed"))
    }
}

/// A constant, packed or not.
impl Stored for Fact {
    fn save(&self, to: &mut Saver) -> Result<Json> {
        let (dtype, shape) = (self.dtype, self.shape()?);
        if let Contents::Packed(packed) = &self.contents
            && let Some(offset) = to.packed(packed, shape::element_count(&shape)? * dtype.size())
        {
            return TensorRecord { dtype, shape, elements: Elements::Spare(offset) }.save(to);
        }
        self.to_tensor()?.save(to)
    }

    fn restore(json: &Json, from: &mut Restorer) -> Result<Self> {
        let TensorRecord { dtype, shape, elements } = Stored::restore(json, from)?;
        match elements {
            Elements::Weights(offset) => from.plain(dtype, &shape, offset).map(Self::from),
            Elements::Spare(offset) => from.spare(dtype, &shape, offset),
            Elements::Strings(list) => {
                ensure!(dtype == DType::Str, "expected elements of {dtype}, found strings");
                Tensor::from_strings(&shape, list).map(Self::from)
            }
        }
    }
}

impl Stored for Graph {
    fn save(&self, to: &mut Saver) -> Result<Json> {
        to.nest(&GraphRecord::of(self)?)
    }

    fn restore(json: &Json, from: &mut Restorer) -> Result<Self> {
        from.nested::<GraphRecord>(json)?.build()
    }
}

impl GraphRecord {
    /// The part of `graph` that its outputs need.
    fn of(graph: &Graph) -> Result<Self> {
        let outputs = graph.output_values();
        let nodes = graph.needed_nodes(&outputs, |_| false);
        let (mut record, mut numbers) = (Self::default(), HashMap::new());
        for port in graph.inputs() {
            numbers.insert(port.value, numbers.len());
            record.inputs.push((port.name.clone(), graph[port.value].ty.clone()));
        }
        for &value in nodes.iter().flat_map(|node| &node.inputs).chain(&outputs) {
            if graph[value].is_constant() && !numbers.contains_key(&value) {
                numbers.insert(value, numbers.len());
                record.constants.push(graph[value].clone());
            }
        }
        let results = nodes.iter().flat_map(|node| &node.outputs);
        for (number, &value) in (numbers.len()..).zip(results) {
            numbers.entry(value).or_insert(number);
        }
        let number = |value: &Value| {
            numbers.get(value).copied().ok_or_else(|| invalid!("nothing computes {value:?}"))
        };
        record.nodes.try_reserve_exact(nodes.len())?;
        for node in nodes {
            let operands = node.inputs.iter().map(number).collect::<Result<_>>()?;
            let (op, results, source) = (node.op.clone(), node.outputs.len(), node.source.clone());
            record.nodes.push(NodeRecord { op, operands, results, source });
        }
        for port in graph.outputs() {
            record.outputs.push((port.name.clone(), number(&port.value)?));
        }
        Ok(record)
    }

    /// Adds each node as any other front does, so that its shape rule checks it.
    fn build(self) -> Result<Graph> {
        let (mut graph, mut values) = (Graph::default(), Vec::new());
        for (name, ty) in self.inputs {
            values.push(graph.input(name, &ty)?);
        }
        for constant in self.constants {
            constant.check()?;
            values.push(graph.adopt(constant));
        }
        for node in self.nodes {
            let source = node.source.clone();
            let results = node.add_to(&mut graph, &values);
            values.extend(results.map_err(|error| error.within(format_args!("node {source:?}")))?);
        }
        for (name, number) in self.outputs {
            graph.output(name, numbered(&values, number)?);
        }
        Ok(graph)
    }
}

impl NodeRecord {
    fn add_to(self, graph: &mut Graph, values: &[Value]) -> Result<Values> {
        let operands = self.operands.iter().map(|&number| numbered(values, number));
        graph.set_source(self.source);
        let results = graph.apply_many(self.op, &operands.collect::<Result<Values>>()?)?;
        let (expected, found) = (results.len(), self.results);
        ensure!(expected == found, "expected {expected} results, found {found}");
        Ok(results)
    }
}

fn numbered(values: &[Value], number: usize) -> Result<Value> {
    let count = values.len();
    values
        .get(number)
        .copied()
        .ok_or_else(|| invalid!("expected a value below {count}, found {number}"))
}
