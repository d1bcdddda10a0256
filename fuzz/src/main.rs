//! The fuzz targets, in one program so that the library is linked once. `scripts/fuzz` runs it, and
//! names the target in `ODLA_FUZZ_TARGET`.

#![no_main]

mod bounds;
mod faults;
mod mutate;
mod run;
mod targets;

use std::sync::LazyLock;

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};
use odla_rs::ffi::{odla_SetLogLevel, odla_log_level::ODLA_LOG_LEVEL_OFF};
use targets::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = setting("ODLA_FUZZ_TARGET");
    let found = TARGETS.iter().find(|target| target.name == name);
    found.unwrap_or_else(|| panic!("no target is called {name:?}"))
});

fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: use scripts/fuzz"))
}

fn start() {
    LazyLock::force(&TARGET);
    faults::start(setting("ODLA_FUZZ_FINDINGS").into());
    // SAFETY: the level is one of the enum's.
    unsafe { odla_SetLogLevel(std::mem::MaybeUninit::new(ODLA_LOG_LEVEL_OFF)) };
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
