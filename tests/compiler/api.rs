//! The Rust API, with nothing but what the crate's root exports.

use std::thread;

use odla_rs::{Computation, Context, ElementType, ErrorKind, Result, Scalar, Tensor, cpu};

const MODEL: &[u8] = include_bytes!("../../examples/digits/digits.onnx");

fn classifier() -> Context {
    Computation::from_bytes(MODEL).and_then(Computation::compile).unwrap().context()
}

/// Images that differ from row to row, starting with the one numbered `first`.
fn images(first: usize, count: usize) -> Tensor {
    let pixel = |at: &[usize]| ((first + at[0] + 1) * at[1] % 17) as f64 / 16.0;
    Tensor::from_fn(ElementType::F32, &[count, 64], pixel).unwrap()
}

fn classify(context: &mut Context, images: &Tensor) -> Tensor {
    context.bind("image", images).unwrap();
    context.run().unwrap();
    context.output("probabilities").unwrap().clone()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>, message: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains(message), "{error:?}");
}

#[test]
fn results_are_kept_while_the_context_runs_on() {
    let mut context = classifier();
    let results = [0, 1].map(|first| classify(&mut context, &images(first, 1)));
    let both = classify(&mut context, &images(0, 2));
    assert_ne!(results[0], results[1]);
    let singly = results.iter().flat_map(|result| result.as_slice::<f32>().unwrap());
    assert_eq!(both.shape(), [2, 10]);
    assert!(singly.zip(both.as_slice::<f32>().unwrap()).all(|(a, b)| (a - b).abs() < 1e-5));
}

#[test]
fn contexts_run_side_by_side() {
    let mut context = classifier();
    let expected = classify(&mut context, &images(3, 5));
    let others = [(); 3].map(|()| {
        let mut context = context.executable().context();
        thread::spawn(move || classify(&mut context, &images(3, 5)))
    });
    drop(context);
    others.into_iter().for_each(|other| assert_eq!(other.join().unwrap(), expected));
}

#[test]
fn mistakes_show_both_sides_and_lose_nothing() {
    let mut context = classifier();
    assert_refused(context.run(), "\"image\": nothing is bound");
    assert_refused(context.output("probabilities"), "has not run");
    let expected = classify(&mut context, &images(0, 1));
    assert_refused(context.bind("x", &expected), "\"x\": the model has [\"image\" float32[?, 64]]");
    assert_refused(context.bind("image", &expected), "[?, 64], found float32[1, 10]");
    assert_refused(expected.as_slice::<i32>(), "expected int32 elements, found float32");
    assert_refused(Tensor::new(&[2], &[1_u8]), "needs 2 bytes, found 1");
    assert_refused(cpu::set_threads(0), "found 0");
    context.run().unwrap();
    assert_eq!(context.output("probabilities").unwrap(), &expected);
    assert_eq!(Computation::load("absent.onnx").unwrap_err().kind(), ErrorKind::FileNotFound);
}

#[test]
fn the_configuration_reaches_the_executable() {
    let mut computation = Computation::from_bytes(MODEL).unwrap();
    assert_eq!(computation.inputs()[0].ty().shape(), Some(vec![None, Some(64)]));
    assert_refused(computation.configure(r#"{"threads": "many"}"#), "\"threads\"");
    computation.configure(r#"{"threads": 1}"#).unwrap();
    assert_eq!(computation.compile().unwrap().threads(), 1);
}

#[test]
fn elements_are_read_as_they_were_written() {
    let flags = Tensor::new(&[2], &[true, false]).unwrap();
    assert_eq!(flags.as_slice::<bool>().unwrap(), [true, false]);
    let half = Tensor::from_fn(ElementType::F16, &[], |_| 1.5).unwrap();
    assert_eq!(half.bytes(), 0x3e00_u16.to_ne_bytes());
    assert!(half.scalars().eq([Scalar::Float(1.5)]));
    assert!(Tensor::new::<i64>(&[0, 3], &[]).unwrap().as_slice::<i64>().unwrap().is_empty());
}
