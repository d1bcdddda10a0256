//! Running programs: sizes that depend on data, the caller's memory, and what fails.

use std::ptr::NonNull;

use odla_kernels::Isa;
use odla_rs::engine::{Program, Workspace};
use odla_rs::error::{ErrorKind, Result};
use odla_rs::graph::primitive::*;
use odla_rs::graph::stored::Stored;
use odla_rs::graph::{Dim, Graph, Value, ValueType, Values};
use odla_rs::ops::Builder;
use odla_rs::plan::{CallerBuffer, Input, Output};
use odla_rs::tensor::{DType, Tensor};

use crate::support::{Dice, check, compile, compile_for_device, run, whole};

/// A graph of vectors of any length.
fn graph(
    inputs: &[DType],
    build: impl FnOnce(&mut Builder, &[Value]) -> Result<Vec<Value>>,
) -> Graph {
    let mut b = Builder::default();
    let input = |&dtype: &DType| b.input("x", &ValueType::new(dtype, [Dim::UNKNOWN])).unwrap();
    let inputs: Vec<_> = inputs.iter().map(input).collect();
    for output in build(&mut b, &inputs).unwrap() {
        b.output("y", output);
    }
    b.finish()
}

fn vector<T: odla_rs::tensor::Element>(elements: &[T]) -> Tensor {
    Tensor::from_slice(&[elements.len()], elements).unwrap()
}

fn outputs(graph: &Graph, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let program = compile_for_device(graph);
    run(&program, inputs, &mut Workspace::default(), 1).map(|(outputs, _)| outputs)
}

#[test]
fn shapes_may_depend_on_data() {
    let graph = graph(&[DType::F32, DType::I64], |b, x| {
        let positive = b.apply(Unary::RELU, &[x[0]])?;
        let places = b.apply(NonZero, &[positive])?;
        let kept = b.gather(x[0], places, 0)?;
        let k = b.reduce(Reduction::Min, x[1], &[0], false)?;
        let best = b.apply_many(TopK { axis: 1, greatest: true }, &[kept, k])?;
        Ok(vec![b.add(best[0], best[0])?])
    });
    let first = vec![vector(&[1.0_f32, -2.0, 3.0, 2.0]), vector(&[5_i64, 2])];
    assert_eq!(
        outputs(&graph, &first).unwrap(),
        [Tensor::from_slice(&[1, 2], &[6.0_f32, 4.0]).unwrap()]
    );
    let other_k = vec![first[0].clone(), vector(&[5_i64, 1])];
    let none = vec![vector(&[-1.0_f32]), vector(&[0_i64])];
    check(&graph, &[first.clone(), other_k, none, first]);
    assert_eq!(graph.outputs_sized_by_data(), [true]);
}

#[test]
fn a_loop_carries_and_stacks_values() {
    let graph = graph(&[DType::F32], |b, x| {
        let start = [b.scalar(DType::I64, 3)?, b.scalar(DType::Bool, true)?, x[0]];
        let mark = b.mark();
        let types = start.map(|like| b[like].ty.clone());
        let parameters = types.iter().map(|ty| b.placeholder(ty)).collect::<Result<Vec<_>>>()?;
        let sum = b.add(parameters[2], x[0])?;
        Ok(b.repeat(mark, &start, &parameters, &[parameters[1], sum, parameters[0]])?.to_vec())
    });
    let found = outputs(&graph, &[vector(&[1.0_f32, 2.0])]).unwrap();
    assert_eq!(found, [vector(&[4.0_f32, 8.0]), vector(&[0_i64, 1, 2])]);
}

#[derive(serde::Serialize, serde::Deserialize)]
struct Unsqueeze;

impl Stored for Unsqueeze {
    const TAG: &str = "unsqueeze";
}

impl Recipe for Unsqueeze {
    fn build(&self, graph: Graph, x: &[Value]) -> Result<Graph> {
        Builder::complete(graph, |b| {
            let axes = b.known_ints(x[1])?;
            Ok(Values::from_elem(b.unsqueeze(x[0], &axes)?, 1))
        })
    }
}

#[test]
fn a_deferred_operator_is_built_for_each_value_of_its_operand() {
    let graph = graph(&[DType::F32, DType::I64], |b, x| {
        let results = vec![ValueType::unranked(DType::F32)];
        Ok(b.defer(x, |operand| operand == 1, results, Unsqueeze)?.to_vec())
    });
    let inputs = |axes: &[i64]| vec![vector(&[1.0_f32, 2.0]), vector(axes)];
    assert_eq!(outputs(&graph, &inputs(&[0, 2])).unwrap()[0].shape(), [1, 2, 1]);
    check(&graph, &[inputs(&[0]), inputs(&[1]), inputs(&[0, 1]), inputs(&[0])]);
}

fn run_in_place(program: &Program, inputs: &[Input], outputs: &[Output]) -> Result<bool> {
    let mut workspace = Workspace::default();
    let operands = workspace.operands();
    (*operands.0, *operands.1) = (inputs.to_vec(), outputs.to_vec());
    program.run(&mut workspace, whole(1), &mut ())
}

#[test]
fn outputs_may_lie_over_inputs() {
    let graph =
        graph(&[DType::F32; 2], |b, x| Ok(vec![b.slice(x[1], 0, [-1, i64::MIN, -1])?, x[0]]));
    let (mut first, mut second) = ([1.0_f32, 2.0, 3.0], [4.0_f32, 5.0, 6.0]);
    // SAFETY: both arrays outlive the run, and hold the three elements that it reads and writes.
    let buffers = [&mut first, &mut second]
        .map(|array| unsafe { CallerBuffer::new(NonNull::from(array).cast()) });
    let inputs = buffers.map(|buffer| Input::Caller { shape: [3][..].into(), buffer });
    let outputs = buffers.map(|buffer| Output::Caller { buffer, capacity: 3, location: None });
    let program = compile(&graph, Isa::best());
    run_in_place(&program, &inputs, &outputs).unwrap();
    assert_eq!((first, second), ([6.0, 5.0, 4.0], [1.0, 2.0, 3.0]));
}

#[test]
fn an_output_is_never_written_past_its_capacity() {
    let program = compile(&graph(&[DType::F32], |b, x| Ok(vec![b.add(x[0], x[0])?])), Isa::best());
    let mut memory = [0.0_f32; 3];
    // SAFETY: the array outlives the run.
    let buffer = unsafe { CallerBuffer::new(NonNull::from(&mut memory).cast()) };
    let (input, output) = (
        Input::Owned(vector(&[1.0_f32; 3])),
        Output::Caller { buffer, capacity: 2, location: None },
    );
    let error = run_in_place(&program, &[input], &[output]).unwrap_err();
    assert_eq!(error.to_string(), r#"output "y": the shape [3] overflows a buffer of 2 elements"#);
    assert_eq!(memory, [0.0; 3]);
}

#[test]
fn bad_data_names_its_node_and_spoils_no_later_run() {
    let graph = graph(&[DType::I64; 2], |b, x| {
        b.set_source("lookup");
        let found = b.gather(x[0], x[1], 0)?;
        b.set_source("ratio");
        Ok(vec![b.div(x[0], found)?])
    });
    let (program, workspace) = (compile_for_device(&graph), &mut Workspace::default());
    let mut attempt = |indices: &[i64]| {
        run(&program, &[vector(&[0_i64, 6]), vector(indices)], workspace, 1).map(|run| run.0)
    };
    let cases: [(&[i64], &str); 3] = [
        (&[2], r#"node "lookup": index 2 is out of range for a dimension of size 2"#),
        (&[0], r#"node "ratio": integer division of 0 by zero"#),
        (&[1, 1, 1], r#"node "ratio": the shapes [2] and [3] do not broadcast"#),
    ];
    for (indices, message) in cases {
        let error = attempt(indices).unwrap_err();
        assert!(
            error.kind() == ErrorKind::Invalid && error.to_string().starts_with(message),
            "{error}"
        );
        assert_eq!(attempt(&[-1]).unwrap(), [vector(&[0_i64, 1])]);
    }
}

#[test]
fn a_result_too_large_for_memory_is_refused() {
    let graph = graph(&[DType::F32, DType::I64], |b, x| {
        let sizes = b.reshape(x[1], &[Dim::int(2)])?;
        Ok(vec![b.apply(Broadcast, &[x[0], sizes])?])
    });
    for size in [1_i64 << 24, 1 << 40, i64::MAX] {
        let error = outputs(&graph, &[vector(&[1.0_f32]), vector(&[size; 2])]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{error}");
    }
}

#[test]
fn the_arena_holds_only_what_is_alive() {
    let graph = graph(&[DType::F32], |b, x| {
        Ok(vec![(0..20).try_fold(x[0], |y, _| b.softmax(y, 0, false))?])
    });
    let (program, workspace) = (compile(&graph, Isa::best()), &mut Workspace::default());
    run(&program, &[Dice::new(0).tensor(&[1024], 1.0)], workspace, 1).unwrap();
    assert_eq!(workspace.arena_size(), 2 * 1024 * size_of::<f32>());
}
