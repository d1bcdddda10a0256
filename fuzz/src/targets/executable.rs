//! A stored executable, with its checksums made right, is loaded, run and stored again.

use std::ptr::null_mut;

use fastrand::Rng;
use odla_rs::ffi::*;
use odla_rs::formats::executable::{MAGIC, seal};
use serde_json::{Value, json};

use super::configuration::may_name_another_folder;
use super::kernel;
use crate::run::{self, given, in_memory, ok};
use crate::{bounds, mutate};

/// The form of the file, as docs/stored-format.md gives it.
const ALIGNMENT: usize = 128;
const SECTIONS: usize = 5;

pub fn run(input: &[u8]) {
    kernel::register();
    let mut file = input.to_vec();
    let _ = seal(&mut file);
    let description = split(&file).and_then(|sections| serde_json::from_slice(&sections[0]).ok());
    let description: Value = description.unwrap_or_default();
    let config = description["about"]["config"].as_str().unwrap_or_default();
    if may_name_another_folder(config.as_bytes()) {
        return;
    }
    let location = in_memory(file.as_ptr(), file.len());
    // SAFETY: the location and the result pointer are ours.
    let load = || given(|out| unsafe { odla_LoadExecutable(location, null_mut(), out) });
    if let Some(loaded) = bounds::untrusted(load) {
        stored(loaded);
        run::executable(loaded);
    }
}

/// The stored executable of a model.
pub fn derive(model: &[u8]) -> Option<Vec<u8>> {
    kernel::register();
    let computation = super::onnx::load(model)?;
    // SAFETY: the text is a C string.
    ok(unsafe { odlax_Configure(computation.cast(), cr#"{"embed_extensions": true}"#.as_ptr()) });
    // SAFETY: the result pointer is ours.
    let compiled = given(|out| unsafe { odla_CompileComputation(computation, null_mut(), out) });
    ok(odla_DestroyComputation(computation));
    let file = stored(compiled?);
    ok(odla_DestroyExecutable(compiled?));
    let mut sections = split(&file?)?;
    embed_library(&mut sections)?;
    Some(join(&sections))
}

/// Gives each kernel an embedded library, as if it had come from one and not from this program.
fn embed_library(sections: &mut [Vec<u8>]) -> Option<()> {
    const NONE: &str = r#""library":null"#;
    const CODE: &[u8] = b"\x7fELF";
    let description = String::from_utf8(sections[0].clone()).ok()?;
    if description.contains(NONE) {
        let offset = sections[2].len().next_multiple_of(ALIGNMENT);
        sections[2].resize(offset, 0);
        sections[2].extend(CODE);
        let elements = json!({"Weights": {"offset": offset}});
        let code = json!({"dtype": "uint8", "shape": [CODE.len()], "elements": elements});
        let library = json!({"path": "library", "code": code});
        sections[0] = description.replace(NONE, &format!(r#""library":{library}"#)).into();
    }
    Some(())
}

fn stored(executable: odla_executable) -> Option<Vec<u8>> {
    let mut file = vec![0; crate::MOST_INPUT_BYTES];
    // SAFETY: the location is the vector's.
    ok(unsafe { odla_StoreExecutable(in_memory(file.as_mut_ptr(), file.len()), executable) })
        .then_some(file)
}

pub fn mutate(input: &[u8], random: &mut Rng) -> Option<Vec<u8>> {
    let mut sections = split(input)?;
    let at = [0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 2, 2, 3, 4][random.usize(..14)];
    sections[at] = match at {
        0 | 1 => mutate::json(&sections[at], random)?,
        _ => mutate::elements(&sections[at], random)?,
    };
    Some(join(&sections))
}

fn split(file: &[u8]) -> Option<Vec<Vec<u8>>> {
    let (header, mut rest) = file.split_at_checked(ALIGNMENT)?;
    let section = |length: &[u8; 8]| {
        let length = usize::from_le_bytes(*length);
        Some(rest.split_off(..length.checked_next_multiple_of(ALIGNMENT)?)?[..length].to_vec())
    };
    header.as_chunks().0[2..][..SECTIONS].iter().map(section).collect()
}

fn join(sections: &[Vec<u8>]) -> Vec<u8> {
    let numbers = [2].into_iter().chain(sections.iter().map(Vec::len));
    let mut file: Vec<u8> = MAGIC.into_iter().chain(numbers.flat_map(usize::to_le_bytes)).collect();
    for section in sections.iter().map(Vec::as_slice).chain([&[0; 8][..]]) {
        file.resize(file.len().next_multiple_of(ALIGNMENT), 0);
        file.extend(section);
    }
    file
}
