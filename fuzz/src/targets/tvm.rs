//! A TVM graph and its params, with a zero byte between them, are loaded and run.

use std::ffi::c_int;
use std::{fs, slice};

use fastrand::Rng;
use odla_rs::backend::external::dlpack::DlTensor;
use odla_rs::ffi::*;
use odla_rs::formats::tvm::{TvmGraph, read_params};

use crate::mutate;
use crate::run::{self, given, ok};

fn split(input: &[u8]) -> (&[u8], &[u8]) {
    let mut parts = input.splitn(2, |&byte| byte == 0);
    (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
}

pub fn run(input: &[u8]) {
    let (graph, params) = split(input);
    let (Ok(parsed), _) = (TvmGraph::parse(graph), read_params(params)) else { return };
    // A graph is trusted to name only kernels, and the library here is this very program.
    let mut calls = parsed.nodes.iter().flat_map(|node| &node.call);
    if !calls.all(|call| call.function == "stand_in" || call.function.starts_with("__")) {
        return;
    }
    fs::write("graph", graph).and_then(|()| fs::write("params", params)).expect("a folder of ours");
    let [graph, library, params] = [c"graph", c"library", c"params"].map(|name| name.as_ptr());
    // SAFETY: the names are C strings, and the result pointer is ours.
    if let Some(module) = given(|out| unsafe { odlax_LoadTvmModule(graph, library, params, out) }) {
        run::computation(module);
        ok(odla_DestroyComputation(module));
    }
}

pub fn mutate(input: &[u8], random: &mut Rng) -> Option<Vec<u8>> {
    let (graph, params) = split(input);
    Some(match random.u8(..4) {
        0 => [graph, &[0], &mutate::blindly(params)].concat(),
        _ => [&mutate::json(graph, random)?, &[0][..], params].concat(),
    })
}

/// A kernel that reads every byte of its tensors.
#[unsafe(no_mangle)]
unsafe extern "C" fn stand_in(tensors: *const &DlTensor, _: *const c_int, count: c_int) -> c_int {
    // SAFETY: that the library passes valid tensors is what is being tested.
    unsafe {
        for tensor in slice::from_raw_parts(tensors, count as usize) {
            let sizes = slice::from_raw_parts(tensor.shape, tensor.ndim as usize);
            let size = sizes.iter().product::<i64>() as usize * tensor.dtype.size();
            (0..size).for_each(|at| _ = tensor.data.cast::<u8>().add(at).read_volatile());
        }
    }
    0
}

/// Keeps the function in the program, in which nothing else refers to it.
#[used]
static STAND_IN: unsafe extern "C" fn(*const &DlTensor, *const c_int, c_int) -> c_int = stand_in;
