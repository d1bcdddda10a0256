//! Programs whose inputs are made constants after they were compiled.

use odla_kernels::Isa;
use odla_rs::Executable;
use odla_rs::engine::Workspace;
use odla_rs::formats::executable::seal;
use odla_rs::graph::primitive::{Binary, MatMul, Unary};
use odla_rs::graph::{Graph, Node, Value, ValueType};
use odla_rs::tensor::{DType, Tensor};

use crate::expected::Expected;
use crate::generate::Generator;
use crate::support::{Dice, compile, run};

/// Compiles `graph` with an input for each constant that is `chosen`, and then makes those inputs
/// static. Checks the outputs, and gives the names of the steps.
fn check(graph: &Graph, given: &[Tensor], mut chosen: impl FnMut() -> bool) -> Vec<String> {
    let (mut opened, mut statics) = (Graph::default(), vec![None; given.len()]);
    let inputs = graph.inputs().iter().map(|port| opened.input("", &graph[port.value]).unwrap());
    let inputs: Vec<_> = inputs.collect();
    let add = |opened: &mut &mut Graph, node: &Node, operands: &[Value]| {
        let mut operands = operands.to_vec();
        for operand in &mut operands {
            let weights = opened[*operand].constant().filter(|t| t.dtype().is_float()).cloned();
            if let Some(weights) = weights.filter(|_| chosen()) {
                *operand = opened.input("", &(&weights).into())?;
                statics.push(Some(weights));
            }
        }
        opened.apply_many(node.op.clone(), &operands)
    };
    graph.replay(&mut opened, &inputs, add).unwrap();
    let program = compile(&opened, Isa::best()).with_constants(&statics).unwrap();
    // What is passed for the static inputs must not count.
    let zeros = statics.iter().flatten().map(|t| Tensor::zeros(t.dtype(), t.shape()).unwrap());
    let inputs: Vec<_> = given.iter().cloned().chain(zeros).collect();
    let (found, steps) = run(&program, &inputs, &mut Workspace::default(), 1).unwrap();
    Expected::new(graph, given).check(&found, || format!("{opened:?}\n{:?}", program.graph()));
    steps
}

#[test]
fn any_weights_of_a_random_graph_can_be_static() {
    for seed in 0..30 {
        let ((graph, [inputs, _]), mut dice) = (Generator::new(seed).grow(8), Dice::new(seed));
        check(&graph, &inputs, || dice.flip());
    }
}

#[test]
fn static_weights_get_the_steps_of_constant_ones() {
    let (mut graph, mut dice) = (Graph::default(), Dice::new(0));
    let mut y = graph.input("x", &ValueType::fixed(DType::F32, &[4, 16])).unwrap();
    for _ in 0..2 {
        let shapes = [&[16, 16][..], &[16], &[16]];
        let [w, scale, bias] = shapes.map(|shape| graph.constant(dice.tensor(shape, 1.0)));
        y = graph.apply(MatMul { transposed: true }, &[y, w]).unwrap();
        y = graph.apply(Binary::Mul, &[y, scale]).unwrap();
        y = graph.apply(Binary::Add, &[y, bias]).unwrap();
        y = graph.apply(Unary::Sigmoid, &[y]).unwrap();
    }
    graph.output("y", y);
    let x = [dice.tensor(&[4, 16], 1.0)];
    let expected = check(&graph, &x, || false);
    assert_eq!(expected.len(), 2);
    assert_eq!(check(&graph, &x, || true), expected);
}

/// y = w x + bias on two floats, stored while its first argument `w` was static and [2, 3].
const STORED: &[u8] = include_bytes!("../fixtures/version1-statics.odla");

#[test]
fn a_stored_executable_brings_its_static_arguments() {
    let first = Executable::from_bytes(STORED).unwrap();
    for executable in [Executable::from_bytes(&first.to_bytes().unwrap()).unwrap(), first] {
        let names: Vec<_> = executable.inputs().iter().map(|port| port.name()).collect();
        assert_eq!(names, ["x", "bias"]);
        let mut context = executable.context();
        for (name, elements) in [("x", [5.0_f32, 7.0]), ("bias", [100.0, 200.0])] {
            context.bind(name, &odla_rs::Tensor::new(&[2], &elements).unwrap()).unwrap();
        }
        context.run().unwrap();
        assert_eq!(context.output("y").unwrap().as_slice::<f32>().unwrap(), [110.0, 221.0]);
    }
}

#[test]
fn a_stored_static_argument_must_fit_its_port() {
    let text = String::from_utf8_lossy(&STORED[128..]);
    let statics = text.find(r#""statics":[["#).unwrap();
    let cases =
        [("[[", b'7', "no argument has the index 7"), (r#""shape":["#, b'1', "found float32[1]")];
    for (before, digit, message) in cases {
        let mut bytes = STORED.to_vec();
        bytes[128 + statics + text[statics..].find(before).unwrap() + before.len()] = digit;
        seal(&mut bytes).unwrap();
        let error = Executable::from_bytes(&bytes).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}
