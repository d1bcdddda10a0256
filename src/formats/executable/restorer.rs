//! Gives the tensors and nested graphs that a description refers to, and trusts none of it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use scoped_tls::scoped_thread_local;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::container::view;
use super::external::Loaded;
use super::graphs::read_graph;
use super::records::{Entry, Nested, Record, catch};
use crate::backend::Unassembled;
use crate::error::{Result, ensure, invalid};
use crate::formats::onnx::{Body, read_body};
use crate::graph::{Contents, Fact, Graph, ValueType};
use crate::tensor::{DType, Memory, Parts, Tensor, shape};

/// How deep graphs may lie inside one another. Each level takes stack to compile and to run. Calls
/// can build 128 inside the main one.
const MAX_DEPTH: usize = 129;

/// What stands for the spare tensors.
#[derive(Clone)]
pub enum Spares {
    Plain(Memory),
    /// By the offset of the plain form.
    Packed(Memory, HashMap<usize, Entry>),
}

/// What is nested.
#[derive(Clone)]
pub enum Part {
    Graph(Graph),
    Body(Body),
}

impl Part {
    fn read(text: &str, is_main: bool) -> Result<Self> {
        #[derive(Deserialize)]
        struct Kind {
            captures: Option<IgnoredAny>,
        }
        match is_main || catch(|| serde_json::from_str::<Kind>(text))?.captures.is_none() {
            true => read_graph(text).map(Self::Graph),
            false => read_body(text).map(Self::Body),
        }
    }
}

/// All that one reading of a description draws on.
#[derive(Clone)]
pub struct Restorer {
    weights: Memory,
    spares: Option<Spares>,
    nested: Nested,
    /// Those that have been read, each with its depth. Each is given out once, so that a small file
    /// cannot stand for a huge graph.
    parts: Vec<Option<(Part, usize)>>,
    /// That of the deepest one inside the part that is being read.
    depth: usize,
    /// None unless the file is trusted to load code.
    pub(super) libraries: Option<Loaded>,
}

scoped_thread_local!(static RESTORER: RefCell<Restorer>);

fn tensor_in(memory: &Memory, dtype: DType, shape: &[usize], offset: usize) -> Result<Tensor> {
    let len = shape::element_count(shape)? * dtype.size();
    Tensor::from_buffer(dtype, shape, view(memory, offset, len)?)
}

impl Restorer {
    pub(super) fn new(weights: Memory, nested: Nested, libraries: Option<Loaded>) -> Self {
        Self { weights, spares: None, nested, parts: Vec::new(), depth: 0, libraries }
    }

    /// Calls `read` with this as the thread's restorer.
    pub(super) fn serve<T>(self, read: impl FnOnce() -> T) -> T {
        RESTORER.set(&RefCell::new(self), read)
    }

    /// Lends the thread's restorer.
    pub(super) fn with<T>(work: impl FnOnce(&mut Self) -> T) -> T {
        RESTORER.with(|restorer| work(&mut restorer.borrow_mut()))
    }

    /// The graph with this number.
    pub(super) fn graph(self, number: usize, spares: Spares) -> Result<Graph> {
        Self { spares: Some(spares), ..self }.serve(|| {
            Self::read_parts(number)?;
            number.restore()
        })
    }

    /// Reads the nested parts up to the main graph. Each comes after those inside it, so no depth
    /// of nesting takes any stack here.
    pub(super) fn read_parts(main: usize) -> Result<()> {
        let nested = Self::with(|restorer| restorer.nested.clone());
        for (number, text) in (0..=main).zip(nested.iter()) {
            let part = Part::read(text.get(), number == main)?;
            Self::with(|restorer| {
                let depth = std::mem::take(&mut restorer.depth) + 1;
                ensure!(depth <= MAX_DEPTH, "graphs nest above the limit of {MAX_DEPTH}");
                restorer.parts.push(Some((part, depth)));
                Ok(())
            })?;
        }
        Ok(())
    }

    /// What [`Saver::nest`](super::Saver::nest) gave this number.
    pub(crate) fn nested(number: usize) -> Result<Part> {
        Self::with(|restorer| {
            let found = restorer.parts.get_mut(number).and_then(Option::take);
            let (part, depth) =
                found.ok_or_else(|| invalid!("nested part {number} is missing or used twice"))?;
            restorer.depth = restorer.depth.max(depth);
            Ok(part)
        })
    }

    /// The tensor at `offset` among the weights.
    pub(super) fn plain(&self, dtype: DType, shape: &[usize], offset: usize) -> Result<Tensor> {
        tensor_in(&self.weights, dtype, shape, offset)
    }

    /// The tensor at `offset` among the spare ones, or the parts of its packed form.
    pub(super) fn spare(&self, dtype: DType, shape: &[usize], offset: usize) -> Result<Fact> {
        let missing = || invalid!("no spare tensor is at {offset}");
        let (memory, entry) = match self.spares.as_ref().ok_or_else(missing)? {
            Spares::Plain(memory) => return Ok(tensor_in(memory, dtype, shape, offset)?.into()),
            Spares::Packed(memory, index) => (memory, index.get(&offset).ok_or_else(missing)?),
        };
        shape::element_count(shape)?;
        let buffers = entry.buffers.iter().map(|&(offset, len)| view(memory, offset, len));
        let parts = Parts {
            choices: entry.choices.clone().into(),
            buffers: buffers.collect::<Result<_>>()?,
        };
        let contents = Contents::Packed(Arc::new(Unassembled(parts)));
        Ok(Fact { ty: ValueType::fixed(dtype, shape), contents })
    }
}
