//! Stored programs: the same bits when they come back, and no trust in what does.

use std::sync::Arc;

use odla_kernels::Isa;
use odla_rs::backend::{Options, Precision};
use odla_rs::engine::{Program, Workspace};
use odla_rs::error::{ErrorKind, Result};
use odla_rs::formats::executable::{Archive, Image, MAGIC, Saver, Source, seal};
use odla_rs::graph::Graph;
use odla_rs::tensor::Tensor;

use crate::expected::Expected;
use crate::generate::Generator;
use crate::support::{Dice, cpu, run};

pub fn image(program: &Program) -> Vec<u8> {
    let image = Image::new(Saver::default(), program, &(), None).unwrap();
    let mut bytes = vec![0; image.size().unwrap()];
    image.write_bytes(&mut bytes).unwrap();
    bytes
}

pub fn store(graph: &Graph, options: &Options) -> (Program, Vec<u8>) {
    let program = Program::compile(graph.clone(), options).unwrap();
    let bytes = image(&program);
    (program, bytes)
}

pub fn open(bytes: &[u8]) -> Result<Archive<'_>> {
    Archive::open(Source::Borrowed(bytes))
}

pub fn results(program: &Program, inputs: &[Tensor]) -> Result<(Vec<Tensor>, Vec<String>)> {
    run(program, inputs, &mut Workspace::default(), 1)
}

#[test]
fn a_stored_program_has_the_steps_and_the_bits_of_a_fresh_one() {
    for seed in 0..30 {
        let (mut dice, (graph, runs)) = (Dice::new(seed), Generator::new(seed).grow(8));
        let precision = dice.pick(&[Precision::Exact, Precision::F16, Precision::BF16]);
        let options =
            Options { host: cpu(dice.pick(&Isa::available())), precision, ..Options::default() };
        let (fresh, bytes) = store(&graph, &options);
        let loaded = open(&bytes).unwrap().compiled(&options).unwrap().unwrap();
        for inputs in &runs {
            assert_eq!(results(&loaded, inputs), results(&fresh, inputs), "{graph:?}");
        }
    }
}

#[test]
fn another_instruction_set_compiles_it_again() {
    let there = Options { host: cpu(Isa::available()[0]), ..Options::default() };
    let here = Options::default();
    for seed in 100..112 {
        let (graph, runs) = Generator::new(seed).grow(8);
        let (_, bytes) = store(&graph, &there);
        let mut archive = open(&bytes).unwrap();
        assert_eq!(archive.compiled(&here).unwrap().is_ok(), here.host.name() == there.host.name());
        let (found, _) = results(&archive.program(&here).unwrap(), &runs[0]).unwrap();
        Expected::new(&graph, &runs[0]).check(&found, String::new);
    }
}

#[test]
fn every_truncation_and_every_flipped_byte_is_refused() {
    let files = (0..).map(|seed| store(&Generator::new(seed).grow(2).0, &Options::default()).1);
    let is_packed = |bytes: &[u8]| bytes.windows(7).any(|word| word == b"choices");
    let mut bytes = { files }.find(|bytes| bytes.len() < 4000 && is_packed(bytes)).unwrap();
    assert!(open(&bytes).is_ok());
    for at in 0..bytes.len() {
        let cut = open(&bytes[..at]).err().unwrap().to_string();
        assert!(cut.contains("cut short"), "{cut}");
        bytes[at] ^= 1 << (at % 8);
        assert!(open(&bytes).is_err(), "byte {at} of {}", bytes.len());
        bytes[at] ^= 1 << (at % 8);
    }
}

/// A panic fails this test. Kernels assert the lengths of their operands.
#[test]
fn a_changed_number_under_right_checksums_gives_an_error_or_a_program_that_runs() {
    let (options, mut counts) = (Options::default(), [0; 2]);
    for seed in 200..210 {
        let (mut dice, (graph, runs)) = (Dice::new(seed), Generator::new(seed).grow(4));
        let (_, bytes) = store(&graph, &options);
        let text = 128..128 + usize::from_le_bytes(bytes[16..24].try_into().unwrap()) + 512;
        let digits: Vec<usize> =
            text.filter(|&at| bytes.get(at).is_some_and(u8::is_ascii_digit)).collect();
        for _ in 0..30 {
            let mut changed = bytes.clone();
            changed[dice.pick(&digits)] = b'0' + dice.below(10) as u8;
            seal(&mut changed).unwrap();
            let program = open(&changed).and_then(|mut archive| archive.program(&options));
            let ran = program.and_then(|program| results(&program, &runs[0]));
            counts[usize::from(ran.is_ok())] += 1;
        }
    }
    assert!(counts.iter().all(|&count| count > 25), "refused and run: {counts:?}");
}

/// A file with only a description, whose main graph is the last of `nested`.
fn describing(version: u64, nested: &[String]) -> Vec<u8> {
    let (main, nested) = (nested.len() - 1, nested.join(","));
    let text = format!(r#"{{"about":null,"graph":{main},"nested":[{nested}]}}"#);
    let mut bytes = [MAGIC, version.to_le_bytes(), text.len().to_le_bytes()].concat();
    bytes.resize(128, 0);
    bytes.extend(text.bytes());
    bytes.resize(bytes.len().next_multiple_of(128) + 8, 0);
    // Only a file of a known version can be sealed.
    seal(&mut bytes).ok();
    bytes
}

/// A graph with one node, which is `op`.
fn graph_of(op: &str) -> String {
    let input = r#"["x",{"dtype":"float32","shape":[2]}]"#;
    let node = format!(r#"{{"op":{op},"operands":[0],"results":1,"source":"n"}}"#);
    format!(r#"{{"inputs":[{input}],"constants":[],"nodes":[{node}],"outputs":[["y",1]]}}"#)
}

#[test]
fn a_description_that_is_wrong_or_of_a_later_release_is_refused_by_name() {
    let read = |version, nested: &[String]| open(&describing(version, nested))?.graph();
    let good = [graph_of(r#"{"unary":"Abs"}"#)];
    assert!(read(1, &good).is_ok() && read(2, &good).is_ok());
    assert!(read(3, &good).unwrap_err().to_string().contains("version 1 to 2, found 3"));
    let later = read(2, &[graph_of(r#""teleport""#)]).unwrap_err();
    assert!(later.kind() == ErrorKind::UnsupportedOp && later.to_string().contains("teleport"));

    let backward = r#"{"recipe":{"backward":{"forward":"#.repeat(5000) + "0" + &"}}}".repeat(5000);
    let cases = [
        (r#"{"unary":"Warp"}"#, "unknown variant `Warp`"),
        (r#"{"softmax":{"axis":0,"log":true,"base":2}}"#, "unknown field `base`"),
        (r#"{"unary":{"Elu":{"alpha":"1","beta":"2"}}}"#, "unknown field `beta`"),
        (r#"{"softmax":{"axis":0}}"#, "missing field `log`"),
        (r#"{"softmax":{"axis":-1,"log":true}}"#, "integer `-1`"),
        (r#"{"softmax":{"axis":1,"log":true}}"#, "axis 1 is out of range"),
        (r#"{"unary":{"Elu":{"alpha":"one"}}}"#, "invalid float"),
        (r#"{"unary":"Abs","binary":"Add"}"#, "an object with one field"),
        (r#"{"loop":{"body":0,"carried":0}}"#, "nested part 0 is missing or used twice"),
        (&format!(r#"{{"deferred":{backward}}}"#), "recursion limit"),
    ];
    for (op, message) in cases {
        let error = read(2, &[graph_of(op)]).unwrap_err();
        assert!(
            error.kind() == ErrorKind::Invalid && error.to_string().contains(message),
            "{error}"
        );
    }
    let branching = |depth: usize| {
        let leaf = r#"{"inputs":[["",{"dtype":"bool","shape":[]}]],
            "constants":[],"nodes":[],"outputs":[["",0]]}"#;
        let around = |at: usize| {
            let op = format!(r#"{{"if":{{"branches":[{},{}]}}}}"#, 2 * at, 2 * at + 1);
            let node =
                format!(r#""nodes":[{{"op":{op},"operands":[0,0],"results":1,"source":""}}]"#);
            [leaf.into(), leaf.replace(r#""nodes":[]"#, &node)]
        };
        read(2, &[leaf.into()].into_iter().chain((0..depth).flat_map(around)).collect::<Vec<_>>())
    };
    assert!(branching(128).is_ok());
    let error = branching(129).unwrap_err();
    assert!(error.to_string().contains("nest above the limit"), "{error}");
}

#[test]
fn trimming_frees_the_graph_and_keeps_the_plans() {
    for seed in 300..306 {
        let (graph, runs) = Generator::new(seed).grow(6);
        let program = Program::compile(graph, &Options::default()).unwrap();
        let (before, graph) =
            (results(&program, &runs[0]), Arc::downgrade(&program.graph().unwrap()));
        program.trim(false).unwrap();
        assert!(graph.upgrade().is_none() && before.is_ok());
        assert_eq!(results(&program, &runs[0]), before);
    }
}
