//! The results of the reference evaluator, with a bound on the error of each element.
//!
//! The bound is how far the element moves when every node's operands and results are disturbed by
//! some thousand roundings. So it follows from the values that the element really depends on, and a
//! huge value or a NaN elsewhere does not widen it.

use std::cell::OnceCell;
use std::collections::HashMap;

use odla_rs::graph::primitive::Unary;
use odla_rs::graph::{Graph, Op, Value};
use odla_rs::tensor::Tensor;

use crate::support::Dice;

/// Disturbances, each of which is tried with both signs.
const TRIALS: u64 = 3;

pub struct Expected {
    graph: Graph,
    inputs: Vec<Tensor>,
    pub outputs: Vec<Tensor>,
    /// The outputs of each disturbed evaluation.
    trials: OnceCell<Vec<Vec<Tensor>>>,
}

impl Expected {
    pub fn new(graph: &Graph, inputs: &[Tensor]) -> Self {
        let outputs = graph.evaluate(inputs).unwrap();
        Self { graph: graph.clone(), inputs: inputs.to_vec(), outputs, trials: OnceCell::new() }
    }

    /// Panics unless `found` could be all the outputs. `context` is only called then.
    pub fn check(&self, found: &[Tensor], context: impl Fn() -> String) {
        assert_eq!(found.len(), self.outputs.len());
        found
            .iter()
            .enumerate()
            .for_each(|(output, found)| self.check_one(output, found, &context));
    }

    pub fn check_one(&self, output: usize, found: &Tensor, context: impl Fn() -> String) {
        let (expected, graph) = (&self.outputs[output], &self.graph);
        assert_eq!(
            (found.dtype(), found.shape()),
            (expected.dtype(), expected.shape()),
            "{graph:?}"
        );
        if !expected.dtype().is_float() {
            return assert_eq!(found, expected, "output {output}\n{graph:?}{}", context());
        }
        for (at, (found, expected)) in found.scalars().zip(expected.scalars()).enumerate() {
            let (found, expected) = (found.float(), expected.float());
            let bound = || {
                self.trials()
                    .iter()
                    .map(|trial| distance(trial[output].get(at).float(), expected))
                    .fold(0.0, f64::max)
            };
            assert!(
                distance(found, expected) == 0.0 || distance(found, expected) <= bound(),
                "element {at} of output {output} is {found:e}, not {expected:e} ± {:e}\n{graph:?}{}",
                bound(),
                context()
            );
        }
    }

    fn trials(&self) -> &[Vec<Tensor>] {
        let both = |seed| [1.0, -1.0].map(|sign| self.disturbed(&mut Dice::new(seed), sign));
        self.trials.get_or_init(|| (0..TRIALS).flat_map(both).collect())
    }

    fn disturbed(&self, dice: &mut Dice, sign: f64) -> Vec<Tensor> {
        let Self { graph, inputs, .. } = self;
        let ports = graph.inputs().iter().map(|port| port.value);
        let mut known: HashMap<Value, Tensor> = ports.zip(inputs.iter().cloned()).collect();
        let read =
            |known: &HashMap<_, Tensor>, x| known.get(&x).or(graph[x].constant()).unwrap().clone();
        let outputs = graph.output_values();
        for node in graph.needed_nodes(&outputs, |_| false) {
            let operands: Vec<_> =
                node.inputs.iter().map(|&x| disturb(&read(&known, x), dice, sign, 0.0)).collect();
            let operands = if is_product(&node.op) && sign < 0.0 {
                operands.iter().map(flush).collect()
            } else {
                operands
            };
            let results = node.op.evaluate(&operands.iter().collect::<Vec<_>>()).unwrap();
            let results = results.iter().map(|y| disturb(y, dice, sign, absolute_error(&node.op)));
            known.extend(node.outputs.iter().copied().zip(results));
        }
        outputs.into_iter().map(|y| read(&known, y)).collect()
    }
}

/// Whether denormals may be zero in its sums.
fn is_product(op: &Op) -> bool {
    matches!(op, Op::MatMul(_) | Op::Conv(_) | Op::ConvTranspose(_) | Op::Recurrent(_))
}

fn flush(x: &Tensor) -> Tensor {
    let flushed =
        x.scalars().map(|x| if (x.float() as f32).is_subnormal() { 0.0.into() } else { x });
    Tensor::from_scalars(x.dtype(), x.shape(), flushed).unwrap()
}

/// What docs/kernels.md allows a result beyond its relative error.
fn absolute_error(op: &Op) -> f64 {
    match op {
        Op::Unary(Unary::Gelu | Unary::GeluTanh | Unary::Silu | Unary::Sigmoid) | Op::If(_) => 1e-5,
        _ if is_product(op) => 1e-35,
        _ => 1e-44,
    }
}

fn disturb(x: &Tensor, dice: &mut Dice, sign: f64, absolute: f64) -> Tensor {
    if !x.dtype().is_float() {
        return x.clone();
    }
    let relative = if x.dtype().size() == 2 { 2e-2 } else { 2e-4 };
    let moved = x.scalars().map(|x| {
        let shift = sign * dice.pick(&[-1.0, 1.0]) * (0.75 + dice.number(0.25));
        x.float() * (1.0 + relative * shift) + absolute * shift * x.float().signum()
    });
    Tensor::from_scalars(x.dtype(), x.shape(), moved).unwrap()
}

/// Infinite between a NaN and anything else.
fn distance(a: f64, b: f64) -> f64 {
    match (a - b).abs() {
        _ if a == b || (a.is_nan() && b.is_nan()) => 0.0,
        distance if distance.is_nan() => f64::INFINITY,
        distance => distance,
    }
}
