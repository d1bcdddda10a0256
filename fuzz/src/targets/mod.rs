//! What is fuzzed. `seeds.py` writes the first inputs of each target.

mod calls;
mod configuration;
mod constants;
mod executable;
mod kernel;
mod onnx;
mod tuning;
mod tvm;

use crate::mutate::{self, Mutator};

/// Makes an input out of an ONNX model.
type Derive = fn(&[u8]) -> Option<Vec<u8>>;

pub struct Target {
    pub run: fn(&[u8]),
    pub mutate: Option<Mutator>,
    /// For a format that only the library can write.
    pub derive: Option<Derive>,
}

impl Target {
    pub fn named(name: &str) -> Option<Self> {
        let new = |run, mutate, derive| Some(Self { run, mutate, derive });
        match name {
            "calls" => new(calls::run, None, None),
            "configuration" => new(configuration::run, Some(mutate::json), None),
            "constants" => new(constants::run, Some(constants::mutate), None),
            "executable" => {
                new(executable::run, Some(executable::mutate), Some(executable::derive))
            }
            "onnx" => new(onnx::run, Some(mutate::protobuf), None),
            "tuning" => new(tuning::run, Some(mutate::json), Some(tuning::derive)),
            "tvm" => new(tvm::run, Some(tvm::mutate), None),
            _ => None,
        }
    }
}
