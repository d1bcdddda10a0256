//! Reads a stored executable back, and trusts nothing in it.

use std::collections::HashMap;
use std::sync::Arc;

use crate::tensor::{Memory, Parts};

use super::container::{Reader, Section, Source, view};
use super::external::{Loaded, Trust};
use super::saver::Entry;
use super::{Json, Stored, key};
use crate::backend::{Options, Unassembled};
use crate::engine::Program;
use crate::error::{ErrorKind, Result, ensure, invalid};
use crate::graph::{Contents, Fact, Graph, ValueType};
use crate::tensor::{DType, Tensor, shape};

/// How deep graphs may lie inside one another. Each level takes stack. Calls can build 128
/// inside the main one.
const MAX_DEPTH: usize = 129;

/// What stands for the tensors that were packed when the file was written.
enum Spares {
    Plain(Memory),
    /// By the offset of the plain form.
    Packed(Memory, HashMap<usize, Entry>),
}

/// Gives the tensors and nested graphs that a description refers to.
pub struct Restorer<'a> {
    weights: &'a Memory,
    spares: Option<Spares>,
    /// Each is given out once, so that a small file cannot stand for a huge or endless graph.
    nested: Vec<Option<&'a Json>>,
    depth: usize,
    /// None unless the file is trusted to load code.
    pub(super) libraries: Option<Loaded>,
}

fn tensor_in(memory: &Memory, dtype: DType, shape: &[usize], offset: usize) -> Result<Tensor> {
    let len = shape::element_count(shape)? * dtype.size();
    Tensor::from_buffer(dtype, shape, view(memory, offset, len)?)
}

impl<'a> Restorer<'a> {
    pub(super) fn new(description: &'a Json, weights: &'a Memory) -> Self {
        let nested = description["nested"].as_array().into_iter().flatten();
        Self {
            weights,
            spares: None,
            nested: nested.map(Some).collect(),
            depth: 0,
            libraries: None,
        }
    }

    /// The tensor at `offset` among the weights.
    pub(super) fn plain(&self, dtype: DType, shape: &[usize], offset: usize) -> Result<Tensor> {
        tensor_in(self.weights, dtype, shape, offset)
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

    /// What [`Saver::nest`](super::Saver::nest) described.
    pub fn nested<T: Stored>(&mut self, json: &Json) -> Result<T> {
        let number = usize::restore(json, self)?;
        let json = self.nested.get_mut(number).and_then(Option::take);
        let json = json.ok_or_else(|| invalid!("nested part {number} is missing or used twice"))?;
        ensure!(self.depth < MAX_DEPTH, "graphs nest above the limit of {MAX_DEPTH}");
        self.depth += 1;
        let part = T::restore(json, self);
        self.depth -= 1;
        part
    }
}

/// A stored executable that is being read.
pub struct Archive<'a> {
    reader: Reader<'a>,
    description: Json,
    index: Json,
    weights: Memory,
    /// At first [`Trust::DataOnly`].
    pub trust: Trust,
}

impl<'a> Archive<'a> {
    /// Checks and reads the parts that every use of it needs.
    pub fn open(source: Source<'a>) -> Result<Self> {
        let mut reader = Reader::new(source)?;
        let description = serde_json::from_slice(reader.bytes(Section::Description)?);
        let description: Json =
            description.map_err(|cause| invalid!("the description is not JSON: {cause}"))?;
        Restorer::expect_fields(&description, &["about", "graph", "nested"])?;
        // Another release may write its index in any way.
        let index = serde_json::from_slice(reader.bytes(Section::Index)?).unwrap_or_default();
        let weights = reader.memory(Section::Weights)?;
        Ok(Self { reader, description, index, weights, trust: Trust::DataOnly })
    }

    fn restorer(&self, spares: Option<Spares>) -> Restorer<'_> {
        let libraries = (self.trust == Trust::Code).then(Loaded::new);
        Restorer { spares, libraries, ..Restorer::new(&self.description, &self.weights) }
    }

    /// What was stored with the graph.
    pub fn about<T: Stored>(&self) -> Result<T> {
        self.restorer(None).field(&self.description, "about")
    }

    /// The [digest](super::digest) of what it was compiled from, if that was stored.
    pub fn source(&self) -> Option<u64> {
        self.index["source"].as_u64()
    }

    /// The graph, with plain weights.
    pub fn graph(&mut self) -> Result<Graph> {
        let spares = Spares::Plain(self.reader.memory(Section::Spare)?);
        self.restorer(Some(spares)).field(&self.description, "graph")
    }

    /// The program as it was stored, or why this build or CPU cannot use that. The outer error says
    /// that the file is damaged.
    pub fn compiled(&mut self, options: &Options) -> Result<Result<Program>> {
        let (expected, found) = (key(options), &self.index["key"]);
        if *found != expected {
            return Ok(Err(invalid!("it was compiled by {found}, and this is {expected:?}")));
        }
        let memory = self.reader.memory(Section::Packed)?;
        match self.assemble(memory, options) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => Err(error),
            assembled => Ok(assembled),
        }
    }

    fn assemble(&self, memory: Memory, options: &Options) -> Result<Program> {
        let entries: Vec<Entry> = self.restorer(None).field(&self.index, "packed")?;
        let index = entries.into_iter().map(|entry| (entry.spare, entry)).collect();
        let mut restorer = self.restorer(Some(Spares::Packed(memory, index)));
        Program::assemble(restorer.field(&self.description, "graph")?, Default::default(), options)
    }

    /// The program: as it was stored if this build and CPU can use that, or else compiled again.
    pub fn program(&mut self, options: &Options) -> Result<Program> {
        self.compiled(options)?.or_else(|reason| {
            let program = Program::compile(self.graph()?, options)?;
            log::warn!("a stored executable was compiled again, which is slower: {reason}");
            Ok(program)
        })
    }
}
