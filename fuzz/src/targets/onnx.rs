//! An ONNX model is loaded, compiled, run and written again.

use odla_rs::ffi::*;

use crate::run::{self, in_memory, ok};

pub fn run(input: &[u8]) {
    let Some(computation) = run::load(input) else { return };
    run::computation(computation);
    export(computation);
    ok(odla_DestroyComputation(computation));
}

/// Writes a computation as ONNX, into memory that it may not fit.
pub fn export(computation: odla_computation) {
    let mut room = [0; 1 << 14];
    // SAFETY: the location is the array's.
    ok(unsafe { odla_StoreComputation(in_memory(room.as_mut_ptr(), room.len()), computation) });
}
