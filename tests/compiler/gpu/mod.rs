//! The GPU's kernels on sizes that reach their tiles, tails and guards, in every precision.
//!
//! They need the device that `ODLA_TEST_DEVICE` names.

mod attention;
mod products;
mod rows;

use odla_rs::backend::{Options, Precision};
use odla_rs::engine::{Program, Workspace};
use odla_rs::error::Result;
use odla_rs::graph::{Graph, Value};
use odla_rs::tensor::Tensor;

use crate::case::Case;
use crate::support::{compile_for_device, compile_for_gpu, run};

impl Case {
    fn input(&mut self, shape: &[usize], open: &[usize]) -> Result<Value> {
        let tensor = self.dice.tensor(shape, 1.0);
        self.given(tensor, open)
    }

    fn constant(&mut self, shape: &[usize]) -> Value {
        let tensor = self.dice.tensor(shape, 1.0);
        self.b.constant(tensor)
    }

    /// Compares the output with the reference evaluator's in each precision, and gives the steps of
    /// the last.
    fn check(self, output: Value) -> Vec<String> {
        let (graph, inputs) = self.finish(output);
        let (expected, mut steps) = (graph.evaluate(&inputs).unwrap(), Vec::new());
        for (precision, limit) in LIMITS {
            let found;
            (found, steps) = run_twice(&program(&graph, precision), &inputs);
            let error = relative_error(&found, &expected[0]);
            assert!(error <= limit, "{precision:?}: {error:e}\n{graph:?}{steps:?}");
        }
        steps
    }
}

/// What the manual allows each precision, over the whole of a result.
const LIMITS: [(Precision, f64); 4] = [
    (Precision::Exact, 1e-6),
    (Precision::High, 2e-5),
    (Precision::BF16, 8e-3),
    (Precision::F16, 1e-3),
];

fn program(graph: &Graph, precision: Precision) -> Program {
    compile_for_gpu(graph, Options { precision, ..Options::default() }).expect("a GPU is named")
}

/// The output and the steps, all of which are on the GPU. A second run must repeat every bit.
fn run_twice(program: &Program, inputs: &[Tensor]) -> (Tensor, Vec<String>) {
    let workspace = &mut Workspace::default();
    let (mut first, steps) = run(program, inputs, workspace, 1).unwrap();
    assert_eq!(first, run(program, inputs, workspace, 1).unwrap().0);
    assert!(steps.iter().all(|step| step.starts_with("cuda ")), "{steps:?}");
    (first.remove(0), steps)
}

fn relative_error(found: &Tensor, expected: &Tensor) -> f64 {
    assert_eq!(found.shape(), expected.shape());
    let pairs = || found.scalars().zip(expected.scalars()).map(|(a, b)| (a.float(), b.float()));
    let errors: f64 = pairs().map(|(a, b)| (a - b).powi(2)).sum();
    (errors / pairs().map(|(_, b)| b * b).sum::<f64>()).sqrt()
}

/// Each element must be within `limit` of its own size, and equal where that is not finite.
fn assert_each_close(found: &Tensor, expected: &Tensor, limit: f64) {
    for (at, (a, b)) in
        found.to_floats().unwrap().into_iter().zip(expected.to_floats().unwrap()).enumerate()
    {
        let is_close = a == b
            || (a.is_nan() && b.is_nan())
            || (b.is_finite() && (a - b).abs() <= limit * b.abs());
        assert!(is_close, "element {at} is {a:e}, not {b:e}");
    }
}

/// `tensor`, with other numbers at some positions.
fn spoilt(tensor: &Tensor, changes: &[(usize, f64)]) -> Tensor {
    let mut numbers = tensor.to_floats().unwrap();
    changes.iter().for_each(|&(at, number)| numbers[at] = number);
    Tensor::from_scalars(tensor.dtype(), tensor.shape(), numbers).unwrap()
}

/// The GPU's output and the reference evaluator's.
fn both(graph: &Graph, inputs: &[Tensor]) -> [Tensor; 2] {
    [run_twice(&compile_for_device(graph), inputs).0, graph.evaluate(inputs).unwrap().remove(0)]
}
