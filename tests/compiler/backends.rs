//! Graphs that are shared between the CPU and a device.

use std::collections::BTreeSet;
use std::sync::Arc;

use odla_rs::backend::Options;
use odla_rs::engine::{Program, Workspace};
use odla_rs::graph::primitive::MatMul;
use odla_rs::graph::{Graph, ValueType};
use odla_rs::tensor::{DType, Tensor};

use crate::expected::Expected;
use crate::generate::Generator;
use crate::pipeline_stages::run_in_stages;
use crate::reference_device::ReferenceDevice;
use crate::support::{Dice, run};

fn compile(graph: &Graph, device: ReferenceDevice) -> Program {
    let options = Options { device: Some(Arc::new(device)), ..Options::default() };
    Program::compile(graph.clone(), &options).unwrap()
}

/// Runs `graph` on each set of inputs in turn. Gives the names of the steps of the last run.
pub fn check(graph: &Graph, runs: &[Vec<Tensor>], seed: u64) -> Vec<String> {
    let program = compile(graph, ReferenceDevice { seed, share: 25 + seed % 3 * 25 });
    let (workspace, mut steps) = (&mut Workspace::default(), Vec::new());
    for inputs in runs {
        let found;
        (found, steps) = run(&program, inputs, workspace, 1).unwrap();
        Expected::new(graph, inputs).check(&found, || format!("{:?}{steps:?}", program.graph()));
    }
    steps
}

#[test]
fn values_cross_the_seam_both_ways_in_any_stage() {
    let crossings = (0..40).map(|seed| {
        let (graph, [inputs, _]) = Generator::new(seed).grow(8);
        let program = compile(&graph, ReferenceDevice { seed, share: 50 });
        let (whole, steps) = run(&program, &inputs, &mut Workspace::default(), 1).unwrap();
        assert_eq!(run_in_stages(&program, &inputs, 5).0, whole);
        let is_device = |name: &String| {
            ["upload", "device", "download"].iter().any(|own| name.starts_with(own))
        };
        steps.chunk_by(|a, b| is_device(a) == is_device(b)).count() - 1
    });
    assert!(crossings.filter(|&count| count >= 3).count() > 20);
}

#[test]
fn the_cpu_neither_widens_nor_packs_for_the_device() {
    for dtype in [DType::F16, DType::F32] {
        let (mut graph, mut dice) = (Graph::default(), Dice::new(0));
        let [x, weights] = [[4, 64], [64, 64]]
            .map(|shape| Tensor::from_fn(dtype, &shape, |_| Ok(dice.number(1.0).into())).unwrap());
        let operands = [graph.input("x", &ValueType::from(&x)).unwrap(), graph.constant(weights)];
        let y = graph.apply(MatMul { transposed: false }, &operands).unwrap();
        graph.output("y", y);
        let program = compile(&graph, ReferenceDevice { seed: 0, share: 100 });
        let (found, steps) =
            run(&program, std::slice::from_ref(&x), &mut Workspace::default(), 1).unwrap();
        assert_eq!(found, graph.evaluate(&[x]).unwrap());
        assert_eq!(
            BTreeSet::from_iter(steps),
            ["device MatMul", "download", "upload"].map(String::from).into()
        );
    }
}
