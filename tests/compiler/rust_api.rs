//! The Rust API, with nothing but what the crate's root exports.

use std::sync::mpsc;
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

#[test]
fn strings_are_read_as_they_were_written() -> Result<()> {
    let words = ["", "né", "a\0b", ""];
    let tensor = Tensor::from_strs(&[2, 2], &words)?;
    assert_eq!(Vec::from_iter(tensor.strs()), words);
    assert_eq!(tensor.strings(), words);
    assert_eq!(tensor, Tensor::from_strings(&[2, 2], words.map(String::from).into())?);
    assert_ne!(tensor, Tensor::from_strs(&[2, 2], &["", "né\0a", "b", ""])?);
    assert_refused(Tensor::from_strs(&[3], &words), "needs 3 strings, found 4");
    Ok(())
}

#[test]
fn a_request_reads_and_writes_the_callers_slices() -> Result<()> {
    let (mut context, two, mut room) = (classifier(), images(0, 2), [7.0_f32; 25]);
    let expected = classify(&mut context, &two);
    let bound = classify(&mut context, &images(4, 1));
    let request = context.request().input("image", &[2, 64], two.as_slice::<f32>()?)?;
    request.output("probabilities", &mut room)?.run()?;
    assert_eq!((&room[..20], &room[20..]), (expected.as_slice()?, &[7.0; 5][..]));
    assert_eq!(context.output_shape("probabilities")?, [2, 10]);
    assert_refused(context.output("probabilities"), "own slice");
    // What was lent counts for that request alone, even if it never ran.
    let _abandoned = context.request().output("probabilities", &mut room)?;
    context.run()?;
    assert_eq!((context.output("probabilities")?, &room[..20]), (&bound, expected.as_slice()?));
    Ok(())
}

#[test]
fn slices_that_do_not_fit_are_refused() -> Result<()> {
    let (mut context, pixels, mut room) = (classifier(), [0.0_f32; 64], [7.0_f32; 10]);
    assert_refused(context.request().input("image", &[2, 64], &pixels), "128 elements, found 64");
    assert_refused(context.request().input("image", &[1, 64], &[0_i32; 64]), "found int32[1, 64]");
    assert_refused(context.request().output("probabilities", &mut [0_u8; 40]), "found uint8");
    let request = context.request().input("image", &[1, 64], &pixels)?;
    assert_refused(
        request.output("probabilities", &mut room[..9])?.run(),
        "a buffer of 9 elements",
    );
    assert_eq!(room, [7.0; 10]);
    assert_refused(context.run(), "nothing is bound");
    Ok(())
}

#[test]
fn every_executor_serves_blocking_and_background_runs() -> Result<()> {
    let mut plain = classifier();
    let expected: Vec<_> = (0..6).map(|first| classify(&mut plain, &images(first, 1))).collect();
    let is_close = |found: &Tensor, first: usize| {
        let pairs = found.scalars().zip(expected[first].scalars());
        pairs
            .filter(
                |pair| matches!(pair, (Scalar::Float(a), Scalar::Float(b)) if (a - b).abs() < 1e-5),
            )
            .count()
            == 10
    };
    for (mode, thread) in
        [("sequence", "odla-executor"), ("parallel", "odla-executor"), ("pipeline", "odla-stage-1")]
    {
        let keys = format!(r#"{{"execution_mode": "{mode}", "batches_per_step": 4}}"#);
        let (executable, (sender, done)) = (plain.executable().configured(&keys)?, mpsc::channel());
        for first in 0..expected.len() {
            let (mut context, sender) = (executable.context(), sender.clone());
            context.bind("image", &images(first, 1))?;
            context.submit(move |context, outcome| {
                sender.send((first, context, outcome, thread::current())).unwrap();
            });
        }
        for (first, mut context, outcome, on) in done.iter().take(expected.len()) {
            assert_eq!((outcome, on.name()), (Ok(()), Some(thread)));
            assert!(is_close(context.output("probabilities")?, first));
            assert!(is_close(&classify(&mut context, &images(5 - first, 1)), 5 - first));
        }
    }
    Ok(())
}

#[test]
fn a_background_run_may_own_the_last_of_its_executable_and_its_function_may_panic() {
    let (context, (sender, done)) = (classifier(), mpsc::channel());
    context.executable().context().submit(|_, _| panic!("the caller's own fault"));
    context.submit(move |context, outcome| {
        drop(context);
        sender.send(outcome).unwrap();
    });
    assert_refused(done.recv().unwrap(), "nothing is bound");
}

#[test]
fn keys_that_cannot_count_are_refused() {
    let mut computation = Computation::from_bytes(MODEL).unwrap();
    assert_refused(computation.configure(r#"{"extensions": ["a.so"]}"#), "unsafe");
    assert_refused(
        computation.compile().unwrap().configured(r#"{"threads": 1}"#),
        "\"threads\" cannot",
    );
}

#[test]
fn a_state_is_kept_read_cut_back_and_reset() -> Result<()> {
    const JOIN: &[u8] = include_bytes!("../fixtures/join.onnx");
    let mut context = Computation::from_bytes(JOIN)?.compile()?.context();
    context.bind("past", &Tensor::new(&[1], &[9.0_f32])?)?;
    context.keep_state("present", "past")?;
    let mut states = Vec::new();
    for step in 0..5_u8 {
        match step {
            2 => context.truncate_state(2)?,
            4 => context.reset_state(),
            _ => {}
        }
        context.bind("new", &Tensor::new(&[1], &[f32::from(step)])?)?;
        context.run()?;
        states.push(context.state("past")?);
    }
    let expected: [&[f32]; 5] =
        [&[9., 0.], &[9., 0., 1.], &[9., 0., 2.], &[9., 0., 2., 3.], &[9., 4.]];
    for (state, expected) in states.iter().zip(expected) {
        assert_eq!(state.as_slice::<f32>()?, expected);
    }
    Ok(())
}
