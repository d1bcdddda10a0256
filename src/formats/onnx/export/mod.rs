//! Writes a graph of primitives as a standard ONNX model.

mod control;
mod deferred;
mod elementwise;
mod integers;
mod layers;
mod random;
mod training;
mod views;
mod writer;

use std::collections::{HashMap, HashSet};
use std::path::Path;

use prost::Message;
use writer::Writer;

use super::{external_data, proto};
use crate::error::{Result, ensure, error};
use crate::formats::file::{self, claims};
use crate::graph::onnx::unsupported;
use crate::graph::primitive::{Binary, Pool, Pooling, Unary};
use crate::graph::{Fact, Graph, Node, Op, Port, Value};
use crate::ops::Training;
use crate::passes::{RunMode, knows_training, unfold, unfold_byte_convolutions};
use crate::tensor::{DType, Tensor, try_with_capacity};

/// The most bytes that readers of protocol buffers accept.
const MAX_MESSAGE: usize = i32::MAX as usize;

/// Writes `graph` to `path`. If it is too large for one file, its weights go to `<path>.data`.
pub fn store_file(graph: &Graph, path: &Path) -> Result<()> {
    claims::write(path, "the saved model")?;
    let mut model = model(graph)?;
    if model.encoded_len() <= MAX_MESSAGE {
        return file::replace(path, [&encode(&model)?[..]]);
    }
    let name = path.file_name().and_then(|name| name.to_str());
    let name = name.ok_or_else(|| error!(Invalid, "the name of {path:?} is not UTF-8"))?;
    let location = format!("{name}.data");
    let weights = move_weights_out(&mut model, &location);
    external_data::store(path, &encode(&model)?, &location, weights.iter().map(Tensor::bytes))
}

fn encode(model: &proto::Model) -> Result<Vec<u8>> {
    let mut bytes = try_with_capacity(model.encoded_len())?;
    model.encode_raw(&mut bytes);
    Ok(bytes)
}

/// Fills `buffer` with the model of `graph`.
///
/// The caller cannot be told a length, so a description of spaces takes up what is left over.
pub fn store_bytes(graph: &Graph, mut buffer: &mut [u8]) -> Result<()> {
    const DESCRIPTION: u8 = (proto::DOC_STRING as u8) << 3 | 2;
    let model = model(graph)?;
    let (needed, found) = (model.encoded_len() + 6, buffer.len());
    ensure!(needed <= found, "the model needs {needed} bytes, found a buffer of {found}");
    ensure!(
        found <= MAX_MESSAGE,
        "a model in memory has at most {MAX_MESSAGE} bytes, found {found}"
    );
    model.encode_raw(&mut buffer);
    // The length is a varint of five bytes, however small it is.
    let length = [0, 7, 14, 21, 28].map(|shift| ((found - needed) >> shift) as u8 | 0x80);
    buffer.fill(b' ');
    buffer[0] = DESCRIPTION;
    buffer[1..6].copy_from_slice(&length);
    buffer[5] &= 0x7f;
    Ok(())
}

/// Takes the large tensors, which the model then expects one after another at `location`.
fn move_weights_out(model: &mut proto::Model, location: &str) -> Vec<Tensor> {
    // Shape inference reads small tensors, and cannot if they are external.
    const KEPT: usize = 1024;
    let (mut moved, mut offset) = (Vec::new(), 0);
    for proto in model.graph.iter_mut().flat_map(|graph| &mut graph.initializers) {
        let Some(tensor) = proto.elements.take_if(|t| t.bytes().len() > KEPT) else { continue };
        let length = tensor.bytes().len();
        let entries = [
            ("location", location.into()),
            ("offset", offset.to_string()),
            ("length", length.to_string()),
        ];
        proto.fields.external_data =
            entries.map(|(key, value)| proto::Entry { key: key.into(), value }).into();
        proto.fields.is_external = true;
        moved.push(tensor);
        offset += length;
    }
    moved
}

fn model(graph: &Graph) -> Result<proto::Model> {
    let entry = |(key, value): (&str, &str)| proto::Entry { key: key.into(), value: value.into() };
    let metadata = graph.annotations.metadata.pairs.iter().map(entry).collect();
    Ok(proto::Model { metadata, ..plain_model(graph)? })
}

fn plain_model(graph: &Graph) -> Result<proto::Model> {
    if !knows_training(graph) {
        return model_with(graph, graph);
    }
    if Training::variables(graph).next().is_none() {
        let inference = RunMode::Inference.of(graph)?;
        return model_with(&inference, &inference);
    }
    // The updates are written, but are no outputs of the model.
    let mut whole = graph.clone();
    Training::seal(&mut whole)?;
    let (mut shown, own) =
        (whole.clone(), whole.outputs().len() - Training::sealed_updates(&whole));
    shown.take_outputs().into_iter().take(own).for_each(|port| shown.output(port.name, port.value));
    let mut model = model_with(&shown, &whole)?;
    training::define(&mut model);
    Ok(model)
}

/// The model with the ports of `graph` and the nodes of `whole`, which may have more outputs.
fn model_with(graph: &Graph, whole: &Graph) -> Result<proto::Model> {
    let [inputs, outputs] = port_names(graph);
    let mut writer = Writer::avoiding(inputs.iter().chain(&outputs));
    let results = write_graph(&mut writer, whole, &inputs)?;
    let describe = |ports: &[Port], names: &[String]| {
        ports.iter().zip(names).map(|(port, name)| writer::info(name, &graph[port.value])).collect()
    };
    for (result, name) in results.iter().zip(&outputs).filter(|(result, name)| result != name) {
        writer.alias(result, name);
    }
    Ok(writer.finish(describe(graph.inputs(), &inputs), describe(graph.outputs(), &outputs)))
}

/// The names of the inputs and the outputs. Those that are missing or taken get a number.
fn port_names(graph: &Graph) -> [Vec<String>; 2] {
    let ports = graph.inputs().iter().chain(graph.outputs());
    let given: HashSet<&str> = ports.map(|port| &*port.name).collect();
    let mut taken: HashMap<String, (Value, &str)> = HashMap::new();
    [("input", graph.inputs()), ("output", graph.outputs())].map(|(side, ports)| {
        let name = |(position, port): (usize, &Port)| {
            // An input that is also an output may have one name for both.
            let clashes = |&(value, by): &(Value, &str)| value != port.value || by == side;
            let mut name = port.name.to_string();
            if name.is_empty() || taken.get(&name).is_some_and(clashes) {
                name = format!("{}_{position}", if name.is_empty() { side } else { &name });
                while given.contains(&*name) || taken.contains_key(&name) {
                    name.push('_');
                }
            }
            taken.insert(name.clone(), (port.value, side));
            name
        };
        ports.iter().enumerate().map(name).collect()
    })
}

/// Writes the nodes of `graph`, whose inputs have these names, and gives the names of its outputs.
fn write_graph(w: &mut Writer, graph: &Graph, inputs: &[String]) -> Result<Vec<String>> {
    // In this form they reach the integer kernels again when the model is loaded.
    let graph = &unfold(unfold_byte_convolutions(graph.clone())?, |_, _| true)?;
    let mut names: HashMap<Value, String> =
        graph.inputs().iter().map(|port| port.value).zip(inputs.to_vec()).collect();
    let name = |w: &mut Writer, names: &mut HashMap<Value, String>, value: Value| {
        if let Some(name) = names.get(&value) {
            return Ok(name.clone());
        }
        let tensor =
            graph[value].to_tensor()?.ok_or_else(|| error!(Internal, "{value:?} is not set"))?;
        Ok(names.entry(value).or_insert(w.constant(tensor)).clone())
    };
    let outputs = graph.output_values();
    for node in graph.needed_nodes(&outputs, |_| false) {
        w.begin(node.source.clone())?;
        let inputs =
            node.inputs.iter().map(|&value| name(w, &mut names, value)).collect::<Result<_>>()?;
        let results = write_node(w, graph, node, inputs).map_err(|error| node.blame(error))?;
        names.extend(node.outputs.iter().copied().zip(results));
    }
    outputs.into_iter().map(|value| name(w, &mut names, value)).collect()
}

/// A node as it is being written.
struct Site<'a> {
    /// The names of the operands.
    inputs: Vec<String>,
    /// What the graph knows of the operands, before any is widened.
    facts: Vec<&'a Fact>,
    /// The element type that the data is computed in.
    dtype: DType,
}

impl Site<'_> {
    /// An operand that holds positions or sizes, as int64.
    fn indices(&self, w: &mut Writer, operand: usize) -> String {
        match self.facts[operand].dtype {
            DType::I64 => self.inputs[operand].clone(),
            _ => w.cast(&self.inputs[operand], DType::I64),
        }
    }

    /// The same as a vector.
    fn list(&self, w: &mut Writer, operand: usize) -> String {
        let indices = self.indices(w, operand);
        if self.facts[operand].rank() == 1 { indices } else { w.reshape(&indices, &[-1]) }
    }
}

/// The type in which `op` computes on `dtype`. ONNX, or else ONNX Runtime, lacks many operators for
/// the rarer types.
fn carrier(op: &Op, dtype: DType) -> DType {
    use Unary::{Abs, Clamp, Neg, Not, Sign};
    let real = match op {
        Op::Cast(_) | Op::Sizes(_) | Op::If(_) | Op::Loop(_) | Op::Other(_) => return dtype,
        Op::Reshape(_) | Op::Transpose(_) | Op::Slice(_) | Op::Concat(_) => return dtype,
        Op::Gather(_) | Op::GatherElements(_) | Op::GatherNd(_) => return dtype,
        Op::IntegerMatMul(_) | Op::Deferred(_) => return dtype,
        Op::AtMaxima(_) | Op::Random(_) | Op::Training(_) => return dtype,
        Op::Unary(Not) | Op::Binary(Binary::And | Binary::Or | Binary::Xor)
            if dtype == DType::Bool =>
        {
            return dtype;
        }
        Op::Unary(Unary::Floor | Unary::Ceil | Unary::Round) if dtype.is_integer() => return dtype,
        Op::Unary(unary) => !matches!(unary, Abs | Neg | Sign | Clamp { .. }),
        Op::Pool(pool) if dtype.is_integer() && is_exact_in_f32(pool, dtype) => return DType::F32,
        Op::Pool(pool) => pool.kind != Pooling::Max,
        Op::Normalize(_) | Op::Attention(_) | Op::Range(_) if dtype == DType::F16 => {
            return DType::F32;
        }
        _ => false,
    };
    match dtype {
        DType::BF16 => DType::F32,
        _ if real && !dtype.is_float() => DType::F64,
        DType::Bool | DType::I8 | DType::U8 | DType::I16 | DType::U16 => DType::I32,
        DType::U32 => DType::I64,
        _ => dtype,
    }
}

/// Whether float32 holds every maximum or sum that `pool` can make of integers of type `dtype`.
fn is_exact_in_f32(pool: &Pool, dtype: DType) -> bool {
    let terms = match pool.kind {
        Pooling::Max => 1.0,
        Pooling::Average { .. } => pool.taps.iter().map(|&taps| taps as f64).product(),
    };
    terms.log2() + 8.0 * dtype.size() as f64 <= f32::MANTISSA_DIGITS.into()
}

fn write_node(
    w: &mut Writer,
    graph: &Graph,
    node: &Node,
    mut inputs: Vec<String>,
) -> Result<Vec<String>> {
    let facts: Vec<&Fact> = node.inputs.iter().map(|&value| &graph[value]).collect();
    let conditions = usize::from(matches!(node.op, Op::Select(_)));
    let own = facts.get(conditions).map_or(DType::I64, |data| data.dtype);
    let dtype = carrier(&node.op, own);
    for (input, fact) in inputs.iter_mut().zip(&facts).skip(conditions) {
        if fact.dtype == own && dtype != own {
            *input = w.cast(input, dtype);
        }
    }
    let results = primitive(w, &node.op, &Site { inputs, facts, dtype })?;
    let narrowed =
        |(name, &value): (String, &Value)| match dtype != own && graph[value].dtype == own {
            true => w.cast(&name, own),
            false => name,
        };
    Ok(results.into_iter().zip(&node.outputs).map(narrowed).collect())
}

fn primitive(w: &mut Writer, op: &Op, s: &Site) -> Result<Vec<String>> {
    let x = &s.inputs;
    Ok(vec![match op {
        Op::Unary(unary) => elementwise::unary(w, *unary, &x[0], s.dtype)?,
        Op::Binary(binary) => elementwise::binary(w, *binary, s)?,
        Op::Select(_) => w.op("Where", x),
        Op::Cast(cast) => w.cast(&x[0], cast.to),
        Op::Reshape(reshape) => views::reshape(w, *reshape, s),
        Op::Transpose(transpose) => w.transpose(&x[0], transpose),
        Op::Broadcast(_) => views::broadcast(w, s),
        Op::Slice(slice) => views::slice(w, *slice, s),
        Op::Concat(concat) => w.op_with("Concat", x, [("axis", concat.axis.into())]),
        Op::Pad(pad) => views::pad(w, *pad, s),
        Op::Sizes(sizes) => views::sizes(w, sizes, s),
        Op::Range(_) => views::range(w, s),
        Op::Gather(gather) => views::indexed(w, "Gather", s, vec![("axis", gather.axis.into())]),
        Op::GatherElements(g) => {
            views::indexed(w, "GatherElements", s, vec![("axis", g.axis.into())])
        }
        Op::GatherNd(g) => {
            views::indexed(w, "GatherND", s, vec![("batch_dims", g.batch_rank.into())])
        }
        Op::ScatterElements(scatter) => views::scatter(w, Some(scatter.axis), scatter.combine, s)?,
        Op::ScatterNd(scatter) => views::scatter(w, None, scatter.combine, s)?,
        Op::NonZero(_) => views::non_zero(w, s),
        Op::Reduce(reduce) => layers::reduce(w, reduce, s)?,
        Op::ArgReduce(arg) => layers::arg_reduce(w, *arg, s),
        Op::Cumulative(cumulative) => layers::cumulative(w, *cumulative, s)?,
        Op::TopK(top) => return Ok(layers::top_k(w, *top, s)),
        Op::MatMul(matmul) => layers::matmul(w, *matmul, s),
        Op::IntegerMatMul(_) => layers::integer_matmul(w, s),
        Op::Patches(_)
        | Op::CachedAttention(_)
        | Op::Append(_)
        | Op::BlockMatMul(_)
        | Op::BlockGather(_)
        | Op::ExpertMatMul(_) => return Err(unsupported(op.name())),
        Op::Conv(conv) if s.dtype.is_integer() => integers::conv(w, conv, s)?,
        Op::ConvTranspose(conv) if s.dtype.is_integer() => integers::conv_transpose(w, conv, s)?,
        Op::Pool(pool) if s.dtype.is_integer() => integers::max_pool(w, pool, s)?,
        Op::Conv(conv) => layers::conv(w, conv, s)?,
        Op::ConvTranspose(conv) => layers::conv_transpose(w, conv, s),
        Op::Pool(pool) => layers::pool(w, pool, s)?,
        Op::Softmax(softmax) => layers::softmax(w, *softmax, s),
        Op::Normalize(normalize) => layers::normalize(w, *normalize, s)?,
        Op::Attention(attention) => layers::attention(w, *attention, s)?,
        Op::Recurrent(recurrent) => return control::recurrent(w, recurrent, s),
        Op::If(branch) => return control::branch(w, branch, s),
        Op::Loop(repeat) => return control::repeat(w, repeat, s),
        Op::AtMaxima(op) => training::at_maxima(w, op, s)?,
        Op::Random(op) => random::write(w, op, s),
        Op::Training(op) => training::write(w, op, s)?,
        Op::Other(op) => return op.export(w, x, &s.facts),
        Op::Deferred(deferred) => return deferred::write(w, deferred, s),
    }])
}
