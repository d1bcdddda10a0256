//! A safetensors file is loaded as a constants array.

use std::fs;

use fastrand::Rng;
use odla_rs::ffi::*;

use crate::mutate;
use crate::run::{given, ok};

pub fn run(input: &[u8]) {
    fs::write("constants", input).expect("a folder of ours");
    // SAFETY: the name is a C string, and the result pointer is ours.
    let loaded = given(|out| unsafe { odla_LoadConstantsArray(c"constants".as_ptr(), out) });
    loaded.into_iter().for_each(|loaded| _ = ok(odla_DestroyConstantsArray(loaded)));
}

/// Changes the header, which is JSON after its length.
pub fn mutate(input: &[u8], random: &mut Rng) -> Option<Vec<u8>> {
    let (length, rest) = input.split_first_chunk()?;
    let (header, data) = rest.split_at_checked(usize::from_le_bytes(*length))?;
    let header = mutate::json(header, random)?;
    Some([&header.len().to_le_bytes(), &header[..], data].concat())
}
