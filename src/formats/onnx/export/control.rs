//! Writes branches, loops and recurrent layers.

use super::writer::{Setting, Writer, info};
use super::{Site, unsupported, write_graph};
use crate::error::Result;
use crate::graph::primitive::{Cell, If, Loop, Recurrent, Unary};
use crate::graph::{Graph, ValueType};
use crate::tensor::DType;

fn typed_outputs(
    w: &mut Writer,
    graph: &Graph,
    inputs: &[String],
) -> Result<Vec<(String, ValueType)>> {
    let types = graph.outputs().iter().map(|port| graph[port.value].ty.clone());
    Ok(write_graph(w, graph, inputs)?.into_iter().zip(types).collect())
}

/// A single element as one of rank 0.
fn single(w: &mut Writer, x: &str, dtype: DType) -> String {
    let cast = w.cast(x, dtype);
    w.reshape(&cast, &[])
}

pub fn branch(w: &mut Writer, If { branches }: &If, s: &Site) -> Result<Vec<String>> {
    let condition = single(w, &s.inputs[0], DType::Bool);
    let mut graph =
        |at: usize| w.subgraph(Vec::new(), |w| typed_outputs(w, &branches[at], &s.inputs[1..]));
    let settings = [("then_branch", graph(0)?), ("else_branch", graph(1)?)];
    Ok(w.node("If", &[condition], settings, branches[0].outputs().len()))
}

pub fn repeat(w: &mut Writer, Loop { body, carried }: &Loop, s: &Site) -> Result<Vec<String>> {
    let (start, invariant) = s.inputs.split_at(2 + carried);
    let parameters: Vec<String> = start.iter().map(|_| w.name()).collect();
    let ports = parameters.iter().zip(body.inputs());
    let declared = ports.map(|(name, port)| info(name, &body[port.value])).collect();
    let graph = w.subgraph(declared, |w| {
        let mut outputs = typed_outputs(w, body, &[&parameters, invariant].concat())?;
        outputs[0] = (single(w, &outputs[0].0, DType::Bool), ValueType::fixed(DType::Bool, &[]));
        Ok(outputs)
    })?;
    let limits = [single(w, &start[0], DType::I64), single(w, &start[1], DType::Bool)];
    Ok(w.node(
        "Loop",
        &[&limits, &start[2..]].concat(),
        [("body", graph)],
        body.outputs().len() - 1,
    ))
}

pub fn recurrent(w: &mut Writer, layer: &Recurrent, s: &Site) -> Result<Vec<String>> {
    let mut settings = activations(&layer.activations)?;
    settings.push(("direction", if layer.reverse { "reverse" } else { "forward" }.into()));
    settings.push(("hidden_size", s.facts[2].shape()?[1].into()));
    settings.extend(layer.clip.is_finite().then(|| ("clip", layer.clip.into())));
    let (op_type, count, setting) = match layer.cell {
        Cell::Plain => ("RNN", 2, None),
        Cell::Gru { linear_before_reset: flag } => {
            ("GRU", 2, Some(("linear_before_reset", flag.into())))
        }
        Cell::Lstm { coupled } => ("LSTM", 3, Some(("input_forget", coupled.into()))),
    };
    // ONNX has an axis for the direction, and takes the lengths before the states.
    let (operands, lengths) = s.inputs.split_at(layer.fixed_operands());
    let mut inputs = vec![operands[0].clone()];
    inputs.extend(operands[1..].iter().map(|operand| w.with_ints("Unsqueeze", operand, &[0])));
    inputs
        .insert(4, lengths.first().map_or_else(String::new, |lengths| w.cast(lengths, DType::I32)));
    let results = w.node(op_type, &inputs, settings.into_iter().chain(setting), count);
    let squeezed =
        results.iter().zip([1, 0, 0]).map(|(x, axis)| w.with_ints("Squeeze", x, &[axis]));
    let mut results: Vec<String> = squeezed.collect();
    if !lengths.is_empty() {
        // ONNX does not say in which state a sequence of length 0 ends, and runtimes differ.
        let (column, zero) = (w.with_ints("Unsqueeze", &inputs[4], &[1]), w.scalar(DType::I32, 0)?);
        let is_empty = w.op("Equal", &[column, zero]);
        for (last, initial) in results[1..].iter_mut().zip(&operands[4..]) {
            *last = w.op("Where", &[&is_empty, initial, last]);
        }
    }
    Ok(results)
}

fn activations(activations: &[Unary]) -> Result<Vec<Setting<'static>>> {
    let (mut names, mut alphas, mut betas) = (Vec::new(), Vec::new(), Vec::new());
    for &activation in activations {
        let (name, alpha, beta) = match activation {
            Unary::Tanh => ("Tanh", None, None),
            Unary::Sigmoid => ("Sigmoid", None, None),
            Unary::Softsign => ("Softsign", None, None),
            Unary::Softplus => ("Softplus", None, None),
            Unary::Elu { alpha } => ("Elu", Some(alpha), None),
            Unary::LeakyRelu { alpha } => ("LeakyRelu", Some(alpha), None),
            Unary::HardSigmoid { alpha, beta } => ("HardSigmoid", Some(alpha), Some(beta)),
            _ if activation == Unary::RELU => ("Relu", None, None),
            _ => return Err(unsupported(format_args!("a recurrent layer with {activation:?}"))),
        };
        names.push(name);
        alphas.extend(alpha);
        betas.extend(beta);
    }
    let lists = [("activation_alpha", alphas), ("activation_beta", betas)].into_iter();
    let given = lists.filter(|(_, list)| !list.is_empty()).map(|(name, list)| (name, list.into()));
    Ok(given.chain([("activations", names.into())]).collect())
}
