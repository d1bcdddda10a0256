//! Reads a stored executable back, and trusts nothing in it.

use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::container::{Reader, Section, Source, view};
use super::external::{Loaded, Trust};
use super::key;
use super::records::{Description, Index, Nested, catch};
use super::restorer::{Restorer, Spares};
use crate::backend::{Binary, Options};
use crate::engine::Program;
use crate::error::{ErrorKind, Result, ensure, invalid};
use crate::graph::primitive::{Training, Variable};
use crate::graph::{Graph, ValueType};
use crate::passes::Portable;
use crate::tensor::{DType, Memory, Tensor};

/// A stored executable that is being read.
pub struct Archive<'a> {
    reader: Reader<'a>,
    description: Description,
    index: Index,
    weights: Memory,
    libraries: Loaded,
    /// At first [`Trust::DataOnly`].
    pub trust: Trust,
}

impl<'a> Archive<'a> {
    /// Checks and reads the parts that every use of it needs.
    pub fn open(source: Source<'a>) -> Result<Self> {
        let mut reader = Reader::new(source)?;
        let description = reader.bytes(Section::Description)?;
        let description = catch(|| serde_json::from_slice(description))?;
        // Another release may write its index in any way.
        let index = serde_json::from_slice(reader.bytes(Section::Index)?).unwrap_or_default();
        let (weights, libraries) = (reader.memory(Section::Weights)?, Loaded::default());
        Ok(Self { reader, description, index, weights, libraries, trust: Trust::DataOnly })
    }

    fn restorer(&self, nested: &Nested) -> Restorer {
        let libraries = (self.trust == Trust::Code).then(|| self.libraries.clone());
        Restorer::new(self.weights.clone(), nested.clone(), libraries)
    }

    /// What was stored with the graph.
    pub fn about<T: DeserializeOwned>(&self) -> Result<T> {
        let Description { about, nested, .. } = &self.description;
        let about = self.restorer(nested).serve(|| catch(|| serde_json::from_str(about.get())));
        about.map_err(|error| error.within("about"))
    }

    /// The [digest](super::digest) of what it was compiled from, if that was stored.
    pub fn source(&self) -> Option<u64> {
        self.index.source
    }

    /// The portable graph, with plain weights.
    pub fn graph(&mut self) -> Result<Graph> {
        let spares = Spares::Plain(self.reader.memory(Section::Spare)?);
        self.restorer(&self.description.nested).graph(self.description.graph, spares)
    }

    /// The code of a device's kernels.
    pub fn binaries(&mut self) -> Result<Vec<Binary>> {
        let memory = self.reader.memory(Section::Packed)?;
        let binary = |&(digest, offset, len): &(u64, usize, usize)| {
            Ok((digest, Tensor::from_buffer(DType::U8, &[len], view(&memory, offset, len)?)?))
        };
        self.index.binaries.iter().map(binary).collect()
    }

    /// The program as it was stored, or why this build or CPU cannot use that. The outer error says
    /// that the file is damaged.
    pub fn compiled(&mut self, options: &Options) -> Result<Result<Program>> {
        let (expected, found) = (key(options), &self.index.key);
        if *found != expected {
            return Ok(Err(invalid!("it was compiled by {found:?}, and this is {expected:?}")));
        }
        let memory = self.reader.memory(Section::Packed)?;
        match self.assemble(memory, options) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => Err(error),
            assembled => Ok(assembled),
        }
    }

    fn assemble(&mut self, memory: Memory, options: &Options) -> Result<Program> {
        let entries = self.index.packed.iter().map(|entry| (entry.spare, entry.clone()));
        let spares = Spares::Packed(memory, entries.collect());
        let Some((number, nested)) = &self.index.prepared else {
            let Description { graph, nested, .. } = &self.description;
            let graph = self.restorer(nested).graph(*graph, spares)?;
            return Program::assemble(graph, Portable::default(), options);
        };
        let graph = self.restorer(nested).graph(*number, spares)?;
        let portable = self.portable(&graph)?;
        Program::assemble(graph, portable, options)
    }

    /// The portable graph behind `prepared`. It is only read if the program is stored again.
    fn portable(&mut self, prepared: &Graph) -> Result<Portable> {
        let (restorer, number) = (self.restorer(&self.description.nested), self.description.graph);
        let spare = self.reader.memory_later(Section::Spare)?;
        let trained = variables(prepared);
        Ok(Portable::lazy(move || {
            let graph = restorer.clone().graph(number, Spares::Plain(spare()?))?;
            let stored = variables(&graph);
            let kind = |own: &Arc<Variable>| (own.id.clone(), ValueType::from(&own.get()));
            let are_same = stored.iter().map(kind).eq(trained.iter().map(kind));
            ensure!(are_same, "the two graphs of the loaded executable differ in their variables");
            for (stored, trained) in stored.iter().zip(&trained) {
                *stored.lock() = trained.get();
            }
            Ok(graph)
        }))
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

fn variables(graph: &Graph) -> Vec<Arc<Variable>> {
    Training::variables(graph).map(|(variable, _)| variable.clone()).collect()
}
