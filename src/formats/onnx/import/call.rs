//! A node together with the values of its inputs.

use std::ops::Deref;

use smallvec::SmallVec;

use crate::error::{Result, ensure, invalid};
use crate::formats::onnx::model::Node;
use crate::graph::{Value, Values};
use crate::ops::Builder;

/// What an operator is built from. It dereferences to its node, which has the attributes.
pub struct Call<'n> {
    node: &'n Node,
    operands: SmallVec<[Option<Value>; 8]>,
}

impl<'n> Call<'n> {
    pub fn new(node: &'n Node, operands: SmallVec<[Option<Value>; 8]>) -> Self {
        Self { node, operands }
    }

    /// An input that may be left out.
    pub fn optional(&self, position: usize) -> Option<Value> {
        self.operands.get(position).copied().flatten()
    }

    /// An input that must be there.
    pub fn input(&self, position: usize) -> Result<Value> {
        self.optional(position).ok_or_else(|| invalid!("input {position} is missing"))
    }

    /// The first `N` inputs, which must be there.
    pub fn first<const N: usize>(&self) -> Result<[Value; N]> {
        let mut values = [self.input(0)?; N];
        for (position, value) in values.iter_mut().enumerate() {
            *value = self.input(position)?;
        }
        Ok(values)
    }

    /// All inputs, of which there must be at least one.
    pub fn all(&self) -> Result<Values> {
        ensure!(!self.operands.is_empty(), "expected at least one input, found none");
        (0..self.operands.len()).map(|position| self.input(position)).collect()
    }

    /// Axes that were the attribute `name` in older opsets, and are an input in newer ones.
    pub fn list(&self, b: &Builder, position: usize, name: &str) -> Result<Option<Vec<i64>>> {
        match self.optional(position) {
            Some(value) => b.known_axes(value).map(Some),
            None => Ok(self.get(name)?.map(<[i64]>::to_vec)),
        }
    }

    /// Like [`Call::list`], for a number with the element type of the first input.
    pub fn scalar(&self, b: &mut Builder, position: usize, name: &str) -> Result<Option<Value>> {
        match self.get::<f32>(name)? {
            Some(number) => b.scalar_like(self.input(0)?, number).map(Some),
            None => Ok(self.optional(position)),
        }
    }

    /// Like [`Call::list`], for integers that need not be known before the run.
    pub fn vector(&self, b: &mut Builder, position: usize, name: &str) -> Result<Value> {
        match self.get(name)? {
            Some(list) => b.ints(list),
            None => self.input(position),
        }
    }
}

impl Deref for Call<'_> {
    type Target = Node;

    fn deref(&self) -> &Node {
        self.node
    }
}
