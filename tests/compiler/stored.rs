//! Stored programs: the same bits when they come back, and no trust in what does.

use std::sync::Arc;

use odla_kernels::Isa;
use odla_rs::backend::{Options, Precision};
use odla_rs::engine::{Program, Workspace};
use odla_rs::error::Result;
use odla_rs::formats::executable::{Archive, Image, Json, Saver, Source, seal};
use odla_rs::graph::Graph;
use odla_rs::tensor::Tensor;

use crate::expected::Expected;
use crate::generate::Generator;
use crate::support::{Dice, cpu, run};

fn store(graph: &Graph, options: &Options) -> (Program, Vec<u8>) {
    let program = Program::compile(graph.clone(), options).unwrap();
    let image = Image::new(Saver::default(), &program.graph().unwrap(), &Json::Null, options, None)
        .unwrap();
    let mut bytes = vec![0; image.size().unwrap()];
    image.write_bytes(&mut bytes).unwrap();
    (program, bytes)
}

fn open(bytes: &[u8]) -> Result<Archive<'_>> {
    Archive::open(Source::Borrowed(bytes))
}

fn results(program: &Program, inputs: &[Tensor]) -> Result<(Vec<Tensor>, Vec<String>)> {
    run(program, inputs, &mut Workspace::default(), 1)
}

#[test]
fn a_stored_program_has_the_steps_and_the_bits_of_a_fresh_one() {
    for seed in 0..30 {
        let (mut dice, (graph, runs)) = (Dice::new(seed), Generator::new(seed).grow(8));
        let precision = dice.pick(&[Precision::F32, Precision::F16, Precision::BF16]);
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

#[test]
fn trimming_frees_the_graph_and_keeps_the_plans() {
    for seed in 300..306 {
        let (graph, runs) = Generator::new(seed).grow(6);
        let program = Program::compile(graph, &Options::default()).unwrap();
        let (before, graph) =
            (results(&program, &runs[0]), Arc::downgrade(&program.graph().unwrap()));
        program.trim();
        assert!(graph.upgrade().is_none() && before.is_ok());
        assert_eq!(results(&program, &runs[0]), before);
    }
}
