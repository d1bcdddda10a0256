//! Sequences and optionals. Their lengths are settled while the graph is built.

use super::{Importer, Item, Operator, items};
use crate::error::{Result, ensure, invalid};
use crate::formats::onnx::model::{Body, Node, size};
use crate::graph::Value;
use crate::ops::Builder;
use crate::tensor::shape::resolve_index;
use crate::tensor::{DType, try_with_capacity};

pub const OPERATORS: &[Operator] = &[
    items("ConcatFromSequence", concat),
    items("Identity", |_, _, inputs| Ok(inputs.to_vec())),
    items("Optional", |_, _, inputs| Ok(vec![Item::at(inputs, 0).clone()])),
    items("OptionalGetElement", get_element),
    items("OptionalHasElement", has_element),
    items("SequenceAt", at),
    items("SequenceConstruct", construct),
    items("SequenceEmpty", |_, _, _| Ok(vec![Item::Sequence(Vec::new())])),
    items("SequenceErase", erase),
    items("SequenceInsert", insert),
    items("SequenceLength", length),
    items("SequenceMap", map),
    items("SplitToSequence", split),
];

fn get_element(_: &mut Importer, _: &Node, inputs: &[Item]) -> Result<Vec<Item>> {
    match Item::at(inputs, 0) {
        Item::Absent => Err(invalid!("the optional is empty")),
        content => Ok(vec![content.clone()]),
    }
}

fn has_element(importer: &mut Importer, _: &Node, inputs: &[Item]) -> Result<Vec<Item>> {
    let full = !matches!(Item::at(inputs, 0), Item::Absent);
    Ok(vec![importer.builder.scalar(DType::Bool, full)?.into()])
}

/// The first input, which is a sequence.
fn sequence(inputs: &[Item]) -> Result<&[Value]> {
    match Item::at(inputs, 0) {
        Item::Sequence(values) => Ok(values),
        _ => Err(invalid!("the first input must be a sequence")),
    }
}

/// A position that may be left out.
fn position(b: &Builder, item: &Item) -> Result<Option<i64>> {
    match item {
        Item::Absent => Ok(None),
        item => b.known_int(item.tensor()?).map(Some),
    }
}

fn construct(_: &mut Importer, _: &Node, inputs: &[Item]) -> Result<Vec<Item>> {
    Ok(vec![Item::Sequence(inputs.iter().map(Item::tensor).collect::<Result<_>>()?)])
}

fn length(importer: &mut Importer, _: &Node, inputs: &[Item]) -> Result<Vec<Item>> {
    Ok(vec![importer.builder.scalar(DType::I64, sequence(inputs)?.len())?.into()])
}

fn at(importer: &mut Importer, _: &Node, inputs: &[Item]) -> Result<Vec<Item>> {
    let values = sequence(inputs)?;
    let position = importer.builder.known_int(Item::at(inputs, 1).tensor()?)?;
    Ok(vec![values[resolve_index(position, values.len())?].into()])
}

fn insert(importer: &mut Importer, _: &Node, inputs: &[Item]) -> Result<Vec<Item>> {
    let mut values = sequence(inputs)?.to_vec();
    let inside =
        position(importer.builder, Item::at(inputs, 2))?.filter(|&at| at != values.len() as i64);
    let position = inside.map_or(Ok(values.len()), |at| resolve_index(at, values.len()))?;
    values.insert(position, Item::at(inputs, 1).tensor()?);
    Ok(vec![Item::Sequence(values)])
}

fn erase(importer: &mut Importer, _: &Node, inputs: &[Item]) -> Result<Vec<Item>> {
    let mut values = sequence(inputs)?.to_vec();
    let position = position(importer.builder, Item::at(inputs, 1))?.unwrap_or(-1);
    values.remove(resolve_index(position, values.len())?);
    Ok(vec![Item::Sequence(values)])
}

fn concat(importer: &mut Importer, node: &Node, inputs: &[Item]) -> Result<Vec<Item>> {
    let (mut parts, axis) = (sequence(inputs)?.to_vec(), node.required("axis")?);
    if node.flag("new_axis")? {
        for part in &mut parts {
            *part = importer.builder.unsqueeze(*part, &[axis])?;
        }
    }
    Ok(vec![importer.builder.concat(&parts, axis)?.into()])
}

fn split(importer: &mut Importer, node: &Node, inputs: &[Item]) -> Result<Vec<Item>> {
    let (x, axis) = (Item::at(inputs, 0).tensor()?, node.or("axis", 0)?);
    let (b, given) = (&mut *importer.builder, Item::at(inputs, 1).tensor().ok());
    let total = b.shape(x)?[b.axis(x, axis)?];
    let (lengths, keep) = match given {
        Some(list) if b.rank(list)? > 0 => (b.known_ints(list)?, true),
        _ => {
            let chunk = size(given.map_or(Ok(1), |chunk| b.known_int(chunk))?)?;
            ensure!(chunk > 0, "the parts cannot have a length of 0");
            let mut lengths = try_with_capacity(total.div_ceil(chunk))?;
            lengths.extend((0..total).step_by(chunk).map(|at| chunk.min(total - at) as i64));
            // The specification ignores `keepdims` beside a length. But PyTorch's `unbind` gives
            // the length 1, and counts on ONNX Runtime, which drops the axis.
            (lengths, chunk > 1 || node.or("keepdims", true)?)
        }
    };
    let sum = lengths.iter().try_fold(0_usize, |sum, &n| sum.checked_add(n.try_into().ok()?));
    let (count, first) = (lengths.len(), &lengths[..lengths.len().min(8)]);
    ensure!(sum == Some(total), "the {count} lengths from {first:?} on do not add up to {total}");
    let (mut parts, mut end) = (Vec::new(), 0);
    for length in lengths {
        importer.count_node()?;
        end += length;
        let part = importer.builder.slice(x, axis, [end - length, end, 1])?;
        parts.push(if keep { part } else { importer.builder.squeeze(part, &[axis])? });
    }
    Ok(vec![Item::Sequence(parts)])
}

fn map(importer: &mut Importer, node: &Node, inputs: &[Item]) -> Result<Vec<Item>> {
    let (body, expected): (&Body, _) = (node.required("body")?, sequence(inputs)?.len());
    let mut outputs = vec![Vec::new(); body.outputs.len()];
    for position in 0..expected {
        let argument = |input: &Item| match input {
            Item::Sequence(values) if values.len() == expected => Ok(values[position].into()),
            Item::Sequence(values) => {
                Err(invalid!("expected sequences of {expected} tensors, found {}", values.len()))
            }
            shared => Ok(shared.clone()),
        };
        let arguments = inputs.iter().map(argument).collect::<Result<Vec<_>>>()?;
        for (output, result) in outputs.iter_mut().zip(importer.body(body, &arguments)?) {
            output.push(result.tensor()?);
        }
    }
    Ok(outputs.into_iter().map(Item::Sequence).collect())
}
