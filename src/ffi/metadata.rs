//! The keys and values that a model's file has, such as the names of its classes.

use super::abi::*;
use super::boundary::boundary;
use super::convert::put;
use super::runnable::Runnable;
use crate::error::{Result, invalid};
use crate::graph::Metadata;

fn metadata(runnable: *mut odla_void) -> Result<Metadata> {
    Ok(match Runnable::get(runnable)? {
        Runnable::Computation(own) => own.builder().metadata.clone(),
        Runnable::Executable(own) => own.compiled.model().signature.metadata.clone(),
    })
}

/// Counts the entries in the metadata of a computation or an executable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odlax_GetNumOfMetadata(
    runnable: *mut odla_void,
    count: *mut odla_uint32,
) -> odla_status {
    // SAFETY: the result pointer is the caller's.
    boundary("odlax_GetNumOfMetadata", || unsafe {
        put(count, || Ok(metadata(runnable)?.pairs.iter().len() as u32))
    })
}

/// Gives the key and the value of one, which last as long as the computation or the executable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odlax_GetMetadataByIdx(
    runnable: *mut odla_void,
    index: odla_uint32,
    key: *mut *const odla_char,
    value: *mut *const odla_char,
) -> odla_status {
    // SAFETY: the result pointers are the caller's.
    boundary("odlax_GetMetadataByIdx", || unsafe {
        let all = metadata(runnable)?;
        let missing =
            || invalid!("expected an index below {}, found {index}", all.pairs.iter().len());
        let entry = all.pairs.for_c(index as usize).ok_or_else(missing)?;
        put(key, || Ok(entry[0])).and_then(|()| put(value, || Ok(entry[1])))
    })
}
