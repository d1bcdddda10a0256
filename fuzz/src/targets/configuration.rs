//! A configuration is read, and a small model is compiled and run under it.

use std::ffi::CString;
use std::fs;

use odla_rs::ffi::*;

use crate::MODEL;
use crate::run::{self, ok};

/// The library reads this file, in the working directory, whenever `ODLA_CONFIG` names it.
const FILE: &str = "configuration.json";

pub fn run(input: &[u8]) {
    if may_name_another_folder(input) {
        return;
    }
    let computation = match CString::new(input) {
        Ok(text) => run::load(&MODEL).inspect(|&computation| {
            // SAFETY: the text is a C string.
            ok(unsafe { odlax_Configure(computation.cast(), text.as_ptr()) });
        }),
        // UTF-16 has zero bytes, so it can only come from a file.
        Err(_) => from_file(input),
    };
    if let Some(computation) = computation {
        run::computation(computation);
        ok(odla_DestroyComputation(computation));
    }
}

/// Keys name files to write, which must stay in the working directory that `scripts/fuzz` made.
pub fn may_name_another_folder(json: &[u8]) -> bool {
    let narrow: Vec<u8> = json.iter().copied().filter(|&byte| byte != 0).collect();
    narrow.contains(&b'/') || narrow.windows(2).any(|pair| matches!(pair, b".." | b"\\u"))
}

fn from_file(input: &[u8]) -> Option<odla_computation> {
    fs::write(FILE, input).ok()?;
    // SAFETY: between inputs, no other thread runs.
    unsafe { std::env::set_var("ODLA_CONFIG", FILE) };
    let computation = run::load(&MODEL);
    // SAFETY: as above, and loading starts no thread that reads the environment.
    unsafe { std::env::remove_var("ODLA_CONFIG") };
    computation
}
