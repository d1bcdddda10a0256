//! What is fuzzed. `seeds.py` writes the first inputs of each target.

mod calls;
mod configuration;
mod onnx;

use crate::mutate::{self, Mutator};

pub struct Target {
    pub name: &'static str,
    pub run: fn(&[u8]),
    pub mutate: Option<Mutator>,
}

pub static TARGETS: &[Target] = &[
    Target { name: "onnx", run: onnx::run, mutate: Some(mutate::protobuf) },
    Target { name: "configuration", run: configuration::run, mutate: Some(mutate::json) },
    Target { name: "calls", run: calls::run, mutate: None },
];
