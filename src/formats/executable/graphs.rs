//! How types, tensors and graphs are described.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Part, Record, Restorer, Saver, catch, through_record};
use crate::error::{Result, ensure, invalid};
use crate::graph::{Contents, Dim, Fact, Graph, Op, Value, ValueType, Values};
use crate::tensor::{DType, Shape, Tensor, shape};

through_record!(ValueType: TypeRecord, Tensor: TensorRecord, Fact: TensorRecord, Graph: usize);

/// A type, with `null` for a size or a rank that is not known.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct TypeRecord {
    dtype: DType,
    shape: Option<Vec<Option<usize>>>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct TensorRecord {
    dtype: DType,
    shape: Shape,
    elements: Elements,
}

/// Where the elements of a tensor are.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum Elements {
    Weights { offset: usize },
    Spare { offset: usize },
    Strings { list: Vec<String> },
}

/// Values are numbered from 0: the inputs, then the constants, then the results of each node.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct GraphRecord {
    inputs: Vec<(Arc<str>, ValueType)>,
    constants: Vec<Fact>,
    nodes: Vec<NodeRecord>,
    outputs: Vec<(Arc<str>, usize)>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct NodeRecord {
    op: Op,
    operands: Vec<usize>,
    results: usize,
    source: Arc<str>,
}

impl Record<ValueType> for TypeRecord {
    fn of(ty: &ValueType) -> Result<Self> {
        let shape = ty.ranked.then(|| ty.dims.iter().map(|dim| dim.known()).collect());
        Ok(Self { dtype: ty.dtype, shape })
    }

    fn restore(self) -> Result<ValueType> {
        let Some(sizes) = self.shape else { return Ok(ValueType::unranked(self.dtype)) };
        shape::element_count(&sizes.iter().flatten().copied().collect::<Shape>())?;
        Ok(ValueType::new(
            self.dtype,
            sizes.iter().map(|size| size.map_or(Dim::UNKNOWN, Dim::from)),
        ))
    }
}

impl Record<Tensor> for TensorRecord {
    fn of(tensor: &Tensor) -> Result<Self> {
        let elements = match tensor.dtype() {
            DType::Str => Elements::Strings { list: tensor.strings().to_vec()? },
            _ => Saver::with(|saver| saver.plain(tensor)),
        };
        Ok(Self { dtype: tensor.dtype(), shape: tensor.shape().into(), elements })
    }

    fn restore(self) -> Result<Tensor> {
        let constant: Fact = self.restore()?;
        constant.constant().cloned().ok_or_else(|| invalid!("only weights can be packed"))
    }
}

/// A constant, packed or not.
impl Record<Fact> for TensorRecord {
    fn of(constant: &Fact) -> Result<Self> {
        let (dtype, shape) = (constant.dtype, constant.shape()?);
        let len = shape::element_count(&shape)? * dtype.size();
        if let Contents::Packed(packed) = &constant.contents
            && let Some(elements) = Saver::with(|saver| saver.packed(packed, len))
        {
            return Ok(Self { dtype, shape, elements });
        }
        Self::of(&constant.to_tensor()?.ok_or_else(|| invalid!("expected a constant"))?)
    }

    fn restore(self) -> Result<Fact> {
        let Self { dtype, shape, elements } = self;
        Restorer::with(|from| match elements {
            Elements::Weights { offset } => from.plain(dtype, &shape, offset).map(Fact::from),
            Elements::Spare { offset } => from.spare(dtype, &shape, offset),
            Elements::Strings { list } => {
                ensure!(dtype == DType::Str, "expected elements of {dtype}, found strings");
                Tensor::from_strings(&shape, list).map(Fact::from)
            }
        })
    }
}

/// Its number among the nested parts.
impl Record<Graph> for usize {
    fn of(graph: &Graph) -> Result<Self> {
        Saver::nest(&GraphRecord::of(graph)?)
    }

    fn restore(self) -> Result<Graph> {
        match Restorer::nested(self)? {
            Part::Graph(graph) => Ok(graph),
            Part::Body(_) => Err(invalid!("nested part {self} is not a graph")),
        }
    }
}

/// The graph that a nested part describes.
pub fn read_graph(text: &str) -> Result<Graph> {
    catch(|| serde_json::from_str::<GraphRecord>(text))?.build()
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
