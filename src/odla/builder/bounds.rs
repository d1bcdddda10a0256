//! How large a caller believes its outputs to be, where their size depends on the data.
//!
//! A buffer is bound without a size. Where shapes do not imply one, all that is known is what the
//! caller declared for the result, or for the results that it is computed from.

use std::collections::HashMap;

use crate::graph::{Dim, Graph, Port, Symbol, Value};
use crate::session::Room;

/// What a caller has declared. `usize::MAX` says that it knows each run's size.
#[derive(Default)]
pub struct Bounds {
    elements: HashMap<Value, usize>,
    /// Carries a bound on to the values that keep a dimension, such as a cast of the result.
    sizes: HashMap<Symbol, usize>,
}

impl Bounds {
    /// Notes that `value` is no larger than `shape`.
    pub fn at_most(&mut self, graph: &Graph, value: Value, shape: &[usize]) {
        self.elements.insert(value, shape.iter().fold(1, |count, &n| count.saturating_mul(n)));
        if graph[value].rank() == shape.len() {
            self.bound_sizes(&graph[value].dims, shape.iter().copied());
        }
    }

    /// Notes that the caller works out the size of `value` for each run.
    pub fn known_to_caller(&mut self, graph: &Graph, value: Value) {
        self.elements.insert(value, usize::MAX);
        self.bound_sizes(&graph[value].dims, std::iter::repeat(usize::MAX));
    }

    fn bound_sizes(&mut self, dims: &[Dim], sizes: impl Iterator<Item = usize>) {
        for (dim, size) in dims.iter().zip(sizes) {
            if let (1, [symbol]) = (dim.factor(), &dim.symbols().collect::<Vec<_>>()[..]) {
                self.sizes.entry(*symbol).or_insert(size);
            }
        }
    }

    /// The room in a buffer for each output of `graph`.
    pub(super) fn rooms(&self, graph: &Graph) -> Vec<Room> {
        let outputs = graph.outputs().iter().zip(graph.outputs_sized_by_data());
        let room = |(port, sized_by_data): (&Port, bool)| match sized_by_data {
            true => self.declared(graph, port.value),
            false => Room::Enough,
        };
        outputs.map(room).collect()
    }

    fn declared(&self, graph: &Graph, value: Value) -> Room {
        match self.elements.get(&value).copied().or_else(|| self.derived(graph, value)) {
            Some(usize::MAX) => Room::Enough,
            Some(elements) => Room::AtMost(elements),
            None => Room::Unknown,
        }
    }

    fn derived(&self, graph: &Graph, value: Value) -> Option<usize> {
        let dims = graph[value].ranked.then_some(&graph[value].dims)?;
        dims.iter().try_fold(1_usize, |count, dim| {
            let count = count.saturating_mul(dim.factor().try_into().ok()?);
            dim.symbols()
                .try_fold(count, |n, symbol| Some(n.saturating_mul(*self.sizes.get(&symbol)?)))
        })
    }
}
