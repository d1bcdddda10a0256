//! Branches and loops.

use super::{Importer, Item, Operator, items};
use crate::error::{ErrorKind, Result, ensure, error, invalid};
use crate::formats::onnx::model::{Body, Node};
use crate::graph::{Dim, Value, Values};
use crate::ops::Builder;
use crate::tensor::{DType, Tensor};

pub const OPERATORS: &[Operator] =
    &[items("If", branch), items("Loop", repeat), items("Scan", scan)];

fn tensors(items: &[Item]) -> Result<Values> {
    items.iter().map(Item::tensor).collect()
}

fn to_items(values: &[Value]) -> Vec<Item> {
    values.iter().copied().map(Item::from).collect()
}

fn holds(b: &Builder, condition: Value) -> Result<bool> {
    b[condition].expect(|dtype| dtype == DType::Bool, "a condition that is a bool")?;
    Ok(b.known_single(condition, "the condition")?.is_true())
}

fn branch(importer: &mut Importer, node: &Node, inputs: &[Item]) -> Result<Vec<Item>> {
    let condition = Item::at(inputs, 0).tensor()?;
    let branches: [&Body; 2] = [node.required("then_branch")?, node.required("else_branch")?];
    if importer.builder[condition].is_constant() {
        return importer.body(branches[usize::from(!holds(importer.builder, condition)?)], &[]);
    }
    let mark = importer.builder.mark();
    let cause = match branches.map(|branch| importer.body(branch, &[])) {
        [Ok(taken), Ok(other)] if Item::same_forms(&taken, &other) => {
            let flat = |items: &[Item]| items.iter().flat_map(Item::values).copied().collect();
            let results: [Values; 2] = [flat(&taken), flat(&other)];
            let chosen = importer.builder.branch(mark, condition, [&results[0], &results[1]])?;
            let mut chosen = chosen.into_iter();
            return Ok(taken.iter().map(|item| item.refilled(&mut chosen)).collect());
        }
        [Err(error), Err(_)] if error.kind() != ErrorKind::Unresolved => return Err(error),
        // A branch need not make sense for shapes with which it is never taken.
        [Err(error), _] | [_, Err(error)] => error,
        _ => invalid!("the branches give results of different forms"),
    };
    let holds =
        holds(importer.builder, condition).map_err(|e| error!(Unresolved, "{e}: {cause}"))?;
    importer.body(branches[usize::from(!holds)], &[])
}

fn repeat(importer: &mut Importer, node: &Node, inputs: &[Item]) -> Result<Vec<Item>> {
    let body: &Body = node.required("body")?;
    let mut given_or = |position: usize, dtype: DType| match Item::at(inputs, position) {
        Item::Absent => importer.builder.scalar(dtype, i64::MAX),
        item => item.tensor(),
    };
    let limits = [given_or(0, DType::I64)?, given_or(1, DType::Bool)?];
    let carried = inputs.get(2..).unwrap_or_default();
    if let Ok(carried) = tensors(carried) {
        let step = |importer: &mut Importer, parameters: &[Value]| {
            tensors(&iterate(importer, body, to_items(parameters))?)
        };
        match Builder::loop_with(importer, &[&limits, &carried[..]].concat(), &step) {
            Err(error) if error.kind() == ErrorKind::Unresolved => {}
            results => return Ok(to_items(&results?)),
        }
    }
    unrolled(importer, body, limits, carried.to_vec())
}

/// Adds one iteration. Its number and its condition are vectors if the body declares them so.
fn iterate(importer: &mut Importer, body: &Body, mut arguments: Vec<Item>) -> Result<Vec<Item>> {
    for (argument, port) in arguments.iter_mut().zip(&body.inputs).take(2) {
        if port.ty.as_ref().is_ok_and(|ty| ty.ranked && ty.rank() == 1) {
            *argument = importer.builder.reshape(argument.tensor()?, &[Dim::ONE])?.into();
        }
    }
    importer.body(body, &arguments)
}

/// A copy of the body for each iteration, which is how a loop can carry a sequence.
fn unrolled(
    importer: &mut Importer,
    body: &Body,
    [trips, mut condition]: [Value; 2],
    mut carried: Vec<Item>,
) -> Result<Vec<Item>> {
    let stacked = body.outputs.get(1 + carried.len()..);
    let stacked = stacked.ok_or_else(|| invalid!("the body has too few outputs"))?;
    let mut stacks = vec![Vec::new(); stacked.len()];
    for iteration in 0..importer.builder.known_int(trips)? {
        if !holds(importer.builder, condition)? {
            break;
        }
        let counters = [(DType::I64, iteration), (DType::Bool, 1)];
        let [number, holds] = counters.map(|(dtype, n)| importer.builder.scalar(dtype, n));
        let arguments = [&[number?.into(), holds?.into()], &carried[..]].concat();
        let results = iterate(importer, body, arguments)?;
        let (next, items) = results[1..].split_at(carried.len());
        (condition, carried) = (results[0].tensor()?, next.to_vec());
        for (stack, item) in stacks.iter_mut().zip(tensors(items)?) {
            stack.push(importer.builder.unsqueeze(item, &[0])?);
        }
    }
    for (stack, port) in stacks.iter().zip(stacked) {
        carried.push(Item::from(if stack.is_empty() {
            let ty = port.ty.clone()?;
            let sizes = [0].into_iter().chain(ty.dims.iter().map(|dim| dim.known().unwrap_or(0)));
            importer.builder.constant(Tensor::zeros(ty.dtype, &sizes.collect::<Vec<_>>())?)
        } else {
            importer.builder.concat(stack, 0)?
        }));
    }
    Ok(carried)
}

fn scan(importer: &mut Importer, node: &Node, inputs: &[Item]) -> Result<Vec<Item>> {
    if node.opset >= 9 {
        return Ok(to_items(&scan_one(importer, node, &tensors(inputs)?)?));
    }
    // In opset 8, the first input lists lengths, and all others have a batch axis.
    let [Item::Absent, inputs @ ..] = inputs else {
        return Err(error!(UnsupportedOp, "the sequence lengths of opset 8 are not supported"));
    };
    let sample = |importer: &mut Importer, inputs: &[Value]| scan_one(importer, node, inputs);
    Ok(to_items(&Builder::scan(importer, &[], &tensors(inputs)?, &sample)?))
}

fn scan_one(importer: &mut Importer, node: &Node, inputs: &[Value]) -> Result<Values> {
    const BACKWARDS: [i64; 3] = [-1, i64::MIN, -1];
    let (body, count): (&Body, usize) = (node.required("body")?, node.required("num_scan_inputs")?);
    ensure!((1..=inputs.len()).contains(&count), "cannot scan {count} of {} inputs", inputs.len());
    let entry = |name: &str, at: usize| -> Result<i64> {
        Ok(node.or::<&[i64]>(name, &[])?.get(at).copied().unwrap_or(0))
    };
    let directions = if node.opset < 9 { "directions" } else { "scan_input_directions" };
    let (states, mut scanned) = (&inputs[..inputs.len() - count], Values::new());
    for (at, &x) in inputs[states.len()..].iter().enumerate() {
        let b = &mut *importer.builder;
        let x = b.move_axis(x, entry("scan_input_axes", at)?, 0)?;
        scanned.push(if entry(directions, at)? == 0 { x } else { b.slice(x, 0, BACKWARDS)? });
    }
    let mut results = Builder::scan(importer, states, &scanned, &|importer, arguments| {
        tensors(&importer.body(body, &to_items(arguments))?)
    })?;
    for (at, y) in results[states.len()..].iter_mut().enumerate() {
        if entry("scan_output_directions", at)? != 0 {
            *y = importer.builder.slice(*y, 0, BACKWARDS)?;
        }
        *y = importer.builder.move_axis(*y, 0, entry("scan_output_axes", at)?)?;
    }
    Ok(results)
}
