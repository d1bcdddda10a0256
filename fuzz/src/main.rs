//! The fuzz targets, in one program so that the library is linked once. `scripts/fuzz` runs it, and
//! names the folder of the target in `ODLA_FUZZ_TARGET`.

#![no_main]

mod bounds;
mod faults;
mod mutate;
mod run;
mod targets;

use std::fs;
use std::mem::MaybeUninit;
use std::path::PathBuf;
use std::sync::LazyLock;

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};
use odla_rs::ffi::{odla_SetLogLevel, odla_log_level::ODLA_LOG_LEVEL_OFF};
use targets::Target;

/// As `scripts/fuzz` tells libFuzzer.
const MOST_INPUT_BYTES: usize = 1 << 14;

/// The folder of the target, which is named after it.
static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| setting("ODLA_FUZZ_TARGET").into());

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let name = FOLDER.file_name().unwrap_or_default().to_string_lossy();
    Target::named(&name).unwrap_or_else(|| panic!("no target is called {name:?}"))
});

/// A convolution, a product and a few steps between them.
static MODEL: LazyLock<Vec<u8>> =
    LazyLock::new(|| fs::read(FOLDER.join("model.onnx")).expect("the model that seeds.py writes"));

fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: use scripts/fuzz"))
}

fn start() {
    // SAFETY: the level is one of the enum's.
    unsafe { odla_SetLogLevel(MaybeUninit::new(ODLA_LOG_LEVEL_OFF)) };
    if let Some(derive) = TARGET.derive {
        // What is derived belongs to one build on one machine, so each start does it again.
        for model in fs::read_dir(FOLDER.join("models")).expect("models").flatten() {
            if let Some(input) = derive(&fs::read(model.path()).expect("a model")) {
                fs::write(FOLDER.join("corpus").join(model.file_name()), input).expect("a corpus");
            }
        }
    }
    faults::start();
}

fuzz_target!(init: start(), |input: &[u8]| {
    faults::watch(input, || bounds::within(|| (TARGET.run)(input)));
});

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    let random = &mut fastrand::Rng::with_seed(seed.into());
    // Mutations that know the format get far; blind ones test the parser itself.
    let mutate = TARGET.mutate.filter(|_| random.u8(..8) > 0);
    match mutate.and_then(|mutate| mutate(&data[..size], random)) {
        Some(mutated) if mutated.len() <= max_size => {
            data[..mutated.len()].copy_from_slice(&mutated);
            mutated.len()
        }
        _ => fuzzer_mutate(data, size, max_size),
    }
});
