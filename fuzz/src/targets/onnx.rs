//! An ONNX model is loaded, perhaps differentiated, compiled, run and written again.

use std::mem::MaybeUninit;
use std::ptr::null_mut;

use odla_rs::ffi::*;

use crate::run::{self, SCALAR, given, in_memory, ok};

pub fn run(input: &[u8]) {
    let Some(computation) = load(input) else { return };
    run::computation(computation);
    export(computation);
    ok(odla_DestroyComputation(computation));
}

/// The computation of a model. One in four also learns to make its first output small.
pub fn load(model: &[u8]) -> Option<odla_computation> {
    if !model.len().is_multiple_of(4) {
        return run::load(model);
    }
    let location = in_memory(model.as_ptr(), model.len());
    // SAFETY: the location is the slice's, the result pointers are ours, and a rate is one float.
    unsafe {
        let all = &c"*".as_ptr();
        let trainable = given(|out| odlax_LoadTrainableComputation(location, all, 1, out));
        // A model without weights is tried as it is.
        let Some(computation) = trainable else { return run::load(model) };
        if let Some(loss) = given(|out| odla_GetOutputFromComputationByIdx(computation, 0, out)) {
            let element_type = MaybeUninit::new(odla_element_type::ODLA_FLOAT32);
            let ty = odla_value_type { element_type, shape: SCALAR };
            let rate = odla_CreateConstant(ty, [0.1_f32].as_ptr().cast(), null_mut());
            // So is one that cannot be differentiated.
            if !ok(odlax_MinimizeWithSgd(loss, rate, 0.5, 0.0)) {
                ok(odla_DestroyComputation(computation));
                return run::load(model);
            }
        }
        Some(computation)
    }
}

/// Writes a computation as ONNX, into memory that it may not fit.
pub fn export(computation: odla_computation) {
    let mut room = [0; 1 << 14];
    // SAFETY: the location is the array's.
    ok(unsafe { odla_StoreComputation(in_memory(room.as_mut_ptr(), room.len()), computation) });
}
