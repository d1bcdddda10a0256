//! Post-training quantisation: makes a QDQ graph of a float one, by calibrated ranges.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::pattern::source;
use crate::error::{Result, ensure};
use crate::graph::primitive::{Binary, MatMul, Reduction, Unary};
use crate::graph::{Graph, Node, Op, Value};
use crate::ops::{Builder, Quantization};
use crate::tensor::DType;

/// The least and the greatest number that each id was seen to hold. All are finite.
pub type Ranges = BTreeMap<String, [f32; 2]>;

/// Quantises the operands of each product and convolution that reads constant weights and a value
/// with a range, and those of each sum of two values with ranges. Outputs stay as they are.
pub fn quantize_by_ranges(graph: Graph, by_id: &Ranges) -> Result<Graph> {
    let (ranges, outputs) = (ranges_of_values(&graph, by_id), graph.output_values());
    let has_range = |x: &Value| ranges.contains_key(x) && !outputs.contains(x);
    let mut is_fixed: Vec<_> = graph.values().map(|value| graph[value].is_constant()).collect();
    let (mut snapped, mut layers) = (HashSet::new(), HashMap::new());
    for node in graph.nodes() {
        let is_folded = node.op.is_pure() && node.inputs.iter().all(|x| is_fixed[x.index()]);
        node.outputs.iter().for_each(|result| is_fixed[result.index()] = is_folded);
        let (&[x, other], false) = (&node.inputs[..], is_folded) else { continue };
        let x = match source(&graph, x) {
            Some((Op::Transpose(_), &[before])) if has_range(&before) => before,
            _ => x,
        };
        match output_axis(&graph, node) {
            Some(axis) if has_range(&x) && is_fixed[other.index()] => {
                snapped.insert(x);
                layers.insert(node.outputs[0], axis);
            }
            None if node.op == Binary::Add.into() && node.inputs.iter().all(has_range) => {
                snapped.extend(node.inputs.iter().filter(|_| graph[x].dims == graph[other].dims));
            }
            _ => {}
        }
    }
    let advice = "give the ranges of float32 values that products or convolutions read";
    ensure!(
        !layers.is_empty(),
        "no layer can be quantised by the {} ids of the table: {advice}",
        by_id.len()
    );

    let snap = |builder: &mut Builder, old: Value, new: Value| match snapped.contains(&old) {
        true => snap_value(builder, new, ranges[&old]),
        false => Ok(new),
    };
    let (mut builder, mut inputs) = (Builder::default(), Vec::new());
    for port in graph.inputs() {
        let input = builder.input(port.name.clone(), &graph[port.value])?;
        builder.set_source(port.name.clone());
        inputs.push(snap(&mut builder, port.value, input)?);
    }
    let add = |builder: &mut Builder, node: &Node, inputs: &[Value]| {
        let mut results = match node.outputs.first().and_then(|result| layers.get(result)) {
            Some(&axis) => {
                let weights = snap_weights(builder, inputs[1], axis)?;
                builder.apply_many(node.op.clone(), &[inputs[0], weights])?
            }
            None => builder.apply_many(node.op.clone(), inputs)?,
        };
        for (&old, new) in node.outputs.iter().zip(&mut results) {
            *new = snap(builder, old, *new)?;
        }
        Ok(results)
    };
    graph.replay(builder, &inputs, add).map(Builder::finish)
}

/// An id stands for the last value of its nodes. Moving elements keeps their range.
fn ranges_of_values(graph: &Graph, by_id: &Ranges) -> HashMap<Value, [f32; 2]> {
    let inputs = graph.inputs().iter().map(|port| (&*port.name, port.value));
    let results = graph.nodes().iter().filter_map(|node| match node.outputs[..] {
        [result] => Some((&*node.source, result)),
        _ => None,
    });
    let named: HashMap<&str, Value> = inputs.chain(results).collect();
    let floats = named.into_iter().filter(|&(_, value)| graph[value].dtype == DType::F32);
    let mut ranges: HashMap<_, _> =
        floats.filter_map(|(id, value)| Some((value, *by_id.get(id)?))).collect();
    for node in
        graph.nodes().iter().filter(|node| matches!(node.op, Op::Reshape(_) | Op::Transpose(_)))
    {
        if let Some(&range) = ranges.get(&node.inputs[0]) {
            ranges.entry(node.outputs[0]).or_insert(range);
        }
    }
    ranges
}

/// The axis of a layer's weights that has its outputs.
fn output_axis(graph: &Graph, node: &Node) -> Option<usize> {
    match node.op {
        Op::Conv(_) => Some(0),
        Op::MatMul(MatMul { transposed }) => {
            graph[node.inputs[1]].rank().checked_sub(1 + usize::from(transposed))
        }
        _ => None,
    }
}

/// Unsigned bytes that span the range and 0.
fn snap_value(builder: &mut Builder, x: Value, [least, most]: [f32; 2]) -> Result<Value> {
    let (least, most) = (f64::from(least.min(0.0)), f64::from(most.max(0.0)));
    let step = ((most - least) / 255.0).max(f32::MIN_POSITIVE.into());
    let scale = builder.scalar(DType::F32, step)?;
    let zero_point = Some(builder.scalar(DType::U8, (-least / step).round() as usize)?);
    round_trip(builder, Quantization { scale, zero_point, axis: 0, block: 0 }, x, DType::U8)
}

/// Signed bytes, with a scale for each output.
fn snap_weights(builder: &mut Builder, weights: Value, axis: usize) -> Result<Value> {
    let axis = axis as i64;
    let others: Vec<_> =
        (0..builder[weights].rank() as i64).filter(|&other| other != axis).collect();
    let sizes = builder.apply(Unary::Abs, &[weights])?;
    let largest = builder.reduce(Reduction::Max, sizes, &others, false)?;
    let scale = builder.with_scalar(Binary::Div, largest, 127)?;
    let scale = builder.with_scalar(Binary::Max, scale, f64::from(f32::MIN_POSITIVE))?;
    round_trip(
        builder,
        Quantization { scale, zero_point: None, axis, block: 0 },
        weights,
        DType::I8,
    )
}

fn round_trip(builder: &mut Builder, how: Quantization, x: Value, dtype: DType) -> Result<Value> {
    let bytes = builder.quantize(&how, x, dtype)?;
    builder.dequantize(&how, bytes, DType::F32)
}
