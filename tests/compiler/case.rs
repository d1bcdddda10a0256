//! A graph in the making, with the inputs of one run.

use odla_rs::error::Result;
use odla_rs::graph::{Dim, Graph, Value, ValueType};
use odla_rs::ops::Builder;
use odla_rs::tensor::Tensor;

use crate::support::Dice;

pub struct Case {
    pub b: Builder,
    pub dice: Dice,
    pub inputs: Vec<Tensor>,
}

impl Case {
    pub fn new(seed: u64) -> Self {
        Self { b: Builder::default(), dice: Dice::new(seed), inputs: Vec::new() }
    }

    /// An input, whose `open` axes the graph leaves to the run.
    pub fn given(&mut self, tensor: Tensor, open: &[usize]) -> Result<Value> {
        let ty =
            open.iter().fold(ValueType::from(&tensor), |ty, &axis| ty.with_dim(axis, Dim::UNKNOWN));
        self.inputs.push(tensor);
        self.b.input(format!("x{}", self.inputs.len()), &ty)
    }

    pub fn finish(mut self, output: Value) -> (Graph, Vec<Tensor>) {
        self.b.output("y", output);
        (self.b.finish(), self.inputs)
    }
}
