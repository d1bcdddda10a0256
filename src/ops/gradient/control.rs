//! Gradients of branches and loops. They compute a branch or an iteration again, and then take it
//! back, so the forward pass keeps none of its inner values.

use std::sync::Arc;

use super::views::{flip, pad_axis};
use super::{Gradients, Terms, Whole, no_gradient};
use crate::distinct::distinct;
use crate::error::Result;
use crate::graph::primitive::{Gather, If, Loop};
use crate::graph::{Dim, Graph, Node, Op, Value, ValueType, Values};
use crate::ops::Builder;
use crate::tensor::DType;

/// Adds the nodes of `graph`, but for those to which `known` gives a result.
fn inline(
    b: &mut Builder,
    graph: &Graph,
    arguments: &[Value],
    known: impl Fn(&Op, &[Value]) -> Option<Value>,
) -> Result<Values> {
    if !graph.is_pure() {
        return Err(no_gradient("a branch or loop that may give other results a second time"));
    }
    let add = |b: &mut &mut Graph, node: &Node, inputs: &[Value]| match known(&node.op, inputs) {
        Some(result) => Ok(Values::from_elem(result, 1)),
        None => b.apply_many(node.op.clone(), inputs),
    };
    graph.inline(&mut &mut **b, arguments, add)
}

pub fn branch(b: &mut Builder, op: &If, whole: Whole) -> Result<Terms> {
    let mark = b.mark();
    let [taken, other] = op.branches.each_ref().map(|branch| {
        let results = inline(b, branch, &whole.inputs[1..], |_, _| None)?;
        b.pull(&whole.seeds(&results), whole.wanted, Some(mark))
    });
    let (taken, other) = (taken?, other?);
    let has_gradient = |x: &Value| taken.contains_key(x) || other.contains_key(x);
    let varying = Values::from_vec(distinct(whole.wanted.iter().copied().filter(has_gradient)));
    if varying.is_empty() {
        return Ok(Terms::new());
    }
    let [taken, other] = [taken, other].map(|found| {
        varying.iter().map(|&x| b.or_zeros(found.get(&x).copied(), x)).collect::<Result<Values>>()
    });
    let chosen = b.branch(mark, whole.inputs[0], [&taken?, &other?])?;
    Ok(varying.into_iter().zip(chosen).collect())
}

/// A value that the backward loop carries, and that ends as the gradient of `operand`.
struct Carried {
    operand: Value,
    /// Zeros, if there is none.
    start: Option<Value>,
    current: Value,
    next: Value,
}

/// The body of the backward loop.
#[derive(Default)]
struct Backward {
    carried: Vec<Carried>,
    /// The operands that are read a slice an iteration, with the gradient of that slice.
    scanned: Terms,
}

/// Runs the loop again to record each state, and then takes the iterations back one by one.
pub fn repeat(b: &mut Builder, op: &Loop, whole: Whole) -> Result<Terms> {
    let mut body = Graph::clone(&op.body);
    op.body.inputs()[2..][..op.carried].iter().for_each(|state| body.output("", state.value));
    let recorded = b.apply_many(Loop { body: Arc::new(body), ..*op }, whole.inputs)?;
    let count = b.dim(recorded[recorded.len() - 1], 0)?;
    let mut start = vec![b.size_value(count)?, b.scalar(DType::Bool, true)?];

    let (mark, mut parameters) = (b.mark(), Vec::new());
    for dtype in [DType::I64, DType::Bool] {
        parameters.push(b.placeholder(&ValueType::fixed(dtype, &[]))?);
    }
    let index = b.compute(start[0] - parameters[0] - 1.0, start[0])?;
    let Backward { carried, scanned } =
        take_back(b, op, whole, [index, start[1]], &recorded[whole.gradients.len()..])?;
    let mut results = vec![start[1]];
    for Carried { operand, start: first, current, next } in &carried {
        start.push(b.or_zeros(*first, *operand)?);
        parameters.push(*current);
        results.push(*next);
    }
    results.extend(scanned.iter().map(|&(_, slice)| slice));
    let results = b.repeat(mark, &start, &parameters, &results)?;

    let mut terms: Terms = carried.iter().map(|sum| sum.operand).zip(results.clone()).collect();
    for (&(x, _), &stack) in scanned.iter().zip(&results[carried.len()..]) {
        terms.push((x, unscan(b, x, stack, count)?));
    }
    Ok(terms)
}

/// Takes back the iteration with the number and the condition in `header`.
fn take_back(
    b: &mut Builder,
    op: &Loop,
    whole: Whole,
    header @ [index, _]: [Value; 2],
    histories: &[Value],
) -> Result<Backward> {
    let (firsts, invariants) = whole.inputs[2..].split_at(op.carried);
    let mut states = Vec::new();
    for (&history, &first) in histories.iter().zip(firsts) {
        let state = b.gather(history, index, 0)?;
        states.push(b.reshape(state, &b.dims(first)?)?);
    }
    // Stacking the gradients of slices is far less work than adding each to zeros.
    let varying: Values = invariants.iter().copied().filter(|x| whole.wanted.contains(x)).collect();
    let slices: Terms =
        varying.iter().filter_map(|&x| Some((x, b.gather(x, index, 0).ok()?))).collect();
    let sliced = |op: &Op, inputs: &[Value]| {
        let is_scan = *op == Op::from(Gather { axis: 0 }) && inputs[1] == index;
        slices.iter().find(|(x, _)| is_scan && *x == inputs[0]).map(|&(_, slice)| slice)
    };
    let mark = b.mark();
    let results = inline(b, &op.body, &[&header, &states[..], invariants].concat(), sliced)?;

    let floats: Vec<usize> = (0..op.carried).filter(|&at| b[firsts[at]].dtype.is_float()).collect();
    let mut seeds = Terms::new();
    for &at in &floats {
        seeds.push((results[1 + at], placeholder_like(b, firsts[at])?));
    }
    for (y, stack) in whole.seeds(&results[1..]).into_iter().skip(whole.seeds(firsts).len()) {
        seeds.push((y, b.gather(stack, index, 0)?));
    }
    let targets = floats.iter().map(|&at| states[at]).chain(varying.iter().copied());
    let targets: Vec<Value> = targets.chain(slices.iter().map(|&(_, slice)| slice)).collect();
    let mut found = b.pull(&seeds, &targets, Some(mark))?;

    let mut backward = Backward::default();
    for (&at, &(_, current)) in floats.iter().zip(&seeds) {
        let next = b.or_zeros(found.remove(&states[at]), states[at])?;
        let (operand, start) = (firsts[at], whole.gradients[at]);
        backward.carried.push(Carried { operand, start, current, next });
    }
    backward.add_invariants(b, &varying, &slices, found)?;
    Ok(backward)
}

impl Backward {
    fn add_invariants(
        &mut self,
        b: &mut Builder,
        varying: &[Value],
        slices: &[(Value, Value)],
        mut found: Gradients,
    ) -> Result<()> {
        for &operand in varying {
            if let Some(term) = found.remove(&operand) {
                let current = placeholder_like(b, operand)?;
                self.carried.push(Carried {
                    operand,
                    start: None,
                    current,
                    next: b.add(current, term)?,
                });
            }
        }
        self.scanned
            .extend(slices.iter().filter_map(|(x, slice)| Some((*x, found.remove(slice)?))));
        Ok(())
    }
}

fn placeholder_like(b: &mut Builder, x: Value) -> Result<Value> {
    let ty = b[x].anonymous();
    b.placeholder(&ty)
}

/// The gradient of `x` from those of its first `count` slices, which are stacked last first.
fn unscan(b: &mut Builder, x: Value, stack: Value, count: Dim) -> Result<Value> {
    let dims = b[x].with_dim(0, count).dims;
    let stack = b.reshape(stack, &dims)?;
    let (slices, none) = (flip(b, stack, 0)?, b.ints(&[0])?);
    let [length, count] = [b[x].dims[0], count].map(|size| b.sizes(&[size]));
    let unread = b.sub(length?, count?)?;
    pad_axis(b, slices, 0, [none, unread])
}
