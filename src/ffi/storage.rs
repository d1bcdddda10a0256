//! Storing computations, and constants arrays.

use std::sync::Arc;

use super::abi::*;
use super::boundary::boundary;
use super::convert::{self, AsHandle, put};
use crate::formats::{Constants, onnx};
use crate::odla::{Computation, Handle, Object};

impl Object for Constants {
    const KIND: &str = "a constants array";
}

/// Writes a computation as a standard ONNX model, to a path or into memory.
///
/// A model in memory is padded to fill all `size` bytes. If it does not fit, the error says how many
/// it needs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_StoreComputation(
    location: odla_resource_location,
    computation: odla_computation,
) -> odla_status {
    boundary("odla_StoreComputation", || {
        let computation = computation.get::<Computation>()?;
        let graph = computation.graph()?;
        let to_file = |path: &_| onnx::store_file(&graph, path);
        let to_memory = |memory: &mut _| onnx::store_bytes(&graph, memory);
        // SAFETY: the location is the caller's, who gave its memory to be written.
        let write = || unsafe { location.write(to_file, to_memory) };
        computation.model().map_or_else(write, |model| model.between_steps(write))
    })
}

/// Creates a constants array with no tensors.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_CreateConstantsArray(
    constants_array: *mut odla_constants_array,
) -> odla_status {
    let create = || Ok(Handle::new(Arc::new(Constants::default())).pointer());
    // SAFETY: the result pointer is the caller's.
    boundary("odla_CreateConstantsArray", || unsafe { put(constants_array, create) })
}

/// Loads a constants array from a safetensors file.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_LoadConstantsArray(
    file_name: *const odla_char,
    constants_array: *mut odla_constants_array,
) -> odla_status {
    // SAFETY: the name and the result pointer are the caller's.
    boundary("odla_LoadConstantsArray", || unsafe {
        put(constants_array, || {
            Ok(Handle::new(Arc::new(Constants::load(convert::path(file_name)?)?)).pointer())
        })
    })
}

/// Stores a constants array as a safetensors file.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_StoreConstantsArray(
    file_name: *const odla_char,
    constants_array: odla_constants_array,
) -> odla_status {
    boundary("odla_StoreConstantsArray", || {
        // SAFETY: the name is the caller's.
        constants_array.get::<Constants>()?.store(unsafe { convert::path(file_name) }?)
    })
}

/// Destroys a constants array.
#[unsafe(no_mangle)]
pub extern "C" fn odla_DestroyConstantsArray(constants_array: odla_constants_array) -> odla_status {
    boundary("odla_DestroyConstantsArray", || {
        constants_array.handle().take::<Constants>().map(drop)
    })
}
