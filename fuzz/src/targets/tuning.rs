//! A tuning cache is read, and a small model is compiled with its winners and run.

use std::ffi::CStr;
use std::fs;

use odla_rs::ffi::*;
use odla_rs::formats::TuningCache;

use crate::MODEL;
use crate::run::{self, ok};

pub fn run(input: &[u8]) {
    if TuningCache::parse(input).is_ok() {
        fs::write("cache", input).expect("a folder of ours");
        run_with(&MODEL, cr#"{"build": {"tuning": {"mode": "use_cache", "cache_file": "cache"}}}"#);
    }
}

/// The cache that tuning a model leaves on this machine.
pub fn derive(model: &[u8]) -> Option<Vec<u8>> {
    run_with(model, cr#"{"build": {"tuning": {"mode": "tune_and_cache", "cache_file": "cache"}}}"#);
    fs::read("cache").ok()
}

fn run_with(model: &[u8], configuration: &CStr) {
    let computation = run::load(model).expect("a model that loads");
    // SAFETY: the text is a C string.
    assert!(ok(unsafe { odlax_Configure(computation.cast(), configuration.as_ptr()) }));
    run::computation(computation);
    ok(odla_DestroyComputation(computation));
}
